"""Which nodes of a graph an earlier pass has freed, or an update has spoiled."""

from __future__ import annotations

from typing import NamedTuple

from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import Node, Overwritten
from gradwhy.trace.leaves import Pass, Update


class Spoiled(NamedTuple):
    """What happened to a node before this pass reached it."""

    earlier: Pass | None = None  # the pass that went through it
    update: Update | None = None  # the update that changed weights it saved
    certain: bool = True  # False: several passes went unobserved, and `earlier` is one of them

    @property
    def tick(self) -> int:
        event = self.earlier or self.update
        return event.tick if event else 0


def freed_earlier(graph: Graph, history: History) -> dict[Node, Spoiled]:
    """The nodes that were freed before this pass. A failing pass frees nodes too, so `freed` alone is not enough."""
    now, unobserved = graph.backward, _unobserved(graph, history)
    candidates = [node for node in graph.nodes if node.freed or (node.saves and _is_opaque(node))]
    by_tick: dict[int, list[Pass]] = {}
    found = {}
    for node in candidates:
        if node.tick not in by_tick:
            by_tick[node.tick] = [other for other in unobserved if other.tick > node.tick]
        spoiled = _earlier_pass(node, now, by_tick[node.tick], freeing=True)
        # The pass runs its newest nodes first, so it cannot itself have freed the oldest.
        if spoiled and spoiled.earlier:
            if spoiled.earlier is node.entered_by or node.step != now.step or node is candidates[-1]:
                found[node] = spoiled
    return found


def updated_since(graph: Graph, history: History) -> dict[Node, Spoiled]:
    """The nodes whose saved weights an update has changed."""
    unobserved = _unobserved(graph, history)
    found = {}
    for node in graph.nodes:
        for item in node.overwritten:
            if update := _update_behind(item, node.tick, history):
                entered = _earlier_pass(node, graph.backward, unobserved, freeing=False) or Spoiled()
                found[node] = Spoiled(entered.earlier, update, entered.certain)
    return found


def _unobserved(graph: Graph, history: History) -> list[Pass]:
    return [other for other in history.passes() if other is not graph.backward and other not in history.inspected]


def _is_opaque(node: Node) -> bool:
    return node.entered_by is not None or node.kind == "CopySlices"


def _earlier_pass(node: Node, now: Pass, unobserved: list[Pass], freeing: bool) -> Spoiled | None:
    """The pass that went through a node before `now`; with `freeing`, one that did not retain it."""
    marked = node.entered_by
    if marked is not None and marked is not now and not (freeing and marked.retains):
        return Spoiled(marked)
    possible = [
        other
        for other in unobserved
        if other.tick > node.tick and other.root_sequence >= node.sequence and not (freeing and other.retains)
    ]
    if not possible:
        return None
    return Spoiled(next((other for other in possible if other.site is now.site), possible[0]), None, len(possible) == 1)


def _update_behind(overwritten: Overwritten, tick: int, history: History) -> Update | None:
    """The first update since `tick` that changed the parameter."""
    leaf = overwritten.leaf
    if leaf is None:
        return None
    if overwritten.silently:
        return leaf.silent_update and history.completed(leaf.silent_update)
    for update in history.updates(after=tick):
        if update.optimizer is None:
            if leaf in update.leaves and not leaf.stepped:  # else it is a clamp or the like, not training
                return update
        elif leaf in update.leaves or (not update.leaves and update.optimizer in leaf.optimizers):
            return update
    return None
