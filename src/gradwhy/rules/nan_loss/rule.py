"""The forward pass, the data or a fresh parameter brings a NaN or an infinity to the loss."""

from __future__ import annotations

from gradwhy.model.evidence import Aftermath
from gradwhy.model.findings import Finding
from gradwhy.queries.non_finite import FIGURE, NonFiniteWeights, non_finite_in
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need


class NanLoss(Rule[NonFiniteWeights]):
    name = "nan-loss"
    needs = frozenset({Need.FINITE, Need.LINES})
    explains = frozenset({"non-finite"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = FIGURE

    def observe(self, event: Event, run: Queries) -> Observed[NonFiniteWeights]:
        if found := non_finite_in(event, run, in_backward=False):
            yield found

    def describe(self, evidence: NonFiniteWeights, source: Workspace) -> Finding:
        from gradwhy.wording.non_finite import finding_of

        return finding_of(self.name, evidence, source)


RULE = NanLoss
