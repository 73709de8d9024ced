"""Parameters and optimizers, known by weak reference only."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch

from gradwhy.hooks.sharding import local_part
from gradwhy.hooks.torch_api import address_of, read_grad
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Site

_MOST_OPTIMIZERS = 8  # of one leaf


@dataclass(eq=False, repr=False, slots=True)
class Tracked:
    fact: Leaf
    tensor: weakref.ref[torch.Tensor]
    written_after: int = 0  # how many passes had run when it was last updated


@dataclass(eq=False, repr=False, slots=True)
class TrackedOptimizer:
    fact: Optimizer
    optimizer: weakref.ref[torch.optim.Optimizer]
    members: list[Tracked] = field(default_factory=list)
    waiting: list[Tracked] = field(default_factory=list)  # members that have had no gradient yet
    sentinel: Tracked | None = None  # one that has
    gradient_writes: tuple[int | None, int | None] = (
        None,
        None,
    )  # the version of its gradient, and the last rise of that
    size: int = -1
    due: int = 0  # the update after which its rates are next read


class Leaves:
    def __init__(self) -> None:
        self._by_id: dict[int, Tracked] = {}
        self._by_address: dict[int, Tracked] = {}
        self._stand_ins: dict[int, tuple[weakref.ref[torch.Tensor], Tracked]] = {}
        self._optimizers: dict[int, TrackedOptimizer] = {}
        self._sweep_at = 1024

    def find(self, tensor: torch.Tensor) -> Tracked | None:
        tracked = self._by_id.get(id(tensor))
        if tracked and tracked.tensor() is tensor:
            return tracked
        stand_in = self._stand_ins.get(id(tensor))
        return stand_in[1] if stand_in and stand_in[0]() is tensor else None

    def let_stand_in(self, gathered: torch.Tensor, sharded: torch.Tensor) -> None:
        """Count the two parameters that FSDP2 keeps for a weight as one leaf."""
        tracked, key, stand_ins = self.track(sharded), id(gathered), self._stand_ins
        tracked.fact.is_gathered = True
        self._by_id.pop(key, None)
        # A callback written in C: Ctrl-C inside a Python one would be swallowed.
        stand_ins[key] = weakref.ref(gathered, partial(stand_ins.pop, key)), tracked

    def track(self, tensor: torch.Tensor, site: Site | None = None) -> Tracked:
        tracked = self.find(tensor)
        if tracked is not None and tracked.tensor() is not tensor:
            return tracked
        if tracked is None:
            if len(self._by_id) + len(self._by_address) > self._sweep_at:
                self._sweep()
            lazy = torch.nn.parameter.is_lazy(tensor)
            fact = Leaf(() if lazy else tuple(tensor.shape), isinstance(tensor, torch.nn.Parameter), site)
            fact.loaded = site is not None and "copy" in site.via
            fact.frozen_at = None if tensor.requires_grad else site
            tracked = self._by_id[id(tensor)] = Tracked(fact, weakref.ref(tensor))
        self._by_address[address_of(local_part(tensor))] = tracked
        return tracked

    def at_address(self, address: int) -> Tracked | None:
        """The leaf whose values start here, which is how a write through `.data` is recognised."""
        tracked = self._by_address.get(address) if address else None
        tensor = tracked.tensor() if tracked else None
        return tracked if tensor is not None and address_of(local_part(tensor)) == address else None

    def release(self, tensor: torch.Tensor) -> None:
        """Drop our weak reference: `swap_tensors` refuses a tensor that has one."""
        tracked = self.find(tensor)
        if tracked and tracked.tensor() is tensor:
            tracked.tensor = weakref.ref(torch.Tensor())

    def resume(self, tensor: torch.Tensor) -> None:
        if id(tensor) in self._by_id:
            self._by_id[id(tensor)].tensor = weakref.ref(tensor)

    def living(self) -> Iterator[tuple[Leaf, torch.Tensor]]:
        for tracked in list(self._by_id.values()):
            if (tensor := tracked.tensor()) is not None:
                yield tracked.fact, tensor

    def _sweep(self) -> None:
        living = [(item, tensor) for item in list(self._by_id.values()) if (tensor := item.tensor()) is not None]
        self._by_id = {id(tensor): item for item, tensor in living}
        self._by_address = {address_of(local_part(tensor)): item for item, tensor in living}
        self._sweep_at = 1024 + 4 * len(self._by_id)

    def optimizer(self, optimizer: torch.optim.Optimizer, site: Site | None = None) -> TrackedOptimizer:
        tracked = self._optimizers.get(id(optimizer))
        if tracked is None or tracked.optimizer() is not optimizer:
            if len(self._optimizers) > 256:
                self._optimizers = {key: item for key, item in self._optimizers.items() if item.optimizer()}
            tracked = TrackedOptimizer(Optimizer(type(optimizer).__name__, site), weakref.ref(optimizer))
            tracked.fact.is_torchs = type(optimizer).__module__.startswith("torch.optim.")
            self._optimizers[id(optimizer)] = tracked
        return tracked

    def optimizers(self) -> list[TrackedOptimizer]:
        return list(self._optimizers.values())

    def enrol(self, tracked: TrackedOptimizer) -> None:
        """Read which parameters an optimizer holds; programs add and replace them as they go."""
        self.note_decay()
        groups = getattr(tracked.optimizer(), "param_groups", ())
        members = [self.track(tensor) for group in groups for tensor in group["params"]]
        if members == tracked.members:
            return
        owner = tracked.fact
        for member in set(tracked.members) - set(members):
            member.fact.optimizers = [other for other in member.fact.optimizers if other is not owner]
        for member in members:
            if owner not in member.fact.optimizers:
                known = member.fact.optimizers
                if len(known) >= _MOST_OPTIMIZERS:  # one that only carries settings must not push out the real one
                    idlest = min(known, key=lambda other: other.last_update.tick if other.last_update else 0)
                    known = [other for other in known if other is not idlest]
                member.fact.optimizers = [*known, owner]
        tracked.members, owner.leaves = members, [member.fact for member in members]
        tracked.waiting, tracked.size = list(members), len(members)

    def note_decay(self) -> None:
        """Read the weight decay of new groups."""
        for tracked in self.optimizers():
            for group in getattr(tracked.optimizer(), "param_groups", ()) if tracked.size < 0 else ():
                for tensor in group["params"] if "weight_decay" in group else ():
                    leaf = self.track(tensor).fact
                    leaf.decay = leaf.decay or bool(group["weight_decay"])

    def enrol_new(self) -> None:
        for tracked in self.optimizers():
            if tracked.size < 0:
                self.enrol(tracked)

    def count_idle(self, tracked: TrackedOptimizer) -> None:
        still = []
        for member in tracked.waiting:
            tensor = member.tensor()
            if tensor is not None and read_grad(tensor) is not None:
                member.fact.got_gradient = True
                tracked.sentinel = member
            elif tensor is not None:
                member.fact.idle_updates += tensor.requires_grad
                still.append(member)
        tracked.waiting = still
