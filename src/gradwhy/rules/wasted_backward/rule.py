"""A part of a backward pass whose gradients are thrown away: cleared again and again, or never used."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.model.evidence import Figure, Occurrence, Revision, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import quoted
from gradwhy.queries.gradient_fates import Outcome
from gradwhy.queries.idle_parameters import IdleInPass, sign_of_intent
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.wasted_backward.branches import Wasted, is_mixed_in, off_the_way, wasted_branch
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event, Gap, Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_RECURS = 4
_ORDER_AT_THE_END = 2  # after starved parameters, and before those that were merely forgotten


class WastedBackward(Rule[Wasted]):
    name = "wasted-backward"
    needs = frozenset({Need.IDLE_PARAMETERS})
    updates_needed = _RECURS
    figure = Figure((("backward", "made", "goes back here for nothing"),))

    def __init__(self) -> None:
        self._counts: Counter[Site] = Counter()
        self._reported: dict[Site, Wasted | None] = {}  # None: no line could be blamed
        self._sound: set[tuple[Graph, int, int]] = set()
        self._differentiated: dict[Site, frozenset[Leaf]] = {}  # by each call of `grad(create_graph=True)`

    def observe(self, event: Event, run: Queries) -> Observed[Wasted]:
        if isinstance(event, Gap):
            self._counts = Counter({site: count for site, count in self._counts.items() if site in self._reported})
            self._sound.clear()
        if isinstance(event, Graph) and event.backward.creates_graph and not event.backward.accumulates:
            before = self._differentiated.get(event.backward.site, ())  # one call may serve several networks
            kept = {leaf for leaf in before if leaf.is_weight and not leaf.is_gone}
            self._differentiated[event.backward.site] = event.leaves | kept
        for outcome in run.outcomes:
            if outcome.discarded:
                yield from self._judge_cleared(outcome, run)
        for idle in run.idle.in_passes:
            yield from _fixed_networks(idle)
        self.is_undecided = any(site not in self._reported for site in self._counts)

    def _judge_cleared(self, outcome: Outcome, run: Queries) -> Observed[Wasted]:
        """The evidence on networks that have their own loss, and whose gradients from this one are cleared."""
        site, trained = outcome.backward.site, outcome.trained
        idle = {
            leaf
            for leaf in outcome.discarded
            if leaf.stepped or (leaf.last_write and leaf.got_gradient and not leaf.loaded)
        }
        for earlier in outcome.graph.reentered:  # a loss that is made of a network's gradients needs its graph
            idle -= self._differentiated.get(earlier.site, frozenset())
        key = outcome.graph, len(trained), len(idle)
        if not idle or not trained or outcome.hooked or key in self._sound or outcome.cleared_at is None:
            return
        wasted, branch = off_the_way(outcome.graph, trained, idle)
        if not wasted:
            self._sound.add(key)
            return
        self._counts[site] += outcome.backward.times
        if before := self._reported.get(site):
            after = self._reported[site] = replace(before, count=self._counts[site])
            yield Revision(before, after)
        elif site not in self._reported and self._counts[site] >= _RECURS:
            run.recording.find_names(wasted)
            is_a_part = all(is_mixed_in(leaf, trained) for leaf in wasted)
            found = None if is_a_part else wasted_branch(outcome.graph, wasted, branch, self._counts[site])
            found = self._reported[site] = found and replace(found, cleared=Occurrence.at(outcome.cleared_at))
            if found:
                yield found

    def describe(self, evidence: Wasted, source: Workspace) -> Finding:
        made, parameters = evidence.made, evidence.parameters
        variable = next((ast.unparse(store.target) for store in stores_at(source, made.frame)), None)
        name = quoted(parameters.common, parameters.listing)
        message = f"the backward pass runs through {name}, and those gradients are thrown away"
        finding = Finding(self.name, "warning", message, made.frame, variable, evidence.count)
        finding.labels = [
            made.label("made", "computed here with a graph"),
            *labelled(evidence.used, "used", "it enters the loss here"),
            evidence.backward.label("backward", "goes through it, but trains something else"),
            *labelled(evidence.cleared, "cleared", "clears those gradients unused"),
        ]
        finding.evidence = {"parameters": list(parameters.each)}
        if evidence.is_static:
            part = "a branch of this pass serves"
        else:
            share = evidence.nodes / evidence.all_nodes
            part = f"{evidence.nodes:,} of the {evidence.all_nodes:,} nodes of this pass ({share:.0%}) serve"
            finding.evidence["share_of_nodes"] = round(share, 3)
        finding.notes = [
            f"{part} only {parameters.listing}",
            "no update uses them" + ("" if evidence.cleared else f", and that seems meant: {evidence.sign_of_intent}"),
        ]
        return finding


def _fixed_networks(idle: IdleInPass) -> Iterator[Wasted]:
    """The evidence on networks that are meant to stay as they are, and still get gradients."""
    outcome, trained = idle.record.outcome, idle.trained
    if trained and idle.fixed and not outcome.hooked:
        wasted, branch = off_the_way(outcome.graph, trained, idle.fixed)
        if wasted and (found := wasted_branch(outcome.graph, wasted, branch, idle.record.steps)):
            sign = next(filter(None, (sign_of_intent(leaf, trained) for leaf in wasted)), "")
            yield replace(found, sign_of_intent=sign, order=_ORDER_AT_THE_END)


RULE = WastedBackward
