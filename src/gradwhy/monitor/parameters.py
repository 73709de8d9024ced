"""See where parameters are made, and where their modules run without gradients."""

from __future__ import annotations

import sys
from collections.abc import Collection
from functools import wraps
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import sharding, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.record.records import Records
from gradwhy.trace.facts import Leaf


class Parameters:
    def __init__(self, records: Records, guard: Guard) -> None:
        self._records, self._guard = records, guard
        self._call_patches = Patches()
        self._calls_until = 0

    def install(self, patches: Patches) -> None:
        leaves, sites, attempt = self._records.leaves, self._records.sites, self._guard.attempt
        make: Any = torch.nn.Parameter.__new__
        swap: Any = torch.utils.swap_tensors

        def note(parameter: torch.Tensor, frame: FrameType) -> None:
            if (sharded := sharding.sharded_in(frame)) is not None:
                leaves.let_stand_in(parameter, sharded)
                return
            tracked = leaves.track(parameter, sites.at(frame))
            leaf, tracked.written_after = tracked.fact, self._records.ledger.passes  # its first values are no update
            leaf.made_after = self._records.ledger.tick
            if (replaced := sharding.replaced_in(frame)) is not None:
                first = leaves.track(replaced).fact
                leaf.site, leaf.loaded, leaf.frozen_at = first.site, first.loaded, first.frozen_at

        for gathered, sharded in sharding.existing_pairs():
            leaves.let_stand_in(gathered, sharded)

        @wraps(make)
        def make_parameter(cls: type, *arguments: Any, **options: Any) -> Any:
            parameter = make(cls, *arguments, **options)
            attempt(note, parameter, sys._getframe(1))
            return parameter

        @wraps(swap)
        def swap_tensors(first: torch.Tensor, second: torch.Tensor) -> None:
            known = [tensor for tensor in (first, second) if leaves.find(tensor)]
            for tensor in known:
                leaves.release(tensor)
            swap(first, second)
            for tensor in known:
                leaves.resume(tensor)

        patches.attribute(torch.nn.Parameter, "__new__", staticmethod(make_parameter))
        patches.attribute(torch.utils, "swap_tensors", swap_tensors)

    def watch_calls(self, leaves: Collection[Leaf]) -> None:
        records, wanted = self._records, set(leaves)

        def note(module: torch.nn.Module, frame: FrameType) -> None:
            for parameter in torch_api.parameters_of(module).values():
                tracked = None if parameter is None else records.leaves.find(parameter)
                if tracked and tracked.fact in wanted:
                    # A module with layers inside may run without using a parameter of its own.
                    tracked.fact.was_called |= not torch_api.children_of(module)
                    if not torch.is_grad_enabled():
                        tracked.fact.called_without_grad = records.sites.at(frame)

        self.stop()
        self._calls_until = records.ledger.step + 2
        attempt = self._guard.attempt
        torch_api.hook_module_calls(self._call_patches, lambda module, _: attempt(note, module, sys._getframe(1)))

    def attend(self, in_window: bool) -> None:
        if self._records.ledger.step >= self._calls_until or not in_window:
            self.stop()

    def stop(self) -> None:
        self._call_patches.undo()
