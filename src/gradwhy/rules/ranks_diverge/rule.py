"""Weights that the ranks of a job hold in common part from each other."""

from __future__ import annotations

from gradwhy.model.evidence import Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.words import listed, number, plural
from gradwhy.queries.parameters import ParameterNames, creation_of, names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.stacks import divergence, outside_models
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.procedure import Parted
from gradwhy.trace.recording import Need

_LABELS = {
    "bypassed": "calls the model without its wrapper, so the gradients are not averaged",
    "frozen": "leaves them out for good, as they are frozen at this time",
    "unsynced": "the gradients of a pass in here are not averaged",
    "gradients": "changes the gradients{only}",
    "writes": "writes to the weights{only}",
    "rates": "has another rate on each rank",
    "outside": "no wrapper averages the gradients of these",
    "unknown": "updates them differently on each rank",
}


class Divergence(Evidence):
    reason: str
    cause: Occurrence
    update: Occurrence
    parameters: ParameterNames
    ranks: tuple[int, int]
    only_on: tuple[int, ...]
    equal_after: int
    differ_after: int
    compared_after: int
    gap: float


class RanksDiverge(Rule[Divergence]):
    name = "ranks-diverge"
    needs = frozenset({Need.REPLICAS})
    figure = Figure((("source", "update", "differs by rank"),))

    def observe(self, event: Event, run: Queries) -> Observed[Divergence]:
        if not isinstance(event, Parted):
            return
        run.recording.find_names(event.leaves)
        cause = Occurrence.at(event.cause)
        if event.reason == "bypassed" and cause.stack:
            cause = cause._replace(
                frame=outside_models(cause.stack[: 1 + divergence(cause.stack, event.update.site.stack)])
            )
        elif event.reason == "outside":
            cause = creation_of(run.source, event.leaves[0]) or cause
        times = event.equal_after, event.differ_after, event.compared_after
        update, names = Occurrence.at(event.update.site), names_of(event.leaves)
        yield Divergence(event.reason, cause, update, names, event.ranks, event.only_on, *times, event.gap)

    def describe(self, evidence: Divergence, source: Workspace) -> Finding:
        weights, (one, other) = evidence.parameters, evidence.ranks
        message = f"ranks {one} and {other} train different values of {weights.listing}"
        finding = Finding(self.name, "error", message, evidence.cause.frame)
        only = f", only on rank{'s' * (len(evidence.only_on) > 1)} {listed(list(map(str, evidence.only_on[:8])))}"
        finding.labels = [evidence.cause.label("source", _LABELS[evidence.reason].format(only=only))]
        if evidence.reason not in ("unknown", "rates"):
            finding.labels.append(evidence.update.label("update", "updates each rank's own"))
        first, last = evidence.equal_after + 1, evidence.differ_after
        when = f"in update {last:,}" if first == last else f"between updates {first:,} and {last:,}"
        finding.notes = [
            f"they parted {when}" if first else "they differed before the first update that was compared",
            f"after {plural(evidence.compared_after, 'update')}, sampled values lay up to {number(evidence.gap)} apart",
        ]
        finding.evidence = {
            "reason": evidence.reason,
            "parameters": list(weights.each),
            "update": evidence.differ_after,
        }
        return finding


RULE = RanksDiverge
