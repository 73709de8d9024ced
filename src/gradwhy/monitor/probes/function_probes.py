"""Decide which calls of custom `Function`s to check, and when one needs no more checks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from gradwhy.hooks import torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.monitor.probes.results import Results
from gradwhy.observe.function_calls import FunctionCall
from gradwhy.observe.replay import Refused
from gradwhy.observe.running import RunningPass
from gradwhy.observe.tracer import Tracer
from gradwhy.queries.calls import behind
from gradwhy.record.records import Records
from gradwhy.trace.probes import Deliberate, Misderived, Unprobed

if TYPE_CHECKING:
    from gradwhy.monitor.probes.derivatives import Check

_MOST_FUNCTIONS = 8  # in a pass
_MOST_TRIES = 3
_LATER = 12  # times as many steps, after which weights have left their first values


class FunctionProbes:
    def __init__(self, records: Records, guard: Guard, tracer: Tracer, results: Results, is_free: bool) -> None:
        self._records, self._guard, self._results, self._is_free = records, guard, results, is_free
        self._functions, self._tape = tracer.functions, tracer.tape
        self._tries: Counter[Hashable] = Counter()
        self.seconds: list[tuple[range, bool, Misderived]] = []  # by the nodes of the first derivative

    def plan(self, calls: list[FunctionCall], running: RunningPass, hooks: torch_api.NodeHooks) -> list[Check]:
        if not calls or running.walk is None:
            return []
        from gradwhy.monitor.probes.derivatives import Check  # most programs do without

        nodes = {
            (type(node), torch_api.number_of(node)): node for node in running.walk.facts if torch_api.is_custom(node)
        }
        checks = list[Check]()
        for call in calls:
            node, code = nodes.get((torch_api.node_class_of(call.cls), call.number)), call.place[0]
            if node is not None and len(checks) < _MOST_FUNCTIONS:
                frame = self._records.sites.of_code(code)
                checks.append(check := Check(call, node, self._tape.entries, frame, self._is_free))
                hooks.before(node, partial(self._guard.attempt, check.before))
                hooks.after(node, partial(self._guard.attempt, check.after))
        return checks

    def run(self, check: Check, running: RunningPass) -> Misderived | None:
        call, backward, found = check.call, running.backward, None
        self._tries[call.place] += 1
        try:
            found = check.run()
            self._results.unprobed.pop(call.place, None)
            if check.agrees:
                self._results.passed.add("derivatives")
            elif found is None and check.has_run:
                self._results.deliberate[call.place] = Deliberate("derivatives", call.cls.__name__, call.site)
            is_final = check.is_final
        except Refused as refused:
            self._results.unprobed[call.place] = Unprobed({"derivatives"}, refused.limit, call.cls.__name__)
            is_final = refused.limit != "no-room"
        if found is not None or is_final or self._tries[call.place] >= _MOST_TRIES:
            self._functions.settled.add(call.place)
        elif self._tries[call.place] == _MOST_TRIES - 1:
            self._results.due = self._results.due or _LATER * backward.step
            self._functions.resting[call.place] = self._results.due
        if check.second is not None:
            is_learnt = any(one.leaf is not None and one.leaf.is_weight for one in behind(call.sources))
            nodes = range(backward.sequence, running.row.end_sequence)
            self.seconds.append((nodes, is_learnt, check.second._replace(derived=backward.site)))
        return found

    def confirmed_seconds(self, running: RunningPass) -> Iterator[Misderived]:
        """A wrong second derivative counts once a pass goes through the first, on its way to something."""
        assert running.graph is not None
        for second in list(self.seconds):
            nodes, is_learnt, fault = second
            is_entered = any(node.sequence in nodes for node in running.graph.nodes if node.leaf is None)
            if is_entered and (is_learnt or not running.backward.accumulates):
                self.seconds.remove(second)
                yield fault
