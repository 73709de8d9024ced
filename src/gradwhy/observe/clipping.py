"""Tell from its frames what a call of torch's clipping, or of a `GradScaler`, is about to do."""

from __future__ import annotations

from types import FrameType

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.observe import heap
from gradwhy.source.ownership import is_users
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Clipped

_LIMITS = [("max_norm",), ("clip_value",)]


def clipped_in(frame: FrameType | None, leaf: Leaf | None, site: Site, has_gradient: bool, tick: int) -> Clipped | None:
    """The event, if this frame is inside a library's function such as `clip_grad_norm_`."""
    while frame is not None and not is_users(frame.f_code.co_filename):
        for (name, *_), limit in heap.values_of(frame, _LIMITS) if "clip_grad" in frame.f_code.co_name else ():
            return Clipped(leaf, site, values.rate_of(limit), name == "max_norm", has_gradient, tick)
        frame = frame.f_back
    return None


def scale_in(frame: FrameType) -> float | None:
    """The factor of the `GradScaler` whose method this frame runs."""
    for _, scaler in heap.values_of(frame, [("self",)]):
        if isinstance(scaler, torch.amp.GradScaler):
            return values.rate_of(torch_api.scale_of(scaler))
    return None
