"""A crossing: an edge of a graph that leads from the present into the past."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from enum import Enum, auto

from gradwhy.queries.spoiling import Spoiled
from gradwhy.source.resolver import Store
from gradwhy.source.stacks import outside_models
from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import Holder, Node
from gradwhy.trace.places import Frame, Stack


class Kind(Enum):
    """Why the old tensor is there."""

    CARRIED = auto()  # each round makes it, and hands it to the next
    SUMMED = auto()  # the same, as a term of the loss
    MADE_ONCE = auto()  # it was made once, and each round uses it
    SHARED = auto()  # an earlier pass of the same round used it too
    UPDATED = auto()  # it is of this round, but an update came between


class Consequence(Enum):
    RAISED = auto()
    LIES_AHEAD = auto()  # the pass raised for another reason first
    WRONG_GRADIENTS = auto()  # PyTorch missed the update
    RETAINED = auto()  # step after step goes through the old graph
    GROWS = auto()  # and each time through more


@dataclass(eq=False, repr=False)
class Crossing:
    graph: Graph
    history: History
    old: Node
    user: Node | None  # None where the loss itself is old
    culprit: Node  # the spoiled node, at or below `old`
    spoiled: Spoiled
    consequence: Consequence
    others: list[Node] = field(default_factory=list)  # made at the same place as `old`, which is among them
    kind: Kind = Kind.SHARED
    holder: Holder | None = None
    store: Store | None = None
    begins: Frame | None = None  # for a value computed in several statements, the one where its graph begins
    sizes: tuple[tuple[int, int], ...] = ()  # of a graph that grows, by step

    @property
    def made(self) -> Stack:
        return self.old.site.stack if self.old.site else ()

    @property
    def variable(self) -> str | None:
        if self.store:
            return ast.unparse(self.store.variable)
        return (self.holder.variable or None) if self.holder else None

    @property
    def blamed(self) -> Frame:
        return self.begins or self.handed_over

    @property
    def handed_over(self) -> Frame:
        """Where the old tensor got its last form, or failing that where it is used."""
        if self.store:
            return self.store.frame
        if self.made:
            return outside_models(self.made) if self.kind is Kind.MADE_ONCE else self.made[-1]
        return (self.user.site if self.user and self.user.site else self.graph.backward.site).frame
