"""The loss is finite, and the backward pass makes a NaN or an infinity that reaches a weight."""

from __future__ import annotations

from gradwhy.model.evidence import Aftermath
from gradwhy.model.findings import Finding
from gradwhy.queries.non_finite import FIGURE, NonFiniteWeights, non_finite_in
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need


class NanGradient(Rule[NonFiniteWeights]):
    name = "nan-gradient"
    needs = frozenset({Need.FINITE, Need.LINES})
    explains = frozenset({"non-finite"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = FIGURE

    def observe(self, event: Event, run: Queries) -> Observed[NonFiniteWeights]:
        if found := non_finite_in(event, run, in_backward=True):
            yield found

    def describe(self, evidence: NonFiniteWeights, source: Workspace) -> Finding:
        from gradwhy.wording.non_finite import finding_of

        return finding_of(self.name, evidence, source)


RULE = NanGradient
