"""Answer the rules' requests."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from gradwhy.monitor.gradients import Gradients
from gradwhy.monitor.inspection import Inspection
from gradwhy.monitor.lifetimes import Lifetimes
from gradwhy.monitor.parameters import Parameters
from gradwhy.monitor.stalls import Stalls
from gradwhy.monitor.windows import Windows
from gradwhy.observe import naming
from gradwhy.record.records import Records
from gradwhy.trace.facts import Leaf
from gradwhy.trace.inspections import (
    CheckForZeros,
    CountPiles,
    FindHolders,
    FollowGradients,
    Inspect,
    KeepInspecting,
    ListEmptyReads,
    ListLivePasses,
    ListOptimizers,
    ListRepeatedCuts,
    ListResults,
    ListStalls,
    NameLeaves,
    ReadHistory,
    TakeCensus,
    WatchCalls,
    WatchForSlopes,
    WatchReads,
    Weigh,
)

_NAMINGS = 32  # searches of the heap, in a whole run


@dataclass(eq=False, repr=False)
class Answers:
    records: Records
    windows: Windows
    inspection: Inspection
    gradients: Gradients
    parameters: Parameters
    lifetimes: Lifetimes
    stalls: Stalls | None
    namings: int = 0

    def __call__(self, request: Inspect[Any]) -> object:
        match request:
            case ReadHistory():
                return self.records.history()
            case ListOptimizers():
                return self.records.optimizers()
            case FindHolders():
                return self.inspection.with_holders()
            case ListLivePasses(own_step):
                return self.lifetimes.live_passes(own_step)
            case CountPiles():
                return self.records.stamps.piles()._replace(retained_graphs=self.lifetimes.retained_graphs)
            case TakeCensus():
                return self.lifetimes.census()
            case Weigh(nodes):
                return self.inspection.weigh(nodes)
            case ListResults():
                return self.inspection.list_results()
            case ListRepeatedCuts():
                return self.records.repeated_cuts()
            case ListEmptyReads():
                return list(self.records.empty_reads.values())
            case ListStalls() if self.stalls:
                return self.stalls.present()
            case FollowGradients(calls):
                self.inspection.slopes.wanted = calls
            case WatchForSlopes(leaves, waits):
                self.inspection.slopes.watch(leaves, waits)
            case NameLeaves(leaves):
                self._name(leaves)
            case WatchCalls(leaves):
                self.parameters.watch_calls(leaves)
            case WatchReads(wanted):
                self.gradients.between_windows = wanted
            case CheckForZeros():
                self.gradients.reads_values = True
            case KeepInspecting():
                self.windows.suspicious = True
            case _:
                raise TypeError(f"the recorder has no answer to {type(request).__name__}")
        return None

    def _name(self, leaves: Collection[Leaf]) -> None:
        if self.namings < _NAMINGS and any(leaf.name is None for leaf in leaves):
            self.namings += 1
            naming.name_leaves(sys._getframe(), self.records.leaves, self.records.namespace)
