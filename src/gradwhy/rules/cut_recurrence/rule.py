"""A recurrent state is detached at every time step, though one backward pass covers the whole sequence."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Proof, StateCutShort
from gradwhy.model.words import quoted
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.proven import names_from, occurrence_at
from gradwhy.queries.recurrences import repeated_cuts
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Graph
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_RECURS = 3  # passes; a program may draw the length of its windows at random


class ShortReach(Evidence):
    cut: Occurrence
    others: tuple[Occurrence, ...]  # that cut other parts of the state
    used: Occurrence
    backward: Occurrence
    time_steps: int | None
    parameters: ParameterNames
    passes: int

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


class CutRecurrence(Rule[ShortReach]):
    name = "cut-recurrence"
    needs = frozenset({Need.EVERY_CALL})
    supersedes = frozenset({"severed-graph"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    updates_needed = _RECURS
    figure = Figure((("stored", "used", "carries the values, but no gradient"), ("backward", "stored", "ends here")))

    def __init__(self) -> None:
        self._seen: Counter[Site] = Counter()
        self._looks: Counter[tuple[Site, int, int]] = Counter()  # by backward call, nodes and calls
        self._settled: set[Site] = set()
        self._waiting: dict[Site, ShortReach] = {}

    def observe(self, event: Event, run: Queries) -> Observed[ShortReach]:
        if isinstance(event, Graph) and event.backward.accumulates:
            yield from self._judge(event, run)
        elif isinstance(event, End):
            yield from (evidence for evidence in self._waiting.values() if evidence.passes > 1)

    def _judge(self, graph: Graph, run: Queries) -> Observed[ShortReach]:
        self.is_undecided, call = False, graph.backward.site
        if graph.trace is None or not graph.roots or graph.roots[0].site is None:
            return
        shape = call, graph.size, graph.trace.calls
        self._looks[shape] += 1
        repeated = repeated_cuts(graph.trace, graph.backward.tick - 1) if self._looks[shape] <= _RECURS else []
        if not (cuts := [cut for cut in repeated if cut.site not in self._settled]):
            return
        from gradwhy.rules.cut_recurrence.reach import cut_short

        found = []
        for cut in (cut for cut in cuts if cut.leaves & graph.leaves):
            if recurrence := cut_short(graph, cut):
                found.append((cut, recurrence))
            else:
                self._settled.add(cut.site)
                self._waiting.pop(cut.site, None)
        while found:
            cut, recurrence = found[0]
            together = [other.site for other, _ in found if other.leaves & cut.leaves]
            found = [pair for pair in found if pair[0].site not in together]
            self._seen[cut.site] += 1
            run.recording.find_names(recurrence.leaves)
            self._waiting[cut.site] = ShortReach(
                Occurrence.at(cut.site),
                tuple(map(Occurrence.at, together[1:])),
                Occurrence.at(recurrence.used),
                Occurrence.at(graph.backward.site),
                recurrence.time_steps,
                names_of(recurrence.leaves),
                self._seen[cut.site],
            )
            if self._seen[cut.site] >= _RECURS:
                self._settled.update(together)
                yield self._waiting.pop(cut.site)
        self.is_undecided = bool(self._waiting)

    def proved(self, proof: Proof, source: Workspace) -> Iterator[ShortReach]:
        if isinstance(proof, StateCutShort):
            first, *others = (occurrence_at(source, cut) for cut in proof.cuts)
            used, backward = occurrence_at(source, proof.used), occurrence_at(source, proof.now)
            yield ShortReach(first, tuple(others), used, backward, proof.time_steps, names_from(proof.weights), 1)

    def describe(self, evidence: ShortReach, source: Workspace) -> Finding:
        cut, parameters = evidence.cut, evidence.parameters
        variable = next((ast.unparse(store.variable) for store in stores_at(source, cut.frame)), None)
        reach = "only one of them" if evidence.time_steps is None else f"1 of {evidence.time_steps:,} time steps"
        message = f"{quoted(variable, 'the state')} is detached at every time step, so the gradient reaches {reach}"
        finding = Finding(self.name, "error", message, cut.frame, variable, evidence.passes)
        finding.labels = [
            cut.label("stored", "cuts the state from the steps before"),
            *(
                other.label("stored", "and so does this")
                for other in evidence.others
                if other.frame[:2] != cut.frame[:2]
            ),
            evidence.used.label("used", "the next time step gets its values only"),
            evidence.backward.label("backward", "one pass covers the whole sequence"),
        ]
        weights = quoted(parameters.common, parameters.listing)
        finding.notes = [
            f"{weights} cannot learn what to remember: no loss reaches the step that wrote the state",
            "a detach belongs between two backward passes, once for each sequence or window",
        ]
        finding.evidence = {"parameters": list(parameters.each), "reach": 1, "time_steps": evidence.time_steps}
        return finding


RULE = CutRecurrence
