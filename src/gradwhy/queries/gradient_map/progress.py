"""When a trial has shown enough for a map, and what it has not shown."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.tally import Tally, has_lines
from gradwhy.source.files import SourceFile, per_file
from gradwhy.source.syntax import calls_in
from gradwhy.trace.events import Graph, History
from gradwhy.trace.leaves import Leaf, Optimizer, Pass
from gradwhy.trace.places import Frame, Site

_PASSES_A_CALL = 3
_PASSES = 5  # of the most frequent call; the extra passes of five terms cost less than so many steps
_DOUBTFUL_STEPS = 16  # while a parameter has had no gradient, as some get one only now and then
_STEPS_AN_OPTIMIZER = 3
_PATIENCE = 64  # steps without anything new, in which a rare call, an update or a late term may still come
_AFFORDABLE_NODES = 15_000  # inspecting them costs less than starting torch
_PASSES_A_STEP = 4  # stand in for steps, where no update is seen


@per_file
def _backward_calls(file: SourceFile) -> list[tuple[Frame, range]]:
    """Each with the lines of its statement. One in a `backward` method is part of another pass."""
    return [
        (file.frame_of(call), range(statement.lineno, (statement.end_lineno or 0) + 1))
        for statement in file.statements
        for call in calls_in(statement, "backward", "manual_backward")
        if isinstance(call.func, ast.Attribute) and getattr(file.scope_of(call), "name", "") != "backward"
    ]


def calls_not_seen(tally: Tally, also_ran: Iterable[Site] = ()) -> Iterator[Frame]:
    ran = {frame[:2] for site in (*tally.calls, *tally.nested_calls, *also_ran) for frame in site.stack}
    for file in tally.source.files:
        for frame, lines in _backward_calls(file):
            if not any((file.path, line) in ran for line in lines):
                yield frame


def _time(backward: Pass) -> int:
    return max(backward.step, backward.number // _PASSES_A_STEP)


class Progress:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._news = self._news_at = 0
        self._nodes = 0
        self._awaited: dict[Site, int] = {}  # calls that brought news without lines, and their graph's size then
        self.deadline = _DOUBTFUL_STEPS  # the next step in which `is_enough` may change its mind unprompted

    def wants_a_close_look(self, graph: Graph) -> bool:
        """Whether to inspect the next steps too. Where operations are small, that doubles their time."""
        backward, calls = graph.backward, self._tally.calls
        call = calls.get(backward.site)
        if self._news != self._tally.news:
            self._news, self._news_at = self._tally.news, _time(backward)
        self._awaited = {
            site: size for site, size in self._awaited.items() if site in calls and calls[site].lined != size
        }
        if not has_lines(graph) and (call is None or graph.size != call.lined):
            self._awaited.setdefault(backward.site, graph.size)
        self._nodes += graph.size
        self.deadline = _DOUBTFUL_STEPS if backward.step <= _DOUBTFUL_STEPS else self._news_at + _PATIENCE
        is_recent = _time(backward) - self._news_at < _PATIENCE
        return is_recent and (self._nodes < _AFFORDABLE_NODES or bool(self._awaited))

    def is_enough(self, history: Sequence[Pass], optimizers: Sequence[Optimizer], living: Sequence[Leaf]) -> bool:
        """`history` ends with the pass that is about to run."""
        tally, now = self._tally, _time(history[-1])
        if now - self._news_at >= _PATIENCE:
            return True
        runs = Counter(backward.site for backward in history[:-1])
        fed = {optimizer for call in tally.calls.values() for leaf in call.fates for optimizer in leaf.optimizers}
        return (
            max(runs.values(), default=0) >= _PASSES
            and all(runs[site] >= _PASSES_A_CALL for site in tally.calls)
            and history[-1].site in runs
            and not self._awaited
            and all(o.updates >= _STEPS_AN_OPTIMIZER for o in optimizers if o in fed or o.site)
            and history[-1].step > _STEPS_AN_OPTIMIZER
            and (now > _DOUBTFUL_STEPS or not self._some_wait_for_a_gradient(living))
            and not self._some_wait_for_their_rate()
            and not any(calls_not_seen(tally, runs))
        )

    def _some_wait_for_a_gradient(self, living: Sequence[Leaf]) -> bool:
        fed = {leaf for call in self._tally.calls.values() for leaf, fate in call.fates.items() if fate.useful}
        return any(leaf.is_weight and leaf.name and leaf.requires_grad and leaf not in fed for leaf in living)

    def _some_wait_for_their_rate(self) -> bool:
        """A warm-up begins with steps that change nothing."""
        return any(
            one.effect.is_scheduled and one.effect.gradient and not one.learns
            for known in self._tally.treatments.values()
            for one in known.values()
        )


def notes_on_unseen_calls(tally: Tally, history: History, places: Places) -> list[str]:
    lines = [places.line(frame) for frame in calls_not_seen(tally, (one.site for one in history.passes()))]
    shown = ", ".join(lines[:4]) + f" and {len(lines) - 4} more" * (len(lines) > 4)
    return [f"the backward call{'s' * (len(lines) > 1)} on {shown} did not run in these steps"] if lines else []
