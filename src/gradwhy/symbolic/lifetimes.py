"""Graphs that are kept and never entered again. Only a program that was followed to its end shows that."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradwhy.model.proofs import GraphsKept, Point, Proof, RetainUnused
from gradwhy.operations import LAYERS
from gradwhy.symbolic.graph import (
    LONG,
    Kept,
    LeafOp,
    Loop,
    Op,
    PassAction,
    Round,
    ancestry,
    place_of,
)
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.values import Entries, Items

_NEAR = 4  # operations between one value of a total and the next
_Keeping = tuple[Round, Kept, Op]


def unused_retains(calls: Sequence[tuple[PassAction, list[int]]], passes: Sequence[PassAction]) -> Iterator[Proof]:
    """The retaining calls that no pass follows. Each comes with how often each part of its graph was touched."""
    verdicts: dict[ast.AST, list[bool]] = {}
    for backward, touches in calls:
        ops = backward.whole_graph
        inner = [pair for pair in zip(ops, touches, strict=True) if not isinstance(pair[0], LeafOp)]
        known = all(op.is_data or (op.sure and not op.escaped and not op.maybe) for op, _ in inner)
        known &= bool(backward.rounds) and any(op.saves for op in ops)
        known &= not any(made.loop.is_unfinished for made in backward.rounds)
        unused = all(op.touched == count for op, count in inner if op.sure)
        verdicts.setdefault(backward.at.node, []).append(known and unused)
    for backward in {backward.at.node: backward for backward, _ in calls}.values():
        if len(verdicts[backward.at.node]) > 1 and all(verdicts[backward.at.node]):
            yield RetainUnused(backward.at, tuple(dict.fromkeys(other.at for other in passes)))


def kept_graphs(keepings: Sequence[tuple[Kept, Op]], escaped: set[Op]) -> Iterator[Proof]:
    """The containers and totals that take up a graph in each round, which no pass needs afterwards."""
    sites: dict[tuple[Point, Loop], list[_Keeping]] = {}
    for kept, op in keepings:
        if op.sure and (not op.touched or (kept.fills and _spent_loss(op))):
            for made in kept.rounds:
                if made.loop.is_long and (made.loop.trains or made.loop.over_data) and _outlasts(kept, made.loop):
                    sites.setdefault((kept.at, made.loop), []).append((made, kept, op))
    told: set[object] = set()
    for (at, loop), found in sites.items():
        each = list({made: (made, kept, op) for made, kept, op in reversed(found)}.values())[::-1]
        if len(each) < 2 or at in told or (loop, "total") in told or loop.is_unfinished:
            continue
        _, kept, op = each[1]
        loss = _spent_loss(op)
        is_free = all(_is_done_with(*one) or (one[2] not in escaped and _is_apart(one[2], one[0])) for one in found)
        if is_free and _piles_up(loop, each):
            told |= {at} if kept.fills else {at, (loop, "total")}
            backward = loss.entered_by if loss else next(filter(None, (one.entered_by for one in ancestry(op))), None)
            making = None if backward or (loop.trains and not _runs_a_layer(op)) else _making(op)
            yield GraphsKept(Names(backward.scopes if backward else ()).keeper(kept, op), making, place_of(backward))


def _outlasts(kept: Kept, loop: Loop) -> bool:
    """A local of a function that the loop calls is gone after each round."""
    return kept.fills or type(kept.at.node) is not ast.Name or kept.at.caller == loop.at.caller


def _spent_loss(op: Op) -> Op | None:
    """The loss that it is, or adds to a total, if a pass has freed that loss's graph."""
    while not op.is_root and (op.scales or op.adds) and not op.touched and op.inputs:
        op = max(op.inputs, key=lambda source: (source.sure, source.time))
    earlier = op.entered_by
    return op if earlier and op.touched == 1 and not op.was_detached and (op.is_root or not earlier.retains) else None


def _is_done_with(made: Round, kept: Kept, op: Op) -> bool:
    """Whether the pass of its own round has freed it, and did not need it to be kept for that."""
    loss = _spent_loss(op)
    backward = loss.entered_by if loss else None
    return (
        loss is not None
        and backward is not None
        and made in backward.rounds
        and (loss.is_root or backward.time < kept.time)
    )


def _is_apart(op: Op, made: Round) -> bool:
    """Whether it brings a graph of its own round, as a mere reference to a weight does not."""
    own = [other for other in ancestry(op) if other.time > made.began and not isinstance(other, LeafOp)]
    passes = [other.entered_by for other in own if other.touched]
    is_needed_later = any(backward is None or made not in backward.rounds for backward in passes)
    return any(other.saves for other in own) and not op.touched and not is_needed_later


def _runs_a_layer(op: Op) -> bool:
    return any(other.name in LAYERS for other in ancestry(op))


def _making(op: Op) -> Point:
    weighted = (other for other in ancestry(op) if any(isinstance(source, LeafOp) for source in other.inputs))
    return max(weighted, key=lambda other: other.time, default=op).at


def _joins(earlier: _Keeping, later: _Keeping) -> bool:
    box = later[1].owner
    if (type(box) is Items or type(box) is Entries) and not isinstance(getattr(later[1].at.node, "ctx", 0), ast.Store):
        is_bounded = type(box) is Items and (box.limit is not None or later[0].loop in box.emptied_in)
        return box is earlier[1].owner and not box.escaped and not is_bounded
    near = [later[2]]
    for _ in range(_NEAR):
        near = [source for op in near for source in op.inputs]
        if any(op.at == earlier[2].at and earlier[0] in op.rounds for op in near):
            return True
    return False


def _piles_up(loop: Loop, each: list[_Keeping]) -> bool:
    first, second = each[0][0].index, each[1][0].index
    unbroken = 1
    while unbroken < len(each) and _joins(each[unbroken - 1], each[unbroken]):
        unbroken += 1
    if unbroken < 2:
        return False
    if unbroken == len(each) and not (loop.is_irregular and second - first == 1):
        return loop.total is None or loop.total >= LONG * (second - first)
    # Rounds are passed over only while they are alike, so all between these have added to the pile.
    return second - first == 1 and each[unbroken - 1][0].index - first >= LONG - 1
