"""The names by which the program knows its weights and the tensors that it keeps."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from gradwhy.model.proofs import Keeper
from gradwhy.source.syntax import last_name
from gradwhy.symbolic.graph import Kept, LeafOp, Op
from gradwhy.symbolic.values import ALL_WEIGHTS, Entries, Items, Namespace, Object, Stepper, Tensor, Value
from gradwhy.trace.facts import Holder, Node

_MOST_VALUES = 5000
_MOST_ENTRIES = 8
_Layout = tuple[str, ...]


def _children(value: Value) -> Iterator[tuple[str, Value]]:
    if type(value) is Object:
        for name, part in value.attributes.items():
            yield f"[{name}]" if name.isdigit() else f".{name}", part
    elif type(value) is Items:
        for at, part in enumerate(value.items):
            yield f".{value.fields[at]}" if value.fields else f"[{at}]", part
    elif type(value) is Entries:
        yield from ((f"[{key!r}]", part) for key, part in value.items() if isinstance(key, str | int))


def _paths(scopes: Sequence[Namespace]) -> dict[object, str]:
    """The way to each leaf, optimizer, object and container from the innermost scope, through the largest module."""
    found: dict[object, str] = {}
    seen: set[int] = set()

    for scope in (one for one in reversed(scopes) if not one.is_a_model):
        _visit(scope.names.items(), "", found, seen)
    for scope in (one for one in scopes if one.is_a_model):  # a module that only a framework holds
        own = (value for value in scope.names.values() if type(value) is Object and value.is_module and value.cls)
        _visit([("self", module) for module in own], "", found, seen)
    return found


def _visit(named: Iterable[tuple[str, Value]], start: str, found: dict[object, str], seen: set[int]) -> None:
    for step, value in sorted(named, key=lambda pair: -_size(pair[1])):
        if id(value) in seen or len(seen) > _MOST_VALUES:
            continue
        seen.add(id(value))
        if type(value) is Stepper or (type(value) is Tensor and value.leaf):
            found.setdefault(value.leaf if type(value) is Tensor else value, start + step)
        elif type(value) in (Object, Items, Entries):
            found[value] = start + step
            _visit(_children(value), start + step, found, seen)


def _size(value: Value, depth: int = 3) -> float:
    """A list of parameters comes last, as it is no name for them."""
    if type(value) is Items and depth:
        return 1.5 * any(type(part) is Object for part in value.items)
    if type(value) is not Object:
        return type(value) is Tensor
    if value.is_a_framework_s:
        return 0.5
    return 2 + sum(_size(part, depth - 1) for part in value.attributes.values() if depth and type(part) is Object)


def _entries(value: Value, way: str, layout: _Layout, depth: int = 4) -> Iterator[tuple[str, _Layout, Tensor]]:
    if type(value) is Tensor:
        yield way, layout, value
    elif depth and not (type(value) is Object and value.is_module):
        children = list(_children(value))
        box = "dict" if type(value) is Entries else "object"
        box = ("named" if value.fields else value.kind) if type(value) is Items else box
        is_mixed = box != "object" and any(type(part) is not Tensor or not part.certain for _, part in children)
        for step, part in children:
            inner = (*layout, box, "mixed") if is_mixed and type(part) is Tensor else (*layout, box)
            yield from _entries(part, way + step, inner, depth - 1)


class Names:
    """As the code of these scopes would spell them."""

    def __init__(self, scopes: Sequence[Namespace]) -> None:
        self._scopes = scopes

    @cached_property
    def _paths(self) -> dict[object, str]:
        return _paths(self._scopes)

    def of(self, one: LeafOp | Stepper) -> str | None:
        return self._paths[one].removesuffix(f".{ALL_WEIGHTS}") if one in self._paths else None

    def of_all(self, leaves: Iterable[LeafOp]) -> tuple[str | None, ...]:
        return tuple(map(self.of, sorted(set(leaves), key=lambda leaf: leaf.time)))

    @cached_property
    def networks(self) -> dict[LeafOp, str]:
        """The outermost module in which each weight is registered."""
        found: dict[LeafOp, str] = {}
        seen: set[Object] = set()
        for outer, path in self._paths.items():
            pending: list[object] = [outer]
            for part in pending:
                if type(part) is Object and part.is_module and part not in seen:
                    seen.add(part)
                    pending += part.attributes.values()
                elif type(part) is Tensor and part.leaf:
                    found.setdefault(part.leaf, path)
        return found

    @cached_property
    def buffers(self) -> set[LeafOp | None]:
        held = (one.attributes.get(name) for one in self._paths if type(one) is Object for name in one.buffers)
        return {tensor.leaf for tensor in held if type(tensor) is Tensor}

    def holders(self, nodes: Mapping[Op, Node], until: int) -> Iterator[Holder]:
        """The variables that these results were put into before some time, the latest first."""
        keepings = {kept.time: kept for op in nodes for kept in op.kept if kept.time < until}
        for time in sorted(keepings, reverse=True):
            for holder, op in self._entries_of(keepings[time]):
                if op is not None and op in nodes:
                    yield replace(holder, node=nodes[op])

    def keeper(self, kept: Kept, op: Op | None) -> Keeper:
        """How an assignment keeps the result of an operation."""
        entries = self._entries_of(kept)
        with_graphs = [holder for holder, one in entries if one is not None and not one.is_data]
        holders = with_graphs or [holder for holder, _ in entries]
        own = next((holder for holder, one in entries if one is op), holders[0])
        return Keeper(kept.at, kept.variable, own, tuple(holders[:_MOST_ENTRIES]), kept.fills)

    def _entries_of(self, kept: Kept) -> list[tuple[Holder, Op | None]]:
        target, variable, owner = kept.at.node, kept.variable, kept.owner
        while isinstance(target, ast.Subscript | ast.Starred):
            target = target.value
        kind: Literal["local", "attribute"] = "attribute" if isinstance(target, ast.Attribute) else "local"
        cls, name = kept.holder.cls if type(kept.holder) is Object else None, last_name(target)
        if kind == "attribute" and (path := self._paths.get(owner if kept.fills else kept.holder)):
            variable = path if kept.fills else f"{path}.{name}"
        way, layout = "", tuple[str, ...]()
        if type(owner) is Entries or type(owner) is Items:
            written = getattr(kept.at.node, "slice", None)
            key = f"[{written.value!r}]" if isinstance(written, ast.Constant) else "[0]"
            key = next((step for step, part in _children(owner) if part is kept.value), key)
            way, layout = key, ("dict" if type(owner) is Entries else "list",)

        def holder(way: str, layout: _Layout) -> Holder:
            boxes = [box for box in layout if box != "mixed"]
            container = next(("dict" if box == "dict" else "list" for box in boxes if box != "object"), None)
            container = "bounded" if type(owner) is Items and owner.limit is not None else container
            structure = "nested" if len(boxes) > 1 else boxes[0].replace("named", "tuple") if boxes else "tensor"
            own_class = cls and cls.node.name
            return Holder(variable + way, variable, name, kind, None, own_class, container, structure, None, 0, layout)

        entries = [(holder(way, layout), tensor.op) for way, layout, tensor in _entries(kept.value, way, layout)]
        return entries or [(holder(way, layout), None)]
