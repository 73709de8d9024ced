"""Hooks that notice a gradient which is not finite, and follow it down to the leaves. They change none.

They are dear, so only a call's first passes get them, and those that follow a bad one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.readings import is_finite, sample_like, sample_of
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode, NodeHooks
from gradwhy.monitor.finite import recomputing
from gradwhy.trace.nan_origins import Sample

Gradients = Sequence[torch.Tensor | None]


class Trip(NamedTuple):
    """The first node at which a gradient was not finite."""

    node: AutogradNode
    got: Sample | None = None  # its operand in that place
    gave: Sample | None = None  # the gradient that it handed on, if a hook saw that
    slope: Sample | None = None  # else its own slope, computed again
    came_in: bool = False  # the gradient was so already when the node got it
    was_unwanted: bool = False  # it got a gradient of 0 for that value


class Tripwires:
    """Those of one pass. The hooks may run in another thread, and must never raise."""

    __slots__ = ("_fed_by", "_hooked", "_hooks", "_saved", "last", "made", "reached")

    def __init__(self, nodes: list[AutogradNode], saved: SavedTensors, dates: bool) -> None:
        """With `dates`, it notes which new nodes each one makes."""
        self._saved = saved
        self._hooked, self._hooks = set(nodes), NodeHooks()
        self._fed_by: dict[AutogradNode, Trip] = {}
        self.reached: list[tuple[torch.Tensor, Trip]] = []  # leaves
        self.last: Trip | None = None
        self.made: list[tuple[int, AutogradNode]] = []  # each node, after the next number when it had run
        self._hooks.after_each(nodes, self._date if dates else self._check)

    def remove(self) -> None:
        self._hooks.remove()

    def hides_leaves(self) -> bool:
        """Whether a node runs a pass of its own, as a reentrant checkpoint does."""
        return any(type(node).__name__.startswith("CheckpointFunction") for node in self._hooked)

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

    def _trip(self, node: AutogradNode, came_in: bool, gradient: torch.Tensor, incoming: Gradients) -> Trip:
        """It keeps no gradient: autograd adds to one in place only while nothing else holds it."""
        gave = sample_of(gradient)
        assert gave is not None
        if came_in:
            return Trip(node, None, gave, came_in=True)
        saved = {item.name: item.tensors[0] for item in self._saved.of(node) if item.tensors and not item.overwritten}
        got = recomputing.operand_at(type(node).__name__, saved, gave, gradient.shape)
        wanted = None if incoming[0] is None else sample_like(incoming[0], gave, gradient.shape)
        return Trip(node, got, gave, was_unwanted=wanted is not None and not wanted.value)
