"""Where a value that is not finite came from, and what became of it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradwhy.trace.facts import Node
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.places import Frame, Site


class Sample(NamedTuple):
    """Some values of a tensor, by the first of them."""

    some: int
    total: int
    at: tuple[int, ...]
    value: float
    precision: str


Origin = Literal[
    "operation",  # it got finite values, or a finite gradient
    "first-seen",  # its result is the first that is kept and not finite; what it got is not kept
    "empty",  # a mean of nothing
    "one-value",  # a variance of one value
    "masked-row",  # a softmax over nothing but what was masked
    "custom",  # the user's `Function`
    "region",  # compiled or checkpointed code, which is one node
    "data",  # a tensor without a graph
    "parameter",  # which no update had touched
    "update",  # it spoiled a weight, though the gradients were finite
    "another-rank",  # no pass of this process was seen to spoil the weights, which it shares with others
    "unseen",  # it lies between two places
]

# Why an origin is not known more exactly.
Limit = Literal[
    "untraced",  # some calls of that step
    "unkept",  # a value that a replay would start from
    "foreign",  # a replay would have run code that is not torch's, or changed the program's state
    "no-room",  # for a replay, under the program's peak of memory
    "not-repeated",  # the replay gave other values
    "frequent",  # so many losses were bad that only some are replayed
    "unhooked",  # the gradients were read after the pass, and no saved value shows an infinite slope
    "unread",  # the gradients of that pass
]


class Named(NamedTuple):
    """A variable of the program."""

    expression: str
    name: str  # its last identifier
    scope: Frame | None  # where it lives, if it is a local


class NanOrigin(Frozen):
    origin: Origin
    in_backward: bool
    kind: str = ""  # of the node
    site: Site | None = None
    is_recalled: bool = False  # the site comes from a matching step
    is_derived: bool = False  # the node is part of the derivative of `kind`, which `create_graph=True` made
    got: Sample | None = None  # the values that did it
    gave: Sample | None = None
    slope: Sample | None = None  # of the operation at those values, where its gradient was not seen
    since: Site | None = None  # the last place before it that was seen to be finite
    until: Site | None = None  # the nearest place after it, where it has no site of its own
    mask: Site | None = None  # what hid the values from the loss, or what filled a row
    leaf: Leaf | None = None
    position: int | None = None  # of the data among the node's operands
    variables: tuple[Named, ...] = ()  # that hold the data; or that are not finite either, and may have brought it
    limit: Limit | None = None
    unplaced: Node | None = None  # its node, while no step that ran the same operations has given it a line


Fate = Literal[
    "weights",  # an update spoiled them
    "loss",  # an update went ahead, and the weights are still finite
    "skipped",  # as nearly all updates are
    "gradient",  # the program updates nothing
    "crash",
]


class NotFinite(Frozen):
    """A NaN or an infinity has done harm."""

    nan_origin: NanOrigin
    fate: Fate
    step: int
    backward: Site | None
    loss: float | None  # None where it was not read
    is_scaled: bool = False  # the loss, by a `GradScaler`
    losses: tuple[tuple[int, float], ...] = ()  # the first and the latest finite ones, each after its step
    update: Update | None = None
    optimizer: Optimizer | None = None
    spoiled: tuple[tuple[Leaf, Sample], ...] = ()  # weights, or with the fate "gradient" their gradients
    lost: int = 0  # passes whose gradients no update used
    applied: int = 0  # updates meanwhile
