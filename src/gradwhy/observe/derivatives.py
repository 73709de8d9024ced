"""Date the nodes that `create_graph=True` makes in the engine's own thread, as it does on an accelerator.

No hook may stamp them, so the results of the pass are marked. The others are known by lying below those.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from gradwhy.hooks import clock, torch_api
from gradwhy.hooks.torch_api import AutogradNode, NodeHooks
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Site

DERIVED_KEY = "gradwhy-derived"
_MOST_PASSES = 4096


class Derived:
    """The numbers that the engine's thread has used in one step, pass by pass."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.spans: list[tuple[int, int, int]] = []  # the first number, the last, and their offset

    def sequence_of(self, number: int) -> int | None:
        at = bisect_right(self.spans, number, key=lambda span: span[0])
        return number + self.spans[at - 1][2] if at and number <= self.spans[at - 1][1] else None


class EngineStart:
    """Learns, from hooks on the roots of a pass, where the engine runs it and with which number it begins."""

    def __init__(self, roots: Iterable[AutogradNode]) -> None:
        self.line: clock.Timeline | None = None
        self.number = 0
        self.hooks = NodeHooks()
        for root in roots:
            self.hooks.before(root, self._note)

    def _note(self, gradients: object) -> None:
        if self.line is None:
            self.line, self.number = clock.here.line, torch_api.next_number()


class Derivatives:
    def __init__(self) -> None:
        self.at_home: set[Site] = set()  # the calls whose passes run in the caller's thread
        self._derived = Derived(0)

    def note(self, backward: Pass, start: EngineStart, roots: Sequence[AutogradNode], results: Any) -> None:
        if start.line is None or start.line is clock.here.line:
            self.at_home.update([backward.site] if start.line else [])
            return
        gradients = map(torch_api.read_grad, _leaves_below(roots)) if backward.accumulates else results
        nodes = (torch_api.quiet_grad_fn(torch_api.unbatched(one)) for one in gradients if one is not None)
        heads = [node for node in nodes if node is not None and torch_api.number_of(node) >= start.number]
        if not heads:
            return
        if self._derived.step != backward.step or len(self._derived.spans) >= _MOST_PASSES:
            self._derived = Derived(backward.step)
        last, offset = max(map(torch_api.number_of, heads)), backward.sequence - start.number
        self._derived.spans.append((start.number, last, offset))
        for head in heads:
            head.metadata.setdefault(DERIVED_KEY, self._derived)
        clock.reserve(last + offset + 1)


def _leaves_below(roots: Sequence[AutogradNode]) -> list[torch.Tensor]:
    nodes, seen = list(roots), set(roots)
    for node in nodes:
        fresh = {child for child, _ in node.next_functions if child is not None} - seen
        seen |= fresh
        nodes += fresh
    return [node.variable for node in nodes if torch_api.type_of(node).is_leaf]
