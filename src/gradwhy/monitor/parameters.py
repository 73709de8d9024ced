"""See where parameters are made, frozen and unfrozen. Each such change opens a window."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import sharding
from gradwhy.hooks.compiling import is_traced
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.windows import Windows
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site


class Parameters:
    def __init__(
        self,
        records: Records,
        guard: Guard,
        windows: Windows,
        forget_calls: Callable[[], None],
        made: Callable[[Leaf, Site], None],
    ) -> None:
        """`forget_calls` drops what was noted for a replay: torch swaps no tensor that has a weak reference."""
        self._records, self._guard, self._windows, self._forget_calls = records, guard, windows, forget_calls
        self._made = made

    def install(self, patches: Patches) -> None:
        leaves, sites, attempt = self._records.leaves, self._records.sites, self._guard.attempt
        make: Any = torch.nn.Parameter.__new__
        swap: Any = torch.utils.swap_tensors

        def note(parameter: torch.Tensor, frame: FrameType) -> None:
            if (sharded := sharding.sharded_in(frame)) is not None:
                leaves.let_stand_in(parameter, sharded)
                return
            tracked = leaves.track(parameter, site := sites.at(frame))
            self._made(tracked.fact, site)
            leaf, tracked.written_after = tracked.fact, self._records.ledger.passes  # its first values are no update
            leaf.made_after = self._records.ledger.tick
            self._windows.request("new parameter")
            self._windows.tracer.follow()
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
            for tensor in (first, second):
                leaves.release(tensor)
                self._windows.tracer.values.release(tensor)
            self._forget_calls()
            swap(first, second)
            for tensor in known:
                leaves.resume(tensor)

        patches.attribute(torch.nn.Parameter, "__new__", staticmethod(make_parameter))
        patches.attribute(torch.utils, "swap_tensors", swap_tensors)
        self._watch_flags(patches)

    def _watch_flags(self, patches: Patches) -> None:
        flag = vars(torch._C.TensorBase)["requires_grad"]

        def set_flag(parameter: torch.Tensor, value: bool) -> None:
            if not is_traced():
                self._guard.attempt(self._note_flag, parameter, "requires_grad", sys._getframe(1))
            flag.__set__(parameter, value)

        # The flag is read all the time, so reading it must run no Python.
        patches.attribute(torch.nn.Parameter, "requires_grad", property(flag.__get__, set_flag))
        intercept(patches, self._guard, torch.nn.Parameter, "requires_grad_", self._note_flag)

    def _note_flag(self, parameter: torch.Tensor, operation: str, frame: FrameType) -> None:
        """Before a write to the flag. If it has another value later, the last of these writes gave it that."""
        records = self._records
        leaf = (records.leaves.find(parameter) or records.leaves.track(parameter)).fact
        self._windows.request("frozen or unfrozen")
        if not parameter.requires_grad:
            leaf.was_frozen = True
        else:
            site = records.site_of(frame)
            leaf.frozen_at, leaf.times_frozen = site, 1 + leaf.times_frozen * (leaf.frozen_at is site)
