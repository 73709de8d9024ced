"""Tell which gradients have been filled with zeros, by one read for them all, and without waiting for a device."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from gradwhy.hooks import readings, torch_api, values
from gradwhy.hooks.sharding import local_part
from gradwhy.monitor.finite import late
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_ROUNDS = 2  # steps whose answers must have arrived, since one call may come several times in a step
_MOST_PENDING = 256


@dataclass(eq=False, repr=False)
class LateZeros:
    """What a device has said so far of the gradients that one call finds."""

    first_step: int
    last_step: int = 0
    zero: set[Leaf] = field(default_factory=set)  # at least once
    pending: deque[tuple[int, list[Leaf], torch.Tensor, Any]] = field(default_factory=deque)

    def collect(self) -> None:
        while self.pending and self.pending[0][3].query():
            self.last_step, leaves, largest, _ = self.pending.popleft()
            self.zero |= _with_zero(leaves, largest)


class Zeros:
    def __init__(self) -> None:
        self._answers: dict[Site, LateZeros] = {}

    def among(self, gradients: Mapping[Leaf, torch.Tensor], call: Site, step: int) -> set[Leaf]:
        """Those that may be zero. On a device, earlier steps stand in for this one, and until they answer all may."""
        if values.is_capturing():
            return set(gradients)
        found: set[Leaf] = set()
        with values.unseen():
            for leaves, tensors in _by_device(gradients):
                largest = torch_api.largest_of_each(tensors)
                if not readings.makes_us_wait(largest):
                    found |= _with_zero(leaves, largest)
                    continue
                answers = self._answers.setdefault(call, LateZeros(step))
                answers.collect()
                if len(answers.pending) < _MOST_PENDING:
                    copy = largest.to("cpu", non_blocking=True)
                    answers.pending.append((step, leaves, copy, late.mark_on(largest.device)))
                is_known = answers.last_step >= answers.first_step + _ROUNDS
                found |= answers.zero.intersection(leaves) if is_known else set(leaves)
        return found


def _by_device(gradients: Mapping[Leaf, torch.Tensor]) -> list[tuple[list[Leaf], list[torch.Tensor]]]:
    groups: dict[torch.device, tuple[list[Leaf], list[torch.Tensor]]] = {}
    for leaf, gradient in gradients.items():
        own = local_part(gradient)
        if values.is_readable(own) and own.numel():
            leaves, tensors = groups.setdefault(own.device, ([], []))
            leaves.append(leaf)
            tensors.append(own)
    return list(groups.values())


def _with_zero(leaves: list[Leaf], largest: torch.Tensor) -> set[Leaf]:
    return {leaf for leaf, value in zip(leaves, largest.tolist(), strict=True) if not value}
