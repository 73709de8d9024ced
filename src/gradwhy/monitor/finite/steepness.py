"""Tell which nodes of a live graph can spoil a gradient, whatever values they get."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import STAMP_KEY, AutogradNode
from gradwhy.operations import slopes
from gradwhy.operations.slopes import ELEMENTWISE, MASKING, is_steep, stem_of

_UNDER_A_MASK = 4  # operations that save nothing, through which its effect is followed
_FAR_FROM_ZERO = 1e-12  # from here on, none of these slopes overflows float32
_DEEPEST = 8  # operations, through which a floor is followed


def risky_among(nodes: Sequence[AutogradNode], saved: SavedTensors) -> list[AutogradNode]:
    exposed = {node for mask in nodes if _stem(mask) in MASKING for node in _under(mask, saved)}
    return [node for node in nodes if node in exposed or _is_risky(node, saved)]


def _stem(node: AutogradNode) -> str:
    return stem_of(type(node).__name__)


def _is_risky(node: AutogradNode, saved: SavedTensors) -> bool:
    kind = type(node).__name__
    if torch_api.is_custom(node):
        return True
    if kind == "PowBackward0":
        exponent = torch_api.saved_number(node, "exponent")
        return not isinstance(exponent, int | float) or exponent < 1 or exponent % 1 != 0
    return is_steep(kind) and not scales(node, saved) and not _is_guarded(node)


def _is_guarded(node: AutogradNode) -> bool:
    """Whether an `eps` or a `clamp` keeps it from its pole, as in a norm."""
    if _stem(node) not in slopes.STEEP_AT_ZERO or torch_api.result_dtype_of(node) in (None, torch.float16):
        return False
    floor = _floor_of(node.next_functions[-1][0], _DEEPEST)
    return floor is not None and floor >= _FAR_FROM_ZERO


def _floor_of(node: AutogradNode, depth: int) -> float | None:
    """A number of at least 0 that is about the least of its results, if its operations show one."""
    if node is None or not depth or torch_api.result_dtype_of(node) is torch.float16:
        return None
    stem, edges = _stem(node), node.next_functions
    if stem in ("Clamp", "ClampMin"):
        least = torch_api.saved_number(node, "min")
        return least if isinstance(least, int | float) and least >= 0 else None
    if stem == "Add":  # it does not save its constant, but a traced call has noted that
        call = getattr(node.metadata.get(STAMP_KEY), "call", None)
        added = call.constant if call is not None and "add" in call.name else None
        floor = _floor_of(edges[0][0], depth - 1) if added is not None and added >= 0 else None
        return None if floor is None or added is None else floor + added
    if stem in slopes.KEEPING_A_FLOOR and (floor := _floor_of(edges[0][0], depth - 1)) is not None:
        return floor
    exponent = torch_api.saved_number(node, "exponent") if type(node).__name__ == "PowBackward0" else None
    is_square = exponent == 2 or (stem == "Mul" and len(edges) == 2 and edges[0] == edges[1])
    return 0.0 if is_square or stem in slopes.NEVER_NEGATIVE else None


def scales(node: AutogradNode, saved: SavedTensors) -> bool:
    """Whether a node multiplies or divides by one number that has no graph."""
    edges = node.next_functions
    if _stem(node) not in ("Mul", "Div") or any(child is not None for child, _ in edges[1:]):
        return False
    kept = [tensor for item in saved.of(node) for tensor in item.tensors]
    return len(edges) == 1 or (bool(kept) and not any(tensor.dim() for tensor in kept))


def _under(mask: AutogradNode, saved: SavedTensors) -> list[AutogradNode]:
    """The first nodes that multiply what a mask hands back by values of their own."""
    found: list[AutogradNode] = []
    layer = [mask]
    for _ in range(_UNDER_A_MASK):
        children = [child for node in layer for child, _ in node.next_functions if child is not None]
        layer = [child for child in children if not torch_api.type_of(child).saved or scales(child, saved)][:8]
        found += [child for child in children if child not in layer and _stem(child) in ELEMENTWISE]
    return found
