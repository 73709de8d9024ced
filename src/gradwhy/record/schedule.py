"""Decide which steps are inspected in detail. It counts work, not time, so that runs repeat."""

from __future__ import annotations

from collections.abc import Hashable

_FIRST_STEPS = 12  # at least, however large the graph
_FIRST_WORK = 6000  # nodes; small programs get many more steps for it
_LATER_STEPS = 3
_MOST_STEPS = 64  # that a suspicion may keep a window open
_PASSES_A_STEP = 32  # stands in for steps where no update is seen
_PASS_WORK = 30  # the fixed cost of inspecting a pass, in nodes
_WIDEST_GAP = 2000
_MOST_SHAPES = 4096


class Schedule:
    def __init__(self) -> None:
        self.open = True
        self._opened = 1, 0
        self._steps, self._work = _FIRST_STEPS, _FIRST_WORK
        self._due = 0
        self._seen: set[Hashable] = set()
        self._patience: dict[str, tuple[int, int]] = {}

    def is_new(self, shape: Hashable) -> bool:
        if shape in self._seen or len(self._seen) > _MOST_SHAPES:
            return False
        self._seen.add(shape)
        return True

    def request(self, reason: str, step: int, passes: int) -> None:
        """Open a window because something changed. Each reason is heeded ever more rarely."""
        not_before, wait = self._patience.get(reason, (0, 8))
        if not self.open and passes >= not_before:
            self._patience[reason] = passes + wait, 2 * wait
            self._open(step, passes)

    def review(self, step: int, passes: int, nodes: int, suspicious: bool) -> None:
        if not self.open:
            if max(step, passes // _PASSES_A_STEP) >= self._due:
                self._open(step, passes)
            return
        self._work -= nodes + _PASS_WORK
        age = max(step - self._opened[0], (passes - self._opened[1]) // _PASSES_A_STEP)
        if age >= (_MOST_STEPS if suspicious else self._steps) and self._work <= 0:
            self.open = False
            now = max(step, passes // _PASSES_A_STEP)
            self._due = now + min(now, _WIDEST_GAP)

    def _open(self, step: int, passes: int) -> None:
        self.open = True
        self._opened = step, passes
        self._steps, self._work = _LATER_STEPS, 0
