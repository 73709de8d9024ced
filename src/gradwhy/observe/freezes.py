"""See where a parameter stops requiring a gradient."""

from __future__ import annotations

import sys
from types import FrameType

import torch

from gradwhy.hooks.compiling import is_traced
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.record.records import Records


def watch_freezes(patches: Patches, records: Records, guard: Guard) -> None:
    """Note each write to the flag while it is set. If it is unset later, the last of those did it."""
    flag = vars(torch._C.TensorBase)["requires_grad"]

    def note(parameter: torch.Tensor, operation: str, frame: FrameType) -> None:
        if parameter.requires_grad:
            leaf, site = records.leaves.track(parameter).fact, records.sites.at(frame)
            leaf.frozen_at, leaf.times_frozen = site, 1 + leaf.times_frozen * (leaf.frozen_at is site)

    def set_flag(parameter: torch.Tensor, value: bool) -> None:
        if not is_traced():
            guard.attempt(note, parameter, "requires_grad", sys._getframe(1))
        flag.__set__(parameter, value)

    # The flag is read all the time, so reading it must run no Python.
    patches.attribute(torch.nn.Parameter, "requires_grad", property(flag.__get__, set_flag))
    intercept(patches, guard, torch.nn.Parameter, "requires_grad_", note)
