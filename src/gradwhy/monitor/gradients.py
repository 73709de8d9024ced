"""See the program read, set and clear `.grad`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import FrameType

import torch

from gradwhy.hooks import readings, torch_api, values
from gradwhy.hooks.clock import here
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept, intercept_grad
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.outlet import Outlet
from gradwhy.observe.clipping import clipped_in, scale_in
from gradwhy.observe.gradient_uses import GradientUses
from gradwhy.observe.scalers import scales
from gradwhy.observe.walks import Walk
from gradwhy.record.records import Records
from gradwhy.trace.events import Cleared, Read
from gradwhy.trace.facts import EmptyRead
from gradwhy.trace.leaves import Leaf, Update
from gradwhy.trace.places import Site, Stack
from gradwhy.trace.procedure import Clipped, Unscaled
from gradwhy.trace.recording import Need

_RECENT = 3  # steps
_READS_KEPT = 8
_MOST_EMPTY_READS = 8


class Gradients:
    def __init__(self, records: Records, guard: Guard, outlet: Outlet, uses: GradientUses) -> None:
        self._records, self._guard, self._outlet, self._uses = records, guard, outlet, uses
        self._reports = Need.GRADIENTS in records.needs  # else reads only help to find updates by hand
        self._patches = Patches()
        self._sweep: tuple[object, ...] = ()
        self._sweep_sites: dict[int, Site] = {}
        self._clip: Clipped | None = None  # of the present sweep
        self._scale: float | None = None
        self._clipped_after = -1  # the tick
        self._last_clipped: dict[Leaf, Stack] = {}  # since then
        self.last_read: Site | None = None
        self._reached: set[Leaf] = set()  # in this window
        self._between_windows = False  # some weight may be trained by reads that come rarely
        self.reads_values = False

    def attend(self, in_window: bool) -> None:
        self.reads_values &= in_window
        if not in_window:
            self._records.ledger.cleared_by = None
        if self._reached and not in_window:
            self._between_windows, self._reached = any(map(self._lacks_updates, self._reached)), set()
        if not (in_window or self._between_windows):
            self.stop()
        elif not self._patches:
            intercept_grad(self._patches, self._guard, self._read, self._set if self._reports else None)
            for name in ("register_hook", "retain_grad") if self._reports else ():
                intercept(self._patches, self._guard, torch.Tensor, name, self._hooked)

    def note_reached(self, leaves: Iterable[Leaf]) -> None:
        if self._reports:
            self._reached.update(leaf for leaf in leaves if leaf.is_parameter or leaf.in_module)

    def _lacks_updates(self, leaf: Leaf) -> bool:
        updates = (leaf.last_write, *(optimizer.last_update for optimizer in leaf.optimizers))
        is_recent = (update is not None and update.step >= self._records.ledger.step - _RECENT for update in updates)
        return not leaf.is_gone and not any(is_recent)

    def note_update(self, fed: Mapping[Leaf, torch.Tensor], previous: Update | None) -> None:
        """Gradients that were not seen to be cleared since the last update may have been filled with zeros unseen."""
        if previous is not None and previous.leaves and self._reports:
            kept = previous.leaves.intersection(fed)
            self.reads_values |= any(not leaf.cleared or leaf.cleared[1] < previous.tick for leaf in kept)
        if self.reads_values and (zero := self.found_empty(fed.items())):
            self._outlet.emit(zero)

    def stop(self) -> None:
        self._patches.undo()

    def found_empty(self, tensors: Iterable[tuple[Leaf, torch.Tensor]]) -> Cleared | None:
        """The event for those of these leaves that have no gradient, however they lost it."""
        gradients = {leaf: torch_api.read_grad(tensor) for leaf, tensor in tensors} if self._reports else {}
        present = {leaf: gradient for leaf, gradient in gradients.items() if gradient is not None}
        empty = gradients.keys() - present.keys()
        if self.reads_values and present:
            empty |= present.keys() if values.is_capturing() else readings.zeros_among(present)
        return Cleared(frozenset(empty), None, certain=False) if empty else None

    def _site_of_sweep(self, frame: FrameType) -> Site:
        """The site of a read, found once for a call that goes over all parameters: a framework's stack is long."""
        ledger = self._records.ledger
        call = id(frame), frame.f_code, frame.f_back and frame.f_back.f_lasti, ledger.tick, ledger.cleared_by
        if call != self._sweep:
            self._sweep, self._sweep_sites, self._clip, self._scale = call, {}, None, None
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
        elif "clip" in site.via:
            if tracked and self._reports and records.schedule.open:
                self._note_clip(tracked.fact, tensor, site, frame)
        elif "move" not in site.via:
            if tracked and Need.CLIPS in records.needs and scales(site) and (scale := self._scale_in(frame)):
                self._outlet.emit(Unscaled(tracked.fact, scale))
            self.last_read = site
            if tracked and site not in tracked.fact.gradient_reads:
                reads = list(tracked.fact.gradient_reads.items())[-_READS_KEPT:]
                tracked.fact.gradient_reads = dict([*reads, (site, "use")])
            if site.library is None:
                self._uses.note_line(site, frame)
            if Need.CALLS in records.needs:
                self._outlet.emit(Read(tracked.fact if tracked else None, site, thread=here.line.thread))

    def _note_clip(self, leaf: Leaf, tensor: torch.Tensor, site: Site, frame: FrameType) -> None:
        if self._clipped_after == self._records.ledger.tick and self._last_clipped.get(leaf) == site.stack:
            return  # one call reads each gradient several times
        has_gradient = torch_api.read_grad(tensor) is not None
        self._clip = self._clip or clipped_in(frame, leaf, site, has_gradient, self._records.ledger.tick)
        if self._clip is not None:
            if self._clipped_after != self._clip.tick:
                self._clipped_after, self._last_clipped = self._clip.tick, {}
            self._last_clipped[leaf], leaf.clipped_at = site.stack, site
            self._outlet.emit(self._clip._replace(leaf=leaf, has_gradient=has_gradient))

    def _scale_in(self, frame: FrameType) -> float | None:
        """It is read from the device, so only once a sweep, and only after gradients were clipped."""
        if self._scale is None and self._clipped_after == self._records.ledger.tick:
            self._scale = scale_in(frame)
        return self._scale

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
                tracked.fact.cleared = (site, self._records.ledger.tick) if value == "None" else tracked.fact.cleared
                self._outlet.emit(Cleared(frozenset([tracked.fact]), site, value == "None", here.line.thread))

    def _hooked(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        tracked = self._records.leaves.find(tensor)
        if not _is_fsdps(site := self._records.sites.at(frame)):
            self._outlet.emit(Read(tracked.fact if tracked else None, site, by_hook=True))


def _is_fsdps(site: Site) -> bool:
    """It hands each gradient from the gathered parameter to the sharded one, and so neither uses nor clears it."""
    return "shard" in site.via and site.library is not None
