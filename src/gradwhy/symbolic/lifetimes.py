"""Graphs that are kept and never entered again. Only a program that was followed to its end shows that."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradwhy.model.proofs import LossKept, RetainUnused
from gradwhy.model.symbolic import Action, Kept, Op, Point, ancestry


def unused_retains(calls: list[tuple[Action, list[Op], list[int]]]) -> Iterator[RetainUnused]:
    """The retaining calls that no pass follows. Each comes with its graph, and how often each part was touched."""
    verdicts: dict[ast.AST, list[bool]] = {}
    for action, ops, touches in calls:
        inner = [(op, count) for op, count in zip(ops, touches, strict=True) if not op.is_leaf and not op.is_data]
        known = all(op.sure and not op.escaped and not op.maybe for op, _ in inner) and bool(action.rounds)
        data = (source for op in ops if op.is_data for source in ancestry(op, possible=True))
        known &= any(op.saves for op in ops) and all(op.is_data for op in data)
        verdicts.setdefault(action.at.node, []).append(known and all(op.touched == count for op, count in inner))
    for action in {action.at.node: action for action, _, _ in calls}.values():
        if len(verdicts[action.at.node]) > 1 and all(verdicts[action.at.node]):
            yield RetainUnused(action)


def _is_spent_loss(op: Op) -> bool:
    while not op.is_root and op.scales and not op.touched and op.inputs:
        op = max(op.inputs, key=lambda source: source.sure)
    return op.is_root and not op.escaped and op.touched == 1 and any(made.is_long for made in op.rounds[-1:])


def kept_losses(fillings: Sequence[tuple[Kept, object, Op]], totals: list[tuple[Kept, Op]]) -> Iterator[LossKept]:
    """The containers and totals that take up a spent loss in each round."""
    piles: dict[tuple[Point, int], list[Op]] = {}
    for kept, box, op in fillings:
        if _is_spent_loss(op):
            pile = piles.setdefault((kept.at, id(box)), [])
            if any(other.rounds[-1].loop == op.rounds[-1].loop and other.rounds != op.rounds for other in pile):
                yield LossKept(kept)
            pile.append(op)
    for kept, total in totals:
        before = [op for op in total.inputs if op.at == total.at and op.rounds[:-1] == total.rounds[:-1]]
        if before and not total.touched and all(any(map(_is_spent_loss, op.inputs)) for op in (total, before[0])):
            yield LossKept(kept)
