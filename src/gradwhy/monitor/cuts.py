"""See the program take values out of a graph."""

from __future__ import annotations

import weakref
from types import FrameType

import torch

from gradwhy.hooks import clock, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import Note, intercept
from gradwhy.hooks.patches import Patches
from gradwhy.observe.walks import MARK_KEY, TooLarge, Walk
from gradwhy.operations import Trait, having
from gradwhy.record.records import Records
from gradwhy.trace.facts import Node
from gradwhy.trace.inspections import Need
from gradwhy.trace.places import Site

_ALWAYS = ("detach", "data")  # the others are used so often that they are intercepted only in a window
_METHODS = sorted(having(Trait.INTERCEPTED).difference(_ALWAYS))
_IN_WINDOWS = (*_METHODS, *(f"__{name}__" for name in _METHODS if name in having(Trait.COMPARISON)))
_LOOKS = 16  # how often a site's tensor is looked at
_WALKS = 2  # how often its graph is, and up to which size
_MOST_NODES = 20_000
_LEAVES_A_CUT = 2048


class Cuts:
    def __init__(self, records: Records, guard: Guard) -> None:
        self._records, self._guard = records, guard
        self._wanted = Need.CUTS in records.needs
        self._patches = Patches()

    def install(self, patches: Patches, data_replaced: Note) -> None:
        """`.data` has one descriptor, for reading it and for setting it."""
        intercept(patches, self._guard, torch.Tensor, "data", self._cut if self._wanted else None, data_replaced)
        if self._wanted:
            intercept(patches, self._guard, torch.Tensor, "detach", self._cut)

    def attend(self, in_window: bool) -> None:
        if not in_window:
            self.stop()
        elif self._wanted and not self._patches:
            for name in _IN_WINDOWS:
                intercept(self._patches, self._guard, torch.Tensor, name, self._cut)

    def stop(self) -> None:
        self._patches.undo()

    def _cut(self, tensor: torch.Tensor, operation: str, frame: FrameType) -> None:
        if not tensor.requires_grad or torch_api.inside_transform():
            return
        records = self._records
        site = records.site_of(frame)
        if "shard" in site.via:
            return
        cut = records.cut_at(site, operation)
        cut.address = torch_api.address_of(tensor)
        cut.storage = weakref.ref(tensor.untyped_storage()) if cut.address else None
        if not torch.is_grad_enabled() and operation in _ALWAYS:
            return
        cut.times += 1
        cut.note_border(records.ledger.tick, clock.now())
        if cut.times > _LOOKS and not tensor.is_leaf:
            return
        node = torch_api.quiet_grad_fn(tensor)
        if node is None:
            find = records.leaves.track if records.tracks_inputs and records.schedule.open else records.leaves.find
            if len(cut.leaves) < _LEAVES_A_CUT and (tracked := find(tensor)):
                cut.leaves = cut.leaves if tracked.fact in cut.leaves else cut.leaves | {tracked.fact}
        elif MARK_KEY in node.metadata:
            cut.spent = True
        elif cut.times <= _WALKS:
            walk = Walk(records.leaves, _MOST_NODES)
            try:
                made = walk.add(node)
                cut.made_at, cut.made_by = made.site, _made_by(made)
            except TooLarge:
                pass  # the leaves met so far still say what was cut off
            cut.leaves |= frozenset(walk.tensors)


def _made_by(node: Node) -> tuple[tuple[Site | None, str], ...]:
    chain = [node]
    while len(chain) < _LOOKS and len(chain[-1].inputs) == 1 and (inner := chain[-1].inputs[0]):
        chain.append(inner)
    return tuple((link.site, link.kind) for link in chain)
