"""Find the dicts of weights in what a program saves or loads."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.sharding import local_part

_ENTRIES = 32  # of a checkpoint, that are searched for one
Weights = dict[str, torch.Tensor]


def weights_in(value: Any, entry: str | None = None, depth: int = 2) -> Iterator[tuple[str | None, Weights]]:
    """Each with the key under which the outermost dict has it. It runs none of the program's code."""
    if not issubclass(type(value), dict):
        return
    items: Any = dict.items(value)
    tensors = {key: item for key, item in items if type(key) is str and issubclass(type(item), torch.Tensor)}
    if any("." in key or key == "weight" for key in tensors):
        yield entry, tensors
    for key, item in islice(items, _ENTRIES) if depth else ():
        yield from weights_in(item, entry or (key if type(key) is str else None), depth - 1)


def address_of(tensor: torch.Tensor) -> int:
    """Of this rank's part; 0 if it has none."""
    return torch_api.address_of(local_part(tensor))


def weight_at(root: torch.nn.Module, key: str) -> torch.Tensor | None:
    *path, name = key.split(".")
    module: torch.nn.Module | None = root
    for part in path:
        module = None if module is None else torch_api.children_of(module).get(part)
    return None if module is None else torch_api.parameters_of(module).get(name)


def named_weights(root: torch.nn.Module) -> Weights:
    """As `named_parameters()`, which the program may have overridden."""
    found: Weights = {}
    pending, seen = [("", root)], {id(root)}
    for prefix, module in pending:
        own = torch_api.parameters_of(module).items()
        found |= {prefix + name: one for name, one in own if one is not None and not torch.nn.parameter.is_lazy(one)}
        children = {name: one for name, one in torch_api.children_of(module).items() if one is not None}
        pending += [(f"{prefix}{name}.", child) for name, child in children.items() if id(child) not in seen]
        seen.update(map(id, children.values()))
    return found
