"""Prove that a node made a value which is not finite, by computing it again from what the node saved.

Call these inside `values.unseen`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import isfinite, prod
from typing import Any

import torch

from gradwhy.hooks import memory, torch_api
from gradwhy.hooks.readings import item, sample_like, sample_of
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.operations.slopes import stem_of
from gradwhy.trace.nan_origins import Sample

Kept = Mapping[str, torch.Tensor]

_OF_ONE = "Log Log2 Log10 Log1P Logit Acos Asin Acosh Atanh Erfinv Lgamma Digamma Sinh Cosh Tan Sin Cos".split()
_RECIPES: dict[str, tuple[Callable[..., torch.Tensor], tuple[str, ...]]] = {
    **{stem: (getattr(torch, stem.lower()), ("self",)) for stem in _OF_ONE},
    "Div": (torch.div, ("self", "other")),
    "Mul": (torch.mul, ("self", "other")),
    "Xlogy": (torch.xlogy, ("self", "other")),
    "Mm": (torch.mm, ("self", "mat2")),
    "Bmm": (torch.bmm, ("self", "mat2")),
    "Addmm": (torch.mm, ("mat1", "mat2")),
    "Baddbmm": (torch.bmm, ("batch1", "batch2")),
    "Mv": (torch.mv, ("self", "vec")),
    "MseLoss": (lambda value, target: torch.square(value - target), ("self", "target")),
}
_FROM_RESULT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {  # these keep only their result
    "Sqrt": torch.square,
    "Rsqrt": lambda result: torch.pow(result, -2),
    "Reciprocal": torch.reciprocal,
}
_MEAN = 1  # of torch's reductions


def result_of(live: AutogradNode, kept: Kept) -> torch.Tensor | None:
    """What a node computed, or for a division by a constant something that is finite in the same places."""
    stem, like = stem_of(type(live).__name__), max(kept.values(), key=torch.numel, default=None)
    if like is None or not memory.has_room(like, 2 * prod(torch_api.result_shape_of(live) or like.shape)):
        return None
    if stem == "Pow" and "result" not in kept and "self" in kept:
        return torch.pow(kept["self"], torch_api.saved_number(live, "exponent"))
    if stem == "Div" and "self" not in kept and "other" in kept:
        return torch.div(1, kept["other"] != 0)
    function, names = _RECIPES.get(stem, (None, ()))
    if function is None or not all(name in kept for name in names):
        return None
    with torch.autocast(kept[names[0]].device.type, enabled=False):  # they were saved after its casts
        return function(*(kept[name] for name in names))


def averages_nothing(live: AutogradNode, kept: Kept) -> bool:
    stem = stem_of(type(live).__name__)
    if stem == "Mean":
        return 0 in torch_api.input_shape_of(live)
    is_a_loss = stem.endswith(("Loss", "Loss2D", "Entropy", "WithLogits"))
    if not is_a_loss or torch_api.saved_number(live, "reduction") != _MEAN:
        return False
    if "total_weight" in kept:  # every target was one to ignore
        return not item(kept["total_weight"])
    return "self" in kept and not kept["self"].numel()


def has_too_few(kind: str, arguments: Mapping[str, Any], results: int) -> bool:
    """Whether each of so many variances is of one value, which its correction takes away."""
    if stem_of(kind) not in ("Std", "Var", "StdMean", "VarMean") or "self" not in arguments:
        return False
    correction = arguments.get("correction")
    return bool(arguments["self"].numel() == results and (correction is None or correction >= 1))


def operand_at(kind: str, kept: Kept, bad: Sample, shape: tuple[int, ...]) -> Sample | None:
    """The values that a node got where what it gave, of this shape, is bad. Of a division, the divisor's."""
    stem = stem_of(kind)
    if stem in _FROM_RESULT and "result" in kept:
        if (found := sample_like(kept["result"], bad, shape)) is None:
            return None
        operand = _FROM_RESULT[stem](torch.tensor(found.value, dtype=torch.float64, device="cpu"))
        return found._replace(value=item(operand))
    if stem == "Div" and "other" in kept:
        return sample_like(kept["other"], bad, shape) or sample_of(kept["other"], lambda piece: piece == 0)
    if stem.endswith(("Mm", "mm", "Mv", "Convolution")):
        return None
    operands = (one for name, one in kept.items() if not name.startswith("result") and one.is_floating_point())
    samples = [found for tensor in operands if (found := sample_like(tensor, bad, shape))]
    return next((found for found in samples if not isfinite(found.value)), next(iter(samples), None))
