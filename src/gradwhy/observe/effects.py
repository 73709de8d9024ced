"""See what an inspected `optimizer.step()` finds, and what it does to each parameter."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from gradwhy.hooks import sharding, torch_api, values
from gradwhy.observe.sizes import Sizes, move_of, sample_of
from gradwhy.record.leaves import Leaves
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Effect
from gradwhy.trace.places import Site


class Effects:
    """One step. It starts before the closure runs, where there is one."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        leaves: Leaves,
        known: dict[Leaf, Effect],
        previous_tick: int,
        sizes: Sizes | None,
    ) -> None:
        """`known` has what earlier steps of this window showed. A parameter that learnt then is not read again."""
        self._known, self.previous_tick, self._sizes = known, previous_tick, sizes
        self._members = [(leaves.track(tensor).fact, tensor, rates) for tensor, rates in _members(optimizer)]
        self._gradients: dict[Leaf, float | None] = {}
        self._cleared: dict[Leaf, tuple[Site, int] | None] = {}
        with values.unseen():
            self._before = {leaf: values.checksum(tensor) for leaf, tensor, _ in self._members if leaf not in known}
            self._samples = {leaf: sample_of(tensor) for leaf, tensor, _ in self._members} if sizes else {}

    def read_gradients(self) -> None:
        self._cleared = {leaf: leaf.cleared for leaf, _, _ in self._members}
        with values.unseen():
            for leaf, tensor, _ in self._members:
                gradient = torch_api.read_grad(tensor)
                if self._sizes and gradient is not None:
                    self._sizes.note_gradient(leaf, gradient)
                if leaf not in self._known or gradient is None:
                    self._gradients[leaf] = 0.0 if gradient is None else _size_of(gradient)

    def after_step(self) -> dict[Leaf, Effect]:
        effects = {}
        with values.unseen():
            for leaf, tensor, (rate, first_rate) in self._members:
                if leaf in self._known and leaf not in self._gradients and rate != 0:
                    effects[leaf] = self._known[leaf]
                    continue
                gradient = self._gradients.get(leaf)
                changed = leaf in self._before and values.checksum(tensor) != self._before[leaf]
                step = (rate or 0.0) * min(1.0, (gradient or 0.0) / math.sqrt(max(1, tensor.numel())))
                too_coarse = not changed and 0 < step < values.spacing_of(tensor)
                effect = effects[leaf] = Effect(
                    gradient, self._cleared.get(leaf), rate, first_rate not in (None, rate), changed, too_coarse
                )
                self._known.pop(leaf, None)
                if changed and gradient and math.isfinite(gradient):
                    self._known[leaf] = effect
            if self._sizes is not None:
                for leaf, tensor, _ in self._members:
                    move, dead = move_of(self._samples[leaf], tensor), self._sizes.dead_units(leaf)
                    effects[leaf] = effects[leaf]._replace(move=move, dead=dead)
        return effects


def _size_of(gradient: torch.Tensor) -> float | None:
    """Zeros in this rank's shard say nothing of the others."""
    norm = values.norm_of(sharding.local_part(gradient))
    return None if not norm and sharding.is_partial(gradient) else norm


def _members(optimizer: torch.optim.Optimizer) -> Iterator[tuple[torch.Tensor, tuple[float | None, float | None]]]:
    for group in optimizer.param_groups:
        rates = values.rate_of(group.get("lr")), values.rate_of(group.get("initial_lr"))
        yield from (
            (tensor, rates)
            for tensor in group["params"]
            if tensor.requires_grad or torch_api.read_grad(tensor) is not None
        )
