"""Weights that are spread over ranks. Like `torch_api`, this uses private API that the tests check.

FSDP2 keeps a sharded Parameter, which has the values and the gradient, and a gathered one, which is in the graph.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

INNER_FILES = "_fsdp_"  # how the names of FSDP2's files begin
_PLAIN = (torch.Tensor, torch.nn.Parameter)


def local_part(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank has of a `DTensor`; any other tensor itself."""
    return tensor._local_tensor if is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def if_whole(tensor: torch.Tensor) -> torch.Tensor:
    """The local part, if it has all the values."""
    return tensor if is_partial(tensor) else local_part(tensor)


def is_partial(tensor: Any) -> bool:
    if not is_distributed(tensor):
        return False
    return any(
        size > 1 and not place.is_replicate()
        for size, place in zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    )


def replicas_of(tensor: Any) -> tuple[int, ...]:
    """The ranks that have the same part of a `DTensor` as this one."""
    mesh, own = tensor.device_mesh, tensor.device_mesh.get_coordinate()
    if own is None:
        return (torch.distributed.get_rank(),)
    index = tuple(slice(None) if place.is_replicate() else at for at, place in zip(own, tensor.placements, strict=True))
    return tuple(mesh.mesh[index].flatten().tolist())


def is_distributed(tensor: torch.Tensor) -> bool:
    return type(tensor) not in _PLAIN and any(cls.__name__ == "DTensor" for cls in type(tensor).__mro__)


def replaced_in(frame: FrameType) -> torch.Tensor | None:
    """The program's own parameter, if this frame makes the sharded one that replaces it."""
    return frame.f_locals.get("param") if frame.f_code.co_name == "_init_sharded_param" else None


def sharded_in(frame: FrameType) -> torch.Tensor | None:
    """The sharded parameter, if this frame makes one that stands in for it."""
    if frame.f_code.co_name in ("init_unsharded_param", "to_sharded_post_forward"):
        return getattr(frame.f_locals.get("self"), "sharded_param", None)
    return None


def existing_pairs() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Each gathered parameter that has been made so far, with its sharded one."""
    states = getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})
    for entry in list(states.values()):
        fields = getattr(entry() if callable(entry) else entry, "__dict__", {})  # a newer torch keeps weak references
        for group in filter(None, fields.get("_fsdp_param_groups") or [fields.get("_fsdp_param_group")]):
            yield from (
                (one._unsharded_param, one.sharded_param)
                for one in group.fsdp_params
                if hasattr(one, "_unsharded_param")
            )


def is_flattened(tensor: torch.Tensor) -> bool:
    """Whether it is the one parameter into which the first FSDP joins many."""
    return bool(vars(tensor).get("_is_flat_param"))
