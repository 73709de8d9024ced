"""See the program change tensors in place."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable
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
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

# Optimizers call these for every parameter in every step. Between windows, only those that the user's own source
# mentions are intercepted.
_OPTIMIZERS_OWN = {f"{name}_": f".{name}_(" for name in having(Trait.IN_OPTIMIZERS)} | {"__iadd__": "+="}
_METHODS = (
    *(name for name in dir(torch.Tensor) if is_write_name(name) and not name.startswith("_")),
    "__setitem__",
    *IN_PLACE_OPERATORS,
)
_MANY = 4  # routine writes a pass, as of `out += identity` in each block, whose method then rests between windows
_NUDGES = os.path.join("autograd", "gradcheck.py")  # it moves each value for a finite difference, and puts it back


class Writes:
    def __init__(
        self,
        records: Records,
        guard: Guard,
        by_hand: UpdatesByHand,
        source: Workspace,
        written: Callable[[Leaf, str, Site], None],
    ) -> None:
        self._written = written
        self._records, self._guard, self._by_hand, self._source = records, guard, by_hand, source
        self._logs = Need.WRITES in records.needs
        self._patches: dict[str, Patches] = defaultdict(Patches)  # by method
        self._in_window: bool | None = None
        self._last_broadcast = -1, 0
        self._opened = 0  # passes before this window
        self._routine: Counter[str] = Counter()  # in it: writes that the graph shows, or that a library makes
        self._needed: set[str] = set()  # the methods that have made any other

    def install(self, patches: Patches) -> None:
        intercept(patches, self._guard, torch.Tensor, "data", None, self._data_replaced)
        if self._logs:
            wrapper = torch.nn.parallel.DistributedDataParallel
            intercept(patches, self._guard, wrapper, torch_api.SYNC_BUFFERS, self._broadcasts)

    def attend(self, in_window: bool) -> None:
        if in_window is self._in_window:
            return
        passes, self._opened = self._records.ledger.passes - self._opened, self._records.ledger.passes
        idle = {name for name, count in self._routine.items() if count >= _MANY * passes} - self._needed
        texts = () if in_window else [file.text for file in self._source.files]
        idle |= {name for name, spelling in _OPTIMIZERS_OWN.items() if not any(spelling in text for text in texts)}
        self._in_window, self._routine = in_window, Counter()
        for name in _METHODS:
            if name in idle and not in_window:
                self._patches[name].undo()
            elif not self._patches[name]:
                intercept(self._patches[name], self._guard, torch.Tensor, name, self.note)

    def stop(self) -> None:
        for patches in self._patches.values():
            patches.undo()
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
        if not tracked and (site.library is not None or (tensor.requires_grad and torch.is_grad_enabled())):
            self._routine[operation] += 1
        elif records.ledger.passes:  # what came before sets the first values
            self._needed.add(operation)
        if self._logs:
            version, sequence = torch_api.version_of(tensor), clock.now()
            records.writes.append(Write(site, operation, address, tensor.shape, version, records.ledger.tick, sequence))
        if tracked and "shard" not in site.via and not frame.f_code.co_filename.endswith(_NUDGES):
            tracked.fact.loaded |= operation == "copy_"
            self._written(tracked.fact, operation, site)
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
            self._written(tracked.fact, operation, site)
            if records.ledger.passes and site.via.isdisjoint(("move", "shard")):
                tracked.fact.moved_at = site
            if site.library is None:  # `Module.to()` sets `.data` too
                tracked.fact.loaded, tracked.fact.shared_at = True, site
                self._by_hand.note(tracked, site, True)
