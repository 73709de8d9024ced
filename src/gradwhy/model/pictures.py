"""A fault as a drawing: steps side by side, each a column of the user's lines in the order that they ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gradwhy.model.places import Frame

CardKind = Literal["tensor", "backward", "update", "other"]


class Figure(NamedTuple):
    """How a rule's findings are drawn."""

    # The arrow at fault, as the roles of two labels and its words. The first whose roles a finding has is drawn.
    arrows: tuple[tuple[str, str, str], ...] = ()
    across_steps: bool = False  # each step gets a column, and the arrow at fault leads from one into the next
    made_beforehand: bool = False  # the old tensor stands in a column before the first step


@dataclass(eq=False)
class Card:
    kind: CardKind
    frame: Frame
    title: str
    nodes: int = 0  # of the graph, folded into it
    freed: bool = False
    notes: list[str] = field(default_factory=list)
    at_fault: bool = False


@dataclass(frozen=True)
class Arrow:
    source: Card
    target: Card
    fault: str = ""  # what goes wrong along it


@dataclass
class Picture:
    columns: list[tuple[str, list[Card]]]
    arrows: list[Arrow]
