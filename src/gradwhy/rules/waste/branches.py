"""Parts of a backward pass whose gradients are thrown away: wasted-backward."""

from __future__ import annotations

import ast
from collections import Counter

from gradwhy.model.facts import Graph, Leaf, Node, Probe
from gradwhy.model.findings import Finding
from gradwhy.model.places import Site
from gradwhy.rules import phrases, shapes
from gradwhy.rules.flow.book import Outcome
from gradwhy.rules.waste import wording
from gradwhy.source.stores import stores_at

_RECURS = 4


def network_of(leaf: Leaf) -> object:
    """Parameters that belong together: by optimizer, else by outermost module, else by where they were made."""
    return leaf.optimizers[-1] if leaf.optimizers else leaf.network or (leaf.site and leaf.site.stack[:1]) or leaf


def off_the_way(graph: Graph, trained: set[Leaf], idle: set[Leaf]) -> tuple[set[Leaf], list[Node]]:
    """The idle networks that the pass does not cross on its way to a trained leaf, and the nodes that serve them."""
    users = shapes.users_of(graph.nodes)
    useful = shapes.above([node for node in graph.nodes if node.leaf in trained], users)
    crossed = {network_of(leaf) for leaf in trained}
    for node in graph.nodes:
        if node.leaf is not None and node.leaf in idle and any(u in useful for u in shapes.consumers(node, users)):
            crossed.add(network_of(node.leaf))
    wasted = {leaf for leaf in idle if network_of(leaf) not in crossed and leaf.shape not in ((), (1,))}
    serving = shapes.above([node for node in graph.nodes if node.leaf in wasted], users)
    return wasted, [node for node in graph.nodes if node in serving and node not in useful]


def wasted_backward(graph: Graph, wasted: set[Leaf], branch: list[Node], fate: str) -> Finding | None:
    inside = set(branch)
    users = shapes.users_of(graph.nodes)
    weighted = {user for node in branch if node.leaf for user in shapes.consumers(node, users)}
    last = next((node for node in branch if node in weighted and node.site and node.site.stack), None)
    entry = next((user for node in branch for user in users.get(node, ()) if user not in inside and user.site), None)
    if last is None or last.site is None or not any(node.saves for node in branch):
        return None
    stack = last.site.stack
    cause = phrases.outside_models(stack, phrases.divergence(stack, entry.site.stack) if entry and entry.site else 0)
    stored = stores_at(cause)
    variable = ast.unparse(stored[0].target) if stored else None
    name = phrases.quoted(phrases.common_name(wasted), phrases.listing(wasted))
    message = f"the backward pass runs through {name}, and those gradients are thrown away"
    finding = Finding("wasted-backward", "warning", message, cause, variable)
    finding.labels = [phrases.label("made", last.site, "computed here with a graph", frame=cause)]
    if entry is not None and entry.site is not None and entry.site.stack:
        frame = phrases.outside_models(entry.site.stack, phrases.divergence(stack, entry.site.stack))
        finding.labels.append(phrases.label("used", entry.site, "it enters the loss here", frame=frame))
        variable = variable if frame.line != cause.line else None
    finding.labels.append(phrases.event_label("backward", graph.backward, "goes through it, but trains something else"))
    share = len(branch) / len(graph.nodes)
    finding.notes = [
        f"{len(branch):,} of the {len(graph.nodes):,} nodes of this pass ({share:.0%}) serve only"
        f" {phrases.listing(wasted)}",
        fate,
    ]
    finding.helps = [wording.skip_branch(variable)]
    finding.evidence = {"parameters": phrases.leaf_names(wasted), "share_of_nodes": round(share, 3)}
    return finding


class Discarded:
    """Networks that have a loss of their own, and whose gradients from this one are cleared again and again."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._counts: Counter[Site] = Counter()
        self._findings: dict[Site, Finding | None] = {}
        self._sound: set[tuple[Graph, int, int]] = set()

    @property
    def suspicious(self) -> bool:
        return any(site not in self._findings for site in self._counts)

    def pause(self) -> None:
        self._counts = Counter({site: count for site, count in self._counts.items() if site in self._findings})
        self._sound.clear()

    def judge(self, outcome: Outcome) -> list[Finding]:
        site, trained = outcome.backward.site, outcome.trained
        if not outcome.discarded:
            return []
        idle = {
            leaf
            for leaf in outcome.discarded
            if leaf.stepped or (leaf.last_write and leaf.got_gradient and not leaf.loaded)
        }
        key = outcome.graph, len(trained), len(idle)
        if not idle or not trained or outcome.hooked or key in self._sound or outcome.cleared_at is None:
            return []
        wasted, branch = off_the_way(outcome.graph, trained, idle)
        if not wasted:
            self._sound.add(key)
            return []
        self._counts[site] += 1
        if site in self._findings or self._counts[site] < _RECURS:
            if known := self._findings.get(site):
                known.count = self._counts[site]
            return []
        self._probe.describe(wasted)
        finding = self._findings[site] = wasted_backward(outcome.graph, wasted, branch, "no update uses them")
        if finding is None:
            return []
        finding.labels.append(phrases.label("cleared", outcome.cleared_at, "clears those gradients unused"))
        finding.count = self._counts[site]
        return [finding]
