"""The crossings at which PyTorch raises nothing: into a retained graph, or past an update that it missed."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby, pairwise

from gradwhy.queries.crossing import Consequence, Crossing, Kind
from gradwhy.queries.crossings import find_crossings, one_a_cause
from gradwhy.queries.spoiling import Spoiled, updated_since
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph, History
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass, Update
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Recording

GROWING_STEPS = 8  # of unbroken growth; fewer may be one sequence's own unrolling


class SilentCrossings:
    def __init__(self, source: Workspace, recording: Recording) -> None:
        self._source, self._recording = source, recording
        self._runs: dict[Site, list[tuple[Pass, int]]] = {}  # the passes that entered an earlier step, with their sizes
        self._settled: set[Site] = set()
        self._overwrites: set[Site] = set()

    @property
    def is_undecided(self) -> bool:
        return bool(self._runs)

    def pause(self) -> None:
        self._runs.clear()

    def observe(self, graph: Graph) -> list[Crossing]:
        """The crossings that this pass has made certain; for each backward call, once."""
        site, found = graph.backward.site, list[Crossing]()
        if site not in self._overwrites and any(node.overwritten for node in graph.nodes):
            self._overwrites.add(site)
            self._settled.add(site)
            graph, history = self._in_detail(graph)
            culprits = updated_since(graph, history)
            found = find_crossings(self._source, graph, history, culprits, Consequence.WRONG_GRADIENTS)
        elif site not in self._settled:
            found = self._retained(graph)
        return one_a_cause(found)

    def _retained(self, graph: Graph) -> list[Crossing]:
        now = graph.backward
        old = {
            node: Spoiled(node.entered_by)
            for node in graph.nodes
            if node.entered_by is not None and (node.step or node.entered_by.step) < now.step
        }
        run = self._runs.pop(now.site, [])
        if not old:
            return []
        if not run or run[-1][0].step != now.step:
            run = [*run, (now, graph.size)]
        if len(run) < 2 or sum(one.times for one, _ in run) < GROWING_STEPS:
            self._runs[now.site] = run
            return []
        grows = all(before[1] < after[1] for before, after in pairwise(run))
        if not grows:  # views and sums save nothing, and may be reused
            old = {node: spoiled for node, spoiled in old.items() if node.saves and (node.step or 0) <= run[0][0].step}
        if old:
            oldest = _old_in_own_steps(now, old, self._recording.history())
            if not oldest:
                self._runs[now.site] = run[-GROWING_STEPS:]
                return []
            old = old if grows else oldest
        self._settled.add(now.site)
        if not old:
            return []
        graph, history = self._in_detail(graph)
        found = find_crossings(self._source, graph, history, old, Consequence.GROWS if grows else Consequence.RETAINED)
        kinds = (Kind.CARRIED, Kind.SUMMED) if grows else (Kind.MADE_ONCE,)
        unbounded = (c for c in found if c.kind in kinds and not (c.holder and c.holder.container == "bounded"))
        return [replace(crossing, sizes=tuple((one.step, size) for one, size in run)) for crossing in unbounded]

    def _in_detail(self, graph: Graph) -> tuple[Graph, History]:
        self._recording.find_names(graph.leaves)
        return self._recording.with_holders(), self._recording.history()


def _old_in_own_steps(now: Pass, old: dict[Node, Spoiled], history: History) -> dict[Node, Spoiled]:
    """Threads that train at once move each other's step on, and so make one step look like several."""
    others = {backward.thread for backward in history.passes(min(node.tick for node in old))} - {now.thread}
    if not others or any(node.entered_by and node.entered_by.thread != now.thread for node in old):
        return old
    own = [e for e in history.events if e.thread not in others and (isinstance(e, Update) or e.site is now.site)]
    starts = [next(events).tick for kind, events in groupby(own, type) if kind is Pass]
    if len(starts) < GROWING_STEPS or starts[-1] != now.tick:
        return {}

    def is_old(node: Node) -> bool:
        if node.tick < 0:  # it has no stamp
            return node.entered_by is not None and node.entered_by.site is now.site
        return node.tick < starts[-GROWING_STEPS]

    return {node: spoiled for node, spoiled in old.items() if is_old(node)}
