"""The state of torch on which the result of a call depends: its random generators, and autocast."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache

import torch

from gradwhy.hooks import torch_api

Casts = tuple[tuple[str, torch.dtype | None], ...]  # by type of device; the last counts, and None is off
RandomState = list[tuple[torch.Generator, torch.Tensor]]


def default_generators() -> list[torch.Generator]:
    """The CPU's, and those of the accelerators that the program has begun to use."""
    backends = (backend for backend in (torch.cuda, torch.xpu) if backend.is_initialized())
    return [torch.default_generator, *(one for backend in backends for one in backend.default_generators)]


def random_state(others: Iterable[torch.Generator] = ()) -> RandomState:
    return [(generator, generator.get_state()) for generator in (*default_generators(), *others)]


def set_random_state(state: RandomState) -> None:
    for generator, numbers in state:
        generator.set_state(numbers)


@cache
def _casting_devices() -> list[str]:
    return [device for device in ("cpu", "cuda", "xpu", "mps") if torch.amp.autocast_mode.is_autocast_available(device)]


def casts() -> Casts:
    if not torch_api.is_autocast():
        return ()
    return tuple((one, torch.get_autocast_dtype(one)) for one in _casting_devices() if torch.is_autocast_enabled(one))


@contextmanager
def casting(wanted: Casts) -> Iterator[None]:
    """Unlike `torch.autocast`, it leaves the program's cache of casts alone."""
    before = [(one, torch.is_autocast_enabled(one), torch.get_autocast_dtype(one)) for one in _casting_devices()]
    types, caches = dict(wanted), torch.is_autocast_cache_enabled()
    try:
        torch.set_autocast_cache_enabled(False)
        for device, _, dtype in before:
            torch.set_autocast_enabled(device, types.get(device) is not None)
            torch.set_autocast_dtype(device, types.get(device) or dtype)
        yield
    finally:
        torch.set_autocast_cache_enabled(caches)
        for device, enabled, dtype in before:
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)
