"""Look at a backward pass in detail: in a window, or after it has failed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any

from gradwhy.hooks import clock, torch_api
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.saved import SavedTensors
from gradwhy.monitor.by_hand import UpdatesByHand
from gradwhy.monitor.gradients import Gradients
from gradwhy.monitor.lifetimes import Lifetimes
from gradwhy.monitor.losses import Losses
from gradwhy.monitor.outlet import Outlet
from gradwhy.monitor.windows import Windows
from gradwhy.observe import naming
from gradwhy.observe.running import RunningPass
from gradwhy.observe.slopes import Slopes
from gradwhy.observe.walks import Mark, TooLarge, Walk
from gradwhy.observe.weights import WeightChanges
from gradwhy.record.records import Records
from gradwhy.trace.events import Gap, Graph
from gradwhy.trace.facts import Node

if TYPE_CHECKING:
    from gradwhy.observe.mapping import Mapper

_MOST_INSPECTED = 200_000  # nodes of a healthy pass; a failed one is walked whatever its size


class Inspection:
    def __init__(
        self,
        records: Records,
        outlet: Outlet,
        windows: Windows,
        gradients: Gradients,
        by_hand: UpdatesByHand,
        lifetimes: Lifetimes,
        weights: WeightChanges,
        mapper: Mapper | None,
        slopes: Slopes,
        trained: Callable[[Graph], None],
    ) -> None:
        self._trained = trained
        self._records, self._outlet, self._windows = records, outlet, windows
        self._gradients, self._by_hand, self._lifetimes = gradients, by_hand, lifetimes
        self._weights, self._mapper, self.slopes = weights, mapper, slopes
        self._finished: RunningPass | None = None
        self.passes = self.largest = self.too_large = self.transformed = 0
        self.steps = self._last_step = 0
        self.losses = Losses()
        self.is_unfinished = False  # the last pass that was inspected has not returned

    def install(self, patches: Patches) -> None:
        self.saved = SavedTensors(patches)

    def begin(self, running: RunningPass) -> RunningPass:
        self._windows.tracer.details.settle()
        self._outlet.flush()
        self._outlet.running[running.backward.thread] = running
        self._records.stamps.close(running.backward)
        self._windows.stamp_nodes(False)  # in a backward pass, anomaly mode prints and keeps nodes alive
        self.is_unfinished = True
        if torch_api.inside_transform():
            self.transformed += 1
        else:
            running.trace = self._windows.tracer.trace_of(running.roots, running.backward.site)
            self._look_before(running)
        return running

    def _look_before(self, running: RunningPass) -> None:
        try:
            walk, graph = running.copy_graph(self._records.leaves, _MOST_INSPECTED)
        except TooLarge:
            self.too_large += 1
            return
        running.walk, running.graph, running.row.inspected = walk, graph, True
        self._windows.dates_all_nodes |= walk.spans_threads
        walk.find_silent_overwrites(graph.nodes, self.saved)
        walk.read_lengths(self.saved)
        self._weights.after_update()
        self._weights.meet(walk.tensors.items())
        self.losses.note(walk, graph, running.roots)
        backward = running.backward
        tensors = ((leaf, walk.tensors[leaf]) for leaf in graph.leaves)
        if backward.accumulates and (empty := self._gradients.found_empty(tensors)):
            self._outlet.deliver(empty)

    def nested(
        self, roots: Any, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType
    ) -> RunningPass | None:
        """Note the parameters that a pass within the pass reaches, as reentrant checkpointing runs one.

        One that the program's own code runs is returned, so that it can be blamed.
        """
        outer = self._outlet.outer_pass()
        if outer is None or outer.walk is None:
            return None
        if options["accumulate_grad"]:
            inner = Walk(self._records.leaves)
            for root in roots:
                inner.add_root(root)
            weights = {leaf: tensor for leaf, tensor in inner.tensors.items() if leaf.is_parameter or leaf.optimizers}
            outer.nested_leaves |= weights.keys()
            self._weights.meet(weights.items())
            if self._mapper:
                self._mapper.nested(outer, inner, set(weights))
        site = self._records.sites.at(frame)
        if site.stack[-1:] == outer.backward.site.stack[-1:] or not site.stack:
            return None
        backward = outer.backward._replace(
            site=site,
            root_sequence=clock.now(),
            retains=arguments[1],
            creates_graph=arguments[2],
            accumulates=options["accumulate_grad"],
        )
        return RunningPass(backward, outer.row, roots, arguments[3])

    def end_nested(self, running: RunningPass) -> None:
        walk, graph = running.copy_graph(self._records.leaves, None)
        mark = Mark(running.backward)
        walk.mark(graph.nodes, mark, mark)

    def end(self, running: RunningPass, result: Any) -> None:
        self.is_unfinished = False
        if self._mapper:
            self._mapper.after_pass(running, result)
        self.slopes.after_pass(running)
        if running.trace is not None:
            self._windows.tracer.after_pass(running.trace, running.backward.site, result)
        outlet, walk, graph = self._outlet, running.walk, running.graph
        del outlet.running[running.backward.thread]
        if walk is not None and graph is not None:
            if running.nested_leaves:
                graph = running.graph = replace(graph, leaves=graph.leaves | running.nested_leaves)
            self.passes += 1
            self.steps += running.backward.step > self._last_step
            self._last_step = max(self._last_step, running.backward.step)
            self.largest = max(self.largest, graph.size)
            self._lifetimes.mark(walk, graph.nodes, running.backward)
            self._finished = running
            try:
                outlet.deliver(graph)
            finally:
                self._finished = None
            self._by_hand.remember_versions(walk)
            if running.backward.accumulates:
                self._trained(graph)
            self._gradients.note_reached(graph.leaves)
        else:
            outlet.deliver(Gap())
        for event in running.during:
            outlet.deliver(event)
        self._windows.review(graph.size if graph else 0)

    def abandon(self, running: RunningPass) -> None:
        if self._mapper:
            self._mapper.abandon(running)
        if running.probe:
            running.probe.remove()
        running.row.inspected = False  # it freed nodes, but left no marks
        self._outlet.running.pop(running.backward.thread, None)
        self._outlet.deliver(Gap())

    def weigh(self, nodes: Collection[Node]) -> int:
        from gradwhy.observe.census import Scales

        assert self._finished and self._finished.walk, "it is known only during a `Graph` event"
        return Scales(self._finished.walk, self._records, self.saved).weigh(nodes)

    def with_holders(self) -> Graph:
        """The graph that is being delivered, with the names that hold tensors."""
        running, records = self._finished, self._records
        assert running and running.walk and running.graph, "it is known only during a `Graph` event"
        if not running.graph.holders:
            holders = naming.find_holders(sys._getframe(), running.walk, [], records.namespace)
            running.graph = replace(running.graph, holders=tuple(holders))
            records.stamps.recall(list(running.walk.facts.values()))
        return running.graph
