"""Old graphs that `retain_graph=True` lets every step go through: growing-graph, and the silent overwrites."""

from __future__ import annotations

import itertools

from gradwhy.model.facts import Graph, Node, Probe
from gradwhy.model.findings import Finding, Help
from gradwhy.model.places import Site
from gradwhy.rules import crashes, phrases
from gradwhy.rules.reuse import runtime, wording
from gradwhy.rules.reuse.tracing import Spoiled, crossings

_STEPS = 8  # of unbroken growth; fewer may be one sequence's own unrolling


class Growth:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._runs: dict[Site, list[tuple[int, int]]] = {}  # step and size of passes that entered an earlier step
        self._settled: set[Site] = set()
        self._overwrites: set[Site] = set()

    @property
    def suspicious(self) -> bool:
        return bool(self._runs)

    def pause(self) -> None:
        self._runs.clear()

    def observe(self, graph: Graph) -> list[Finding]:
        now = graph.backward
        if now.site not in self._overwrites and any(node.overwritten for node in graph.nodes):
            self._overwrites.add(now.site)
            self._settled.add(now.site)
            return self._silent_overwrite(graph)
        if now.site in self._settled:
            return []
        old = {
            node: Spoiled(node.entered_by)
            for node in graph.nodes
            if node.entered_by is not None and (node.step or node.entered_by.step) < now.step
        }
        run = self._runs.pop(now.site, [])
        if not old:
            return []
        if not run or run[-1][0] != now.step:
            run = [*run, (now.step, now.size)]
        if len(run) < _STEPS:
            self._runs[now.site] = run
            return []
        self._settled.add(now.site)
        grows = all(before[1] < after[1] for before, after in itertools.pairwise(run))
        if not grows:  # views and sums save nothing, and may be reused
            old = {node: spoiled for node, spoiled in old.items() if node.saves and (node.step or 0) <= run[0][0]}
        return self._diagnose(graph, old, run, grows) if old else []

    def _silent_overwrite(self, graph: Graph) -> list[Finding]:
        self._probe.describe(graph.backward.leaves)
        history = self._probe.history()
        found = crashes.reuse_findings(self._probe.with_holders(graph), history, crashes.updated_since(graph, history))
        for finding in found:
            if finding.rule != "step-before-backward":
                finding.notes.append(
                    "PyTorch did not notice that update, so it computed wrong gradients without an error"
                )
        return found

    def _diagnose(
        self, graph: Graph, old: dict[Node, Spoiled], run: list[tuple[int, int]], grows: bool
    ) -> list[Finding]:
        self._probe.describe(graph.backward.leaves)
        history = self._probe.history()
        wanted = ("carried-state", "accumulated-loss") if grows else ("stale-precompute",)
        chosen = [c for c in crossings(self._probe.with_holders(graph), history, old) if c.rule in wanted]
        chosen = [c for c in chosen if not (c.holder and c.holder.container == "bounded")]
        found = runtime.findings_of(chosen, graph, history)
        for finding in found:
            if grows:
                _retell(finding, graph, run)
            elif not finding.evidence["source_is_trained"]:
                finding.severity = "warning"
        return found


def _retell(finding: Finding, graph: Graph, run: list[tuple[int, int]]) -> None:
    (first_step, first_size), (last_step, last_size) = run[0], run[-1]
    gain = round((last_size - first_size) / (last_step - first_step))
    finding.evidence |= {"nodes_per_step": gain, "sizes": [list(point) for point in run], "carries": finding.rule}
    finding.rule, finding.severity = "growing-graph", "warning"
    finding.message = wording.growing_message(phrases.quoted(finding.variable))
    finding.notes = [
        f"the graph gains {phrases.plural(gain, 'node')} a step: {first_size:,} in step {first_step},"
        f" {last_size:,} in step {last_step}"
    ]
    if graph.backward.retains:
        finding.helps.append(
            Help(f"then remove `retain_graph=True` from {phrases.line(graph.backward.site.frame, finding.cause)}")
        )
