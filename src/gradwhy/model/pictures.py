"""A fault as a drawing: steps side by side, each a column of the user's lines in the order that they ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from gradwhy.trace.places import Frame

CardKind = Literal["tensor", "backward", "update", "other"]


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
