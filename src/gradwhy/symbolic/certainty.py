"""What the few rounds that were followed say about all rounds, and about code that was not followed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gradwhy.model.proofs import Point
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.graph import Action, LeafOp, Loop, Op, Round, leaves_of, possible_ancestry


def times_of(actions: Sequence[Action]) -> dict[Action, int]:
    """How many each pass and update stands for, with the rounds that were passed over."""
    times = {action: 1 for action in actions if action.kind in ("pass", "update")}
    places: dict[object, dict[Loop, set[int]]] = defaultdict(lambda: defaultdict(set))
    met = {one: places[one.at, one.kind == "update" and (one.optimizer or tuple(one.leaves))] for one in times}
    for action in times:
        for made in action.rounds:
            met[action][made.loop].add(made.index)
    after_an_exception = _after_exceptions(actions)
    for action in (
        one for one in times if one.repeats and (one.kind == "pass" or after_an_exception.isdisjoint(one.rounds))
    ):
        is_inside = False  # an inner loop had come round, so the action is alike in all outer rounds
        for made in reversed(action.rounds):
            rounds = sorted(met[action][made.loop])
            spans = _spans(made.loop, rounds)
            if is_inside:
                times[action] *= max(1, sum(spans) // len(spans))
            elif len(rounds) > 1:
                if action.kind == "pass":  # the end of the last one's gradients is not followed
                    spans[-2:] = spans[-2] + spans[-1] // 2, spans[-1] - spans[-1] // 2
                times[action], is_inside = spans[rounds.index(made.index)], made.index != rounds[0]
    return times


def _after_exceptions(actions: Sequence[Action]) -> set[Round]:
    """The rounds that follow one which is like no other. They may find what it has left behind."""
    deeds: dict[Loop, dict[Round, set[Point]]] = defaultdict(lambda: defaultdict(set))
    for action in actions:
        for made in action.rounds:
            deeds[made.loop][made].add(action.at)
    return {
        later
        for rounds in deeds.values()
        for earlier, later in pairwise(rounds)
        if earlier.index + 1 == later.index and list(rounds.values()).count(rounds[earlier]) == 1 < len(rounds) - 1
    }


def _spans(loop: Loop, rounds: list[int]) -> list[int]:
    """For each of the rounds in which something was seen, how often it happens until the next."""
    ends = dict(pairwise([*loop.followed, loop.length]))
    spans = [1 if loop.per_network else max(1, ends[index] - index) for index in rounds]
    if len(rounds) > 1 and ends[rounds[-2]] != rounds[-1]:  # it comes at intervals
        spans[-1] = max(spans[-1], math.ceil((loop.length - rounds[-1]) / (rounds[-1] - rounds[-2])))
    return spans


def is_in_doubt(leaf: LeafOp, book: GradientBook) -> bool:
    """Whether, by the end, something that was not followed may have trained it, or the program has frozen it."""
    may_be_added = not leaf.was_stepped and any(one.is_edited for one in book.optimizers)
    return leaf.is_lost or leaf.may_be_held or may_be_added or leaf.tensor.op is not leaf


def never_fed(book: GradientBook, escaped: set[Op], has_idle_arms: bool) -> Iterator[LeafOp]:
    """The weights of optimizers that no loss can reach."""
    reached = set(possible_ancestry(book.roots))
    cut_off = set(possible_ancestry(book.roots, through_cuts=True)) - reached
    # A line that makes several layers may have been followed for some of them only.
    lines = {leaf.at.node for leaf in leaves_of(reached) if leaf.optimizers}
    has_copies = any(leaf.is_parameter and not leaf.optimizers for leaf in leaves_of(reached))
    for optimizer in book.optimizers:
        for leaf in optimizer.leaves:
            if leaf in reached or leaf in escaped or is_in_doubt(leaf, book) or leaf.was_written or leaf.is_sampled:
                continue
            if (leaf.was_replaced and not has_copies) or (leaf.is_read and not optimizer.was_stepped):
                continue
            if not ((has_idle_arms or leaf.was_loaded) if leaf in cut_off else leaf.at.node in lines):
                yield leaf
