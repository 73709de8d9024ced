"""The summands that have no graph. The graph shows only that a sum had such an operand; the source says which."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.queries.gradient_map.names import stack_of
from gradwhy.queries.gradient_map.sums import Sum, is_plus_or_minus, sums_at, variable_of
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Origin, library_name, origin_at, origins_of
from gradwhy.source.syntax import Comprehension, brief, is_literal, keyword, last_name, targets_of
from gradwhy.source.torch_syntax import REBUILDING, drops_graph
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.measurements import LossDetails, Mention
from gradwhy.trace.places import Frame, Stack


class Constant(NamedTuple):
    name: str
    frame: Frame  # where it is made
    stack: Stack  # of the sum
    expression: Frame | None  # that gives its value


def constants_in(source: Workspace, sums: Sequence[Node], details: LossDetails) -> list[Constant]:
    found: dict[str, Constant] = {}
    for node in sums:
        mentions, stack = details.mentions(node), stack_of(node)
        if None in node.inputs and mentions:
            reader = _Reader(source.file(stack[-1].file), stack, mentions, details)
            for constant in reader.constants():
                found.setdefault(constant.name, constant)
    return list(found.values())


class _Reader:
    def __init__(self, file: SourceFile, stack: Stack, mentions: Sequence[Mention], details: LossDetails) -> None:
        self._file, self._stack, self._mentions, self._details = file, stack, mentions, details

    def constants(self) -> Iterator[Constant]:
        sums = sums_at(self._file, self._stack[-1])
        for node in sums:
            if not self._is_inside_a_term(node, sums):
                for operand in self._operands(node):
                    if (
                        not self._is_number(operand)
                        and self._has_no_graph(operand)
                        and not self._starts_a_total(operand)
                    ):
                        yield self._constant(operand)
                yield from self._items(node) if isinstance(node, ast.Call) else ()

    def _is_number(self, node: ast.expr) -> bool:
        """`1e-8` or `math.log(3)`, which nobody takes for a term."""
        return all(library_name(self._file, part) for part in ast.walk(node) if isinstance(part, ast.Name))

    def _is_inside_a_term(self, node: Sum, sums: list[Sum]) -> bool:
        """Without columns, the `a - b` of `(a - b).pow(2)` is among the sums of its line."""
        around = (outer for outer in self._file.ancestors(node) if isinstance(outer, ast.expr))
        around = (outer for outer in around if not isinstance(outer, ast.Attribute))  # the call of a method counts
        weighing = (ast.Mult, ast.Div, ast.USub)
        return len(sums) > 1 and any(o not in sums and not isinstance(getattr(o, "op", None), weighing) for o in around)

    def _operands(self, node: Sum) -> Iterator[ast.expr]:
        if isinstance(node, ast.Call):
            pending = [item for given in node.args if isinstance(given, ast.List | ast.Tuple) for item in given.elts]
        else:
            pending = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.target, node.value]
        for operand in pending:
            if isinstance(operand, ast.BinOp) and is_plus_or_minus(operand):
                pending += [operand.left, operand.right]
            else:
                yield operand

    def _items(self, call: ast.Call) -> Iterator[Constant]:
        """Those of a container that is summed whole."""
        given = call.args[0] if call.args else None
        while given is not None and not variable_of(given):
            if isinstance(given, Comprehension):
                given = None if given.generators[0].ifs else given.generators[0].iter
            elif isinstance(given, ast.Call):
                given = given.args[0] if given.args else getattr(given.func, "value", None)
            else:
                return
        variable = ".".join((given and variable_of(given)) or ())
        items = [mention for mention in self._mentions if mention.variable == variable and mention.key is not None]
        if given is not None and any(item.result is not None for item in items):
            yield from (self._item(given, item) for item in items if item.result is None)

    def _item(self, container: ast.expr, item: Mention) -> Constant:
        value = next(self._values_at(self._origin(container), item.key), None)
        if value is not None and isinstance(item.key, int) and variable_of(value.node):
            return self._constant(value.node, value)
        name = item.key if isinstance(item.key, str) else f"{item.variable}[{item.key}]"
        frame = value.file.frame_of(value.node) if value else None
        return Constant(name, frame or self._stack[-1], self._stack, frame)

    def _values_at(self, container: Origin, key: object) -> Iterator[Origin]:
        """The expressions that fill one place of a container: by the flow of values, or else the only one that can."""
        pending = [container]
        for origin in pending:
            if value := _filling(origin.file, origin.node, key):
                yield origin.back(value)
            elif isinstance(origin.node, ast.List | ast.Tuple) and isinstance(key, int):
                yield from (origin.back(item) for item in origin.node.elts[key : key + 1])
            elif len(pending) < 32:
                pending += origins_of(origin)
        files = self._file.workspace.files if isinstance(key, str) else []
        fillings = ((file, _filling(file, node, key)) for file in files for node in file.parents)
        computed = [Origin(file, value, ()) for file, value in fillings if value and not is_literal(value)]
        yield from computed if len(computed) == 1 else ()

    def _held(self, node: ast.expr) -> Mention | None:
        key = node.slice.value if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) else None
        variable = variable_of(node if key is None else node.value)  # type: ignore[attr-defined]
        wanted = ".".join(variable or ()), key
        return next((mention for mention in self._mentions if (mention.variable, mention.key) == wanted), None)

    def _has_no_graph(self, node: ast.expr) -> bool:
        if held := self._held(node):
            return held.result is None
        if drops_graph(node) or is_literal(node):
            return True
        if isinstance(node, ast.BinOp):
            return self._has_no_graph(node.left) and self._has_no_graph(node.right)
        if isinstance(node, ast.UnaryOp):
            return self._has_no_graph(node.operand)
        if isinstance(node, ast.Call) and self._stack[-1].span is not None:
            parts = (self._held(part) for part in ast.walk(node) if isinstance(part, ast.expr))
            return not self._details.made_within(self._file.frame_of(node)) and (
                _ends_in_a_cut(node) or all(held.result is None for held in filter(None, parts))
            )
        return False

    def _starts_a_total(self, node: ast.expr) -> bool:
        held, targets = self._held(node), targets_of(self._file.statement_of(node))
        return held is not None and held.is_zero and any(ast.unparse(node) == ast.unparse(one) for one in targets)

    def _unweighted(self, node: ast.expr) -> ast.expr:
        """The factor that is the term: a tensor rather than a number, and else the last."""
        if isinstance(node, ast.UnaryOp):
            return self._unweighted(node.operand)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            factors = [node.left] if isinstance(node.op, ast.Div) else [node.right, node.left]
            return max(map(self._unweighted, factors), key=self._likelihood)
        receiver = node.func if isinstance(node, ast.Call) and not node.args else node
        if isinstance(receiver, ast.Attribute) and not self._held(node) and self._held(receiver.value):
            return receiver.value  # `penalty.item()`
        return node

    def _likelihood(self, node: ast.expr) -> tuple[bool, ...]:
        held = self._held(node)
        return not is_literal(node), held is None or held.is_tensor, isinstance(node, ast.Name)

    def _origin(self, node: ast.expr) -> Origin:
        return origin_at(self._file.workspace, self._stack, node)

    def _constant(self, operand: ast.expr, origin: Origin | None = None) -> Constant:
        node = self._unweighted(operand)
        held, origin = self._held(node), origin or self._origin(node)
        twins = (other for other in self._mentions if held and other.identity == held.identity)
        key = next((other.key for other in twins if isinstance(other.key, str)), None)
        definition = next(origins_of(origin.back(node)), None) if isinstance(node, ast.Name) else None
        made = definition if definition and definition.node in definition.file.parents else origin.back(node)
        expression = origin.file.frame_of(operand)
        return Constant(key or brief(node, 40), made.file.frame_of(made.node), self._stack, expression)


def _ends_in_a_cut(call: ast.Call) -> bool:
    """Whether a call that made no node dropped the graph of its operand, and did not just hand it on."""
    receiver: ast.expr = call
    while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute) and not drops_graph(receiver):
        receiver = receiver.func.value
    return drops_graph(receiver) or last_name(call) in REBUILDING


def _filling(file: SourceFile, node: ast.AST, key: object) -> ast.expr | None:
    """The value for a key, if a node is a dict that has it, or what is assigned to it."""
    if isinstance(node, ast.Dict):
        return next((item for at, item in zip(node.keys, node.values, strict=True) if _is_key(at, key)), None)
    if isinstance(node, ast.Call) and last_name(node) == "dict":
        return keyword(node, str(key))
    statement = file.parents.get(node)
    if isinstance(statement, ast.Assign) and node is statement.value:
        if any(isinstance(target, ast.Subscript) and _is_key(target.slice, key) for target in statement.targets):
            return statement.value
    return None


def _is_key(node: ast.AST | None, key: object) -> bool:
    return isinstance(node, ast.Constant) and node.value == key
