"""Measure whether an output depends on the element that it is scored against, and find the call that looks ahead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.monitor.probes.batches import site_of
from gradwhy.monitor.probes.flow import CASTS, MOVING, size_of
from gradwhy.monitor.probes.graphs import with_graph
from gradwhy.monitor.probes.lanes import Change, Lanes, along, changed, root_mean_square
from gradwhy.monitor.probes.shifts import Shift
from gradwhy.observe.replay import Known
from gradwhy.observe.tape import Entry, Slot
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Dependence, Mask, Operation

_MATRIX = 12  # positions
_MASKING = frozenset("masked_fill masked_fill_ where add add_ mul baddbmm scaled_dot_product_attention".split())
_HIDES = 50.0  # a score that is lowered by less still counts


class Sequences:
    """Which position of which sample each item is scored against, and the changes that test those."""

    def __init__(self, lanes: Lanes, shift: Shift) -> None:
        self.lanes, self.shift, self._given = lanes, shift, shift.pair.given
        pair, scoring = shift.pair, lanes.scoring
        self.size = 1 if shift.batch_axis is None else self._given.shape[shift.batch_axis]

        def labelled(axis: int | None) -> torch.Tensor:
            view = [-1 if at == axis else 1 for at in range(len(pair.shape))]
            numbers = torch.arange(1 if axis is None else pair.shape[axis], dtype=torch.int32).view(view)
            return lanes.step.labelled(
                scoring.target, pair.target, numbers.expand(pair.shape).reshape(pair.target.shape)
            )

        self.samples, self.positions = labelled(shift.batch_axis), labelled(pair.axis) + shift.by
        self.is_scored = _counted(lanes) & (self.positions < shift.length)

    def cuts(self, samples: Sequence[int], turn: int) -> torch.Tensor:
        """For each of these samples, one of the positions that it is scored on; for the others, the length.

        A leak weighs most in an early position, so some are. The others are spread out, across the borders of blocks.
        """
        cuts = torch.full((self.size,), self.shift.length)
        scored = torch.zeros(self.size, self.shift.length, dtype=torch.bool)
        scored[self.samples[self.is_scored].long(), self.positions[self.is_scored].long()] = True
        for number, sample in enumerate(samples, turn * len(samples)):
            if own := scored[sample].nonzero().flatten().tolist():
                at = number // 2 if number % 2 == 0 else int(len(own) * (number * 0.309 + 0.4))
                cuts[sample] = own[at % len(own)]
        return cuts

    def change(self, starts: torch.Tensor, ends: torch.Tensor | None = None) -> Change:
        """Alter these positions of each sample."""
        time, axis = along(torch.arange(self.shift.length), self.shift.pair.axis, self._given), self.shift.batch_axis
        mask = time >= along(starts, -1 if axis is None else axis, self._given)
        if ends is not None:
            mask = mask & (time < along(ends, -1 if axis is None else axis, self._given))
        return {self._given: mask}

    def at(self, cuts: torch.Tensor) -> torch.Tensor:
        """The items that are scored against these positions."""
        return self.is_scored & (self.positions == cuts[self.samples.long()])

    def leaks(self, moves: torch.Tensor, cuts: torch.Tensor) -> dict[int, float]:
        """For each sample that has a cut, how far the item there moved."""
        items = self.at(cuts)
        moves, samples = moves[items], self.samples[items]
        return {sample: root_mean_square(moves, samples == sample) for sample in torch.unique(samples).tolist()}

    def farthest(self, moves: torch.Tensor, cuts: torch.Tensor) -> int:
        moved = self.is_scored & (moves > 0) & (cuts[self.samples.long()] < self.shift.length)
        return int((cuts[self.samples.long()] - self.positions + self.shift.by)[moved].max())

    def dependence(self, near: int) -> Dependence:
        """Around a position, for which samples stand in for one another."""
        length, by = self.shift.length, self.shift.by
        count = min(_MATRIX, length)
        first = max(0, min(near - count // 2, length - count))
        columns: list[list[float]] = []
        while len(columns) < count:
            cuts = first + len(columns) + torch.arange(self.size)
            moves = self.lanes.moves(self.change(cuts, cuts + 1))
            for sample in range(min(self.size, count - len(columns))):
                own = self.samples == sample
                rows = range(first + by, first + by + count)
                columns.append([root_mean_square(moves, own & (self.positions == row)) for row in rows])
        largest = max(map(max, columns)) or 1.0
        rows_of = tuple(tuple(column[row] / largest for column in columns) for row in range(count))
        return Dependence("position", rows_of, first, by)


def _counted(lanes: Lanes) -> torch.Tensor:
    """The items that the loss depends on: not those with an ignored class, nor those that a mask drops afterwards."""
    step, (entry, _, target) = lanes.step, lanes.scoring
    result = entry.made[0]
    counted = torch.ones(target.shape, dtype=torch.bool)
    if lanes.scoring.has_classes:
        ignored = entry.args[4] if len(entry.args) > 4 else -100
        counted = (step.values([target])[0] != ignored).cpu()
    if result.shape == target.shape and result is not step.flow.loss:
        with with_graph(step.excerpt([step.flow.loss]), [result], step.is_free) as (inputs, outputs):
            (slopes,) = torch_api.gradients_by(outputs, [torch.ones_like(outputs[0])], inputs)
        counted &= (slopes != 0).cpu()
    return counted


class Origin(NamedTuple):
    first: Entry | None  # None while values have only been moved
    number: int
    mask: tuple[Entry, Slot, float] | None = None  # with the largest of its numbers


class LookingAhead:
    """A watch for a lane in which the positions from a cut on are altered, and one in which all are.

    In a causal model the same share of each tensor changes. Where more does, the future has spread. A mask may yet take
    that back, so the call to blame is the one from which on it lasts.
    """

    def __init__(self, lanes: Lanes, length: int, cut: int) -> None:
        self._lanes, self._length, self._share = lanes, length, (length - cut) / length
        self.origins: dict[Slot, Origin] = {}
        self._count = 0

    def __call__(self, entry: Entry, first: Known, others: Sequence[Known]) -> None:
        self._count += 1
        earlier = [self.origins[slot] for slot in entry.inputs if slot in self.origins]
        origin = min(earlier, key=lambda one: (one.first is None, one.number), default=Origin(None, self._count))
        if origin.first is None and entry.name not in MOVING | CASTS:
            origin = Origin(entry, self._count)
        if origin.mask is None and (mask := self._mask_of(entry, first, others[1])):
            origin = origin._replace(mask=mask)
        for slot in entry.made:
            if values.is_readable(first[slot]) and self._has_spread(
                *(changed(first[slot], one[slot]) for one in others)
            ):
                self.origins[slot] = origin

    def _has_spread(self, later: torch.Tensor, whole: torch.Tensor) -> bool:
        if not later.any():
            return False
        for axis in range(later.dim()):
            own, every = (int(one.movedim(axis, 0).reshape(one.shape[axis], -1).any(1).sum()) for one in (later, whole))
            if own <= self._share * every + 1e-6:
                return False
        return True

    def _mask_of(self, entry: Entry, first: Known, whole: Known) -> tuple[Entry, Slot, float] | None:
        for slot in entry.inputs if entry.name in _MASKING else ():
            if is_a_mask(slot, self._length) and not changed(first[slot], whole[slot]).any():
                return entry, slot, float(first[slot].abs().amax()) if slot.is_float else 0.0
        return None

    def found(self, tape: Sequence[Entry]) -> tuple[Entry, Mask | None] | None:
        flow, origin = self._lanes.step.flow, self.origins.get(self._lanes.scoring.prediction)
        if origin is None or origin.first is None:
            return None
        if origin.mask is not None:
            user, slot, largest = origin.mask
            is_added = 0 < largest < _HIDES and user.name != "mul"
            return origin.first, Mask(self._made(slot), _use_of(user), "added" if is_added else "open", largest)
        for entry in (entry for entry in tape if entry.name == "masked_fill" and entry.made[0] not in flow.maker):
            spread = self.origins.get(entry.inputs[0])
            if spread is not None and spread.first is origin.first and is_a_mask(entry.inputs[1], self._length):
                return origin.first, Mask(self._made(entry.inputs[1]), _use_of(entry), "unused")
        return origin.first, None

    def _made(self, slot: Slot) -> Site | None:
        """The last call that gave a mask its pattern."""
        flow = self._lanes.step.flow
        while (maker := flow.maker.get(slot)) is not None:
            masks = [one for one in maker.inputs if is_a_mask(one, self._length)]
            if maker.name in ("triu", "tril", "triu_", "tril_") or not masks:
                return site_of(maker)
            slot = masks[-1]
        return None


def is_a_mask(slot: Slot, length: int) -> bool:
    return not slot.has_graph and slot.shape[-2:] == (length, length) and size_of(slot) > 1


def _use_of(entry: Entry) -> Operation:
    return Operation(entry.name, site_of(entry))
