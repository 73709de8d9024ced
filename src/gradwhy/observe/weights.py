"""See which weights change, by comparing them in windows with what they were."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

import torch

from gradwhy.hooks import sharding, snapshots, torch_api, values
from gradwhy.hooks.snapshots import Snapshot
from gradwhy.model.findings import Summary
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf

_KEPT_VALUES = 1 << 20  # in all; beyond them a tensor gets the small sample
_WHOLE, _SAMPLE, _SMALL_SAMPLE = 1 << 14, 4096, 256
_FEW = 1 << 16  # values, that are compared after every inspected update


class WeightChanges:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._before: dict[Leaf, Snapshot] = {}  # of those that have not changed throughout
        self._room = _KEPT_VALUES
        self._frozen: dict[Leaf, object] = {}  # what told the last write to each
        self._present: dict[Leaf, None] = {}  # alive at the last survey
        self._in_window = True
        self._updates = self._compared_after = self._compared_in = 0

    @property
    def present(self) -> list[Leaf]:
        return list(self._present)

    def meet(self, leaves: Iterable[tuple[Leaf, torch.Tensor]]) -> None:
        """Note the values of these, which may be about to change, if they are new."""
        new = [(leaf, tensor) for leaf, tensor in leaves if not leaf.trainable and tensor.requires_grad]
        if any(leaf.is_parameter for leaf, _ in new) or not self._present:
            self.survey()
        elif new:
            with values.unseen():
                for leaf, tensor in new:
                    self._present[leaf] = None
                    self._look_at(leaf, tensor)

    def after_update(self) -> None:
        """Compare after an inspected update, if that is cheap or has not been done for as long again."""
        ledger = self._records.ledger
        if self._compared_after != ledger.updates or (self._before and not ledger.updates):  # updates may go unseen
            self._updates += 1
            if not self._updates & (self._updates - 1):
                self.survey()
            elif _KEPT_VALUES - self._room <= _FEW and not any(
                leaf.sampled and not leaf.changed for leaf in self._before
            ):
                self._compare()

    def attend(self, in_window: bool) -> None:
        if self._in_window and not in_window:
            self.survey()
        self._in_window = in_window

    def survey(self) -> None:
        """Look at every leaf that is alive."""
        living = dict(self._records.leaves.living())
        for leaf in self._present.keys() - living.keys():
            leaf.is_gone = True
            self._frozen.pop(leaf, None)
        self._present = dict.fromkeys(living)
        for leaf in self._before.keys() - living.keys():
            self._forget(leaf)
        with values.unseen():
            for leaf, tensor in living.items():
                self._look_at(leaf, tensor)
        self._date()

    def finish(self) -> None:
        """Compare once more. What the program has dropped by now keeps its last figures."""
        if self._records.ledger.passes:
            self._compare()

    def check_that_finite(self) -> None:
        """Read all the weights that have changed. It is costly."""
        with values.unseen():
            for leaf, tensor in self._records.leaves.living():
                leaf.is_finite = not leaf.changed or math.isfinite(values.norm_of(sharding.local_part(tensor)) or 0.0)

    def _compare(self) -> None:
        living = {leaf: tensor for leaf, tensor in self._records.leaves.living() if leaf in self._before}
        with values.unseen():
            for leaf, tensor in living.items():
                self._look_at(leaf, tensor)
        if all(leaf in living or not leaf.is_weight for leaf in self._before):
            self._date()

    def _date(self) -> None:
        self._compared_after, self._compared_in = self._records.ledger.updates, self._records.ledger.step

    def _look_at(self, leaf: Leaf, tensor: torch.Tensor) -> None:
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            return
        leaf.elements, leaf.requires_grad = tensor.numel(), tensor.requires_grad
        leaf.precision = str(tensor.dtype).removeprefix("torch.")
        leaf.trainable |= tensor.requires_grad
        leaf.is_partial, leaf.is_flattened = sharding.is_partial(tensor), sharding.is_flattened(tensor)
        tensor = sharding.local_part(tensor)
        if not leaf.trainable:
            state = torch_api.version_of(tensor), leaf.last_write
            leaf.rewrites += self._frozen.get(leaf, state) != state
            self._frozen[leaf] = state
        if not leaf.trainable or leaf.changed == leaf.elements or not values.is_readable(tensor):
            return
        try:
            self._count_changes(leaf, tensor)
        except RuntimeError:  # a device may lack an operation for this type, which must not end the recording
            leaf.readable = False

    def _count_changes(self, leaf: Leaf, tensor: torch.Tensor) -> None:
        before = self._before.get(leaf)
        if before is None or before.form != snapshots.form_of(tensor):
            self._remember(leaf, tensor)
            return
        differing = snapshots.count_changes(before, tensor)
        is_sample = before.size < tensor.numel()
        if not differing and not leaf.changed and is_sample and snapshots.checksum_of(tensor) != before.checksum:
            leaf.changed = 1
        leaf.changed = max(leaf.changed, math.ceil(leaf.elements * differing / before.size))
        if leaf.changed == leaf.elements:
            self._forget(leaf)

    def _remember(self, leaf: Leaf, tensor: torch.Tensor) -> None:
        self._forget(leaf)
        wanted = tensor.numel() if tensor.numel() <= _WHOLE else _SAMPLE
        before = self._before[leaf] = snapshots.snapshot_of(tensor, wanted if wanted <= self._room else _SMALL_SAMPLE)
        leaf.readable, leaf.sampled = True, before.size < leaf.elements
        self._room -= before.size

    def _forget(self, leaf: Leaf) -> None:
        if before := self._before.pop(leaf, None):
            self._room += before.size

    def count(self, summary: Summary, stopped: Collection[int]) -> None:
        """Enter what was seen of the weights. Findings show that the leaves with the `stopped` serials do not learn."""
        # What takes no gradient and is written again and again is a state, such as a moment or an average.
        weights = [leaf for leaf in self._present if leaf.is_weight and (leaf.trainable or leaf.rewrites < 2)]
        read = [leaf for leaf in weights if leaf.readable and (leaf.changed or not leaf.is_partial)]
        summary.weights_frozen = sum(leaf.elements for leaf in weights if not leaf.trainable)
        summary.weights = summary.weights_frozen + sum(leaf.elements for leaf in read)
        summary.weights_unread = sum(leaf.elements for leaf in weights) - summary.weights
        summary.weights_changed = sum(leaf.changed for leaf in read)
        summary.weights_stopped = sum(_learning(leaf) for leaf in read if leaf.serial in stopped)
        summary.weights_learning = sum(map(_learning, read)) - summary.weights_stopped
        summary.weights_idle = sum(leaf.elements for leaf in read if not _learning(leaf))
        summary.weights_estimated = any(leaf.sampled and leaf.changed for leaf in read)
        if self._compared_after < self._records.ledger.updates and any(leaf.is_weight for leaf in self._before):
            summary.weights_compared_in = self._compared_in


def _learning(leaf: Leaf) -> int:
    """How many of its values have changed, and not by weight decay alone."""
    # Between windows no gradient is read, but without a decay nothing else moves a weight.
    by_gradients = not leaf.zero_passes or (leaf.decay is False and leaf.last_write is None)
    if not (leaf.has_slope or (leaf.got_gradient and by_gradients)):
        return 0
    return min(leaf.changed, max(1, round(leaf.elements * leaf.sloped_share)))
