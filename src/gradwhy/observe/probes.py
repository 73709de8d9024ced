"""Read the gradients of the program's own backward pass, with hooks that change none of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode, NodeHooks
from gradwhy.observe.walks import Walk
from gradwhy.trace.facts import Flow, Node, Stop
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Norm

Gradients = Sequence[torch.Tensor | None]


class Probe:
    """The hooks of one pass. They may run in another thread, and must never raise."""

    def __init__(self, saved: SavedTensors, finds_stops: bool, scale: float) -> None:
        self._saved, self._scale = saved, scale
        self._hooks = NodeHooks()
        self._accumulators: dict[Leaf, AutogradNode] = {}  # kept, or a nested pass would make a new one
        self.norms: dict[Leaf, Norm] = {}
        self.repeated: set[Leaf] = set()
        self._fed: set[Node] = set()
        self._stops: dict[Node, Stop] = {}
        self.flow = Flow(self._fed, self._stops) if finds_stops else None

    def attach(self, walk: Walk, nodes: Collection[Node], leaves: Collection[Leaf]) -> None:
        """Follow these nodes, and read what accumulates in these leaves."""
        wanted = set(nodes)
        for live, node in walk.facts.items():
            if node not in wanted or isinstance(live, int):
                continue
            if node.leaf is None:
                if self.flow is not None:
                    running = [at for at, child in enumerate(node.inputs) if child in wanted]
                    self._hooks.after(live, partial(self._passed, node, running))
            elif node.leaf in leaves and node.leaf not in self._accumulators:
                self._accumulators[node.leaf] = live
                self._hooks.before(live, partial(self.arrived, node.leaf))

    def remove(self) -> None:
        self._hooks.remove()
        self._accumulators.clear()

    def arrived(self, leaf: Leaf, gradients: Gradients) -> None:
        if gradients[0] is None:
            return
        try:
            with values.unseen():
                norm = values.norm_of(gradients[0])
        except Exception:  # as for the batched gradients of a Jacobian
            norm = None
        if leaf in self.norms:
            self.repeated.add(leaf)
        earlier = self.norms.get(leaf, 0.0)
        self.norms[leaf] = None if norm is None or earlier is None else earlier + norm / self._scale

    def _passed(self, node: Node, running: list[int], given: Gradients, got: Gradients) -> None:
        try:
            if running and all(values.starts_off_zero(given[at]) for at in running):
                self._fed.add(node)
                return
            with values.unseen():
                if all(gradient is None or values.is_zero(gradient) for gradient in got):
                    return
                self._fed.add(node)
                absent = frozenset(at for at in running if given[at] is None)
                zero = frozenset(at for at in running if (one := given[at]) is not None and values.is_zero(one))
                if absent or zero:
                    self._stops[node] = Stop(zero, absent, self._saved_zeros(node))
        except Exception:
            self._fed.add(node)

    def _saved_zeros(self, node: Node) -> bool:
        live = torch_api.current_node()
        if live is None or not node.saves or torch_api.is_custom(live):
            return False
        return any(
            tensor.numel() and values.is_zero(tensor) for item in self._saved.of(live) for tensor in item.tensors
        )
