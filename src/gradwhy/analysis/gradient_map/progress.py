"""When a trial has shown enough for a map, and what it has not shown."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence

from gradwhy.analysis.gradient_map.places import Places
from gradwhy.analysis.gradient_map.tally import Tally
from gradwhy.model.events import History, Pass
from gradwhy.model.facts import Leaf, Optimizer
from gradwhy.model.places import Frame, Site
from gradwhy.source.files import SourceFile, per_file
from gradwhy.source.syntax import calls_in

_PASSES_A_CALL = 3
_STEPS = 5  # over so many, the extra passes of five terms cost less than the steps themselves
_DOUBTFUL_STEPS = 16  # while a parameter has had no gradient, as some get one only now and then
_STEPS_AN_OPTIMIZER = 3
PATIENCE = 64  # steps without anything new, in which a rare call, an update or a late term may still come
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

    def has_news(self, backward: Pass) -> bool:
        if self._news == self._tally.news:
            return False
        self._news, self._news_at = self._tally.news, _time(backward)
        return True

    def is_enough(self, backward: Pass, optimizers: Sequence[Optimizer], living: Sequence[Leaf]) -> bool:
        tally = self._tally
        if _time(backward) - self._news_at >= PATIENCE:
            return True
        fed = {optimizer for call in tally.calls.values() for leaf in call.fates for optimizer in leaf.optimizers}
        waiting = (o for o in optimizers if (o in fed or o.site) and o.updates < _STEPS_AN_OPTIMIZER)
        return (
            backward.step > (_DOUBTFUL_STEPS if self._some_wait_for_a_gradient(living) else _STEPS)
            and all(call.passes >= _PASSES_A_CALL for call in tally.calls.values())
            and not any(waiting)
            and not any(self._waits_for_its_rate())
            and not any(calls_not_seen(tally))
        )

    def _some_wait_for_a_gradient(self, living: Sequence[Leaf]) -> bool:
        fed = {leaf for call in self._tally.calls.values() for leaf, fate in call.fates.items() if fate.useful}
        return any(leaf.is_weight and leaf.name and leaf.requires_grad and leaf not in fed for leaf in living)

    def _waits_for_its_rate(self) -> Iterator[bool]:
        """A warm-up begins with steps that change nothing."""
        for steps in self._tally.steps.values():
            yield any(e.is_scheduled and e.gradient and leaf not in steps.learnt for leaf, e in steps.effects.items())


def notes_on_unseen_calls(tally: Tally, history: History, places: Places) -> list[str]:
    lines = [places.line(frame) for frame in calls_not_seen(tally, (one.site for one in history.passes()))]
    shown = ", ".join(lines[:4]) + f" and {len(lines) - 4} more" * (len(lines) > 4)
    return [f"the backward call{'s' * (len(lines) > 1)} on {shown} did not run in these steps"] if lines else []
