"""The waste rules, once a whole program has been followed through its source."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradwhy.model.findings import Finding
from gradwhy.model.symbolic import Action, Kept, Op, Point, ancestry
from gradwhy.rules.points import frame_at, label
from gradwhy.rules.waste import wording
from gradwhy.source.stores import stores_at


def needless(calls: list[tuple[Action, list[Op], list[int]]]) -> Iterator[Finding]:
    """Each call comes with its graph, and how many passes had touched each part by then."""
    verdicts: dict[ast.AST, list[bool]] = {}
    for event, ops, touches in calls:
        inner = [(op, count) for op, count in zip(ops, touches, strict=True) if not op.is_leaf and not op.is_data]
        known = all(op.sure and not op.escaped and not op.maybe for op, _ in inner) and bool(event.rounds)
        data = (source for op in ops if op.is_data for source in ancestry(op, possible=True))
        known &= any(op.saves for op in ops) and all(op.is_data for op in data)
        verdicts.setdefault(event.at.node, []).append(known and all(op.touched == count for op, count in inner))
    for event in {event.at.node: event for event, _, _ in calls}.values():
        if len(verdicts[event.at.node]) > 1 and all(verdicts[event.at.node]):
            finding = Finding("needless-retain", "warning", wording.NEEDLESS, frame_at(event.at))
            finding.labels = [label("retained", event.at, "keeps the saved tensors of this graph")]
            finding.helps = [wording.REMOVE_RETAIN]
            yield finding


def _is_spent_loss(op: Op) -> bool:
    while not op.is_root and op.scales and not op.touched and op.inputs:
        op = max(op.inputs, key=lambda source: source.sure)
    return op.is_root and not op.escaped and op.touched == 1 and any(made.is_long for made in op.rounds[-1:])


def held(fillings: Sequence[tuple[Kept, object, Op]], totals: list[tuple[Kept, Op]]) -> Iterator[Finding]:
    piles: dict[tuple[Point, int], list[Op]] = {}
    for kept, box, op in fillings:
        if _is_spent_loss(op):
            pile = piles.setdefault((kept.at, id(box)), [])
            if any(other.rounds[-1].loop == op.rounds[-1].loop and other.rounds != op.rounds for other in pile):
                yield _held(kept)
            pile.append(op)
    for kept, total in totals:
        before = [op for op in total.inputs if op.at == total.at and op.rounds[:-1] == total.rounds[:-1]]
        if before and not total.touched and all(any(map(_is_spent_loss, op.inputs)) for op in (total, before[0])):
            yield _held(kept)


def _held(kept: Kept) -> Finding:
    cause, variable = frame_at(kept.at), ast.unparse(kept.target)
    finding = Finding("held-graph", "warning", wording.held_message(variable), cause, variable)
    finding.labels = [label("stored", kept.at, "keeps a tensor, and its whole graph with it")]
    finding.helps = [wording.store_number(store) for store in stores_at(cause)[:1]]
    return finding
