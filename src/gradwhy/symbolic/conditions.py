"""Evaluate comparisons and tests, and tell what each decision has rested on."""

from __future__ import annotations

import ast
from abc import abstractmethod
from collections.abc import Callable, Sequence

from gradwhy.model.proofs import Point
from gradwhy.symbolic.command_line import constant
from gradwhy.symbolic.containers import key_of
from gradwhy.symbolic.expressions import Expressions
from gradwhy.symbolic.layers import children_of
from gradwhy.symbolic.numbers import (
    NUMBERS,
    as_truth,
    calculate,
    compare,
    compare_sizes,
    decided,
    is_among,
    murky,
    negated,
)
from gradwhy.symbolic.options import Options
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Choice,
    Class,
    Entries,
    Function,
    Items,
    Library,
    Method,
    Native,
    Object,
    Prefixed,
    Series,
    Stepper,
    Tensor,
    Value,
    Varying,
    plain,
)

_COMPARABLE = CONSTANTS | {Varying, Choice}
_ALWAYS_TRUE = (Function, Class, Stepper, Method, Native)
_NAMED_TYPES = ("tuple", "list", "dict", "str", "int", "float", "Tensor")


class Grounds:
    """What a test has looked at."""

    def __init__(self) -> None:
        self.counters: list[Varying] = []
        self.choices: list[Choice] = []
        self.unknowns: list[tuple[Value, bool]] = []  # each with the truth that helps the test to hold


class Conditions(Expressions):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.handlers |= {ast.Compare: self._compare, ast.UnaryOp: self._unary, ast.BoolOp: self._boolean}
        self.handlers[ast.IfExp] = self._choice

    @abstractmethod
    def either(self, test: ast.expr, grounds: Grounds, arms: Sequence[Callable[[], Value]]) -> Value: ...

    def test(self, node: ast.expr, grounds: Grounds, wanted: bool = True) -> bool | None:
        if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
            known = self.test(node.operand, grounds, not wanted)
            return None if known is None else not known
        if type(node) is not ast.BoolOp:
            return self.truth(self.evaluate(node), grounds, wanted)
        decisive, is_open = type(node.op) is ast.Or, False
        for part in node.values:
            known = self.test(part, grounds, wanted)
            if known is decisive:
                return decisive
            is_open |= known is None
        return None if is_open else not decisive

    def truth(self, value: Value, grounds: Grounds, wanted: bool = True) -> bool | None:
        if type(value) in CONSTANTS:
            return bool(value)
        if type(value) is Choice:
            grounds.choices.append(decided(value, bool(value.value), bool, 0))
            return bool(value.value)
        if type(value) is Varying:
            value = as_truth(value)
            if type(value) is Varying:
                grounds.counters.append(value)
                return bool(value.value)
        if type(value) is Object and value.kind in ("Sequential", "ModuleList"):
            value = children_of(value)
        if type(value) is Items and (value.items or value.exact):
            return bool(value.items)
        if type(value) is Entries and (len(value) or value.exact):
            return bool(len(value))
        if type(value) is Object and not (value.cls and ABSENT is not value.cls.find("__len__")):
            if not value.kind.endswith("Dict") and not (value.cls and ABSENT is not value.cls.find("__bool__")):
                return True
        if type(value) in _ALWAYS_TRUE or (type(value) is Series and value.over_data):
            return True
        if type(value) is Tensor and value.assumed is not ABSENT:
            return bool(value.assumed)
        grounds.unknowns.append((value, wanted))
        return None

    def consult(self, grounds: Grounds, node: ast.AST, outcome: bool) -> None:
        """A truth that counters or options have decided goes into a value."""
        for choice in grounds.choices:
            self.options.consider(choice, bool(self.state.rounds))
        if grounds.counters:
            self.pacing.watch(grounds.counters, node, outcome, None)

    def _unary(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        if type(node.op) is ast.Not:
            if type(value) is Choice or type(value) is Varying:
                return negated(value)
            known = self.truth(value, Grounds())
            return _unknown_truth(value) if known is None else not known
        value = plain(value)
        if type(node.op) is ast.USub and type(value) in NUMBERS:
            return calculate(ast.Sub, 0, value)
        if type(node.op) is ast.USub:
            return self.tensors.compute("neg", node, [value], False)
        return self.tensors.cut("discrete", node, value, False) if type(node.op) is ast.Invert else value

    def _boolean(self, node: ast.BoolOp) -> Value:
        decisive, open_ones = type(node.op) is ast.Or, list[Value]()
        for part in node.values[:-1]:
            value, grounds = self.evaluate(part), Grounds()
            known = self.truth(value, grounds)
            if known is None:
                open_ones.append(value)
                continue
            if known is decisive and not open_ones:
                return value
            self.consult(grounds, part, known)
            if known is decisive:
                break
        else:
            value = self.evaluate(node.values[-1])
        if not open_ones or plain(value) is decisive:
            return value
        for other in open_ones:
            value = self.doubt.join(value, other, node) if type(plain(value)) is not bool else _unknown_truth(other)
        if type(value) is Tensor:
            value.is_steady = all(type(one) is Tensor and one.is_steady for one in open_ones) and len(node.values) == 2
        return value

    def _choice(self, node: ast.IfExp) -> Value:
        grounds = Grounds()
        known = self.test(node.test, grounds)
        if not all(type(arm) is ast.Constant and type(arm.value) in (str, float) for arm in (node.body, node.orelse)):
            self.consult(grounds, node.test, known is not False)
        elif grounds.counters:
            return Tensor()
        if known is not None:
            return self.evaluate(node.body if known else node.orelse)
        return self.either(node.test, grounds, (lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)))

    def _compare(self, node: ast.Compare) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.comparators[0])
        result = self._compared(type(node.ops[0]), node, left, right)
        for op, part in zip(node.ops[1:], node.comparators[1:], strict=True):
            grounds = Grounds()
            known = self.truth(result, grounds)
            if not known:
                return result if known is False else Tensor()
            self.consult(grounds, node, True)
            left, right = right, self.evaluate(part)
            result = self._compared(type(op), node, left, right)
        return result

    def _compared(self, op: type, node: ast.AST, left: Value, right: Value) -> Value:
        if type(left) is Tensor and left.assumed is not ABSENT and type(left.assumed) is str:
            left = left.assumed
        if op is ast.In or op is ast.NotIn:
            found = self._contains(right, left)
            if op is ast.In:
                return found
            return (
                negated(found)
                if type(found) is Choice or type(found) is Varying
                else not found
                if type(found) is bool
                else _unknown_truth(found)
            )
        if type(left) in _COMPARABLE and type(right) in _COMPARABLE:
            return compare(op, left, right)
        if (by_size := compare_sizes(op, left, right)) is not None:
            return by_size
        if op in (ast.Is, ast.IsNot, ast.Eq, ast.NotEq) and (is_same := _is_same(left, plain(right), op)) is not None:
            return is_same == (op is ast.Is or op is ast.Eq)
        if op in (ast.Is, ast.IsNot) and self.state.in_a_model and type(right) is bool:
            return op is ast.IsNot  # a model asks so whether something is known to hold
        if type(left) is not Tensor:
            return (
                self.tensors.cut("discrete", node, right, False)
                if type(right) is Tensor and right.certain
                else _unknown_truth(left, right)
            )
        if (op is ast.Is or op is ast.IsNot) and type(right) is Tensor:
            return murky()
        if left.certain and op is not ast.Is and op is not ast.IsNot:
            mask = self.tensors.cut("discrete", node, Items("tuple", (left, right)))
            mask.axes = left.axes
            return mask
        if not left.is_steady or type(plain(right)) not in CONSTANTS:
            return _unknown_truth(left, right)
        left.fields = left.fields or {}
        result = left.fields.setdefault((op, plain(right)), _unknown_truth(left))
        if op is ast.Eq and type(result) is Tensor:
            result.equals = left, constant(plain(right))
        return result

    def _contains(self, box: Value, member: Value) -> Value:
        wanted, box = (
            plain(member),
            plain(box) if not isinstance(plain(member), str) or type(box) is not Choice else box,
        )
        if type(box) is Library and box.name == "sys.argv" and isinstance(wanted, str):
            return self.options.flag(wanted)
        if type(box) is Choice and isinstance(box.value, str) and isinstance(wanted, str):
            return decided(box, wanted in box.value, lambda other: wanted in str(other), wanted)
        if isinstance(wanted, str) and isinstance(box, str | Prefixed):
            return wanted in box if isinstance(box, str) else wanted in box.start or Tensor()
        if type(box) is Object and box.kind.endswith("Dict"):
            box = self.torch.modules.as_mapping(box)
        if type(box) is Entries:
            self.complete(box, member)
        if type(member) is Varying:
            return is_among(member, box.items) if type(box) is Items and box.exact else murky()
        key = key_of(member)
        if key is ABSENT or not (type(box) is Entries or type(box) is Items):
            return _unknown_truth(member, box)
        keys = list(box) if isinstance(box, Entries) else [key_of(part) for part in box.items]
        if key not in keys and (not box.exact or (isinstance(key, Point) and keys) or ABSENT in keys):
            return Tensor()
        if type(member) is Choice:
            return decided(member, key in keys, keys.__contains__, *(one for one in keys if isinstance(one, str)))
        return key in keys


def _unknown_truth(*sources: Value) -> Tensor:
    truth = Tensor()
    truth.is_murky = any(type(one) is Tensor and (one.is_murky or one.gradient_of is not None) for one in sources)
    truth.is_steady = all(type(plain(one)) in CONSTANTS or (type(one) is Tensor and one.is_steady) for one in sources)
    return truth


def _is_same(left: Value, right: Value, op: type) -> bool | None:
    """Whether two values that are not both constants are one; None where that is not known."""
    if left is None:
        left, right = right, left
    if type(left) is Tensor:
        if right is not None or (op in (ast.Eq, ast.NotEq) and left.certain):
            return True if left is right and op in (ast.Is, ast.IsNot) else None
        if left.no_gradient_of:
            return True
        is_a_tensor = (left.certain and (not left.gradient_of or left.gradient_of.has_gradient)) or (
            left.op is not None and left.op.sure
        )
        return False if is_a_tensor or left.is_index else None
    if type(right) is Tensor or (right is None and type(left) is Library):
        return None
    if type(left) is Library and type(right) is Library:
        is_a_type = all(one.last in _NAMED_TYPES or one.package == "torch.nn" for one in (left, right))
        return left.last == right.last if is_a_type or left is right else None
    if right is None or (type(left) in (Class, Object, Stepper) and op in (ast.Is, ast.IsNot)):
        return left is right
    return left is right if type(left) is Class and type(right) in (Class, Library) else None
