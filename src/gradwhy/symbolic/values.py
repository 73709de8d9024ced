"""What a variable may hold. Constants are themselves, and all that is unknown is a `Tensor` that is not `certain`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gradwhy.model.symbolic import Action, Op, SymbolicCut

Value = Any
ABSENT = object()
CONSTANTS = (type(None), bool, int, float, str)


class Tensor:
    cut: SymbolicCut | None = None
    is_index = False  # a plain integer, so that indexing with it gives a view

    def __init__(self, op: Op | None = None, certain: bool = False, savers: list[Op] | None = None) -> None:
        self.op = op  # None: surely no graph
        self.certain = certain
        self.savers = [] if savers is None else savers  # shared with its views


class Items:
    """A tuple, a list or a dict. If it is not `exact`, `items` are only some of its members."""

    bounded = False
    lost: tuple[Op, ...] = ()  # members that it may have

    def __init__(self, kind: str, items: tuple[Value, ...], exact: bool = True, keys: tuple[Value, ...] = ()) -> None:
        self.kind, self.items, self.exact, self.keys = kind, items, exact, keys


@dataclass(eq=False)
class Range:
    values: range | None


@dataclass(frozen=True)
class Library:
    """A name in torch or another package that is not followed, as in `torch.nn.Linear`."""

    name: str


@dataclass(eq=False)
class Namespace:
    path: str
    names: dict[str, Value]
    outer: Namespace | None = None
    shared: dict[str, Namespace] = field(default_factory=dict)  # `global` and `nonlocal`
    volatile: set[str] = field(default_factory=set)  # names that a generator or a callback may assign at any time


@dataclass(eq=False)
class Import:
    """Resolved on first use, since most imports have nothing to do with a graph."""

    path: str
    module: str
    level: int
    name: str | None


@dataclass(eq=False)
class UserFunction:
    node: ast.FunctionDef | ast.Lambda
    scope: Namespace
    path: str
    owner: UserClass | None = None
    style: str = ""  # "property", "staticmethod", "classmethod", "no_grad" or "unknown"


@dataclass(eq=False)
class UserClass:
    node: ast.ClassDef
    bases: list[Value]
    members: dict[str, Value]

    def lineage(self) -> Iterator[Value]:
        yield self
        for base in self.bases:
            yield from base.lineage() if isinstance(base, UserClass) else [base]


@dataclass(eq=False)
class Instance:
    cls: UserClass
    attributes: dict[str, Value] = field(default_factory=dict)
    hooked: bool = False


@dataclass(eq=False)
class Layer:
    """One of torch's modules."""

    kind: str
    weight: Tensor | None = None
    children: Items | None = None
    inplace: bool = False
    hooked: bool = False


@dataclass(eq=False)
class SymbolicOptimizer:
    members: list[Tensor]
    repeats_closure: bool = False
    last_step: Action | None = None  # since its gradients were cleared
    escaped: bool = False
    stepped: bool = False


@dataclass(eq=False)
class Method:
    receiver: Value
    name: str
    function: UserFunction | None = None


@dataclass(eq=False)
class Super:
    instance: Value
    owner: UserClass


@dataclass(eq=False)
class GradMode:
    enabled: bool | None


def parts(value: Value, into_objects: bool = True) -> list[Value]:
    """A value and all that it contains."""
    found, seen = [value], {id(value)}
    for part in found:
        kind = type(part)
        if kind is Items:
            inner = part.items
        elif not into_objects:
            continue
        elif kind is Instance:
            inner = tuple(part.attributes.values())
        elif kind is Layer:
            inner = part.weight, part.children
        elif kind is Method:
            inner = (part.receiver,)
        else:
            continue
        for member in inner:
            if id(member) not in seen and type(member) not in CONSTANTS:
                seen.add(id(member))
                found.append(member)
    return found


def tensors_in(value: Value, into_objects: bool = False) -> list[Tensor]:
    if type(value) is Tensor:
        return [value]
    return [part for part in parts(value, into_objects) if type(part) is Tensor]


def ops_in(value: Value) -> tuple[Op, ...]:
    """All the graphs that a value may hold."""
    if type(value) is Tensor:
        return (value.op,) if value.op else ()
    found: list[Op] = []
    for part in parts(value):
        if type(part) is Tensor and part.op:
            found.append(part.op)
        elif type(part) is Items:
            found += part.lost
    return tuple(found)
