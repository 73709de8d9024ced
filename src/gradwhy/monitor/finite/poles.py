"""Find the values at which an operation's slope is not finite, after the pass, from what the operation saved.

Whatever gradient comes in there, the one that goes out is not finite. Call these inside `silently` and `values.unseen`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from math import isfinite, prod
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import memory, state, torch_api
from gradwhy.hooks.readings import sample_like, sample_of
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite import recomputing
from gradwhy.operations.slopes import stem_of
from gradwhy.trace.nan_origins import Sample

_COPIES = 6  # of a result, that torch's derivatives may take
_BY_RESULT: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {  # these keep nothing else
    "Sqrt": lambda result: 0.5 / result,
    "Rsqrt": lambda result: -0.5 * result**3,
    "Reciprocal": lambda result: -(result**2),
    "Tan": lambda result: 1 + result**2,
    **dict.fromkeys(("Exp", "Exp2", "Expm1", "Sigmoid", "Tanh", "Softmax"), lambda result: result),
    "LogSoftmax": torch.exp,
}


class Pole(NamedTuple):
    got: Sample | None
    slope: Sample
    is_result_bad: bool  # in that place


class Unknown(Exception):
    """The slope cannot be computed from what was kept, or there is no room for that."""


def pole_of(node: AutogradNode, kept: Mapping[str, torch.Tensor]) -> Pole | None:
    """None if the slope is finite throughout. Raises `Unknown`."""
    kind, like = type(node).__name__, max(kept.values(), key=torch.numel, default=None)
    if like is None:
        raise Unknown
    _check_room(like, prod(torch_api.result_shape_of(node) or ()))
    if stem_of(kind) in _BY_RESULT and "result" in kept:
        return _first_pole(kind, kept, [_BY_RESULT[stem_of(kind)](kept["result"])], kept["result"])
    given = {**torch_api.saved_numbers(node), **kept}
    if stem_of(kind) in ("Mul", "Div"):  # an operand is not saved if no wanted slope depends on it
        given = dict.fromkeys(("self", "other"), like.new_ones(())) | given
    wanted = [child is not None for child, _ in node.next_functions]
    for operation in torch_api.overloads_of(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stem_of(kind)).lower()):
        formals = operation._schema.arguments
        if all(one.name in given or one.has_default_value() for one in formals) and not operation._schema.is_mutable:
            arguments = {one.name: given[one.name] for one in formals if one.name in given}
            try:
                return pole_at(operation, arguments, kind, wanted, is_exact=True)
            except Unknown:  # another overload has made the node
                pass
    raise Unknown


def pole_at(
    operation: Any, arguments: Mapping[str, Any], kind: str, wanted: Sequence[bool] = (), is_exact: bool = False
) -> Pole | None:
    """The same for a call of aten. `wanted` tells which operands get a gradient; by default all do."""
    tensors = {name: value for name, value in arguments.items() if isinstance(value, torch.Tensor)}
    _check_room(max(tensors.values(), key=torch.numel), 0)
    flags = iter(wanted or repeat(True))
    try:
        with torch.inference_mode(False), torch.enable_grad(), state.casting(()):
            own = {name: _leaf_like(one, next(flags, False)) for name, one in tensors.items()}
            results = [one for one in torch_api.as_tuple(operation(**{**arguments, **own})) if one.grad_fn is not None]
        if not results or (is_exact and type(results[0].grad_fn).__name__ != kind):
            raise Unknown
        slopes = results[0].grad_fn(*map(torch.ones_like, results))
    except (RuntimeError, TypeError) as error:
        raise Unknown from error
    return _first_pole(kind, tensors, torch_api.as_tuple(slopes), results[0])


def _leaf_like(tensor: torch.Tensor, is_wanted: bool) -> torch.Tensor:
    return tensor.detach().requires_grad_(is_wanted and (tensor.is_floating_point() or tensor.is_complex()))


def _check_room(like: torch.Tensor, results: int) -> None:
    if not memory.has_room(like, _COPIES * max(results, like.numel())):
        raise Unknown


def _first_pole(
    kind: str, kept: Mapping[str, torch.Tensor], slopes: Iterable[torch.Tensor], result: torch.Tensor
) -> Pole | None:
    for slope in slopes:
        if bad := sample_of(slope):
            gave = sample_like(result, bad, slope.shape)
            is_result_bad = gave is not None and not isfinite(gave.value)
            return Pole(recomputing.operand_at(kind, kept, bad, slope.shape), bad, is_result_bad)
    return None
