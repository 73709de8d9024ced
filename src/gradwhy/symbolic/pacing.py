"""Choose the rounds of a loop that are followed: the first two, and those in which a test on a counter turns.

Only rounds that are like the last one followed are passed over, so the path is one that the program takes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwhy.model.proofs import Point
from gradwhy.symbolic.doubt import Doubt
from gradwhy.symbolic.graph import LONG, Loop, Round
from gradwhy.symbolic.numbers import NEVER, SOMETIME, murky, some_index
from gradwhy.symbolic.state import State, Table, Writes
from gradwhy.symbolic.values import ABSENT, CONSTANTS, Entries, Items, Tensor, Value, Varying, is_live

_MOST_ROUNDS = 10
_MOST_MEMBERS = 400
_FEW = 4  # rounds, which are all followed where they build something


class Arm(NamedTuple):
    is_inert: bool  # it only logs
    only_breaks: bool
    give_up: Callable[[], None]  # all that it mentions


class CounterTest:
    """A test on a counter, in one execution of a loop."""

    is_settled = True  # no arm has written anything that may matter in a later round
    has_effect = False  # some arm has done something to graphs

    def __init__(self, arms: tuple[Arm, Arm] | None) -> None:
        self.arms = arms  # for false and for true; None where its truth goes into a value
        self.seen, self.outcome, self.flip = [0, 0], False, NEVER
        self.writes: dict[bool, Writes] = {}
        self.has_effect = arms is None

    def lacks(self, outcome: bool) -> bool:
        if self.has_effect or not self.is_settled:
            return self.seen[outcome] < (2 if self.has_effect or not self._is_inert(outcome) else 0)
        return not self.seen[outcome] and not self._is_inert(outcome)

    def _is_inert(self, outcome: bool) -> bool:
        return self.arms is not None and self.arms[outcome].is_inert

    @property
    def matters(self) -> bool:
        return self.has_effect or self.lacks(False) or self.lacks(True)


class LoopPace:
    """One execution of a loop."""

    wants_next = has_skipped = False
    may_break = False  # in the middle of a round that is not followed

    def __init__(self, loop: Loop, listed: int, born: int, leaves: int) -> None:
        self.loop, self.listed, self.born, self.leaves = loop, listed, born, leaves
        self.visited = 0
        self.round = Round(loop, -1, born)
        self.watches: dict[Point, CounterTest] = {}
        self.tested: list[CounterTest] = []  # in this round
        self.counters: dict[tuple[int, object], tuple[Table, object, float]] = {}  # with the value at its start
        self.grown: list[Items | Entries] = []
        self.indexed: list[Items | Entries] = []
        self.on_sampling: list[Callable[[], object]] = []

    def flip_of(self, reasons: Sequence[Varying]) -> int | None:
        """After how many rounds a test may turn; None if it is not on this loop's counters."""
        return min((one.flips[self.round] for one in reasons if one.flips and self.round in one.flips), default=None)

    def end_at_flip(self, reasons: Sequence[Varying], enters_that_round: bool) -> None:
        """The loop ends where the test turns, if that round is known for sure."""
        flip = self.flip_of(reasons)
        if flip is not None and flip < SOMETIME and not any(one.is_rough for one in reasons):
            total = self.round.index + flip + enters_that_round
            self.loop.total = total if self.loop.total is None else min(self.loop.total, total)


class Pacing:
    def __init__(self, state: State, doubt: Doubt) -> None:
        self._state, self._doubt = state, doubt
        self.running: list[LoopPace] = []
        self.tests = 0  # on counters, so far
        self._regular: set[tuple[Point, Loop]] = set()  # training loops, each with the loop around it

    def begin(self, node: ast.AST, total: int | None, listed: int) -> LoopPace:
        state = self._state
        pace = LoopPace(Loop(state.at(node), total), listed, state.tick(), len(state.leaves))
        self.running.append(pace)
        return pace

    def enter(self, pace: LoopPace, stride: int) -> Round:
        """The next round to follow, this many after the last."""
        if stride > 1:
            pace.has_skipped = True
            self._sample(pace)
        pace.round.is_running = pace.wants_next = False
        pace.round = Round(pace.loop, pace.round.index + stride, self._state.tick())
        pace.visited += 1
        if pace.tested:
            pace.tested = []
        if pace.counters:
            self._advance_counters(pace, stride - 1, True)
        return pace.round

    def stride(self, pace: LoopPace) -> int:
        """How many rounds to move on; 0 to stop."""
        loop, index = pace.loop, pace.round.index
        remaining = SOMETIME - 1 if loop.total is None else loop.total - index - 1
        if remaining <= 0:
            return 0
        if index + 1 < pace.listed:
            return pace.visited < _MOST_MEMBERS
        if pace.visited >= _MOST_ROUNDS:
            return 0
        if index == 0:
            return not self._is_known(pace)
        if (
            pace.wants_next
            or pace.round.wants_another
            or (pace.round.makes_a_name and (loop.total or LONG) < LONG and not loop.trains)
        ):
            return 1
        if loop.total is not None and loop.total <= _FEW and not loop.trains:
            if pace.grown or len(self._state.leaves) > pace.leaves:
                return 1
        watches = [watch for watch in pace.tested if watch.matters]
        if any(watch.lacks(watch.outcome) for watch in watches):
            return 1
        if any(watch.lacks(not watch.outcome) and watch.flip <= remaining for watch in watches):
            return min(watch.flip for watch in watches)
        return 0

    def _is_known(self, pace: LoopPace) -> bool:
        """Whether an earlier round of the loop around it has shown what a second round of this training loop does."""
        outer = self.running[-2] if pace.loop.trains and len(self.running) > 1 else None
        if outer is None or outer.listed or outer.wants_next or pace.wants_next:
            return False
        is_regular = not any(watch.has_effect for one in (outer, pace) for watch in one.watches.values())
        return is_regular and len(self._state.leaves) == pace.leaves and (pace.loop.at, outer.loop) in self._regular

    def end(self, pace: LoopPace, is_complete: bool) -> None:
        """Leave a loop. Unless its last round was followed, keep only what holds however it goes on."""
        del self.running[self.running.index(pace) :]
        loop, watches = pace.loop, pace.watches.values()
        pace.round.is_running = False
        if watches:
            loop.is_irregular = any(watch.has_effect for watch in watches)
        if loop.trains and self.running and not loop.is_irregular and pace.visited > 1:
            if len(self._state.leaves) == pace.leaves or not self.running[-1].visited:
                self._regular.add((loop.at, self.running[-1].loop))
        remaining = 0 if is_complete else SOMETIME if loop.total is None else loop.total - pace.round.index - 1
        if pace.counters:
            self._advance_counters(pace, remaining, False)
        if not loop.trains and (remaining or pace.has_skipped):
            for leaf in self._state.leaves[pace.leaves :]:
                leaf.is_sampled = True
        if remaining:
            pace.round.is_untypical |= pace.may_break
            self._sample(pace)
            for box in pace.indexed if pace.wants_next else ():
                self._doubt.forget(box)
        for watch in watches:
            if watch.flip == SOMETIME or (remaining and watch.flip <= remaining):
                pace.round.is_untypical |= watch.has_effect and remaining > 0
                self._leave_open(pace, watch)

    def _leave_open(self, pace: LoopPace, watch: CounterTest) -> None:
        for outcome in (False, True):
            if not watch.seen[outcome] and watch.lacks(outcome):
                pace.loop.is_unfinished = True
                if watch.arms is None:
                    self._state.is_partial = True
                else:
                    watch.arms[outcome].give_up()
            elif watch.has_effect and outcome in watch.writes:
                writes = watch.writes[outcome]
                undone = {key: (table, old, new) for key, (table, new, old) in writes.items() if old is not ABSENT}
                self._doubt.weaken(undone if outcome == watch.outcome else writes, pace.loop.at.node)

    def _sample(self, pace: LoopPace) -> None:
        state = self._state
        for action in pace.on_sampling:
            action()
        for box in pace.grown:
            if type(box) is Items and box.limit is not None:
                self._doubt.scramble(box)
            elif box.exact:
                state.set(box, "exact", False)
                if type(box) is Items:
                    state.set(box, "is_sampled", True)

    def grows(self, box: Items | Entries) -> None:
        for pace in self.running:
            if pace.born > box.born and not any(box is other for other in pace.grown):
                pace.grown.append(box)

    def on_sampling(self, born: int, action: Callable[[], object]) -> None:
        """Do something if a loop that adds to an older object turns out not to be followed in all its rounds."""
        for pace in self.running:
            if pace.born > born:
                pace.on_sampling.append(action)

    def is_growing(self, box: Items | Entries) -> bool:
        return any(box is other for pace in self.running for other in pace.grown)

    def picks_from(self, box: Items | Entries, index: Varying, has_more: bool) -> None:
        """A counter chooses among networks or graphs, so that each needs its round."""
        for pace in self.running:
            if index.strides.get(pace.round):
                is_seen = bool(index.modulus) and pace.visited >= 2 * index.modulus
                pace.wants_next |= has_more and not is_seen
                if not index.modulus:
                    pace.indexed.append(box)

    def watch(
        self, reasons: Sequence[Varying], node: ast.AST, outcome: bool, arms: tuple[Arm, Arm] | None
    ) -> list[CounterTest]:
        """Note a test on counters with each loop that they belong to."""
        found, at = [], self._state.at(node)
        self.tests += 1
        for pace in self.running:
            if (flip := pace.flip_of(reasons)) is None:
                continue
            if arms and arms[not outcome].only_breaks and arms[outcome].is_inert and pace is self.running[-1]:
                pace.may_break = True
                pace.end_at_flip(reasons, enters_that_round=True)
                continue
            watch = pace.watches.get(at) or pace.watches.setdefault(at, CounterTest(arms))
            watch.flip = min(flip, watch.flip if watch in pace.tested else NEVER)
            watch.seen[outcome] += 1
            watch.outcome = outcome
            pace.tested.append(watch)
            found.append(watch)
        return found

    def note_arm(self, watches: Sequence[CounterTest], writes: Writes, has_acted: bool, has_tested: bool) -> None:
        """What an arm of a watched test has done."""
        changes = [(new, old) for _, new, old in writes.values() if new is not old]
        has_effect = has_acted or any(_bears_on_graphs(value) for pair in changes for value in pair)
        # In the first round a reset finds nothing to reset.
        is_too_early = bool(writes) and any(key != "training" for _, key in writes)
        is_too_early &= any(pace.round.index == 0 for pace in self.running[-1:])
        if any(type(new) in (int, float, str) and type(old) in CONSTANTS and new != old for new, old in changes):
            for pace in (pace for pace in self.running if any(watch in pace.tested for watch in watches)):
                pace.round.wants_another |= pace.round.index > 0  # a new stage, which the next round shows
        for watch in watches:
            watch.has_effect |= has_effect
            watch.is_settled = not (is_too_early or has_tested)
            watch.writes[watch.outcome] = writes

    def counted(self, table: Table, key: object, born: int, old: Value, new: Value) -> Value:
        """The value of a variable that the program moves on by hand, from `old` to `new`."""
        paces = [pace for pace in self.running if pace.round.began > born]
        before, after = (one.value if type(one) is Varying else one for one in (old, new))
        if not paces:
            return new
        is_alike = type(new) is not Varying or (type(old) is Varying and old.strides == new.strides and not new.modulus)
        if type(before) is not int or type(after) is not int or not is_alike:
            return murky(some_index() if type(after) is int else Tensor())
        for pace in paces:
            pace.counters.setdefault((id(table), key), (table, key, before))
        strides = {pace.round: 0.0 for pace in paces}
        strides[paces[-1].round] = after - paces[-1].counters[id(table), key][2]
        return Varying(after, strides)

    def _advance_counters(self, pace: LoopPace, passed_over: int, goes_on: bool) -> None:
        for identity, (table, key, start) in pace.counters.items():
            held = table.get(key)
            if type(held) is int:
                pace.counters[identity] = table, key, held
            if type(held) is not Varying or held.modulus or held.flips is not None:
                continue
            stride = held.value - start
            value = held.value + passed_over * stride
            strides = {one.round: 0.0 for one in self.running if identity in one.counters}
            if goes_on:
                strides[pace.round] = stride
                pace.counters[identity] = table, key, value
            is_lost = not goes_on and passed_over and (passed_over == SOMETIME or pace.loop.is_irregular)
            self._state.put(
                table, key, murky(some_index()) if is_lost else Varying(value, strides) if strides else value
            )


def _bears_on_graphs(value: object) -> bool:
    if type(value) is tuple:  # the members of a list
        return any(map(_bears_on_graphs, value))
    if type(value) is Tensor or type(value) is Items or type(value) is Entries:
        return is_live(value)
    return type(value) is bool or hasattr(value, "time") or hasattr(value, "attributes")
