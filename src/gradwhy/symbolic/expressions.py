"""Evaluate expressions to symbolic values."""

from __future__ import annotations

import ast
import builtins
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from gradwhy.model.proofs import Proof
from gradwhy.symbolic.autograd import Autograd
from gradwhy.symbolic.containers import Containers
from gradwhy.symbolic.state import State
from gradwhy.symbolic.tensors import FACTS
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Import,
    Instance,
    Items,
    Layer,
    Library,
    Method,
    Namespace,
    Super,
    SymbolicOptimizer,
    Tensor,
    UserClass,
    UserFunction,
    Value,
)

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
}  # fmt: skip
_BUILTINS = frozenset(dir(builtins))


class ExpressionEvaluator(ABC):
    def __init__(self, proofs: list[Proof]) -> None:
        self.state = State()
        self.autograd = Autograd(self.state, proofs)
        self.tensors, self.containers = self.autograd.tensors, Containers(self.autograd)
        self.scope = Namespace("", {})
        self._handlers: dict[type, Callable[[Any], Value]] = {
            ast.Name: self._name, ast.Attribute: self._attribute, ast.Call: self.call_node, ast.BinOp: self._binary,
            ast.Constant: self._constant, ast.Subscript: self._subscript, ast.Tuple: self._display,
            ast.List: self._display, ast.Dict: self._dict, ast.Compare: self._compare, ast.UnaryOp: self._unary,
            ast.BoolOp: self._boolean, ast.IfExp: self._choice, ast.ListComp: self._comprehension,
            ast.GeneratorExp: self._comprehension, ast.DictComp: self._comprehension, ast.Lambda: self._lambda,
            ast.NamedExpr: self._walrus, ast.Slice: self._slice, ast.JoinedStr: self._text,
        }  # fmt: skip

    @abstractmethod
    def call_node(self, node: ast.Call) -> Value: ...

    @abstractmethod
    def call(self, callee: Value, node: ast.AST, arguments: list[Value], options: dict[str, Value]) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    @abstractmethod
    def resolve(self, wanted: Import) -> Value: ...

    @abstractmethod
    def either(self, test: ast.expr, arms: Iterable[Callable[[], Value]]) -> Value: ...

    def evaluate(self, node: ast.expr) -> Value:
        return self._handlers.get(type(node), self._other)(node)

    def _other(self, node: ast.expr) -> Value:
        inner = [self.evaluate(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return self.state.unknown(node, *inner)

    def _text(self, node: ast.JoinedStr) -> Value:
        for part in node.values:
            if isinstance(part, ast.FormattedValue) and isinstance(part.value, ast.Call):
                self.evaluate(part.value)
        return Tensor()

    def _constant(self, node: ast.Constant) -> Value:
        return node.value if type(node.value) in CONSTANTS else Tensor()

    def _name(self, node: ast.Name) -> Value:
        scope: Namespace | None = self.scope
        while scope is not None:
            value = scope.names.get(node.id, ABSENT)
            if value is not ABSENT:
                if type(value) is Import:
                    value = scope.names[node.id] = self.resolve(value)
                return value
            scope = scope.outer
        return Library(node.id) if node.id in _BUILTINS else self.state.unknown(node)

    def _attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(self.evaluate(node.value), node.attr, node)

    def attribute(self, owner: Value, name: str, node: ast.AST, called: bool = False) -> Value:
        kind = type(owner)
        if name == "__dict__":
            self.state.forget(owner)
        if name == "__class__":
            return Tensor()
        if kind is Library:
            return Library(f"{owner.name}.{name}")
        if kind is Instance or kind is Super or kind is UserClass:
            return self._member(owner, name, node, called)
        if kind is Namespace:
            value = owner.names.get(name, ABSENT)
            if value is ABSENT:
                value = (
                    Import(owner.path, "", 1, name) if owner.path.endswith("__init__.py") else self.state.unknown(node)
                )
            return self.resolve(value) if type(value) is Import else value
        if called:
            return Method(owner, name)
        if kind is Layer and owner.weight and ("weight" in name or "bias" in name):
            owner.weight.op.is_handled = True
        if kind is Layer and name in ("weight", "bias") and owner.weight:
            return owner.weight if name == "weight" else Tensor(owner.weight.op, True)
        if kind is Tensor:
            if name == "grad":
                self.autograd.clear(None)  # the program handles gradients itself
            if name in ("data", "grad"):
                return self.tensors.cut("detach", node, owner if name == "data" else None, owner.certain)
            if name in ("T", "mT"):
                return self.tensors.compute("t", node, [owner], False)
            if name in FACTS or owner.op is None:
                return Tensor()
        if kind is Items and name in ("values", "indices") and len(owner.items) == 2:
            return owner.items[name == "indices"]
        if kind is SymbolicOptimizer:
            owner.escaped = True
        return (
            Tensor()
            if kind in CONSTANTS or (kind is Layer and "_" in name and "weight" not in name)
            else self.state.unknown(node, owner)
        )

    def _member(self, owner: Instance | Super | UserClass, name: str, node: ast.AST, called: bool) -> Value:
        instance = owner.instance if isinstance(owner, Super) else owner
        if isinstance(owner, Instance) and name in owner.attributes:
            return owner.attributes[name]
        cls = instance.cls if isinstance(instance, Instance) else instance
        lineage = list(cls.lineage()) if isinstance(cls, UserClass) else []
        if isinstance(owner, Super):
            lineage = lineage[lineage.index(owner.owner) + 1 :] if owner.owner in lineage else []
        member = next((c.members[name] for c in lineage if type(c) is UserClass and name in c.members), ABSENT)
        if member is ABSENT:
            return (
                Method(instance, name)
                if called
                else Tensor()
                if name == "training"
                else self.state.unknown(node, instance)
            )
        if type(member) is not UserFunction or member.style == "staticmethod":
            return member
        if member.style == "classmethod":
            return Method(cls, name, member)
        if instance is cls:
            return member
        bound = Method(instance, name, member)
        return self.call(bound, node, [], {}) if member.style == "property" else bound

    def _binary(self, node: ast.BinOp) -> Value:
        return self.combine(node.op, node, self.evaluate(node.left), self.evaluate(node.right))

    def combine(self, op: ast.operator, node: ast.AST, left: Value, right: Value) -> Value:
        kinds = type(left), type(right)
        if kinds == (int, int) and type(op) in _ARITHMETIC and right and max(abs(left), abs(right)) < 1 << 32:
            return _ARITHMETIC[type(op)](left, right)
        if kinds == (Items, Items) and isinstance(op, ast.Add):
            joined = Items(left.kind, (*left.items, *right.items), left.exact and right.exact)
            joined.lost = left.lost + right.lost
            return joined
        if Items in kinds or str in kinds or type(op) not in OPERATORS:
            unknown = self.state.unknown(node, left, right)
            return unknown if Items in kinds or (str not in kinds and unknown.op and unknown.op.maybe) else Tensor()
        result = self.tensors.compute(OPERATORS[type(op)], node, [left, right], False)
        result.is_index = all(
            kind is int or (kind is Tensor and v.is_index) for kind, v in zip(kinds, (left, right), strict=True)
        )
        return result

    def _unary(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return Tensor() if (known := truth(value)) is None else not known
        if isinstance(node.op, ast.USub):
            return -value if type(value) in (int, float) else self.tensors.compute("neg", node, [value], False)
        return Tensor() if isinstance(node.op, ast.Invert) else value

    def _compare(self, node: ast.Compare) -> Value:
        left, *others = (self.evaluate(part) for part in (node.left, *node.comparators))
        op, right = type(node.ops[0]), others[0]
        if len(others) == 1 and op in _ARITHMETIC:
            if type(left) in CONSTANTS and type(right) in CONSTANTS:
                if (type(left) is type(right) or op in (ast.Eq, ast.NotEq)) and op not in (ast.Is, ast.IsNot):
                    return Tensor() if left is None and op not in (ast.Eq, ast.NotEq) else _ARITHMETIC[op](left, right)
            if right is None and op in (ast.Is, ast.IsNot) and type(left) is not Library:
                if type(left) is not Tensor or left.certain:
                    return _ARITHMETIC[op](left, None)
        return self.tensors.cut("discrete", node, left) if type(left) is Tensor and left.certain else Tensor()

    def _boolean(self, node: ast.BoolOp) -> Value:
        decisive, open_ones = isinstance(node.op, ast.Or), list[Value]()
        for part in node.values:
            value = self.evaluate(part)
            if truth(value) is decisive:
                return self.state.unknown(node, value, *open_ones) if open_ones and type(value) is not bool else value
            if truth(value) is None:
                open_ones.append(value)
        return self.state.unknown(node, value, *open_ones) if open_ones else value

    def _choice(self, node: ast.IfExp) -> Value:
        known = truth(self.evaluate(node.test))
        if known is not None:
            return self.evaluate(node.body if known else node.orelse)
        return self.either(node.test, (lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)))

    def _slice(self, node: ast.Slice) -> Value:
        bounds = [part and self.evaluate(part) for part in (node.lower, node.upper, node.step)]
        return slice(*bounds) if all(b is None or type(b) is int for b in bounds) and bounds[2] != 0 else ...

    def _subscript(self, node: ast.Subscript) -> Value:
        source, key = self.evaluate(node.value), self.evaluate(node.slice)
        if type(source) is Tensor and source.certain:
            keys = key.items if type(key) is Items and key.kind == "tuple" else (key,)
            basic = all(k is ... or type(k) in (int, slice) or (type(k) is Tensor and k.is_index) for k in keys)
            return self.tensors.compute("select" if basic else "__getitem__", node, [source])
        if type(source) is Instance:
            return self.call(self.attribute(source, "__getitem__", node, True), node, [key], {})
        return self.containers.item(source, key, node)

    def spread(self, nodes: list[ast.expr]) -> tuple[list[Value], bool]:
        """The values of a list of expressions with stars in it, and whether their number is known."""
        values, exact = [], True
        for node in nodes:
            if type(node) is ast.Starred:
                members, whole = self.containers.members(self.evaluate(node.value), node)
                values += members
                exact &= whole
            else:
                values.append(self.evaluate(node))
        return values, exact

    def _display(self, node: ast.Tuple | ast.List) -> Value:
        values, exact = self.spread(node.elts)
        return Items("tuple" if type(node) is ast.Tuple else "list", tuple(values), exact)

    def _dict(self, node: ast.Dict) -> Value:
        keys = [self.evaluate(key) if key else Tensor() for key in node.keys]
        return self._mapping(keys, [self.evaluate(value) for value in node.values], True)

    def _mapping(self, keys: list[Value], values: list[Value], exact: bool) -> Items:
        box = Items("dict", tuple(values), exact, tuple(keys))
        if any(type(key) not in CONSTANTS for key in keys):
            self.containers.scramble(box)
        return box

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> Value:
        outer, results, exact = self.scope, list[Value](), True
        element = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
        filtered = False

        def run(depth: int) -> None:
            nonlocal exact, filtered
            if depth == len(node.generators):
                results.append(self.evaluate(element))
                return
            loop = node.generators[depth]
            members, whole = self.containers.members(self.evaluate(loop.iter), loop.iter)
            exact &= whole
            for member in members:
                self.assign(loop.target, member)
                tests = [truth(self.evaluate(test)) for test in loop.ifs]
                filtered |= None in tests
                if False not in tests:
                    run(depth + 1)

        self.scope = Namespace(outer.path, {}, outer)
        try:
            run(0)
        finally:
            self.scope = outer
        if isinstance(node, ast.DictComp):
            box = self._mapping([pair.items[0] for pair in results], [pair.items[1] for pair in results], exact)
        else:
            box = Items("list", tuple(results), exact)
        if filtered:
            self.containers.scramble(box)
        return box

    def _lambda(self, node: ast.Lambda) -> Value:
        return UserFunction(node, self.scope, self.state.path)

    def _walrus(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value


def truth(value: Value) -> bool | None:
    if type(value) in CONSTANTS:
        return bool(value)
    if type(value) is Items and (value.items or value.exact):
        return bool(value.items)
    return None
