"""Graphs that pile up, and that no later pass goes through."""

from __future__ import annotations

from collections import Counter

from gradwhy.analysis.run import Analyses
from gradwhy.model.events import End, Event, Graph, Pass
from gradwhy.model.evidence import Figure
from gradwhy.model.findings import Finding
from gradwhy.model.inspections import CountPiles, FindHolders, KeepInspecting, ListLivePasses, Need, Piles
from gradwhy.model.words import plural
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.held_graph import wording
from gradwhy.rules.held_graph.piles import PILE, Held, Suspicion, chains, held_by_variables, never_entered
from gradwhy.source.workspace import Workspace

_SURE = 48  # steps after which a pile of anything else than losses is reported without waiting for the end


class HeldGraph(Rule[Held]):
    name = wording.NAME
    needs = frozenset({Need.LINES, Need.LIFETIMES})
    figure = Figure((("loss", "stored", "the graph stays alive"),))

    def __init__(self) -> None:
        self._threshold = PILE
        self._waiting: list[Suspicion] = []
        self._reentered: set[Pass] = set()

    def observe(self, event: Event, run: Analyses) -> Observed[Held]:
        if isinstance(event, Graph):
            yield from self._after_pass(event, run.source)
        elif isinstance(event, End) and event.completed:
            piles = yield from CountPiles()
            yield from (suspicion.evidence for suspicion in self._waiting)
            yield from self._chains(run.source, piles, PILE)
            yield from never_entered(run.source, piles)

    def _after_pass(self, graph: Graph, source: Workspace) -> Observed[Held]:
        now = graph.backward.step
        held = [backward for backward in (yield from ListLivePasses(own_step=True)) if not backward.creates_graph]
        self._reentered = (self._reentered | graph.reentered).intersection(held)
        size = max(
            Counter(site for site, _ in {(backward.site, backward.step) for backward in held}).values(), default=0
        )
        if size >= self._threshold:
            self._threshold *= 4  # searching the heap is costly
            self._waiting += held_by_variables(source, (yield from FindHolders()), held)
        elif size >= 4 and self._threshold == PILE:
            yield KeepInspecting()
        for suspicion in list(self._waiting):
            evidence, passes, of_losses = suspicion
            if any(backward in self._reentered or backward in graph.reentered for backward in passes[:-1]):
                self._waiting.remove(suspicion)
            elif now - evidence.by_step >= _SURE or (of_losses and not any(backward.retains for backward in passes)):
                self._waiting.remove(suspicion)
                yield evidence
        if now % PILE == 0:
            yield from self._chains(source, (yield from CountPiles()), _SURE * 2 // 3)

    def _chains(self, source: Workspace, piles: Piles, ticks: int) -> list[Held]:
        awaited = {suspicion.evidence.stored.frame[:2] for suspicion in self._waiting}
        return [chain for chain in chains(source, piles, ticks) if chain.stored.frame[:2] not in awaited]

    def describe(self, evidence: Held, source: Workspace) -> Finding:
        stored, count = evidence.stored, evidence.graphs
        finding = wording.held(stored, evidence.variable)
        finding.evidence = {"holder": evidence.holder or evidence.variable, "graphs": count}
        if evidence.made is not None:
            finding.notes = [f"{count} graphs were alive at once, and no backward pass went through any"]
            finding.labels.append(evidence.made.label("made", "builds a graph each time"))
            return finding
        size = finding.evidence["nodes_per_step"] = evidence.nodes_per_step
        if evidence.backward is None:
            finding.notes = [f"its graph reaches back over {count} steps, and no backward pass enters it"]
        else:
            alive = f"the graphs of {count} steps were alive by step {evidence.by_step}"
            finding.notes = [f"{alive}, about {plural(size, 'node')} each"]
            finding.labels.append(evidence.backward.label("backward", "is done with each graph here"))
            finding.evidence["sizes"] = [[step, at * size] for at, step in enumerate(evidence.steps, 1)]
        return finding


RULE = HeldGraph
