"""A total whose earlier terms have already been backpropagated."""

from __future__ import annotations

from gradwhy.model.evidence import Aftermath, Figure
from gradwhy.model.findings import Finding
from gradwhy.queries.crossing import Kind
from gradwhy.queries.reuse import HandedOn, handed_on
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need
from gradwhy.wording.handed_on import describe_handed_on


class AccumulatedLoss(Rule[HandedOn]):
    name = "accumulated-loss"
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten"})
    supersedes = frozenset({"held-graph"})  # a later pass has entered what looked like a leak
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure(across_steps=True)

    def observe(self, event: Event, run: Queries) -> Observed[HandedOn]:
        return [handed_on(run.source, crossing, run.crossings) for crossing in run.crossings_of(Kind.SUMMED)]

    def describe(self, evidence: HandedOn, source: Workspace) -> Finding:
        return describe_handed_on(self.name, evidence)


RULE = AccumulatedLoss
