"""See the program change tensors in place."""

from __future__ import annotations

import os
from types import FrameType

import torch

from gradwhy.hooks import clock, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.sharding import local_part
from gradwhy.monitor.by_hand import UpdatesByHand
from gradwhy.operations import IN_PLACE_OPERATORS, Trait, having, is_write_name
from gradwhy.record.records import Records
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Write
from gradwhy.trace.recording import Need

# Optimizers call these for every parameter in every step. Between windows, only those that the user's own source
# mentions are intercepted.
_OPTIMIZERS_OWN = tuple(f"{name}_" for name in sorted(having(Trait.IN_OPTIMIZERS)))
_NUDGES = os.path.join("autograd", "gradcheck.py")  # it moves each value for a finite difference, and puts it back


class Writes:
    def __init__(self, records: Records, guard: Guard, by_hand: UpdatesByHand, source: Workspace) -> None:
        self._records, self._guard, self._by_hand, self._source = records, guard, by_hand, source
        self._logs = Need.WRITES in records.needs
        self._patches = Patches()
        self._in_window: bool | None = None
        self._last_broadcast = -1, 0

    def install(self, patches: Patches) -> None:
        methods = [name for name in dir(torch.Tensor) if is_write_name(name) and not name.startswith("_")]
        for name in (*methods, "__setitem__", *IN_PLACE_OPERATORS):
            if name not in _OPTIMIZERS_OWN:
                intercept(patches, self._guard, torch.Tensor, name, self.note)
        intercept(patches, self._guard, torch.Tensor, "data", None, self._data_replaced)
        if self._logs:
            wrapper = torch.nn.parallel.DistributedDataParallel
            intercept(patches, self._guard, wrapper, torch_api.SYNC_BUFFERS, self._broadcasts)

    def attend(self, in_window: bool) -> None:
        if in_window is not self._in_window:
            self.stop()
            self._in_window = in_window
            for name in _OPTIMIZERS_OWN:
                if in_window or any(f".{name}(" in file.text for file in self._source.files):
                    intercept(self._patches, self._guard, torch.Tensor, name, self.note)

    def stop(self) -> None:
        self._patches.undo()
        self._in_window = None

    def note(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        if tensor.is_inference() or tensor.is_nested:
            return
        records, address = self._records, torch_api.address_of(local_part(tensor))
        direct = records.leaves.find(tensor)
        tracked = direct or records.leaves.at_address(address)
        if not (tracked or self._logs):
            return
        site = records.site_of(frame)
        if self._logs:
            version, sequence = torch_api.version_of(tensor), clock.now()
            records.writes.append(Write(site, operation, address, tensor.shape, version, records.ledger.tick, sequence))
        if tracked and "shard" not in site.via and not frame.f_code.co_filename.endswith(_NUDGES):
            tracked.fact.loaded |= operation == "copy_"
            # `.data` has a version counter of its own, and so has a gathered parameter.
            self._by_hand.note(tracked, site, silently=not direct or tracked.fact.is_gathered)

    def _broadcasts(self, wrapper: torch.nn.Module, operation: str, frame: FrameType) -> None:
        """Note that DDP overwrites the buffers, from C++. Only a second forward pass in a step can do harm."""
        records = self._records
        tick, previous = records.ledger.tick, self._last_broadcast
        self._last_broadcast = tick, id(wrapper)
        if previous == self._last_broadcast:
            site, sequence = records.sites.at(frame), clock.now()
            for buffer in wrapper.buffers():
                address, version = torch_api.address_of(buffer), torch_api.version_of(buffer)
                records.writes.append(Write(site, "broadcast", address, buffer.shape, version, tick, sequence))

    def _data_replaced(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        records = self._records
        if records.leaves.find(tensor):
            tracked, site = records.leaves.track(tensor), records.site_of(frame)
            if site.library is None:  # `Module.to()` sets `.data` too
                tracked.fact.loaded = True
                self._by_hand.note(tracked, site, True)
