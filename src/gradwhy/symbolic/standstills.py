"""Faults that a run finds by reading values or by counting rounds, where the source alone is enough."""

from __future__ import annotations

from collections.abc import Iterator

from gradwhy.model.proofs import NoSlope, Point, Proof, RateZero, StateCutShort
from gradwhy.operations import LAYERS, Trait, having
from gradwhy.symbolic.certainty import is_in_doubt
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.graph import Op, PassAction, ancestry, leaves_of, possible_ancestry
from gradwhy.symbolic.naming import Names

_FLAT = having(Trait.FLAT)
_RECURRENT = frozenset(name for name, kind in LAYERS.items() if kind.saves_state)
_SEQUENCE = 3  # time steps
_OFTEN = 16  # passes that show a "never"


def without_slope(book: GradientBook, escaped: set[Op]) -> Iterator[Proof]:
    """The weights to which every path leads through an operation such as `round`."""
    reached = possible_ancestry(book.roots)
    flat = {op for op in reached if op.name in _FLAT and op.sure}
    if not flat:
        return
    fed = {*possible_ancestry((op for op in reached if op.is_root), stops=flat), *escaped}
    for backward in (one for one in book.passes if one.accumulates and one.repeats and one.times >= _OFTEN):
        for op in filter(flat.__contains__, backward.ops):
            behind = [leaf for leaf in leaves_of(ancestry(op)) if leaf not in fed and leaf.was_stepped]
            if behind := [leaf for leaf in behind if not is_in_doubt(leaf, book) and not leaf.was_written]:
                fed.update(behind)
                yield NoSlope(backward.at, op.at, op.name, Names(backward.scopes).of_all(behind))


def rates_of_zero(book: GradientBook) -> Iterator[Proof]:
    """The optimizers whose rate is 0 for good, where no other one learns."""
    stepped = [optimizer for optimizer in book.optimizers if optimizer.was_stepped]
    for optimizer in stepped:
        update = optimizer.last_step
        is_meant = optimizer.scheduler is None and not all(other.has_rate_zero for other in stepped)
        if optimizer.has_rate_zero and not optimizer.escaped and update and update.recurs and not is_meant:
            weights = Names(book.passes[-1].scopes).of_all(optimizer.leaves)
            yield RateZero(update.at, optimizer.made, optimizer.scheduler, weights)


def states_cut_short(book: GradientBook) -> Iterator[Proof]:
    by_call: dict[Point, list[PassAction]] = {}
    for backward in (one for one in book.passes if one.accumulates):
        by_call.setdefault(backward.at, []).append(backward)
    for first, *others in by_call.values():
        if (found := _state_cut_short(first)) and all(map(_state_cut_short, others)):
            yield found


def _state_cut_short(backward: PassAction) -> Proof | None:
    """A recurrent layer whose whole state comes detached from its own call in the round before."""
    for op in backward.ops:
        steps = op.rounds[-1].loop if op.name in _RECURRENT and op.cut_state and op.rounds else None
        if steps is None or steps.trains or steps.is_irregular or steps.is_unfinished or steps.over_data:
            continue
        earlier = {source for cut in op.cut_state for source in (cut.source, *cut.source.inputs)}
        is_previous = any(one.at == op.at and one.rounds and one.rounds[-1].loop is steps for one in earlier)
        is_attached = any(one.at == op.at and one is not op for one in ancestry(op))
        is_a_sequence = steps.total is None or steps.total >= _SEQUENCE
        is_trained = any(leaf.was_stepped or leaf.was_written for leaf in backward.leaves)
        if is_previous and not is_attached and is_a_sequence and backward.is_whole and is_trained:
            cuts = tuple(dict.fromkeys(cut.at for cut in op.cut_state))
            weights = Names(backward.scopes).of_all(leaves_of(op.inputs))
            return StateCutShort(backward.at, cuts, op.at, steps.total, weights)
    return None
