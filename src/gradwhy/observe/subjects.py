"""What `gradwhy.why` was given, as facts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch

from gradwhy.hooks import torch_api
from gradwhy.observe import heap, naming
from gradwhy.observe.walks import Walk
from gradwhy.record.records import Records
from gradwhy.trace.calls import Call
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_ITEMS = 500


class Subject(NamedTuple):
    kind: Literal["leaves", "computed", "constant"]
    tensors: dict[Leaf, torch.Tensor]  # itself, its parameters, or the leaves that it is computed from
    site: Site | None = None  # where it was computed
    sequence: int = 0
    entered: bool = False  # a backward pass has gone through it
    call: Call | None = None  # that computed it


def is_subject(value: object) -> bool:
    return isinstance(value, torch.Tensor | torch.nn.Module)


def subject_of(value: torch.Tensor | torch.nn.Module, records: Records) -> Subject:
    leaves = records.leaves
    if isinstance(value, torch.nn.Module):
        return Subject("leaves", {leaves.track(parameter).fact: parameter for parameter in _parameters_in(value)})
    if (base := torch_api.base_of(value)) is not None and leaves.find(base):  # such as `weight[3]`
        value = base
    if (live := torch_api.quiet_grad_fn(value)) is not None:
        walk = Walk(leaves)
        node = walk.add(live)
        return Subject("computed", dict(walk.tensors), node.site, node.sequence, node.entered_by is not None, node.call)
    if value.requires_grad or isinstance(value, torch.nn.Parameter) or leaves.find(value):
        return Subject("leaves", {leaves.track(value).fact: value})
    return Subject("constant", {})


def _parameters_in(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    """With those that it keeps in plain lists and dicts, which `parameters()` misses."""
    yield from module.parameters()
    boxes = (
        box for inner in module.modules() for key, box in vars(inner).items() if key not in torch_api.MODULE_TABLES
    )
    for _, item in (
        pair for box in boxes if isinstance(box, list | tuple | dict) for pair in heap.items_of(box, _ITEMS)
    ):
        if isinstance(item, torch.nn.Module):
            yield from item.parameters()
        elif isinstance(item, torch.nn.Parameter):
            yield item


def name_if_unnamed(value: object, subject: Subject, name: str | None, records: Records) -> None:
    """Name what no variable leads to, by the expression that was asked about."""
    if subject.kind == "leaves" and any(leaf.name is None for leaf in subject.tensors):
        if isinstance(value, torch.nn.Module):
            naming.name_module(value, name or type(value).__name__, records.leaves)
        else:
            next(iter(subject.tensors)).name = name
