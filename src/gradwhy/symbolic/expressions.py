"""Evaluate expressions to symbolic values."""

from __future__ import annotations

import ast
import builtins
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from gradwhy.source.trees import children, unparse
from gradwhy.symbolic import texts
from gradwhy.symbolic.containers import LONGEST, key_of
from gradwhy.symbolic.exits import Leave
from gradwhy.symbolic.layers import PART, children_of
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.numbers import NUMBERS, calculate, current, murky, some_index
from gradwhy.symbolic.options import Options
from gradwhy.symbolic.tensors import DIFFERENTIABLE, Facts
from gradwhy.symbolic.torch_calls import TorchCalls
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Absent,
    Choice,
    Entries,
    Import,
    Invocation,
    Items,
    Library,
    Namespace,
    Object,
    Series,
    Tensor,
    Value,
    Varying,
    library,
    plain,
)

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.MatMult: "matmul"}
_FACTS: dict[type, Facts] = {kind: DIFFERENTIABLE[name] for kind, name in OPERATORS.items()}
_EXPRESSIONS = ast.expr.__subclasses__()
_BUILTINS = frozenset(dir(builtins)) | {"exit", "quit"}


class Expressions(Machine):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.torch = TorchCalls(self)
        self.handlers: dict[type, Callable[[Any], Value]] = dict.fromkeys(_EXPRESSIONS, self._other)
        self.handlers |= {
            ast.Name: self._name, ast.BinOp: self._binary, ast.Constant: self._constant, ast.Subscript: self._subscript,
            ast.Tuple: self._tuple, ast.List: self._list, ast.Set: self._list, ast.Dict: self._dict,
            ast.NamedExpr: self._walrus, ast.Slice: self._slice, ast.JoinedStr: self._text,
        }  # fmt: skip

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...

    def evaluate(self, node: ast.expr) -> Value:
        return self.handlers[type(node)](node)

    def _other(self, node: ast.expr) -> Value:
        inner = [self.evaluate(child) for child in children(node) if isinstance(child, ast.expr)]
        return self.state.unknown(node, *inner)

    def _text(self, node: ast.JoinedStr) -> Value:
        pieces = []
        for part in node.values:
            inner = self.evaluate(part.value if isinstance(part, ast.FormattedValue) else part)
            is_plain = not isinstance(part, ast.FormattedValue) or (part.format_spec is None and part.conversion < 0)
            pieces.append(texts.spelled(inner) if is_plain else None)
        return texts.joined(pieces)

    def _constant(self, node: ast.Constant) -> Value:
        value = node.value
        return value if type(value) in CONSTANTS or value is ... else Tensor()  # type: ignore[return-value]

    def _name(self, node: ast.Name) -> Value:
        name = node.id
        scope: Namespace | None = self.state.scope
        while scope is not None:
            if name in scope.names:
                value = scope.names[name]
                if type(value) is Import:
                    value = scope.names[name] = self.resolve(value)
                return value
            scope = scope.outer
        return library(name) if name in _BUILTINS else self.state.unknown(node)

    def _binary(self, node: ast.BinOp) -> Value:
        left, right, handlers = node.left, node.right, self.handlers
        return self.combine(type(node.op), node, handlers[type(left)](left), handlers[type(right)](right))

    def combine(self, op: type, node: ast.AST, left: Value, right: Value) -> Value:
        if type(left) is Choice:
            left = left.value
        if type(right) is Choice:
            right = right.value
        if type(left) is Tensor:
            if type(right) is Tensor:
                if op in _FACTS and not left.is_index:
                    return self.tensors.apply(_FACTS[op], node, [left, right], False)
                return self._on_tensors(op, node, [left, right], left.is_index and right.is_index)
            if type(right) in NUMBERS:
                return self._on_tensors(op, node, [left], left.is_index)
        elif type(left) in NUMBERS:
            if type(right) is Tensor:
                return self._on_tensors(op, node, [Tensor(), right], right.is_index)
            if type(right) in NUMBERS:
                return calculate(op, left, right)
        if type(left) is str or type(right) is str:
            return texts.combined(op, left, right)
        if type(left) is Items and type(right) is Items and op is ast.Add:
            return self.containers.joined(left, right)
        box, count = (left, right) if type(left) is Items else (right, left)
        if type(box) is Items and op is ast.Mult:
            is_small = type(count) is int and count * len(box.items) <= LONGEST
            repeated = self.containers.new_list(box.items * (count if type(count) is int and is_small else 2), box)
            repeated.kind = box.kind
            if not is_small and repeated.exact:
                repeated.exact, repeated.is_sampled = False, True
            return repeated
        if (type(left) is Items and op is ast.Add) or (type(right) is Items and op is ast.Add):
            if (type(left) is Tensor and not left.certain) or (type(right) is Tensor and not right.certain):
                return self.containers.joined(self.listed(left, node), self.listed(right, node))
        for value in (left, right):
            if type(value) is not Tensor:  # it may have operators of its own
                self.doubt.forget(value, tensors=False)
        return self.state.derived(node, left, right)

    def _on_tensors(self, op: type, node: ast.AST, operands: list[Tensor], is_index: bool) -> Tensor:
        if is_index and op is not ast.Div:
            return murky(some_index()) if any(one.is_murky for one in operands) else some_index()
        facts = _FACTS.get(op)
        if facts is not None:
            return self.tensors.apply(facts, node, operands, False)
        result = self.state.derived(node, *operands)
        result.cuts = operands[0].cuts if result.op is None else ()
        return result

    def _slice(self, node: ast.Slice) -> Value:
        # As three `Value`s, they would take mypy minutes to match with the overloads of `slice`.
        bounds: list[Any] = [part and plain(self.evaluate(part)) for part in (node.lower, node.upper, node.step)]
        is_known = all(bound is None or type(bound) is int for bound in bounds)
        return slice(*bounds) if is_known and bounds[2] != 0 else ...

    def _subscript(self, node: ast.Subscript) -> Value:
        source, key, handlers = node.value, node.slice, self.handlers
        member = self.item(handlers[type(source)](source), handlers[type(key)](key), node)
        if type(member) is Tensor and (any(map(_takes_one, key.elts)) if type(key) is ast.Tuple else _takes_one(key)):
            member.is_thin = True
        return member

    def item(self, source: Value, key: Value, node: ast.AST) -> Value:
        if type(source) is Tensor:
            if source.certain:
                return self.torch.tensor_calls.index(source, key, node)
            if type(plain(key)) is str:
                return self.torch.tensor_calls.field(source, f"[{plain(key)}]", node, source.axes)
            member = self.containers.any_member(source, node)
            if type(member) is Tensor and type(key) is Tensor and member.op is None:
                member.cuts = member.cuts or key.cuts
            return member
        if type(source) is Items:
            return self.containers.item(source, key, node)
        if type(source) is Entries:
            return self.entry(source, key, node)
        if type(source) is Object:
            return self._member_of(source, key, node)
        if type(source) is Series and source.holds is not None:
            return source.member(0, Tensor()) if type(plain(key)) is not slice and key is not ... else source
        text = plain(source)
        if type(text) is str and (type(key) is slice or (type(key) is int and -len(text) <= key < len(text))):
            return text[key]
        if type(source) is Library:
            return (
                source if source.top in ("typing", "list", "dict", "tuple") else self._of_a_library(source, key, node)
            )
        return self.state.derived(node, source)

    def _of_a_library(self, source: Library, key: Value, node: ast.AST) -> Value:
        name = self.settled(key, node)
        if source.last == "__dict__":
            return library(f"{source.package}.{name if isinstance(name, str) else 'unnamed'}")
        return Tensor() if source.top in ("sys", "os") else self.state.unknown(node)

    def entry(self, box: Entries, key: Value, node: ast.AST) -> Value:
        self.complete(box, key)
        if type(key) is Choice and key.others is None:
            named = (one for one in key.option.choices or box if one != key.value and one in box)
            self.options.consider(key._replace(others=tuple(one for one in named if isinstance(one, str))), False)
        if box.factory is not None and (known := key_of(key)) is not ABSENT and known not in box and box.exact:
            self.containers.set_entry(box, key, self.call(box.factory, Invocation(node, [])))
        if self.state.trying and box.exact and type(plain(key)) is str and plain(key) not in box:
            raise Leave(ast.Raise)
        return self.containers.entry(box, key, node)

    def complete(self, box: Entries, key: Value) -> None:
        """Modules are followed when they are first used. Where a registry lacks a key, the others may add it."""
        if box.is_shared and key_of(key) not in box:
            self.import_the_rest()

    @abstractmethod
    def import_the_rest(self) -> None: ...

    def _member_of(self, owner: Object, key: Value, node: ast.AST) -> Value:
        method = self.own_attribute(owner, "__getitem__", node)
        if not isinstance(method, Absent):
            return self.call(method, Invocation(node, [key]))
        if owner.kind.endswith("Dict"):
            return self.entry(self.torch.modules.as_mapping(owner), key, node)
        if owner.kind == PART:
            return self.torch.layers.part_of(owner, node)
        if owner.kind not in ("Sequential", "ModuleList", "ParameterList"):
            return self.state.unknown(node, owner)
        member = self.containers.item(children_of(owner), key, node)
        if type(member) is not Items:
            return member
        part = self.torch.layers.new(owner.kind, node)
        call = Invocation(node, [member])
        call.spread = member
        self.torch.layers.initialise(part, call)
        return part

    def spread(self, nodes: list[ast.expr]) -> Items:
        """The values of a list of expressions, some of which may have a star."""
        if ast.Starred not in map(type, nodes):
            return Items("tuple", tuple([self.handlers[type(node)](node) for node in nodes]))
        box = Items("tuple", ())
        for node in nodes:
            if type(node) is ast.Starred:
                box = self.containers.joined(box, self.listed(self.evaluate(node.value), node))
            else:
                box.items += (self.evaluate(node),)
        return box

    def _tuple(self, node: ast.Tuple) -> Value:
        return self.spread(node.elts)

    def _list(self, node: ast.List | ast.Set) -> Value:
        box = self.spread(node.elts)
        box.kind, box.born = "list" if type(node) is ast.List else "set", self.state.tick()
        return box

    def _dict(self, node: ast.Dict) -> Value:
        if None not in node.keys:
            pairs = zip(node.keys, node.values, strict=True)
            return self.containers.new_mapping([(self.evaluate(k), self.evaluate(v)) for k, v in pairs if k])
        box = self.containers.new_mapping()
        for key, value in zip(node.keys, node.values, strict=True):
            more = self.evaluate(value)
            self.containers.update(
                box, more if key is None else self.containers.new_mapping([(self.evaluate(key), more)])
            )
        return box

    def _walrus(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.assign(node.target, value)
        return value

    def number(self, value: Value) -> Value:
        """A counter that was kept from another round has an unknown value."""
        return current(value) if type(value) is Varying else plain(value)


def _takes_one(key: ast.expr) -> bool:
    """As `t : t + 1` does."""
    if type(key) is not ast.Slice or key.lower is None or type(key.upper) is not ast.BinOp:
        return False
    end = key.upper
    return type(end.op) is ast.Add and getattr(end.right, "value", 0) == 1 and unparse(end.left) == unparse(key.lower)
