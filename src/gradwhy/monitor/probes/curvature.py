"""Differentiate what a custom backward has returned, as a later pass will, and run none of the program's code."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.torch_api import AutogradNode

Edge = tuple[AutogradNode, int]


def gradients_at_borders(
    results: Sequence[torch.Tensor], weights: Sequence[torch.Tensor], made: range
) -> dict[Edge, torch.Tensor] | None:
    """What flows out of the nodes with these numbers. A node that is called by hand runs no hook, and frees nothing.

    None if one of them is the program's own, or torch is too old to tell the shapes.
    """
    pending: dict[Edge, torch.Tensor] = {}

    def add(edge: Edge, gradient: torch.Tensor) -> None:
        shapes = torch_api.shapes_taken_by(edge[0])
        if shapes is None:
            raise RuntimeError("the shapes are unknown")
        gradient = gradient.sum_to_size(shapes[edge[1]])
        pending[edge] = pending[edge] + gradient if edge in pending else gradient

    try:
        for result, weight in zip(results, weights, strict=True):
            if result.grad_fn is not None:
                add((result.grad_fn, result.output_nr), weight.to(result.dtype))
        while inner := [node for node, _ in pending if torch_api.number_of(node) in made]:
            node = max(inner, key=torch_api.number_of)
            if torch_api.is_custom(node):
                return None
            given = [pending.pop((node, at), None) for at in range(len(torch_api.shapes_taken_by(node) or ()))]
            flowed = node(*given)
            for edge, gradient in zip(node.next_functions, flowed if type(flowed) is tuple else [flowed], strict=True):
                if edge[0] is not None and gradient is not None:
                    add(edge, gradient)
    except RuntimeError:
        return None
    return pending
