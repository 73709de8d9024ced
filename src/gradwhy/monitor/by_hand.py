"""Recognise the updates of a program that changes its weights itself."""

from __future__ import annotations

from gradwhy.hooks import clock, torch_api
from gradwhy.monitor.gradients import Gradients
from gradwhy.monitor.outlet import Outlet
from gradwhy.observe.walks import Walk
from gradwhy.record.leaves import Tracked
from gradwhy.record.records import Records
from gradwhy.trace.events import Rewritten
from gradwhy.trace.leaves import Leaf, Pass, Update
from gradwhy.trace.places import Site

_LONGEST_ATTACK = 100  # writes to one input; beyond them, it is what the program trains


class UpdatesByHand:
    def __init__(self, records: Records, outlet: Outlet, gradients: Gradients) -> None:
        self._records, self._outlet, self._gradients = records, outlet, gradients
        self._update: Update | None = None
        self._written: set[Leaf] = set()
        self._inner: dict[Site, tuple[int, Leaf, int]] = {}  # the updates before it; its last input, and how often
        self.versions: list[tuple[Tracked, int]] = []  # of some leaves, after the last inspected pass
        self._thread = 0  # that ran it

    def note(self, tracked: Tracked, site: Site, silently: bool, is_anothers: bool = False) -> None:
        """Count the first write to a parameter after a backward pass as an update, unless a forward pass makes it."""
        records, leaf = self._records, tracked.fact
        ledger = records.ledger
        if ledger.passes <= tracked.written_after or "module" in site.via:
            return
        tracked.written_after = ledger.passes
        if self._update is None or self._update.tick != ledger.tick:
            is_inner = self._is_inside_a_step(leaf, site)
            update = self._update = ledger.add_inner_write(site) if is_inner else ledger.add_update(site, None)
            self._written = ledger.latest[update.thread].written = set()
            if records.schedule.open:
                records.stamps.close(update)
                self._outlet.emit(update)
        self._written.add(leaf)
        if records.schedule.open:
            self._outlet.emit(Rewritten(leaf))
        leaf.last_write = self._update
        if silently:
            leaf.silent_update = self._update
        tensor = tracked.tensor()
        if not (leaf.got_gradient or is_anothers) and tensor is not None and tensor.is_leaf:
            if torch_api.read_grad(tensor) is not None:
                leaf.got_gradient = True

    def _is_inside_a_step(self, leaf: Leaf, site: Site) -> bool:
        """Whether a write moves an input, as an attack does, while an optimizer does the training."""
        records = self._records
        if leaf.is_parameter or leaf.optimizers or not records.leaves.optimizers():
            return False
        updates = sum(optimizer.updates for optimizer in records.optimizers())
        first, last, writes = self._inner.get(site, (updates, leaf, 0))
        writes = 1 + writes * (last is leaf)
        self._inner[site] = first, leaf, writes
        passes = (row.event for row in reversed(records.ledger.rows) if isinstance(row.event, Pass))
        is_by_grad = not getattr(next(passes, None), "accumulates", True)
        return (is_by_grad or updates > first) and writes <= _LONGEST_ATTACK

    def catch_up(self) -> None:
        """Notice the writes that no interceptor saw, such as `torch._foreach_add_`."""
        ledger, schedule, site = self._records.ledger, self._records.schedule, self._gradients.last_read
        for at, (member, version) in enumerate(self.versions):
            tensor = member.tensor()
            if site is not None and tensor is not None and torch_api.version_of(tensor) != version:
                self.versions[at] = member, torch_api.version_of(tensor)
                if not ledger.updated or schedule.open:
                    self.note(member, site, False, clock.is_another(self._thread))
                if not schedule.open:
                    break  # one is enough to count the step

    def remember_versions(self, walk: Walk) -> None:
        leaves, self._thread = self._records.leaves, clock.here.line.thread
        leaves.enrol_new()
        # Only a program that reads gradients can be updating by hand.
        loose = [tensor for leaf, tensor in walk.tensors.items() if not leaf.optimizers]
        wanted = self._gradients.last_read is not None or self._records.ledger.passes == 1
        self.versions = [(leaves.track(tensor), torch_api.version_of(tensor)) for tensor in loose if wanted]
