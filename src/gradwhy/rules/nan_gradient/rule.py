"""The loss is finite, and the backward pass makes a NaN or an infinity that reaches a weight."""

from __future__ import annotations

from gradwhy.analysis.non_finite import FIGURE, Spoilage, spoilage_in
from gradwhy.analysis.run import Analyses
from gradwhy.model.events import Event
from gradwhy.model.evidence import Aftermath
from gradwhy.model.findings import Finding
from gradwhy.model.inspections import Need
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace


class NanGradient(Rule[Spoilage]):
    name = "nan-gradient"
    needs = frozenset({Need.FINITE, Need.LINES})
    explains = frozenset({"non-finite"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = FIGURE

    def observe(self, event: Event, run: Analyses) -> Observed[Spoilage]:
        if found := (yield from spoilage_in(event, run.source, in_backward=True)):
            yield found

    def describe(self, evidence: Spoilage, source: Workspace) -> Finding:
        from gradwhy.analysis.wording.non_finite import finding_of

        return finding_of(self.name, evidence, source)


RULE = NanGradient
