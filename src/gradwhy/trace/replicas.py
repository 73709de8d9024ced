"""What the ranks of a job tell each other about the weights that they hold in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from gradwhy.trace.places import Site

OUTSIDE: tuple[int, ...] = ()  # the peers of a weight that neither DDP nor FSDP2 looks after


class Key(NamedTuple):
    """A weight, as all ranks know it."""

    is_outside: bool
    position: int
    shape: tuple[int, ...]
    peers: tuple[int, ...]  # the ranks that should have the same values


class Deed(NamedTuple):
    """A line that has changed a weight or its gradient, has used it without the wrapper, or has wrapped it frozen."""

    kind: Literal["gradients", "writes", "bypassed", "frozen"]
    site: Site


@dataclass(eq=False, repr=False)
class RankLog:
    """One rank's. Its tables go by the count of updates."""

    rank: int = 0
    has_wrapper: bool = False
    has_subgroups: bool = False
    first: dict[Key, tuple[int, int]] = field(default_factory=dict)  # when each was first sampled, and its checksum
    checksums: dict[int, dict[Key, int]] = field(default_factory=dict)
    values: dict[int, dict[Key, tuple[float, ...]]] = field(default_factory=dict)  # only the latest
    rates: dict[int, frozenset[float | None]] = field(default_factory=dict)
    trail: dict[int, int] = field(default_factory=dict)  # the checksum of the first weight, after every update
    deeds: dict[Deed, set[Key]] = field(default_factory=dict)


class Board(Protocol):
    """Where they leave it. Nothing waits, and nothing raises."""

    def post(self, log: RankLog) -> None: ...

    def read(self) -> list[RankLog]:
        """The latest of each rank."""
