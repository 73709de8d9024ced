"""Hooks that notice a gradient which is not finite, and follow it down to the leaves. They change none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.readings import is_finite, where_bad
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode, NodeHooks
from gradwhy.monitor.finite.late import LateReads

Gradients = Sequence[torch.Tensor | None]


class Trip(NamedTuple):
    """The first node at which a gradient was seen not to be finite."""

    node: AutogradNode
    came_in: bool  # it was so already when the node got it
    bad: torch.Tensor  # the mask of those values, in what it handed on
    example: torch.Tensor  # the first of them
    was_unwanted: bool  # it got a gradient of 0 for that value
    saved: dict[str, torch.Tensor]


class Tripwires:
    """Those of one pass. The hooks may run in another thread, and must never raise."""

    __slots__ = ("_fed_by", "_hooked", "_hooks", "_saved", "last", "late", "made", "reached")

    def __init__(self, nodes: list[AutogradNode], saved: SavedTensors, late: LateReads | None, dates: bool) -> None:
        """With `late`, nothing is read now. With `dates`, it notes which new nodes each one makes."""
        self._saved, self.late = saved, late
        self._hooked, self._hooks = set(nodes), NodeHooks()
        self._fed_by: dict[AutogradNode, Trip] = {}
        self.reached: list[tuple[torch.Tensor, Trip]] = []  # leaves
        self.last: Trip | None = None
        self.made: list[tuple[int, AutogradNode]] = []  # each node, after the next number when it had run
        self._hooks.after_each(nodes, self._defer if late else self._date if dates else self._check)

    def remove(self) -> None:
        self._hooks.remove()

    def hides_leaves(self) -> bool:
        """Whether a node runs a pass of its own, as a reentrant checkpoint does."""
        return any(type(node).__name__.startswith("CheckpointFunction") for node in self._hooked)

    def _defer(self, given: Gradients, got: Gradients) -> None:
        assert self.late is not None
        self.late.add_node(torch_api.current_node(), given, got, self._saved)

    def _date(self, given: Gradients, got: Gradients) -> None:
        self.made.append((torch_api.next_number(), torch_api.current_node()))
        self._check(given, got)

    def _check(self, given: Gradients, got: Gradients) -> None:
        for gradient in given:
            if gradient is not None and not is_finite(gradient):
                try:
                    with values.unseen():
                        self._follow(torch_api.current_node(), given, got)
                except Exception:  # the weights are still looked at, if the next loss is not finite
                    pass
                return

    def _follow(self, node: AutogradNode, given: Gradients, got: Gradients) -> None:
        spoiled = [
            (child, gradient)
            for (child, _), gradient in zip(node.next_functions, given, strict=False)
            if child is not None and gradient is not None and not is_finite(gradient)
        ]
        if not spoiled:
            return
        came_in = not all(is_finite(gradient) for gradient in got if gradient is not None)
        trip = self.last = (self._fed_by.get(node) if came_in else None) or self._trip(
            node, came_in, spoiled[0][1], got
        )
        for child, _ in spoiled:
            if torch_api.type_of(child).is_leaf:
                self.reached.append((child.variable, trip))
                continue
            self._fed_by.setdefault(child, trip)
            if child not in self._hooked:
                self._hooked.add(child)
                self._hooks.after(child, self._check)

    def _trip(self, node: AutogradNode, came_in: bool, gradient: torch.Tensor, got: Gradients) -> Trip:
        """It keeps no gradient: autograd adds to one in place only while nothing else holds it."""
        bad, incoming = where_bad(gradient), got[0]
        assert bad is not None
        readable = gradient if gradient.layout is torch.strided else values.dense(gradient)
        assert readable is not None
        example = readable[bad][0].clone()
        was_unwanted = incoming is not None and incoming.shape == bad.shape and not incoming[bad].any()
        saved = {item.name: item.tensors[0] for item in self._saved.of(node) if item.tensors and not item.overwritten}
        return Trip(node, came_in, bad, example, was_unwanted, saved)
