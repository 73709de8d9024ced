"""See the program read, set and clear `.grad`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.clock import here
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept, intercept_grad
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.outlet import Outlet
from gradwhy.observe.walks import Walk
from gradwhy.record.records import Records
from gradwhy.trace.events import Cleared, Pass, Read, Update
from gradwhy.trace.facts import EmptyRead, Leaf
from gradwhy.trace.inspections import Need
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.monitor.zeros import Zeros

_READS_KEPT = 8
_MOST_EMPTY_READS = 8


class Gradients:
    def __init__(self, records: Records, guard: Guard, outlet: Outlet) -> None:
        self._records, self._guard, self._outlet = records, guard, outlet
        self._reports = Need.GRADIENTS in records.needs  # else reads only help to find updates by hand
        self._patches = Patches()
        self._sweep: tuple[object, ...] = ()
        self._sweep_sites: dict[int, Site] = {}
        self.last_read: Site | None = None
        self.between_windows = False
        self.reads_values = False

    def attend(self, in_window: bool) -> None:
        self.reads_values &= in_window
        if not in_window:
            self._records.ledger.cleared_by = None
        if not (in_window or self.between_windows):
            self.stop()
        elif not self._patches:
            intercept_grad(self._patches, self._guard, self._read, self._set if self._reports else None)
            for name in ("register_hook", "retain_grad") if self._reports else ():
                intercept(self._patches, self._guard, torch.Tensor, name, self._hooked)

    def stop(self) -> None:
        self._patches.undo()

    def found_empty(self, tensors: Iterable[tuple[Leaf, torch.Tensor]], event: Pass | Update) -> Cleared | None:
        """The event for those of these leaves that have no gradient, however they lost it."""
        gradients = {leaf: torch_api.read_grad(tensor) for leaf, tensor in tensors} if self._reports else {}
        present = {leaf: gradient for leaf, gradient in gradients.items() if gradient is not None}
        empty = gradients.keys() - present.keys()
        if self.reads_values and present:
            empty |= self._zeros.among(present, event.site, event.step)
        return Cleared(frozenset(empty), None, certain=False) if empty else None

    @cached_property
    def _zeros(self) -> Zeros:
        from gradwhy.monitor.zeros import Zeros  # most runs do without

        return Zeros()

    def _site_of_sweep(self, frame: FrameType) -> Site:
        """The site of a read, found once for a call that goes over all parameters: a framework's stack is long."""
        ledger = self._records.ledger
        call = id(frame), frame.f_code, frame.f_back and frame.f_back.f_lasti, ledger.tick, ledger.cleared_by
        if call != self._sweep:
            self._sweep, self._sweep_sites = call, {}
        sites = self._sweep_sites
        return sites.get(frame.f_lasti) or sites.setdefault(frame.f_lasti, self._records.sites.at(frame))

    def _read(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        records = self._records
        if frame.f_code is torch_api.ZERO_GRAD and records.schedule.open:  # a patch of the method would be compiled
            records.ledger.cleared_by = records.leaves.optimizer(frame.f_locals["self"]).fact
        tracked = records.leaves.find(tensor)
        if tracked is None and tensor.is_leaf:
            return
        site = self._site_of_sweep(frame)
        if _is_fsdps(site):
            return
        is_empty = tracked is None and torch_api.has_no_gradient_of_its_own(tensor)
        if is_empty and site.library is None and site not in records.empty_reads:
            self._note_empty(tensor, site)
        if tracked and "clear" in site.via:
            if torch_api.read_grad(tensor) is not None:
                tracked.fact.cleared = site, self._records.ledger.tick
            if self._reports:
                self._outlet.emit(Cleared(frozenset([tracked.fact]), site, thread=here.line.thread))
        elif site.via.isdisjoint(("clip", "move")):
            self.last_read = site
            if tracked and site not in tracked.fact.gradient_reads:
                tracked.fact.gradient_reads = (*tracked.fact.gradient_reads[-_READS_KEPT:], site)
            if self._reports:
                self._outlet.emit(Read(tracked.fact if tracked else None, site, thread=here.line.thread))

    def _note_empty(self, tensor: torch.Tensor, site: Site) -> None:
        records = self._records
        if not torch_api.inside_transform() and len(records.empty_reads) < _MOST_EMPTY_READS:
            walk = Walk(records.leaves)
            node = walk.add(torch_api.quiet_grad_fn(tensor))
            records.stamps.recall(list(walk.facts.values()))
            records.empty_reads[site] = EmptyRead(site, node, records.ledger.step)

    def _set(self, tensor: torch.Tensor, value: str, frame: FrameType) -> None:
        tracked = self._records.leaves.find(tensor)
        if tracked and frame.f_code.co_name != "zero_grad":
            site = self._records.sites.at(frame)
            if not _is_fsdps(site):
                self._outlet.emit(Cleared(frozenset([tracked.fact]), site, value == "None", here.line.thread))

    def _hooked(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        tracked = self._records.leaves.find(tensor)
        if not _is_fsdps(site := self._records.sites.at(frame)):
            self._outlet.emit(Read(tracked.fact if tracked else None, site, by_hook=True))


def _is_fsdps(site: Site) -> bool:
    """It hands each gradient from the gathered parameter to the sharded one, and so neither uses nor clears it."""
    return "shard" in site.via and site.library is not None
