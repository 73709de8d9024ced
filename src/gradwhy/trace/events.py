"""What the recorder tells the rules. Every event is frozen.

Time is counted three ways. A *tick* numbers every backward pass and update. A *step* is one round of the
training loop. A *sequence number* counts the nodes that autograd has made, in all threads together.

Those made in every step are named tuples, which cost a third as much to make as a frozen dataclass.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gradwhy.trace.calls import Trace
from gradwhy.trace.facts import Flow, Holder, Node, Offender, Overwritten, RetainedGraphs, Skipped, Write
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.leaves import Leaf, Pass, Purpose, Update
from gradwhy.trace.nan_origins import NotFinite
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Probed
from gradwhy.trace.procedure import Aliased, Clipped, Orphaned, Parted, Replaced, Unloaded, Unscaled

PASSES_A_STEP = 32  # stand in for a step where no update is seen


class Rewritten(NamedTuple):
    """The program wrote to a parameter, as part of its latest update by hand."""

    leaf: Leaf


class Cleared(NamedTuple):
    """The gradients of these leaves are gone."""

    leaves: frozenset[Leaf]
    site: Site | None
    certain: bool = True  # False: the gradients were changed in a way that could not be followed
    thread: int | None = None  # that did it, if that was seen


class Read(NamedTuple):
    """The program looked at a `.grad`; `leaf` is None for a gradient inside the graph."""

    leaf: Leaf | None
    site: Site
    by_hook: bool = False  # it asked to be shown the gradients to come
    thread: int | None = None
    purpose: Purpose = "use"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An inspected pass has run."""

    backward: Pass
    roots: tuple[Node, ...]
    nodes: tuple[Node, ...]  # those that the pass runs, newest first
    leaves: frozenset[Leaf] = frozenset()  # with those that a reentrant checkpoint reached
    reentered: frozenset[Pass] = frozenset()  # the earlier passes whose retained tensors this one needed
    scalar: bool = True  # the roots are single numbers, as a loss is
    holders: tuple[Holder, ...] = ()  # after a crash, or in the answer to `FindHolders`
    trace: Trace | None = None  # of its forward pass, if that was traced
    flow: Flow | None = None  # where the gradient went, if it was followed

    @property
    def size(self) -> int:
        return len(self.nodes)


class Gap(NamedTuple):
    """Inspection pauses here: what happens to gradients next is unknown."""


class Surplus(NamedTuple):
    """Between windows, the program keeps making nodes beyond those of its usual step."""


class History(NamedTuple):
    """The recent past, as far as the bounded ledger reaches."""

    events: tuple[Pass | Update, ...]
    inspected: frozenset[Pass]  # these marked the nodes that they went through
    writes: tuple[Write, ...]
    last_run: Mapping[Site, int]  # the last tick after which each site made a node
    loaders: tuple[tuple[Site, bool], ...] = ()  # where a `DataLoader` began, oldest first, and whether it shuffles

    def passes(self, after: int = -1) -> list[Pass]:
        return [event for event in self.events if isinstance(event, Pass) and event.tick > after]

    def updates(self, after: int = -1) -> list[Update]:
        return [event for event in self.events if isinstance(event, Update) and event.tick > after]

    def completed(self, update: Update) -> Update:
        """An update with all the leaves that the program went on to write."""
        return next((known for known in self.updates(update.tick - 1) if known.tick == update.tick), update)


# fmt: off
CrashKind = Literal[
    # In a backward pass:
    "freed", "overwritten", "no-graph", "unreached", "detached-saved", "marked-twice", "no-derivative", "bad-gradients",
    "recomputed", "reentrant", "eval-mode", "in-backward",
    # At a write:
    "illegal-write", "out-argument", "detached-view",
    # Where a computed tensor is taken for a leaf. "none-used" is any error about None, which a `.grad` may explain.
    "optimized", "deep-copied", "flag-set", "sent", "none-used",
    # Elsewhere:
    "several-values", "exported", "inference", "hooked", "unreduced", "refused", "non-finite", "out-of-memory",
]
# fmt: on


class Crash(Frozen):
    """Autograd has raised an error, or a NaN has made something else raise one. The program may yet catch it."""

    kind: CrashKind
    message: str
    site: Site
    step: int
    history: History
    graph: Graph | None = None
    overwritten: Overwritten | None = None  # as PyTorch's message describes it
    grad_enabled: bool = True
    frozen: tuple[Leaf, ...] = ()  # newest first, and only if no parameter is left to train
    traced_sites: frozenset[Site] = frozenset()  # that ran in the last traced step, if this one was not traced
    switch: Site | None = None  # where gradients were seen to be switched off
    skipped: tuple[Skipped, ...] = ()
    trouble: NotFinite | None = None
    offenders: tuple[Offender, ...] = ()
    inputs: tuple[Leaf | None, ...] = ()  # of a `grad()` call; None for one that is computed
    holders: tuple[Holder, ...] = ()  # of the tensors that an error outside the engine may be about
    failed: Node | None = None  # the first node that the pass is known not to have got through
    retained_graphs: tuple[RetainedGraphs, ...] = ()  # when memory has run out


class End(NamedTuple):
    """The training is over. In a notebook, more may follow."""

    completed: bool  # False after a crash, when graphs may still have been awaited
    saw_all: bool  # no update was hidden from the recorder
    is_cut_short: bool = False  # the program had more to do


class Review(NamedTuple):
    """The training goes on, but may be killed. The rules that `report_early` say what they would at its end."""


OfOneGradient = Rewritten | Cleared | Read | Clipped | Unscaled  # these come by the thousand, so only queries get them
Procedure = Replaced | Orphaned | Aliased | Unloaded | Parted
Event = Graph | Update | OfOneGradient | Gap | Surplus | NotFinite | Procedure | Probed | Crash | End | Review
