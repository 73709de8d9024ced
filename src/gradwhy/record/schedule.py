"""Decide which steps are inspected in detail. It counts work, not time, so that runs repeat."""

from __future__ import annotations

from collections.abc import Hashable

from gradwhy.trace.events import PASSES_A_STEP

_STEPS = 5  # in a window at least, however large the graph
_STAMPED_STEPS = 2  # of those, which are traced too; the others recall their lines from these
_FIRST_WORK = 4000  # nodes and traced calls; small programs get many more steps for it
_SMALL, _FIRST_STEPS = 100, 12  # a graph of more nodes gets no more than so many steps for it
_MOST_STEPS = 64  # that a suspicion may keep a window open
_PASS_WORK = 30  # the fixed cost of inspecting a pass, in nodes
_WIDEST_GAP = 2000
_MOST_SHAPES = 4096


class Schedule:
    def __init__(self) -> None:
        self.open = self.stamping = self.tracing = True
        self.due_step = self.due_pass = 0
        self.is_held = False  # the window stays open, as a trial may ask
        self.due_by = 0  # and the next opens in this step at the latest
        self.stamps_throughout = False
        self._opened = 1, 0
        self._is_routine = False  # nothing has asked for this window, so it is traced only if its graphs are new
        self._sizes: set[int] = set()  # of the graphs that were traced
        self._work = _FIRST_WORK
        self.calls = 0  # of the last pass that was traced
        self.seen: set[Hashable] = set()
        self._awaited: set[str] = set()  # the reasons that the next window answers
        self._patience: dict[str, tuple[int, int]] = {}

    def is_new(self, shape: Hashable) -> bool:
        if shape in self.seen or len(self.seen) > _MOST_SHAPES:
            return False
        self.seen.add(shape)
        return True

    def request(self, reason: str, step: int, passes: int) -> bool:
        """Begin a window because something changed, and say if so. A reason that keeps coming waits ever longer."""
        not_before, wait = self._patience.get(reason, (0, 8))
        if self.tracing and step < self._opened[0] + _STAMPED_STEPS:
            return False  # this window will see it
        if passes >= not_before:
            self._awaited.discard(reason)
            self._patience[reason] = passes + wait, 2 * wait
            self.reopen(step, passes)
            return True
        if not self.open:
            self.due_pass = min(self.due_pass, not_before)
            self._awaited.add(reason)
        return False

    def review(self, step: int, passes: int, nodes: int, calls: int, suspicious: bool) -> None:
        """After an inspected pass."""
        if self.stamping and len(self._sizes) < _MOST_SHAPES:
            self._sizes.add(nodes)
        elif self._is_routine and nodes not in self._sizes:
            self.reopen(step, passes)
        self.calls = calls or self.calls
        self._work -= nodes + self.calls + _PASS_WORK
        age = max(step - self._opened[0], (passes - self._opened[1]) // PASSES_A_STEP)
        if nodes > _SMALL and age >= _FIRST_STEPS:
            self._work = 0
        self.open = self._work > 0 or age < (_MOST_STEPS if suspicious else _STEPS) or self.is_held
        is_needed = suspicious or (age < _STAMPED_STEPS and not self._is_routine) or self.stamps_throughout
        self.stamping = self.open and (is_needed or self._work > 0)
        self.tracing = self.stamping and (is_needed or nodes + self.calls <= _SMALL)
        gap = min(3 * max(step, passes // PASSES_A_STEP), _WIDEST_GAP)
        self.due_step, self.due_pass = step + gap, passes + gap * PASSES_A_STEP
        self.due_step = min(self.due_step, self.due_by or self.due_step)

    def reopen(self, step: int, passes: int, is_due: bool = False) -> None:
        self._is_routine = is_due and not (self._awaited or self.due_by or self.stamps_throughout)
        self.open, self.stamping, self.tracing = True, not self._is_routine, not self._is_routine
        self._opened = step, passes
        while self._awaited:
            _, wait = self._patience[reason := self._awaited.pop()]
            self._patience[reason] = passes + wait, 2 * wait
