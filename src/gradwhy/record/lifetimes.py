"""Tell which graphs are still alive, without keeping any alive."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Sequence

import torch

from gradwhy.model.events import Pass
from gradwhy.model.facts import Node
from gradwhy.model.inspections import Need
from gradwhy.record.guard import Guard
from gradwhy.record.interception import intercept
from gradwhy.record.patches import Patches
from gradwhy.record.records import Records
from gradwhy.record.torch_api import AutogradNode
from gradwhy.record.walks import Mark, Walk
from gradwhy.record.windows import Windows

CANARY_EVERY = 8  # passes
_CANARY_KEY = "gradwhy-canary"
_MARKS_KEPT = 2048


class Lifetimes:
    def __init__(self, records: Records, guard: Guard, windows: Windows) -> None:
        self._records, self._guard, self._windows = records, guard, windows
        self.wanted = Need.LIFETIMES in records.needs
        self._marks: deque[tuple[Pass, weakref.ref[Mark], weakref.ref[Mark]]] = deque(maxlen=_MARKS_KEPT)
        self._canaries: deque[weakref.ref[Mark]] = deque(maxlen=2)

    def install(self, patches: Patches) -> None:
        if self.wanted:  # evaluation that forgot `no_grad` makes nodes; one that did not costs nothing to watch
            intercept(patches, self._guard, torch.nn.Module, "eval", lambda *_: self._windows.request("evaluation"))

    def leave_canary(self, root: AutogradNode, backward: Pass) -> None:
        """Mark a loss. One that is still alive several passes later is worth a window."""
        if len(self._canaries) == 2 and all(canary() for canary in self._canaries):
            self._windows.request("kept loss")
        canary = root.metadata[_CANARY_KEY] = Mark(backward)
        self._canaries.append(weakref.ref(canary))

    def mark(self, walk: Walk, nodes: Sequence[Node], backward: Pass) -> None:
        """Note on each node which pass went through it."""
        own, other = Mark(backward), Mark(backward)
        walk.mark(nodes, own, other)
        if self.wanted:
            self._marks.append((backward, weakref.ref(own), weakref.ref(other)))
            self._records.stamps.note_entered(nodes)

    def live_passes(self, own_step: bool) -> list[Pass]:
        self._marks = deque((entry for entry in self._marks if entry[1]() or entry[2]()), maxlen=_MARKS_KEPT)
        return [backward for backward, own, _ in self._marks if not own_step or own()]
