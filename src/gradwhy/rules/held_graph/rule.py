"""Graphs that pile up, and that no later pass goes through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.model.evidence import Figure, calls_to, labelled
from gradwhy.model.findings import Finding, Label
from gradwhy.model.proofs import GraphsKept, Proof
from gradwhy.model.words import megabytes, plural
from gradwhy.queries.proven import forward_call_at, maybe_at, stored_at
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.held_graph.census import at_the_limit, between_windows
from gradwhy.rules.held_graph.piles import PILE, Held, Suspicion, chains, held_by_variables, never_entered
from gradwhy.source.resolver import given_for, is_shared, store_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, End, Event, Graph, Surplus
from gradwhy.trace.facts import RetainedGraphs
from gradwhy.trace.leaves import Pass
from gradwhy.trace.recording import Need, Piles
from gradwhy.wording.memory import add_account, as_megabytes, caller_of

_SURE = 48  # steps after which a pile of anything else than losses is reported without waiting for the end
_URGENT = 10_000_000  # bytes, from which on the same goes for what a census has found


class HeldGraph(Rule[Held]):
    name = "held-graph"
    needs = frozenset({Need.LINES, Need.LIFETIMES})
    explains = frozenset({"out-of-memory"})
    updates_needed = PILE
    figure = Figure((("loss", "stored", "the graph stays alive"),))

    def __init__(self) -> None:
        self._threshold = PILE
        self._waiting: list[Suspicion] = []
        self._reentered: set[Pass] = set()
        self._retained_graphs: list[RetainedGraphs] = []  # of the last census
        self._piled = 0, 0  # the largest pile, and the step in which it last grew
        self._told: set[tuple[str, int]] = set()  # the lines that need no report as a chain

    def observe(self, event: Event, run: Queries) -> Observed[Held]:
        if isinstance(event, Graph):
            yield from self._after_pass(event, run)
        elif isinstance(event, Surplus):
            self._retained_graphs = run.recording.retained_graphs()
            found = between_windows(run.source, self._retained_graphs, run.recording.piles().entered)
            yield from (held for held in found if (held.size or 0) * held.graphs >= _URGENT)
        elif isinstance(event, Crash):
            yield from at_the_limit(run.source, event.retained_graphs)
        elif isinstance(event, End) and event.completed:
            yield from self._at_the_end(run)

    def _at_the_end(self, run: Queries) -> Observed[Held]:
        source, piles = run.source, run.recording.piles()
        yield from (suspicion.evidence for suspicion in self._waiting)
        yield from self._chains(run, piles, PILE)
        seen = [held.weighed(piles.retained_graphs) for held in never_entered(source, piles)]
        makers = {held.made.frame[:2] for held in seen if held.made}
        yield from seen
        counted = between_windows(source, [*self._retained_graphs, *reversed(piles.retained_graphs)], piles.entered)
        yield from (held for held in counted if makers.isdisjoint(f[:2] for f in calls_to(held.made)))

    def _after_pass(self, graph: Graph, run: Queries) -> Observed[Held]:
        source, now = run.source, graph.backward.step
        held = [backward for backward in run.recording.live_passes(own_step=True) if not backward.creates_graph]
        self._reentered = (self._reentered | graph.reentered).intersection(held)
        size = max(
            Counter(site for site, _ in {(backward.site, backward.step) for backward in held}).values(), default=0
        )
        if size >= self._threshold:
            self._threshold *= 4  # searching the heap is costly
            found = list(held_by_variables(source, run.recording.with_holders(), held))
            retained_graphs = run.recording.retained_graphs() if found else []
            self._waiting += [one._replace(evidence=one.evidence.weighed(retained_graphs)) for one in found]
        self.is_undecided = self._is_piling_up(run.recording.piles(), now) or (size >= 4 and self._threshold == PILE)
        for suspicion in list(self._waiting):
            evidence, passes, of_losses = suspicion
            if any(backward in self._reentered or backward in graph.reentered for backward in passes[:-1]):
                self._waiting.remove(suspicion)
            elif now - evidence.by_step >= _SURE or (of_losses and not any(backward.retains for backward in passes)):
                self._waiting.remove(suspicion)
                yield evidence
        if now % PILE == 0:
            yield from self._chains(run, run.recording.piles(), _SURE * 2 // 3)

    def _is_piling_up(self, piles: Piles, step: int) -> bool:
        """Whether results of several steps are alive that no pass has entered, more than before and too few to tell."""
        most = max((pile.results for pile in piles.by_site.values() if pile.ticks > 2), default=0)
        if most > self._piled[0]:
            self._piled = most, step
        return 0 < most <= 2 * PILE and step <= self._piled[1] + 1

    def _chains(self, run: Queries, piles: Piles, ticks: int) -> Observed[Held]:
        self._told |= {suspicion.evidence.stored.frame[:2] for suspicion in self._waiting}
        found = [chain for chain in chains(run.source, piles, ticks) if chain.stored.frame[:2] not in self._told]
        retained_graphs = [*run.recording.retained_graphs(), *piles.retained_graphs] if found else []
        self._told |= {chain.stored.frame[:2] for chain in found}
        yield from (chain.weighed(retained_graphs) for chain in found)

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Held]:
        if isinstance(proof, GraphsKept):
            carrier, made = proof.carrier, proof.made and forward_call_at(source, proof.made)
            held = Held(stored_at(source, carrier), carrier.variable, 0, made=made, holder=carrier.holder.variable)
            yield replace(held, backward=maybe_at(source, proof.backward), entries=carrier.entries * carrier.fills)

    def describe(self, evidence: Held, source: Workspace) -> Finding:
        stored, count = evidence.stored, evidence.graphs
        message = f"`{evidence.variable}` piles up graphs that are never backpropagated"
        finding = Finding(self.name, "warning", message, stored.frame, evidence.variable)
        keeps = "keeps a tensor" if evidence.is_stored_here else f"`{evidence.variable}` keeps this result"
        finding.labels = [stored.label("stored", f"{keeps}, and its whole graph with it")]
        finding.labels += caller_of(source, stored, "stored") or _filled_by(source, evidence)
        finding.evidence = {"holder": evidence.holder or evidence.variable}
        if evidence.is_static:
            finding.labels += labelled(evidence.made, "made", "builds a graph each time")
            finding.labels += labelled(evidence.backward, "backward", "is done with each graph here")
            return finding
        finding.evidence["graphs"] = count
        if evidence.made is not None or evidence.is_counted:
            unused = "no loss is made of them" if evidence.is_counted else "no backward pass went through any"
            finding.notes = [f"{count} graphs were alive at once, and {unused}"]
            finding.labels += labelled(evidence.made, "made", "builds a graph each time")
        else:
            _tell_by_step(finding, evidence)
        _tell_the_size(finding, evidence)
        if evidence.alive:
            finding.severity = "error"
            add_account(finding, evidence.alive)
        return finding


def _tell_by_step(finding: Finding, evidence: Held) -> None:
    size = finding.evidence["nodes_per_step"] = evidence.nodes_per_step
    if evidence.backward is None:
        finding.notes = [f"its graph reaches back over {evidence.graphs} steps, and no backward pass enters it"]
    else:
        alive = f"the graphs of {evidence.graphs} steps were alive by step {evidence.by_step}"
        finding.notes = [f"{alive}, about {plural(size, 'node')} each"]
        finding.labels.append(evidence.backward.label("backward", "is done with each graph here"))
        finding.evidence["sizes"] = [[step, at * size] for at, step in enumerate(evidence.steps, 1)]


def _tell_the_size(finding: Finding, evidence: Held) -> None:
    each = evidence.size
    if each is None:
        return
    finding.evidence |= {"megabytes": as_megabytes(each * evidence.graphs), "megabytes_each": as_megabytes(each)}
    unit = "each new one" if evidence.made or evidence.is_counted else "each step"
    finding.notes.append(
        f"that holds about {megabytes(each * evidence.graphs)} of saved tensors, and {unit} adds {megabytes(each)}"
        if each
        else "no saved tensor was found in them; what piles up is their nodes"
    )


def _filled_by(source: Workspace, evidence: Held) -> list[Label]:
    """The label for the one call of a shared helper whose object has the pile."""
    store = store_at(source, evidence.stored.frame)
    if store is None or evidence.holder is None or not is_shared(store.file, store.statement):
        return []
    given = given_for(store.file, store.value, evidence.holder)
    return [Label("stored-caller", given[0].frame_of(given[1]), "passed here")] if given else []


RULE = HeldGraph
