"""A state or a total that `retain_graph=True` lets every step go through."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, calls_to
from gradwhy.model.findings import Finding
from gradwhy.model.words import megabytes, plural, quoted
from gradwhy.queries.crossing import Kind
from gradwhy.queries.reuse import HandedOn, handed_on
from gradwhy.queries.run import Queries
from gradwhy.queries.silent_crossings import GROWING_STEPS
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need
from gradwhy.wording.handed_on import describe_handed_on
from gradwhy.wording.memory import as_megabytes, caller_of


class Growth(Evidence):
    carrier: HandedOn
    sizes: tuple[tuple[int, int], ...]  # of the graph, by step
    size: int = 0  # the bytes that the last of them has saved
    gain: int = 0  # those of its own step

    @property
    def subject(self) -> str | None:
        return self.carrier.subject

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.carrier.allowed_changes


class GrowingGraph(Rule[Growth]):
    name = "growing-graph"
    needs = frozenset({Need.CROSSINGS})
    aftermath = frozenset({Aftermath.DISGUISES_CRASH, Aftermath.LEFT_BY_BAD_EDITS})
    updates_needed = GROWING_STEPS + 1
    figure = Figure(across_steps=True)

    def observe(self, event: Event, run: Queries) -> Observed[Growth]:
        for crossing in run.crossings_of(Kind.CARRIED, Kind.SUMMED, growing=True):
            nodes, now = crossing.graph.nodes, crossing.graph.backward
            size = run.recording.saved_bytes(nodes)
            older = run.recording.saved_bytes(
                [node for node in nodes if node.entered_by is not None and node.step != now.step]
            )
            yield Growth(handed_on(run.source, crossing, run.crossings), crossing.sizes, size, size - older)

    def describe(self, evidence: Growth, source: Workspace) -> Finding:
        finding = _as_growth(describe_handed_on(self.name, evidence.carrier))
        reuse = evidence.carrier.reuse
        stored = reuse.stored or reuse.made
        finding.labels += caller_of(source, stored and stored._replace(stack=calls_to(reuse.made or stored)), "stored")
        finding.evidence["carries"] = "accumulated-loss" if evidence.carrier.summed else "carried-state"
        if evidence.is_static:
            return finding
        (first_step, first_size), (last_step, last_size) = evidence.sizes[0], evidence.sizes[-1]
        gain = round((last_size - first_size) / (last_step - first_step))
        finding.notes = [
            f"the graph gains {plural(gain, 'node')} a step: {first_size:,} in step {first_step},"
            f" {last_size:,} in step {last_step}"
        ]
        if evidence.size:
            held, more = megabytes(evidence.size), megabytes(evidence.gain)
            finding.notes.append(f"by then it holds {held} of saved tensors, of which that step added {more}")
        finding.evidence |= {
            "megabytes": as_megabytes(evidence.size),
            "megabytes_each": as_megabytes(evidence.gain),
            "nodes_per_step": gain,
            "sizes": [list(point) for point in evidence.sizes],
        }
        return finding


def _as_growth(finding: Finding) -> Finding:
    """The finding on a carrier, told as the growth that it causes."""
    message = f"{quoted(finding.variable)} carries the graph along, so every backward pass is longer than the last"
    return replace(finding, severity="warning", message=message)


RULE = GrowingGraph
