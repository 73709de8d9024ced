"""Measure the gradients of one term at a time. This runs the program's hooks again, so only a trial may."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.torch_api import AutogradNode, NodeHooks
from gradwhy.observe.probes import Gradients
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.measurements import Edge, Norm, Share


@dataclass(eq=False, repr=False)
class ExtraPasses:
    engine: Callable[..., Any]
    roots: Sequence[Any]
    gradients: Sequence[torch.Tensor]
    nodes: Mapping[Node, AutogradNode]
    leaves: Mapping[Leaf, torch.Tensor]  # all that are alive
    edges: Collection[Edge]
    scale: float

    def norms_of(self, share: Share) -> dict[Leaf, Norm]:
        """What the pass would give each leaf if the loss had no other term."""
        norms = self._run(share, self.gradients, self.scale)
        if self.scale != 1 and not all(norm is None or math.isfinite(norm) for norm in norms.values()):
            # A scaler starts with too large a factor, on purpose.
            return self._run(share, [gradient / self.scale for gradient in self.gradients], 1.0)
        return norms

    def _run(self, share: Share, gradients: Sequence[torch.Tensor], scale: float) -> dict[Leaf, Norm]:
        others = set(self.edges) - share.edges
        kept = [at for at in range(len(self.roots)) if (None, at) not in others]
        call = tuple(self.roots[at] for at in kept), tuple(gradients[at] for at in kept), True, False
        with self._without(others), self._gradients_set_aside(), _same_random_numbers():
            # A reentrant checkpoint refuses `autograd.grad`, and hides its leaves until it runs. FSDP2 sets `.grad`.
            if any(node.runs_a_pass or (node.leaf and node.leaf.is_gathered) for node in self.nodes):
                self.engine(*call, (), True, accumulate_grad=True)
                found = {leaf: torch_api.read_grad(tensor) for leaf, tensor in self.leaves.items()}
            else:
                inputs = tuple(self.leaves[leaf] for leaf in share.leaves)
                found = dict(zip(share.leaves, self.engine(*call, inputs, True, accumulate_grad=False), strict=True))
        with values.unseen():
            norms = {leaf: values.norm_of(gradient) for leaf, gradient in found.items() if gradient is not None}
        return {leaf: norm and norm / scale for leaf, norm in norms.items()}

    @contextmanager
    def _without(self, edges: Collection[Edge]) -> Iterator[None]:
        """Send no gradient along these edges. Zeros would cost a whole pass, and turn infinite slopes into NaN."""
        hooks = NodeHooks()
        for node in {node for node, _ in edges if node is not None}:
            hooks.after(self.nodes[node], partial(_drop, node, edges))
        try:
            yield
        finally:
            hooks.remove()

    @contextmanager
    def _gradients_set_aside(self) -> Iterator[None]:
        before = [(tensor, torch_api.read_grad(tensor)) for tensor in self.leaves.values() if tensor.is_leaf]
        for tensor, _ in before:
            tensor.grad = None
        try:
            yield
        finally:
            for tensor, gradient in before:
                tensor.grad = gradient


def _drop(node: Node, edges: Collection[Edge], given: Gradients, got: Gradients) -> Gradients:
    return tuple(None if (node, at) in edges else gradient for at, gradient in enumerate(given))


def _same_random_numbers() -> Any:
    cuda: Any = torch.cuda
    return torch.random.fork_rng([cuda.current_device()] if cuda.is_initialized() else [])
