"""The summands of a loss that have no graph, by the traced calls that add them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.queries import spelling
from gradwhy.queries.cuts import Cut, Cuts
from gradwhy.source.resolver import origin_at
from gradwhy.source.stacks import divergence
from gradwhy.source.syntax import is_literal, last_name, targets_of
from gradwhy.trace.calls import Call, Value
from gradwhy.trace.places import Frame


class Constant(NamedTuple):
    sum: Call
    position: int
    value: Value | None  # None for a number that Python has computed
    operand: ast.expr | None  # as the sum spells it
    cuts: list[Cut]  # that it comes from


def constants_of(call: Call, cuts: Cuts) -> Iterator[Constant]:
    """Those among the operands of one sum, or of one stack."""
    positions = [at for at, value in enumerate(call.inputs) if _is_constant(value)]
    has_a_number = call.takes_numbers and len(call.inputs) == 1 and call.name != "stack"
    operands = spelling.operands_of(cuts.source, call) if positions or has_a_number else []
    for at in positions:
        value = call.inputs[at]
        spelled = _number_among(operands, call, cuts) if value.shape is None else next(iter(operands[at:]), None)
        yield Constant(call, at, value, spelled, list(cuts.behind([value])))
    if has_a_number and (number := _number_among(operands, call, cuts) or _summed_whole(call, cuts)):
        file = cuts.source.file(call.site.frame.file)
        # A running total starts as a number, and the source cannot tell that from its later values.
        if not is_literal(number) and ast.unparse(number) not in map(
            ast.unparse, targets_of(file.statement_of(number))
        ):
            found = list(cuts.behind_expression(origin_at(cuts.source, call.site.stack, number)))
            yield Constant(call, 1, None, number if operands else None, found)


def _is_constant(value: Value) -> bool:
    """Whether it has no graph, or only that of a number which was given `requires_grad=True` again."""
    for _ in range(3):
        attached = [one for one in value.inputs if one.is_attached] if value.has_graph else []
        value = attached[0] if len(attached) == 1 else value
    leaf = value.leaf
    return not value.is_attached or (leaf is not None and not leaf.is_weight and leaf.shape in ((), (1,)))


def _number_among(operands: list[ast.expr], call: Call, cuts: Cuts) -> ast.expr | None:
    """Python swaps the operands of `number + tensor`, so only the source tells which is which."""

    def has_a_graph(operand: ast.expr) -> bool:
        start = origin_at(cuts.source, call.site.stack, operand)
        return any(result.value.has_graph for result in cuts.results_behind([start]))

    numbers = list(filter(is_literal, operands)) or [one for one in operands if not has_a_graph(one)]
    return numbers[0] if len(numbers) == 1 else None


def _summed_whole(call: Call, cuts: Cuts) -> ast.expr | None:
    """What Python's `sum` is given. With a condition, some of its items may be mere metrics."""
    node = spelling.expression_of(cuts.source, call)
    if not isinstance(node, ast.Call) or last_name(node) != "sum" or len(node.args) != 1:
        return None
    return None if any(loop.ifs for loop in getattr(node.args[0], "generators", ())) else node.args[0]


def making_of(constant: Constant, cuts: Cuts) -> Frame:
    """The expression that gives a constant its value, in the function that adds it if there is one."""
    value = constant.value or next((cut.value for cut in constant.cuts), None)
    made = value.call.site.stack if value and value.call else ()
    if value is None or value.call is None or not made:
        return constant.sum.site.frame
    depth = divergence(made, constant.sum.site.stack)
    return made[depth] if depth < len(made) - 1 else spelling.frame_of(cuts.source, value.call)
