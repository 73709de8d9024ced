"""What the program does to tensors between backward passes: writes, cuts, and uses of `.grad`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from types import FrameType

import torch

from gradwhy.model.facts import Cleared, Cut, Event, Read, Update, Write
from gradwhy.model.places import Site
from gradwhy.record import torch_api
from gradwhy.record.graphs import MARK_KEY, TooLarge, Walk
from gradwhy.record.interception import Switch, intercept
from gradwhy.record.leaves import Leaves, Tracked
from gradwhy.record.ledger import Ledger
from gradwhy.record.patches import Patches
from gradwhy.record.sites import Sites
from gradwhy.source.files import remembered
from gradwhy.source.syntax import is_write_name

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
# Optimizers call these for every parameter in every step. Between inspections, only those that the user's own
# source mentions are tapped.
_OPTIMIZERS_OWN = ("lerp_", "addcmul_", "addcdiv_", "add_", "mul_")
_CUTS = ("detach_", "item", "tolist", "__float__", "argmax", "argmin", "long", "int", "bool")
_COMPARISONS = ("gt", "ge", "lt", "le", "__gt__", "__ge__", "__lt__", "__le__")
_WRITES_KEPT = 4096
_CUT_LOOKS = 16  # how often a site's tensor is looked at
_CUT_WALKS = 2  # how often its graph is, and up to which size
_CUT_NODES = 20_000
_LEAVES_A_CUT = 2048


class Accesses:
    def __init__(
        self,
        sites: Sites,
        ledger: Ledger,
        leaves: Leaves,
        switch: Switch,
        emit: Callable[[Event], None],
        begin_update: Callable[[Site], Update],
    ) -> None:
        self._sites, self._ledger, self._leaves, self._switch = sites, ledger, leaves, switch
        self._emit, self._begin_update = emit, begin_update
        self._detail_patches, self._between_patches, self._grad_patches = Patches(), Patches(), Patches()
        self._by_hand: Update | None = None
        self._last_broadcast = -1, 0
        self._sweep: tuple[object, ...] = ()
        self._sweep_sites: dict[int, Site] = {}
        self.detailed = True
        self.writes: deque[Write] = deque(maxlen=_WRITES_KEPT)
        self.cuts: dict[Site, Cut] = {}
        self.last_read: Site | None = None

    def install(self, patches: Patches) -> None:
        writes = [name for name in dir(torch.Tensor) if is_write_name(name) and not name.startswith("_")]
        for name in (*writes, "__setitem__", *(f"__i{operator}__" for operator in _OPERATORS)):
            if name not in _OPTIMIZERS_OWN:
                intercept(patches, self._switch, torch.Tensor, name, self._wrote)
        intercept(patches, self._switch, torch.Tensor, "detach", self._cut)
        intercept(patches, self._switch, torch.Tensor, "data", self._cut, self._replaced)
        intercept(
            patches, self._switch, torch.nn.parallel.DistributedDataParallel, torch_api.SYNC_BUFFERS, self._broadcasts
        )

    def attend(self, detailed: bool, gradients: bool) -> None:
        """Some methods are used so often that their taps are in place only while they are needed."""
        self.detailed = detailed
        if not detailed and self._detail_patches:
            self._detail_patches.undo()
            for name in _OPTIMIZERS_OWN:
                if any(f".{name}(" in file.text for file in remembered()):
                    intercept(self._between_patches, self._switch, torch.Tensor, name, self._wrote)
        elif detailed and not self._detail_patches:
            self._between_patches.undo()
            for name in (*_OPTIMIZERS_OWN, *_CUTS, *_COMPARISONS):
                note = self._wrote if name in _OPTIMIZERS_OWN else self._cut
                intercept(self._detail_patches, self._switch, torch.Tensor, name, note)
        if not (detailed or gradients):
            self._grad_patches.undo()
        elif not self._grad_patches:
            intercept(self._grad_patches, self._switch, torch.Tensor, "grad", self._read_grad, self._set_grad)
            for name in ("register_hook", "retain_grad"):
                intercept(self._grad_patches, self._switch, torch.Tensor, name, self._hooked)

    def stop(self) -> None:
        for patches in (self._detail_patches, self._between_patches, self._grad_patches):
            patches.undo()

    def _site(self, frame: FrameType) -> Site:
        return self._sites.at(frame) if self.detailed else self._sites.near(frame)

    def _wrote(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        if tensor.is_inference() or tensor.is_nested:
            return
        address, site = torch_api.address_of(tensor), self._site(frame)
        version, sequence = torch_api.version_of(tensor), torch_api.next_sequence()
        self.writes.append(Write(site, operation, address, tensor.shape, version, self._ledger.tick, sequence))
        direct = self._leaves.find(tensor)
        tracked = direct or self._leaves.at_address(address)
        if tracked:
            tracked.fact.loaded |= operation == "copy_"
            self.changed_by_hand(tracked, site, silently=not direct)  # `.data` has a version counter of its own

    def _broadcasts(self, wrapper: torch.nn.Module, operation: str, frame: FrameType) -> None:
        """DDP overwrites the buffers from C++ before each forward pass; only a second one in a step can do harm."""
        tick, previous = self._ledger.tick, self._last_broadcast
        self._last_broadcast = tick, id(wrapper)
        if previous == self._last_broadcast:
            site, sequence = self._sites.at(frame), torch_api.next_sequence()
            for buffer in wrapper.buffers():
                address, version = torch_api.address_of(buffer), torch_api.version_of(buffer)
                self.writes.append(Write(site, "broadcast", address, buffer.shape, version, tick, sequence))

    def _replaced(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        if self._leaves.find(tensor):
            tracked, site = self._leaves.track(tensor), self._site(frame)
            if site.library is None:  # `Module.to()` sets `.data` too
                tracked.fact.loaded = True
                self.changed_by_hand(tracked, site, True)

    def changed_by_hand(self, tracked: Tracked, site: Site, silently: bool) -> None:
        """The first write to a parameter after a backward pass is an update, unless a forward pass makes it."""
        if self._ledger.passes <= tracked.written_after or "module" in site.via:
            return
        tracked.written_after = self._ledger.passes
        if self._by_hand is None or self._by_hand.tick != self._ledger.tick:
            self._by_hand = self._begin_update(site)
        self._by_hand.leaves.add(tracked.fact)
        tracked.fact.last_write = self._by_hand
        if silently:
            tracked.fact.silent_update = self._by_hand
        tensor = tracked.tensor()
        if not tracked.fact.got_gradient and tensor is not None and tensor.is_leaf:
            if torch_api.read_grad(tensor) is not None:
                self._leaves.note_trained(tracked.fact)

    def _cut(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        if not tensor.requires_grad or torch_api.inside_transform():
            return
        cut = self.cut_at(self._site(frame), operation)
        cut.address = torch_api.address_of(tensor)
        if not torch.is_grad_enabled() and operation in ("data", "detach"):
            return
        cut.times += 1
        if cut.times > _CUT_LOOKS and not tensor.is_leaf:
            return
        node = torch_api.quiet_grad_fn(tensor)
        if node is None:
            if len(cut.leaves) < _LEAVES_A_CUT and (tracked := self._leaves.find(tensor)):
                cut.leaves = cut.leaves if tracked.fact in cut.leaves else cut.leaves | {tracked.fact}
        elif MARK_KEY in node.metadata:
            cut.spent = True
        elif cut.times <= _CUT_WALKS:
            walk = Walk(self._leaves, _CUT_NODES)
            try:
                cut.made_at = walk.add(node).site
            except TooLarge:
                pass  # the leaves met so far still say what was cut off
            cut.leaves |= frozenset(walk.tensors)

    def cut_at(self, site: Site, operation: str) -> Cut:
        return self.cuts.get(site) or self.cuts.setdefault(site, Cut(site, operation))

    def _site_of_sweep(self, frame: FrameType) -> Site:
        """One call goes over all the parameters, and a framework's stack is long to walk."""
        call = id(frame), frame.f_code, frame.f_back and frame.f_back.f_lasti, self._ledger.tick
        if call != self._sweep:
            self._sweep, self._sweep_sites = call, {}
        return self._sweep_sites.get(frame.f_lasti) or self._sweep_sites.setdefault(
            frame.f_lasti, self._sites.at(frame)
        )

    def _read_grad(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        tracked = self._leaves.find(tensor)
        if tracked is None and tensor.is_leaf:
            return
        site = self._site_of_sweep(frame)
        if tracked and "clear" in site.via:
            self._emit(Cleared(frozenset([tracked.fact]), site))
        elif site.via.isdisjoint(("clip", "move")):
            self.last_read = site
            self._emit(Read(tracked.fact if tracked else None, site))

    def _set_grad(self, tensor: torch.Tensor, value: str, frame: FrameType) -> None:
        tracked = self._leaves.find(tensor)
        if tracked and frame.f_code.co_name != "zero_grad":
            self._emit(Cleared(frozenset([tracked.fact]), self._sites.at(frame), certain=value == "None"))

    def _hooked(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        tracked = self._leaves.find(tensor)
        self._emit(Read(tracked.fact if tracked else None, self._sites.at(frame), by_hook=True))
