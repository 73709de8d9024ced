"""Compare the weights that ranks hold in common. They leave samples for each other, so none waits for another."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import sharding, snapshots, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.procedure.state_dicts import named_weights
from gradwhy.monitor.windows import Windows
from gradwhy.observe import naming
from gradwhy.observe.distributed import Parallel, has_peers
from gradwhy.queries.drift import Drift, drift_among
from gradwhy.record.leaves import Tracked
from gradwhy.record.records import Records
from gradwhy.trace.events import Event
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Parted
from gradwhy.trace.replicas import OUTSIDE, Board, Deed, Key, RankLog

_SAMPLE = 16  # values of each weight
_GROWTH, _WIDEST_GAP = 1.25, 2000
_WITH_VALUES, _WITH_CHECKSUMS = 4, 48  # the latest comparisons that are kept
_FIRST_TRAIL, _LONGEST_TRAIL = 64, 1000  # updates, from the start and from a difference on
_MOST_WEIGHTS = 4096


class Replicas:
    def __init__(
        self, records: Records, windows: Windows, emit: Callable[[Event], None], find_board: Callable[[], Board | None]
    ) -> None:
        self._records, self._windows, self._emit, self._find_board = records, windows, emit, find_board
        self._board: Board | None = None
        self._own = RankLog()
        self._wrappers: list[weakref.ref[Any]] = []
        self._keys: dict[Leaf, Key] = {}
        self._weights: dict[Key, Tracked] = {}
        self._left_out: dict[Leaf, Site] = {}  # frozen when a wrapper was made there
        self._no_sync: Site | None = None
        self._compare_at, self._trail_until = 0, _FIRST_TRAIL
        self._has_parted = False
        self.due: float = 0  # the count of updates from which the next pass is of interest

    def install(self, patches: Patches, guard: Guard) -> None:
        intercept(patches, guard, Parallel, torch_api.REDUCER_START, self._note_wrapper)
        intercept(patches, guard, Parallel, "no_sync", self._note_no_sync)

    def _note_wrapper(self, wrapper: Any, name: str, frame: FrameType) -> None:
        self._wrappers = [*(ref for ref in self._wrappers if ref() is not None), weakref.ref(wrapper)]
        frozen = (weight for weight in named_weights(wrapper.module).values() if not weight.requires_grad)
        leaves = (self._records.leaves.track(weight).fact for weight in frozen)
        self._left_out |= dict.fromkeys(leaves, self._records.sites.at(frame))

    def _note_no_sync(self, wrapper: Any, name: str, frame: FrameType) -> None:
        self._no_sync = self._no_sync or self._records.sites.at(frame)

    def before_pass(self) -> None:
        """By now, whatever evens the ranks out after an update has run."""
        updates = self._records.ledger.updates
        is_due = updates >= self._compare_at
        if is_due:
            self._compare_at = min(math.ceil(updates * _GROWTH), updates + _WIDEST_GAP) + (not updates)
        self.due = self._compare_at
        if not has_peers() or values.is_capturing():
            return
        if is_due:
            self._enrol()
            self._sample_all(updates)
        if self._weights and updates < self._trail_until:
            self.due = updates + 1
            first = min(self._weights)
            self._own.trail[updates] = hash(self._samples([first]).get(first, updates))
        if is_due:
            self._compare(updates >= self._trail_until)

    def _enrol(self) -> None:
        """The trained weights, in the order of their optimizers, which is the same on all ranks."""
        self._records.leaves.enrol_new()
        members = (member for tracked in self._records.leaves.optimizers() for member in tracked.members)
        new = {
            one.fact: tensor for one in members if one.fact not in self._keys and (tensor := one.tensor()) is not None
        }
        groups = self._groups_of_wrappers() if new else {}
        for leaf, tensor in list(new.items())[: _MOST_WEIGHTS - len(self._keys)]:
            peers = groups.get(id(tensor), sharding.replicas_of(tensor) if sharding.is_distributed(tensor) else OUTSIDE)
            key = self._keys[leaf] = Key(peers is OUTSIDE, len(self._keys), leaf.shape, peers)
            self._own.has_wrapper |= peers is not OUTSIDE
            if len(peers) > 1 or peers is OUTSIDE:
                self._weights[key] = self._records.leaves.track(tensor)

    def _groups_of_wrappers(self) -> dict[int, tuple[int, ...]]:
        groups: dict[int, tuple[int, ...]] = {}
        for wrapper in (one for ref in self._wrappers if (one := ref()) is not None):
            ranks = tuple(torch.distributed.get_process_group_ranks(wrapper.process_group))
            self._own.has_subgroups |= len(ranks) < torch.distributed.get_world_size()
            for name, weight in named_weights(wrapper.module).items():
                is_own = name in wrapper.parameters_to_ignore or sharding.is_distributed(weight)
                groups[id(weight)] = (torch.distributed.get_rank(),) if is_own else ranks
        return groups

    def _sample_all(self, updates: int) -> None:
        own = self._own
        own.rank, samples = torch.distributed.get_rank(), self._samples(list(self._weights) * own.has_wrapper)
        own.values[updates], own.checksums[updates] = samples, {key: hash(one) for key, one in samples.items()}
        own.first = {key: (updates, checksum) for key, checksum in own.checksums[updates].items()} | own.first
        for table, most in ((own.values, _WITH_VALUES), (own.checksums, _WITH_CHECKSUMS)):
            for old in list(table)[:-most]:
                del table[old]
        groups = (
            group for one in self._records.leaves.optimizers() for group in getattr(one.optimizer(), "param_groups", ())
        )
        own.rates[updates] = frozenset(values.rate_of(group.get("lr")) for group in groups)

    def _samples(self, keys: list[Key]) -> dict[Key, tuple[float, ...]]:
        """It waits once for each device."""
        parts: dict[object, dict[Key, torch.Tensor]] = {}
        with values.unseen():
            for key in keys:
                whole = self._weights[key].tensor()
                own = None if whole is None else sharding.local_part(whole)
                if own is not None and own.is_floating_point() and values.is_readable(own) and own.numel():
                    sample = values.every_nth(own, snapshots.stride_for(own.numel(), _SAMPLE), _SAMPLE)
                    parts.setdefault((own.device, own.dtype), {})[key] = sample
            found: dict[Key, tuple[float, ...]] = {}
            for group in parts.values():
                numbers = iter(torch.cat(list(group.values())).nan_to_num().tolist())
                found |= {key: tuple(next(numbers) for _ in range(len(sample))) for key, sample in group.items()}
        return found

    def _deeds(self) -> dict[Deed, set[Key]]:
        deeds: dict[Deed, set[Key]] = {}
        for key, leaf in ((key, tracked.fact) for key, tracked in self._weights.items()):
            changes = [site for site, purpose in leaf.gradient_reads.items() if purpose == "change"]
            done = [Deed("gradients", site) for site in (*changes, leaf.clipped_at) if site]
            done += [Deed("writes", site) for site in (leaf.last_write and leaf.last_write.site, leaf.moved_at) if site]
            call = leaf.calls.get("with-grad")
            if call and key.peers and "ddp" not in call.site.via and not leaf.is_gathered and self._wrappers:
                done.append(Deed("bypassed", call.site))
            if leaf in self._left_out:
                done.append(Deed("frozen", self._left_out[leaf]))
            for deed in done:
                deeds.setdefault(deed, set()).add(key)
        return deeds

    def _compare(self, is_final: bool) -> None:
        self._board = self._board or (self._find_board() if self._own.has_wrapper and self._weights else None)
        if self._board is None:
            return
        self._own.deeds = self._deeds()
        self._board.post(self._own)
        drift = drift_among(self._own, self._board.read())
        if drift is None:
            return
        if not self._has_parted:
            self._has_parted, self._trail_until = True, self._records.ledger.updates + _LONGEST_TRAIL
            self.due = self._records.ledger.updates + 1
            self._windows.request("ranks differ")
            naming.name_leaves(sys._getframe(), self._records.leaves, self._records.namespace)  # while they are there
        if is_final and (self._records.ledger.updates >= self._trail_until or self.due == math.inf):
            self._report(drift)

    def _report(self, drift: Drift) -> None:
        leaves = tuple(self._weights[key].fact for key in drift.keys)
        optimizer = next((one for leaf in leaves for one in reversed(leaf.optimizers) if one.last_update), None)
        if optimizer is None or optimizer.last_update is None:
            return
        update = optimizer.last_update
        event = Parted(
            "unknown",
            update.site,
            update,
            leaves,
            drift.ranks,
            drift.equal_after,
            drift.differ_after,
            drift.compared_after,
            drift.gap,
        )
        if drift.deed is not None:
            event = replace(event, reason=drift.deed.kind, cause=drift.deed.site, only_on=drift.only_on)
        elif drift.keys[0].is_outside:
            event = replace(event, reason="outside", cause=leaves[0].site or update.site)
        elif drift.rates_differ:
            event = replace(event, reason="rates")
        elif self._no_sync is not None:
            event = replace(event, reason="unsynced", cause=self._no_sync)
        self.due = math.inf
        self._emit(event)

    def finish(self) -> None:
        """Each rank posts before it reads, so the last one sees all."""
        if self._board is not None and self.due != math.inf:
            due, self.due = self.due, math.inf
            self._compare(True)
            self.due = due
