"""Prove that a node made a value which is not finite, by computing it again from what the node saved.

Call these inside `values.unseen`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import isfinite

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.readings import item, sample_of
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
    stem = stem_of(type(live).__name__)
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


def operand_at(kind: str, kept: Kept, bad: torch.Tensor) -> Sample | None:
    """The values that a node got in the places where what it gave is bad. Of a division, the divisor's."""
    stem = stem_of(kind)
    if stem in _FROM_RESULT and "result" in kept:
        operand = _FROM_RESULT[stem](kept["result"].double() if kept["result"].is_cpu else kept["result"])
        found = sample_of(operand, bad) if operand.shape == bad.shape else None
        return found._replace(precision=str(kept["result"].dtype).removeprefix("torch.")) if found else None
    if stem == "Div" and "other" in kept:
        divisor = kept["other"]
        return sample_of(divisor, bad) if divisor.shape == bad.shape else sample_of(divisor, divisor == 0)
    if stem.endswith(("Mm", "mm", "Mv", "Convolution")):
        return None
    operands = [tensor for name, tensor in kept.items() if not name.startswith("result") and tensor.shape == bad.shape]
    samples = [found for tensor in operands if tensor.is_floating_point() and (found := sample_of(tensor, bad))]
    return next((found for found in samples if not isfinite(found.value)), next(iter(samples), None))
