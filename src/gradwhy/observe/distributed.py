"""What `DistributedDataParallel` does behind the program's back."""

from __future__ import annotations

import re
from types import TracebackType
from typing import Any

import torch

from gradwhy.record.leaves import Leaves
from gradwhy.trace.facts import Skipped
from gradwhy.trace.leaves import Leaf

Parallel = torch.nn.parallel.DistributedDataParallel


def has_peers() -> bool:
    """Whether gradients may come from other processes."""
    group = torch.distributed
    return group.is_available() and group.is_initialized() and group.get_world_size() > 1


def wrapper_in(traceback: TracebackType | None) -> Any:
    """The DDP module whose forward pass raised."""
    found = None
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename.endswith("distributed.py"):
            candidate = traceback.tb_frame.f_locals.get("self")
            found = candidate if isinstance(candidate, Parallel) else found
        traceback = traceback.tb_next
    return found


def skipped_parameters(wrapper: Any, message: str, leaves: Leaves) -> list[Skipped]:
    """The parameters that DDP waits for. Its message gives only their positions among those that it reduces."""
    listed = re.search(r"did not receive grad for rank \d+:([\d ]+)", message)
    positions = set(map(int, listed[1].split())) if listed else set()
    named = [
        (name, parameter)
        for name, parameter in wrapper.module.named_parameters()
        if parameter.requires_grad and name not in wrapper.parameters_to_ignore
    ]
    chosen = [pair for at, pair in enumerate(named) if (at in positions if positions else pair[1].grad is None)]
    return [_skipped(wrapper.module, name, leaves.track(parameter).fact) for name, parameter in chosen]


def _skipped(module: torch.nn.Module, name: str, leaf: Leaf) -> Skipped:
    route = []
    for part in name.split("."):
        route.append((type(module).__name__, part))
        module = getattr(module, part)
    return Skipped(leaf, name, tuple(route))
