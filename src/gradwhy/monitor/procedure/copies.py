"""See a `state_dict()` or a shallow copy of a module being used as if the weights in it had stood still."""

from __future__ import annotations

import copy
import weakref
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch

from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.wrapping import after_each_call
from gradwhy.monitor.procedure.state_dicts import Weights, address_of, named_weights, weight_at, weights_in
from gradwhy.monitor.windows import Windows
from gradwhy.observe import heap
from gradwhy.record.records import Records
from gradwhy.source.ownership import is_users
from gradwhy.trace.events import Event
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Aliased

_SEARCHED = 64  # entries, from the last, for a weight that is trained
_A_SITE, _MOST_SITES, _MOST_REBOUND = 4, 64, 4096


class _Taken(NamedTuple):
    """A `state_dict()`. Its keys are new strings, which a dict that is derived from it keeps, so they date that too."""

    key: str
    leaf: Leaf
    site: Site
    step: int
    updates: int  # of that leaf, so far
    tick: int


class _Shallow(NamedTuple):
    module: weakref.ref[torch.nn.Module]
    attributes: dict[str, int]  # their ids, as it was made
    step: int
    tick: int


@dataclass(eq=False, repr=False)
class Copies:
    records: Records
    windows: Windows
    emit: Callable[[Event], None]
    _taken: dict[Site, deque[_Taken]] = field(default_factory=dict)
    _shallow: dict[Site, _Shallow] = field(default_factory=dict)
    _rebound: dict[Leaf, tuple[Site, int]] = field(default_factory=dict)  # with the step
    _idle_loads: Counter[Site] = field(default_factory=Counter)

    def install(self, patches: Patches, guard: Guard) -> None:
        after_each_call(patches, guard, [torch, torch.serialization], "save", self._note_save)
        intercept(patches, guard, torch.nn.Module, "__setstate__", self._note_rebuilt)

    def note_state(self, state: Any, frame: FrameType) -> None:
        """After a `state_dict()`."""
        if not is_users(frame.f_code.co_filename) or not issubclass(type(state), dict):
            return
        items: Any = dict.items(state)
        for key, tensor in islice(reversed(items), _SEARCHED):
            tracked = self.records.leaves.at_address(address_of(tensor)) if torch.is_tensor(tensor) else None
            weight = tracked.tensor() if tracked else None
            if tracked and weight is not None and weight.requires_grad:
                site, ledger = self.records.sites.near(frame), self.records.ledger
                if site in self._taken or len(self._taken) < _MOST_SITES:
                    taken = _Taken(key, tracked.fact, site, ledger.step, _updates_of(tracked.fact), ledger.tick)
                    self._taken.setdefault(site, deque(maxlen=_A_SITE)).append(taken)
                    self.windows.show(site)
                return

    def note_load(self, module: torch.nn.Module, state: object, frame: FrameType) -> None:
        """After a `load_state_dict()`."""
        for _, weights in islice(weights_in(state, depth=0), bool(self._taken)):
            if (taken := self._origin_of(weights)) is None:
                continue
            site, own = self.records.sites.near(frame), weight_at(module, taken.key)
            tracked = None if own is None else self.records.leaves.find(own)
            if own is not None and address_of(own) == address_of(weights[taken.key]):
                self._report("restore", taken, weights, site)
                self._count_idle_load(module, taken, weights, site)
            elif self._was_meant_to_last(taken) or (tracked and tracked.fact.made_after > taken.tick):
                self._report("load", taken, weights, site)

    def _note_save(self, result: None, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> None:
        for _, weights in weights_in(arguments[0]) if arguments and self._taken else ():
            if (taken := self._origin_of(weights)) is not None and self._was_meant_to_last(taken):
                self._report("save", taken, weights, self.records.sites.near(frame))

    def _origin_of(self, weights: Weights) -> _Taken | None:
        """The `state_dict()` from which a dict has the live weights."""
        keys = set(map(id, weights))
        known = (taken for recent in self._taken.values() for taken in recent if id(taken.key) in keys)
        taken = max(known, key=lambda taken: taken.tick, default=None)
        tracked = taken and self.records.leaves.at_address(address_of(weights[taken.key]))
        return taken if taken and tracked and tracked.fact is taken.leaf else None

    def _was_meant_to_last(self, taken: _Taken) -> bool:
        """One that is taken once, before the training, may be a view that is meant to follow the weights."""
        return taken.updates > 0

    def _shared(self, weights: Weights) -> tuple[Leaf, ...]:
        found = (self.records.leaves.at_address(address_of(tensor)) for tensor in weights.values())
        return tuple(dict.fromkeys(tracked.fact for tracked in found if tracked and tracked.fact.stepped))

    def _report(self, use: Literal["restore", "load", "save"], taken: _Taken, weights: Weights, site: Site) -> None:
        if (updates := _updates_of(taken.leaf) - taken.updates) > 0:
            step = self.records.ledger.step
            self.emit(Aliased(use, site, step, taken.site, taken.step, self._shared(weights), updates))

    def _count_idle_load(self, module: torch.nn.Module, taken: _Taken, weights: Weights, site: Site) -> None:
        """As in `target.load_state_dict(model.state_dict())`, where both have the same weights throughout."""
        if taken.site.frame[:2] != site.frame[:2] or not taken.updates:
            return
        own = named_weights(module).items()
        if all(key in weights and address_of(weights[key]) == address_of(one) for key, one in own):
            self._idle_loads[site] += 1
            if self._idle_loads[site] == 2 and not any(one.module() is module for one in self._shallow.values()):
                self.emit(
                    Aliased("copy", site, self.records.ledger.step, None, None, self._shared(weights), None, True)
                )

    def _note_rebuilt(self, module: torch.nn.Module, name: str, frame: FrameType) -> None:
        inside = frame.f_back
        if inside is None or inside.f_code is not copy.copy.__code__ or inside.f_back is None:
            return
        if is_users(inside.f_back.f_code.co_filename) and len(self._shallow) < _MOST_SITES:
            site, ledger = self.records.sites.near(inside.f_back), self.records.ledger
            self._review_shallow()
            for _, original in heap.values_of(inside, [("x",)]):
                self._shallow[site] = _Shallow(weakref.ref(module), _attributes(original), ledger.step, ledger.tick)

    def note_rebinding(self, leaf: Leaf, site: Site) -> None:
        """The program has set the `.data` of a parameter, during the training."""
        if not leaf.got_gradient and len(self._rebound) < _MOST_REBOUND:
            self._rebound[leaf] = site, self.records.ledger.step

    def review(self) -> None:
        self._review_shallow()
        step = self.records.ledger.step
        due = {leaf: place for leaf, place in self._rebound.items() if step > place[1] + 1}  # a swap is undone by then
        living = dict(self.records.leaves.living()) if due else {}
        trained = {address_of(tensor): leaf for leaf, tensor in living.items() if leaf.got_gradient}
        shared: dict[tuple[Site, int], list[Leaf]] = {}
        for leaf, place in due.items():
            del self._rebound[leaf]
            if leaf in living and (source := trained.get(address_of(living[leaf]) or -1, leaf)) is not leaf:
                shared.setdefault(place, []).append(source)
        for (site, made_in), leaves in shared.items():
            if len(leaves) > 1:
                self.emit(Aliased("rebound", site, step, site, made_in, tuple(leaves)))

    def _review_shallow(self) -> None:
        """A shallow copy that outlives updates, and of which nothing was changed, is good for nothing else."""
        for site, shallow in list(self._shallow.items()):
            module = shallow.module()
            if module is None or _attributes(module) != shallow.attributes:
                continue
            leaves = self._shared(named_weights(module))
            updates = (one.last_update for leaf in leaves for one in leaf.optimizers)
            if any(update and update.tick > shallow.tick and update.step > shallow.step + 1 for update in updates):
                self.emit(Aliased("shallow", site, self.records.ledger.step, site, shallow.step, leaves))
                self._shallow[site] = shallow._replace(attributes={})


def _attributes(module: torch.nn.Module) -> dict[str, int]:
    return {name: id(value) for name, value in vars(module).items() if name not in ("training", "_compiled_call_impl")}


def _updates_of(leaf: Leaf) -> int:
    return sum(optimizer.updates for optimizer in leaf.optimizers)
