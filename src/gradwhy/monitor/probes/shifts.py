"""Learn from the values that the targets are an input, shifted along one axis. Any code may have done the shift."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import torch

from gradwhy.monitor.probes.flow import Flow, Scoring, size_of
from gradwhy.monitor.probes.lanes import Step
from gradwhy.observe.tape import Slot

_MOST_PAIRS, _MOST_SHIFTS = 48, 8
_LEAST_TELLING = 8  # targets that differ from the input at their own position


class Pair(NamedTuple):
    """An input and a form of the targets, whose shapes allow a shift."""

    given: Slot
    target: Slot
    axis: int  # of time

    @property
    def shape(self) -> tuple[int, ...]:
        """The target's, with the axes that it had before it was flattened."""
        if self.target.shape[len(self.given.shape) :] == (1,):  # as `gather` takes it
            return tuple(self.target.shape[:-1])
        is_flat = len(self.target.shape) == 1 and len(self.given.shape) == 2
        return tuple((self.given if is_flat and size_of(self.given) == size_of(self.target) else self.target).shape)


class Shift(NamedTuple):
    pair: Pair
    by: int
    batch_axis: int | None

    @property
    def length(self) -> int:
        return self.pair.given.shape[self.pair.axis]


def pairs_in(flow: Flow, scoring: Scoring) -> list[Pair]:
    """Inputs that are used last come first: an encoder may read what a decoder has to say."""
    targets = [form for form in flow.forms_of(scoring.target) if flow.is_data(form) and not _is_a_copy(flow, form)]
    inputs = flow.inputs_of(scoring.prediction)[::-1] if targets else []
    pairs = (
        Pair(one, form, axis) for one in inputs for form in targets for axis in reversed(range(len(one.shape[:3])))
    )
    return list(islice(filter(_fits, pairs), _MOST_PAIRS))


def _is_a_copy(flow: Flow, slot: Slot) -> bool:
    maker = flow.maker.get(slot)
    return maker is not None and maker.name in ("clone", "contiguous") and not slot.drawn


def _fits(pair: Pair) -> bool:
    given, target, axis = pair.given.shape, pair.shape, pair.axis
    if pair.given.is_float != pair.target.is_float or torch.bool in (pair.given.dtype, pair.target.dtype):
        return False
    if len(given) == len(target) + 1 == 3:  # the target is one of the input's features
        target = (*target, 1)
    if len(given) != len(target) or len(given) > 5 or not 2 < target[axis] <= given[axis]:
        return False
    others = (at for at in range(len(given)) if at != axis and given[at] != target[at])
    return all(at == 2 and target[at] == 1 for at in others)


def shift_among(step: Step, scoring: Scoring, pairs: list[Pair]) -> Shift | None:
    pairs = [pair for pair in pairs if pair.given in step and pair.target in step]
    slots = list(dict.fromkeys(slot for pair in pairs for slot in pair[:2]))
    known = dict(zip(slots, step.values(slots), strict=True))
    for pair in pairs:
        given = known[pair.given].movedim(pair.axis, 0)
        target = known[pair.target].reshape(pair.shape).movedim(pair.axis, 0).to(given.device)
        for feature in _features(given, target):
            by = _shift_between(feature, target.reshape(len(target), *feature.shape[1:]))
            if by is not None and (len(target) == len(given) or _is_cropped(step.flow, scoring, len(given), by)):
                return Shift(pair, by, _batch_axis(pair))
    return None


def _features(given: torch.Tensor, target: torch.Tensor) -> Iterator[torch.Tensor]:
    if given[0].numel() == target[0].numel():
        yield given
    else:
        yield from given.unbind(-1)[:_MOST_SHIFTS]


def _shift_between(given: torch.Tensor, target: torch.Tensor) -> int | None:
    """Time is the first axis of both."""
    is_ignored = torch.zeros_like(target, dtype=torch.bool) if target.is_floating_point() else target < 0

    def fit(inputs: torch.Tensor, at: int | slice) -> torch.Tensor:
        return (inputs == target[at]) | is_ignored[at]

    starts = fit(given[1:], 0).reshape(len(given) - 1, -1).all(1).nonzero().flatten()
    for by in (starts[:_MOST_SHIFTS] + 1).tolist():
        shared = slice(min(len(target), len(given) - by))
        if shared.stop > 1 and fit(given[by:][shared], shared).all():
            return by if (~fit(given[shared], shared)).sum() >= _LEAST_TELLING else None
    return None


def _is_cropped(flow: Flow, scoring: Scoring, length: int, by: int) -> bool:
    """Whether the outputs for the last positions were dropped. If the first ones were, the model rebuilds its input."""
    for entry in reversed(flow.before(scoring.prediction)):
        if any(slot.is_weight for slot in entry.inputs):
            break
        if entry.name == "__getitem__" and entry.has_graph and length in entry.inputs[0].shape:
            index = entry.args[1] if type(entry.args[1]) is tuple else entry.args[1:]
            parts = [part for part in index if type(part) is slice and part != slice(None)]
            if len(parts) == 1 and length not in entry.made[0].shape[1:2]:
                return bool(parts[0].indices(length)[0] < by)
    return False


def _batch_axis(pair: Pair) -> int | None:
    """Of one sequence of vectors, the other axis holds features."""
    axes = len(pair.given.shape)
    if axes == 1 or (axes == 2 and pair.given.is_float and pair.axis == 0):
        return None
    return 1 if pair.axis == 0 else 0
