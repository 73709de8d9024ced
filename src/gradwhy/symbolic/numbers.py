"""Arithmetic and comparisons on constants, on the counters of loops, and on the values of options."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from gradwhy.model.proofs import Point
from gradwhy.symbolic.graph import Round
from gradwhy.symbolic.values import CONSTANTS, Choice, Constant, Tensor, Value, Varying, plain

NEVER = 1 << 60
SOMETIME = NEVER - 1  # for a counter whose stride is not known
ANOTHER = "\0"  # a text that equals none in the program
_LARGEST = 1 << 40
_LONGEST_SEARCH = 1000

_Operator = Callable[[Any, Any], Any]
_ARITHMETIC: dict[type, _Operator] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
}  # fmt: skip
_COMPARISONS: dict[type, _Operator] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip
NUMBERS = frozenset({int, float, bool, Varying})


def some_index() -> Tensor:
    index = Tensor()
    index.is_index = True
    return index


def murky(value: Tensor | None = None) -> Tensor:
    value = value or Tensor()
    value.is_murky = True
    return value


def some_size(at: Point) -> Tensor:
    size = some_index()
    size.size_at = near(at)
    return size


def near(at: Point) -> Point:
    """A place with its own caller only."""
    return at._replace(caller=at.caller and at.caller._replace(caller=None))


def compare_sizes(op: type, left: Value, right: Value) -> bool | None:
    """A size is at least 1, and sooner or later it is what it was when the same call last asked."""
    ours, theirs = (one.size_at if type(one) is Tensor else None for one in (left, right))
    test = _COMPARISONS.get(op)
    if test is not None and ours is not None and ours == theirs:
        return bool(test(1, 1))
    bound = plain(right if ours else left)
    if test is not None and (ours or theirs) and type(bound) is int and bound < 0 + (op is not ast.Eq):
        return bool(test(1, bound) if ours else test(bound, 1))
    return None


def current(value: Varying) -> Value:
    """The value itself while its rounds last. Rounds may have been passed over since."""
    for made in value.strides:
        if not made.is_running:
            return murky(some_index() if type(value.value) is int else Tensor())
    return value


def calculate(op: type, left: Value, right: Value) -> Value:
    """For two numbers."""
    if op not in _ARITHMETIC:
        return Tensor()
    a = left.value if type(left) is Varying else left
    b = right.value if type(right) is Varying else right
    assert isinstance(a, int | float) and isinstance(b, int | float)
    if not (abs(a) < _LARGEST and abs(b) < (64 if op is ast.Pow else _LARGEST)):
        return Tensor()
    try:
        result = _ARITHMETIC[op](a, b)
    except ArithmeticError:
        return Tensor()
    if not isinstance(result, int | float):
        return Tensor()
    if type(left) is not Varying and type(right) is not Varying:
        return result
    moving = _moved(op, left, right, result)
    if moving is not None:
        return moving
    counters = [one for one in (left, right) if type(one) is Varying]
    if any(current(one) is not one for one in counters):
        return murky(some_index() if type(result) is int else Tensor())
    rough = Varying(result, {made: 1.0 for one in counters for made in one.strides})
    rough.is_rough = True
    return rough


def _moved(op: type, left: Value, right: Value, result: float) -> Varying | None:
    ours, theirs = _strides(left), _strides(right)
    if ours is None or theirs is None:
        return None
    if op is ast.Add or op is ast.Sub:
        sign = 1 if op is ast.Add else -1
        return Varying(result, {made: ours.get(made, 0) + sign * theirs.get(made, 0) for made in ours | theirs})
    if op is ast.Mult and isinstance(factor := right if ours else left, int | float):
        return Varying(result, {made: stride * factor for made, stride in (ours or theirs).items()})
    if op is ast.Div and isinstance(right, int | float):
        return Varying(result, {made: stride / right for made, stride in ours.items()})
    if op is ast.Mod and type(right) is int and right > 0 and type(result) is int:
        remainder = Varying(result, ours)
        remainder.modulus = right
        return remainder
    return None


def _strides(value: Value) -> dict[Round, float] | None:
    if type(value) is not Varying:
        return {}
    return (
        None
        if value.modulus or value.is_rough or value.flips is not None or current(value) is not value
        else value.strides
    )


def compare(op: type, left: Value, right: Value) -> Value:
    """For two constants, counters or options; an unknown truth where they cannot be compared."""
    test = _COMPARISONS.get(op)
    if op is ast.Is or op is ast.IsNot:
        if type(left) is Varying or type(right) is Varying:
            return op is ast.IsNot if plain(left) is None or plain(right) is None else Tensor()
        if not any(type(plain(side)) in (type(None), bool) for side in (left, right)):
            return Tensor()
        test = operator.is_ if op is ast.Is else operator.is_not
    if test is None:
        return Tensor()
    if type(left) is Varying or type(right) is Varying:
        return _compare_counter(test, plain(left), plain(right))
    try:
        result = bool(test(plain(left), plain(right)))
    except TypeError:
        return Tensor()
    if type(left) is Choice and type(right) is not Choice:
        return decided(left, result, lambda value: test(value, right), right)
    if type(right) is Choice and type(left) is not Choice:
        return decided(right, result, lambda value: test(left, value), left)
    return result


def decided(choice: Choice, result: bool, test: Callable[[Any], object], *against: Value) -> Choice:
    """The result of a test on an option, with the values that would turn it."""
    if choice.others is not None:
        return Choice(result, choice.option, choice.others)
    others: list[Constant] = []
    for value in choice.option.choices or _near(choice.value, against):
        try:
            if bool(test(value)) is not result:
                others.append(value)
        except TypeError:
            continue
    is_text = isinstance(choice.value, str) or any(isinstance(value, str) for value in against)
    return Choice(result, choice.option, tuple(others if choice.option.choices or is_text else others[:1]))


def _near(value: Constant, against: tuple[Value, ...]) -> list[Constant]:
    if type(value) is bool:
        return [not value]
    texts: list[Constant] = [one for one in against if isinstance(one, str)]
    if texts:
        return [*texts, ANOTHER]
    numbers = [one for one in against if isinstance(one, int | float)]
    return [close for one in numbers for close in (one, one + 1)] if isinstance(value, int | float) else []


def _compare_counter(test: _Operator, left: Value, right: Value) -> Value:
    if type(left) not in NUMBERS or type(right) not in NUMBERS:
        return test is operator.ne if test in (operator.eq, operator.ne) and type(right) in CONSTANTS else Tensor()
    if type(left) is Varying and left.modulus and isinstance(right, int | float):
        counter, bound = current(left), right
    else:
        counter, bound = calculate(ast.Sub, left, right), 0
    if type(counter) is not Varying:
        return murky()
    result = Varying(bool(test(counter.value, bound)), counter.strides)
    result.flips = {made: _first_change(test, counter, stride, bound) for made, stride in counter.strides.items()}
    result.is_rough = counter.is_rough
    return result


def _first_change(test: _Operator, counter: Varying, stride: float, bound: float) -> int:
    value, modulus = counter.value, counter.modulus
    now = test(value, bound)
    if counter.is_rough:
        return 1
    if not stride:
        return SOMETIME
    if modulus:
        likeliest = int((bound - value) % modulus) if stride == 1 and test in (operator.eq, operator.ne) else 0
        rounds = (1, likeliest) if likeliest else range(1, min(modulus, _LONGEST_SEARCH) + 1)
        return next((d for d in rounds if test((value + d * stride) % modulus, bound) != now), NEVER)
    crossing = (bound - value) / stride
    near = (1, math.floor(crossing), math.floor(crossing) + 1) if math.isfinite(crossing) else ()
    return next((d for d in near if d > 0 and test(value + d * stride, bound) != now), NEVER)


def is_among(counter: Varying, numbers: Sequence[Value]) -> Value:
    matches = [compare(ast.Eq, counter, number) for number in numbers]
    known = [match for match in matches if type(match) is Varying and match.flips is not None]
    if not known or len(known) < len(matches):
        return murky()
    found = Varying(any(match.value for match in known), counter.strides)
    found.flips = {made: min((match.flips or {})[made] for match in known) for made in counter.strides}
    found.is_rough = counter.is_rough
    return found


def as_truth(value: Varying) -> Value:
    if value.flips is not None:
        return current(value)
    return _compare_counter(operator.ne, value, 0)


def negated(value: Varying | Choice) -> Value:
    if type(value) is Choice:
        return decided(value, not value.value, operator.not_, 0)
    assert type(value) is Varying
    known = as_truth(value)
    if type(known) is not Varying:
        return known
    opposite = Varying(not known.value, known.strides)
    opposite.flips, opposite.is_rough = known.flips, known.is_rough
    return opposite
