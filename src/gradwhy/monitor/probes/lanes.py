"""Replay the calls up to a prediction as they were, and side by side with some of the inputs altered.

What differs between the two depends on those inputs. An altered lane makes the same choices as the first: it gets the
first one's indices, masks and batch statistics. So its shapes are the same, and no index leaves its range.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from gradwhy.monitor.probes.flow import CASTS, MOVING, REGROUPING, Flow, Scoring
from gradwhy.observe.replay import Known, Refused, Replay, as_it_is
from gradwhy.observe.tape import Entry, Excerpt, Slot, excerpt_of
from gradwhy.operations import Gives, giving

Change = Mapping[Slot, torch.Tensor]  # for each input, a mask of the entries to alter
Watch = Callable[[Entry, Known, Sequence[Known]], None]  # after each call, with the first lane and the others

_JOINING = giving(Gives.JOINED) | {"add", "sub", "copy_"}
_CARRYING = MOVING | CASTS | {"pad", "roll", "flip", "repeat", "masked_fill", "masked_fill_", "__setitem__"}
REDUCING = frozenset(
    "mean sum std var var_mean std_mean norm linalg_vector_norm linalg_norm frobenius_norm max min amax amin".split()
)


class Step:
    """The calls of a step that can be run again, from values that are kept until the probes are done."""

    def __init__(self, flow: Flow, whole: Excerpt, is_free: bool) -> None:
        self.flow, self._whole, self.is_free = flow, whole, is_free
        self._has = {*whole.starts, *(slot for entry in whole.entries for slot in entry.made)}

    def __contains__(self, slot: Slot) -> bool:
        return slot in self._has

    def excerpt(self, results: list[Slot]) -> Excerpt:
        starts = self._whole.starts
        made = [slot for slot in results if slot not in starts]
        if (found := excerpt_of(self._whole.entries, made, starts.get)) is None:
            raise Refused("unkept")
        return Excerpt(
            found.entries, found.starts | {slot: starts[slot] for slot in results if slot in starts}, results
        )

    def values(self, slots: list[Slot]) -> list[torch.Tensor]:
        with Replay(self.excerpt(slots), is_free=self.is_free) as replay:
            return replay.results()

    def check(self, tolerance: float) -> None:
        """Refuse a replay that gives another loss, as when NumPy has written to a tensor behind torch's back."""
        if self.flow.loss not in self or (real := self.flow.loss.live()) is None:
            return
        try:
            (again,) = self.values([self.flow.loss])
        except Refused:
            return
        if not torch.allclose(again, real.detach(), tolerance, 1e-7, equal_nan=True):
            raise Refused("not-repeated")

    def labelled(self, target: Slot, form: Slot, labels: torch.Tensor) -> torch.Tensor:
        """Numbers for the entries of an earlier form of a target, moved to where the target has those entries."""
        forms = list(self.flow.forms_of(target))
        moved = [slot for slot in forms[: forms.index(form)] if self.flow.maker[slot].name in MOVING]
        for slot in reversed(moved):
            entry = self.flow.maker[slot]
            others = entry.inputs[1:]
            given = {one: value.cpu() for one, value in zip(others, self.values(others), strict=True)}
            with Replay(Excerpt([entry], {}, [slot]), is_free=self.is_free) as replay:
                replay.run(entry, known := given | {entry.inputs[0]: labels.contiguous()})
            labels = known[slot]
        return labels


class Lanes:
    def __init__(self, step: Step, scoring: Scoring) -> None:
        self.step, self.scoring = step, scoring
        self.excerpt = step.excerpt([scoring.prediction])
        # Calls whose results the other lanes take from the first. No gradient goes through a detached statistic.
        self.held = {
            entry
            for entry in self.excerpt.entries
            if entry.name in REDUCING and not entry.has_graph and any(map(step.flow.is_learnt, entry.inputs))
        }
        self._widenings = set(_last_widenings(step.flow, scoring.prediction))
        types = {slot.dtype for entry in self.excerpt.entries for slot in entry.made if slot.is_float}
        self.coarsest = max(filter(None, types), key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
        self.noise = max(1e-5, 2 * torch.finfo(self.coarsest).eps)  # the share of an output that rounding may move

    def moves(self, change: Change) -> torch.Tensor:
        """For each item, how far the prediction moves, as a share of its usual size."""
        return self.moves_between(*self.run([change]))

    def moves_between(self, first: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        rows = max(1, (1 << 18) * len(first) // first.numel())
        parts = []
        for before, after in zip(torch.split(first, rows), torch.split(other, rows), strict=True):
            part = (after - before).abs().float().nan_to_num(0.0, 0.0)
            parts.append((part.square().mean(1).sqrt() if self.scoring.has_classes else part).cpu())
        some = first[:rows].flatten()[: 1 << 16].abs().float()
        some = some[(some > 0) & (some < 1e4)]  # a larger one stands for a class that is ruled out
        return torch.cat(parts) / (some.mean().item() if len(some) else 1.0)

    def run(self, changes: Sequence[Change], watch: Watch | None = None) -> list[torch.Tensor]:
        """The prediction of each lane, the unaltered one first."""
        with Replay(self.excerpt, is_free=self.step.is_free) as replay:
            first, others = replay.starts(), [replay.starts() for _ in changes]
            altered = {slot for change in changes for slot in change}

            def alter(slots: Any) -> None:
                for slot in altered.intersection(slots):
                    for known, change in zip((first, *others), ({}, *changes), strict=True):
                        known[slot] = _altered(replay.copy(known[slot]), change.get(slot))

            alter(first)
            for entry in self.excerpt.entries:
                function = as_it_is if entry in self._widenings else _with_fixed_statistics(entry, first)
                replay.run(entry, first, function=function)
                for known in others:
                    self._follow(replay, entry, first, known, function)
                alter(entry.made)
                if watch is not None:
                    watch(entry, first, others)
                replay.release(entry, first, *others)
            return [known[self.scoring.prediction] for known in (first, *others)]

    def _follow(self, replay: Replay, entry: Entry, first: Known, known: Known, function: Any) -> None:
        made, own = entry.made, _whole_numbers_of_its_own(entry, first, known)
        taken = made if entry in self.held else [] if own is not None else [one for one in made if not one.is_float]
        if len(taken) < len(made):
            given = {slot: first[slot] for slot in entry.inputs if not slot.is_float} | (own or {})
            replay.run(entry, known, given or None, function)
        for slot in taken:
            known[slot] = known[entry.inputs[0]].copy_(first[slot]) if entry.writes else replay.copy(first[slot])


def _last_widenings(flow: Flow, slot: Slot) -> Iterator[Entry]:
    """As of 16-bit logits before the loss. They change no value, and take more room than all the rest."""
    while (entry := flow.maker.get(slot)) is not None and entry.name in REGROUPING | CASTS:
        before = entry.inputs[0]
        if before.is_float and before.dtype and slot.dtype and before.dtype.itemsize < slot.dtype.itemsize:
            yield entry
        slot = before


def _whole_numbers_of_its_own(entry: Entry, first: Known, known: Known) -> Known | None:
    """Altered tokens are only moved, and looked up in a table. None for a call that must not see them."""
    name, args = entry.name, entry.args
    if name in _JOINING:
        return {slot: known[slot] for slot in entry.inputs}
    index, entries = None, 0
    if name in ("embedding", "embedding_bag", "__getitem__") and len(args) > 1 and type(args[1]) is Slot:
        if (name != "__getitem__" or args[0].is_weight) and args[1].dtype in (torch.int64, torch.int32):
            index, entries = args[1], args[0].shape[0]
    elif name == "one_hot" and entry.inputs:
        index, entries = entry.inputs[0], entry.made[0].shape[-1]
    if index is not None:
        is_altered = known[index] != first[index]
        if name == "one_hot" and len(args) < 2:  # the largest number then tells how many there are
            is_altered &= first[index] != entries - 1
        return {index: torch.where(is_altered, known[index] % entries, first[index])}
    if name not in _CARRYING or not entry.inputs:
        return None
    operands = [entry.inputs[0], *(one for one in args[2:3] if name == "__setitem__" and type(one) is Slot)]
    return {slot: known[slot] for slot in operands}


def _altered(copy: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Values keep their sign and shrink unevenly, so they stay in the domain of what follows. Tokens become others."""
    if mask is None:
        return copy
    if not (copy.is_floating_point() or copy.is_complex()):
        return copy.add_(mask.to(copy.device, copy.dtype))
    factors = 0.5 + 0.3 * torch.arange(1.0, copy.shape[-1] + 1).square().sin()
    return copy.mul_(torch.where(mask, factors, 1.0).to(copy.device))


def _with_fixed_statistics(entry: Entry, first: Known) -> Any:
    """Batch norm mixes samples by design. In eval mode, with the first lane's statistics, it hides no other mixing."""
    if entry.name != "batch_norm" or len(entry.args) < 6 or not entry.args[5]:
        return None
    given = first[entry.inputs[0]]
    variance, mean = torch.var_mean(given, [0, *range(2, given.dim())], correction=0)
    like = next((first[one] for one in entry.args[1:5] if type(one) is Slot), mean)
    return partial(_batch_norm, mean.to(like.dtype), variance.to(like.dtype))


def _batch_norm(mean: torch.Tensor, variance: torch.Tensor, *args: Any) -> torch.Tensor:
    given, weight, bias = args[:3]
    return torch.batch_norm(given, weight, bias, mean, variance, False, *args[6:])


def changed(first: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """A NaN that the step itself has is no change."""
    return (first != other) & (first == first)


def along(values: torch.Tensor, axis: int, slot: Slot) -> torch.Tensor:
    """One value for each index of an axis, in a shape that broadcasts to a tensor's."""
    return values.view([-1 if at == axis else 1 for at in range(len(slot.shape))])


def root_mean_square(moves: torch.Tensor, items: torch.Tensor) -> float:
    count = int(items.sum())
    return (float(torch.where(items, moves, 0.0).square().sum()) / count) ** 0.5 if count else 0.0
