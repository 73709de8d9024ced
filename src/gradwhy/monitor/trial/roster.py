"""Number the weights of a trial, so that its measurements can leave the process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import FrameType
from typing import TypeVar

import torch

from gradwhy.model.trials import Weight
from gradwhy.observe import naming
from gradwhy.queries.parameters import leaf_name
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf

_NAMINGS = 32  # searches of the heap
_MOST_UNSURE = 1000
Value = TypeVar("Value")


class Roster:
    def __init__(self) -> None:
        self._numbers: dict[Leaf, int] = {}
        self._shared: dict[frozenset[int], frozenset[int]] = {}
        self._namings = 0
        self.living: frozenset[Leaf] = frozenset()

    @property
    def weights(self) -> list[Weight]:
        return [Weight(leaf_name(leaf), leaf.shape, leaf.site.frame if leaf.site else None) for leaf in self._numbers]

    def enrol(self, records: Records, frame: FrameType) -> dict[int, torch.Tensor]:
        """The weights that are alive. New ones are numbered in the order in which they were made."""
        records.leaves.enrol_new()
        leaves = dict(records.leaves.living())
        living = {leaf: tensor for leaf, tensor in leaves.items() if leaf.is_weight}
        if not living and len(self._numbers) < _MOST_UNSURE:  # plain tensors are known as weights only once updated
            living = leaves
        self.living = frozenset(living)
        new = sorted(living.keys() - self._numbers.keys(), key=lambda leaf: leaf.serial)
        if new and self._namings < _NAMINGS:
            self._namings += 1
            naming.name_leaves(frame, records.leaves, records.namespace)
        for leaf in new:
            self._numbers[leaf] = len(self._numbers)
        return self.numbered({leaf: t for leaf, t in living.items() if not torch.nn.parameter.is_lazy(t)})

    def numbers(self, leaves: Iterable[Leaf | None]) -> frozenset[int]:
        found = frozenset(self._numbers[leaf] for leaf in leaves if leaf and leaf in self._numbers)
        return self._shared.setdefault(found, found)

    def numbered(self, by_leaf: Mapping[Leaf, Value]) -> dict[int, Value]:
        return {self._numbers[leaf]: value for leaf, value in by_leaf.items() if leaf in self._numbers}
