"""On an accelerator, add values up where they are, and read the sums once the device has got that far."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf, isfinite
from typing import Any, Literal, NamedTuple

import torch

from gradwhy.hooks import clock, torch_api, values
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite import recomputing
from gradwhy.observe.walks import sequence_of
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass

Part = Literal["loss", "saved", "result", "got", "given"]


class LateFacts(NamedTuple):
    backward: Pass
    loss: float | None
    bad: dict[Part, list[Node]]  # in the order of the backward pass
    nodes: list[Node]  # all that were read


class LateReads:
    """Those of one pass. It keeps no tensor of the program's."""

    def __init__(self, backward: Pass) -> None:
        self._backward, self._line = backward, clock.here.line  # the hooks run in the device's thread
        self._sums: dict[torch.device, list[tuple[Part, Node | None, torch.Tensor]]] = {}
        self._sent: list[tuple[list[tuple[Part, Node | None]], torch.Tensor, Any]] = []
        self._nodes: list[Node] = []

    def add_loss(self, loss: torch.Tensor) -> None:
        self._add("loss", None, [loss])

    def add_node(
        self,
        live: AutogradNode,
        given: Sequence[torch.Tensor | None],
        got: Sequence[torch.Tensor | None],
        saved: SavedTensors,
    ) -> None:
        try:
            node = Node(type(live).__name__, sequence_of(live, self._line), number=torch_api.number_of(live))
            self._nodes.append(node)
            self._add("given", node, given)
            self._add("got", node, got)
            if not torch_api.is_custom(live):  # a compiled region saves every activation
                kept = {item.name: item.tensors[0] for item in saved.of(live) if item.tensors}
                self._add("saved", node, kept.values())
                with values.unseen():
                    self._add("result", node, [recomputing.result_of(live, kept)])
        except Exception:  # a hook must never raise
            return

    def _add(self, part: Part, node: Node | None, tensors: Iterable[torch.Tensor | None]) -> None:
        with values.unseen():
            for tensor in tensors:
                if tensor is not None and tensor.is_floating_point() and values.is_readable(tensor):
                    total = torch.sum(tensor, dtype=torch.float32)
                    self._sums.setdefault(tensor.device, []).append((part, node, total))

    def send(self) -> None:
        with values.unseen():
            for device, sums in self._sums.items():
                copy = torch.stack([total for _, _, total in sums]).to("cpu", non_blocking=True)
                self._sent.append(([(part, node) for part, node, _ in sums], copy, mark_on(device)))
        self._sums.clear()

    def has_arrived(self) -> bool:
        return all(mark.query() for _, _, mark in self._sent)

    def read(self) -> LateFacts:
        """It waits for the device, unless the sums have arrived."""
        loss = None
        bad: dict[Part, list[Node]] = {"saved": [], "result": [], "got": [], "given": []}
        for labels, copy, mark in self._sent:
            mark.synchronize()
            with values.unseen():
                totals = copy.tolist()
            for (part, node), total in zip(labels, totals, strict=True):
                if node is None:
                    loss = total
                elif not isfinite(total) and (part, total) != ("saved", -inf):  # which may be a mask
                    bad[part].append(node)
        return LateFacts(self._backward, loss, bad, self._nodes)


def mark_on(device: torch.device) -> Any:
    """An event behind all that has been asked of a device so far."""
    backend = getattr(torch, device.type)
    mark = backend.Event()
    if hasattr(backend, "current_stream"):
        mark.record(backend.current_stream(device))
    else:
        mark.record()
    return mark
