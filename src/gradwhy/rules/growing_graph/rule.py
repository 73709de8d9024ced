"""A state or a total that `retain_graph=True` lets every step go through."""

from __future__ import annotations

from gradwhy.analysis.crossing import Kind
from gradwhy.analysis.reuse import HandedOn, handed_on
from gradwhy.analysis.run import Analyses
from gradwhy.analysis.wording.handed_on import describe_handed_on
from gradwhy.model.events import Event
from gradwhy.model.evidence import Aftermath, Evidence, Figure, Remit
from gradwhy.model.findings import Finding
from gradwhy.model.inspections import Need
from gradwhy.model.words import plural
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.growing_graph import wording
from gradwhy.source.workspace import Workspace


class Growth(Evidence):
    carrier: HandedOn
    sizes: tuple[tuple[int, int], ...]  # of the graph, by step

    @property
    def subject(self) -> str | None:
        return self.carrier.subject

    @property
    def remit(self) -> Remit:
        return self.carrier.remit


class GrowingGraph(Rule[Growth]):
    name = wording.NAME
    needs = frozenset({Need.CROSSINGS})
    aftermath = frozenset({Aftermath.DISGUISES_CRASH, Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure(across_steps=True)

    def observe(self, event: Event, run: Analyses) -> Observed[Growth]:
        for crossing in run.crossings_of(Kind.CARRIED, Kind.SUMMED, growing=True):
            yield Growth(handed_on(run.source, crossing, run.crossings), crossing.sizes)

    def describe(self, evidence: Growth, source: Workspace) -> Finding:
        finding = wording.as_growth(describe_handed_on(self.name, evidence.carrier))
        (first_step, first_size), (last_step, last_size) = evidence.sizes[0], evidence.sizes[-1]
        gain = round((last_size - first_size) / (last_step - first_step))
        finding.notes = [
            f"the graph gains {plural(gain, 'node')} a step: {first_size:,} in step {first_step},"
            f" {last_size:,} in step {last_step}"
        ]
        finding.evidence |= {
            "nodes_per_step": gain,
            "sizes": [list(point) for point in evidence.sizes],
            "carries": "accumulated-loss" if evidence.carrier.summed else "carried-state",
        }
        return finding


RULE = GrowingGraph
