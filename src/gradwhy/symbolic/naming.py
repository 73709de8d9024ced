"""The names by which the program knows its weights and the tensors that it keeps, for a proof."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from gradwhy.model.proofs import Keeper, NamedWeight, Severance
from gradwhy.source.syntax import last_name
from gradwhy.symbolic.graph import Cutting, Kept, LeafOp, Op, ancestry, leaves_of
from gradwhy.symbolic.values import ALL_WEIGHTS, Entries, Items, Namespace, Object, Stepper, Tensor, Value, tensors_in
from gradwhy.trace.facts import Holder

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


def weights_of(leaves: Iterable[LeafOp], scopes: Sequence[Namespace]) -> tuple[NamedWeight, ...]:
    paths = _paths(scopes)
    return tuple(
        NamedWeight(
            paths[leaf].removesuffix(f".{ALL_WEIGHTS}") if leaf in paths else None,
            leaf.at,
            leaf.is_parameter,
            bool(leaf.optimizers) or leaf.was_written,
        )
        for leaf in sorted(set(leaves), key=lambda leaf: leaf.time)
    )


def optimizer_name(optimizer: Stepper, scopes: Sequence[Namespace]) -> str | None:
    return _paths(scopes).get(optimizer)


def severance_of(cut: Cutting, scopes: Sequence[Namespace]) -> Severance:
    return Severance(cut.at, cut.kind, weights_of(leaves_of(ancestry(cut.source)), scopes))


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


def carrier_of(kept: Kept, op: Op | None, scopes: Sequence[Namespace]) -> Keeper:
    """How an assignment keeps the result of an operation."""
    target, variable = kept.at.node, kept.variable
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    owner = kept.owner
    is_attribute = isinstance(target, ast.Attribute)
    kind: Literal["local", "attribute"] = "attribute" if is_attribute else "local"
    own_class = kept.holder.cls if type(kept.holder) is Object else None
    cls = own_class.node.name if own_class else None
    paths, name = _paths(scopes) if is_attribute else {}, last_name(target)
    if path := paths.get(owner if kept.fills else kept.holder):
        variable = path if kept.fills else f"{path}.{name}"
    twins = (one for one in paths if type(one) is Object and one is not kept.holder and cls and one.cls is own_class)
    siblings = tuple(f"{paths[one]}.{name}" for one in twins if any(t.op for t in tensors_in(one.attributes.get(name))))
    way, layout = "", tuple[str, ...]()
    if kept.fills and (type(owner) is Entries or type(owner) is Items):
        key = next((step for step, part in _children(owner) if part is kept.value), "[0]")
        way, layout = key, ("dict" if type(owner) is Entries else "list",)

    def holder(way: str, layout: _Layout) -> Holder:
        boxes = [box for box in layout if box != "mixed"]
        container = next(("dict" if box == "dict" else "list" for box in boxes if box != "object"), None)
        container = "bounded" if type(owner) is Items and kept.fills and owner.limit is not None else container
        structure = "nested" if len(boxes) > 1 else boxes[0].replace("named", "tuple") if boxes else "tensor"
        return Holder(variable + way, variable, name, kind, None, cls, container, structure, None, 0, layout)

    entries = list(_entries(kept.value, way, layout))
    with_graphs = [entry for entry in entries if entry[2].op is not None and not entry[2].op.is_data] or entries
    own = next((entry for entry in entries if entry[2].op is op), with_graphs[0] if with_graphs else (way, layout))
    holders = tuple(holder(way, layout) for way, layout, _ in with_graphs[:_MOST_ENTRIES])
    return Keeper(kept.at, kept.variable, holder(own[0], own[1]), holders, kept.fills, siblings)
