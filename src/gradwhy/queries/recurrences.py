"""The detaches that run again and again in one forward pass, each on what came of the one before."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from gradwhy.queries import calls
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site


class RepeatedCut(NamedTuple):
    site: Site
    values: list[Value]  # its results, oldest first
    leaves: frozenset[Leaf]  # behind them

    @property
    def borders(self) -> list[int]:
        return [value.call.number for value in self.values if value.call]

    def rounds_of(self, made: Iterable[Call]) -> set[int]:
        """The stretches between the cuts in which these calls ran."""
        borders = self.borders
        return {bisect_right(borders, call.number) for call in made}

    def feeds(self, use: Call) -> bool:
        """Whether a gradient could get from a call back to one of the cuts. An `argmax` or NumPy lets none pass."""
        ours = set(self.values)
        return not ours.isdisjoint(calls.behind(use.inputs, calls.is_differentiable))


def repeated_cuts(trace: Trace, tick: int, times: int = 2) -> list[RepeatedCut]:
    """Those that the losses come from, and that ran at least so many times after this tick."""
    by_site: dict[Site, list[Value]] = {}
    if any(map(calls.is_detach, trace.results)):
        for value in calls.behind(trace.losses, lambda value: value.call is not None and value.call.tick >= tick):
            if value.call and value.call.tick >= tick and calls.is_detach(value) and value.inputs[0].has_graph:
                by_site.setdefault(value.call.site, []).append(value)
    leaves = calls.Leaves()
    found = [
        RepeatedCut(site, sorted(values, key=_number), leaves.of(value.inputs[0] for value in values))
        for site, values in by_site.items()
        if len(values) >= times
    ]
    return sorted(found, key=lambda cut: cut.borders[0])


def _number(value: Value) -> int:
    return value.call.number if value.call else -1
