"""See CUDA graphs being captured and replayed. A replay runs no Python, and so hides whatever was captured."""

from __future__ import annotations

import weakref
from itertools import takewhile
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.monitor.windows import Windows
from gradwhy.record.ledger import Ledger
from gradwhy.trace.leaves import Update


class Replays:
    def __init__(self, ledger: Ledger, windows: Windows) -> None:
        self._ledger, self._windows = ledger, windows
        self._began = 0
        self._without_training: weakref.WeakSet[Any] = weakref.WeakSet()
        self.seen = self.hide_training = False

    def install(self, patches: Patches, guard: Guard) -> None:
        for name, note in (("capture_begin", self._begins), ("capture_end", self._ends), ("replay", self._replays)):
            intercept(patches, guard, torch.cuda.CUDAGraph, name, note)

    def _begins(self, graph: Any, name: str, frame: FrameType) -> None:
        self._began = self._ledger.tick
        self._without_training.discard(graph)

    def _ends(self, graph: Any, name: str, frame: FrameType) -> None:
        """A graphed module is one operation of an ordinary pass. Its capture has only called `grad()`."""
        events = (row.event for row in reversed(list(self._ledger.rows)))
        captured = takewhile(lambda event: event.tick > self._began, events)
        if not any(isinstance(event, Update) or event.accumulates for event in captured):
            self._without_training.add(graph)

    def _replays(self, graph: Any, name: str, frame: FrameType) -> None:
        self.seen = True
        if graph not in self._without_training:
            self.hide_training = True
            self._windows.close()
