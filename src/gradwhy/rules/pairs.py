"""What two rules have in common where one observed fact alone tells them apart."""

from typing import ClassVar

from gradwhy.model.evidence import Aftermath, Figure
from gradwhy.model.findings import Finding
from gradwhy.queries.crossing import Kind
from gradwhy.queries.non_finite import FIGURE, NonFiniteWeights, non_finite_in
from gradwhy.queries.reuse import HandedOn, handed_on
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need
from gradwhy.wording.handed_on import describe_handed_on


class HandedOnRule(Rule[HandedOn]):
    kind: ClassVar[Kind]
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten"})
    supersedes = frozenset({"held-graph"})  # a later pass has entered what looked like a leak
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure(across_steps=True)

    def observe(self, event: Event, run: Queries) -> Observed[HandedOn]:
        return [handed_on(run.source, crossing, run.crossings) for crossing in run.crossings_of(self.kind)]

    def describe(self, evidence: HandedOn, source: Workspace) -> Finding:
        return describe_handed_on(self.name, evidence)


class NonFiniteRule(Rule[NonFiniteWeights]):
    in_backward: ClassVar[bool]
    needs = frozenset({Need.FINITE, Need.LINES})
    explains = frozenset({"non-finite"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = FIGURE

    def observe(self, event: Event, run: Queries) -> Observed[NonFiniteWeights]:
        if found := non_finite_in(event, run, self.in_backward):
            yield found

    def describe(self, evidence: NonFiniteWeights, source: Workspace) -> Finding:
        from gradwhy.wording.non_finite import finding_of

        return finding_of(self.name, evidence, source)
