"""What the user calls the summands that have no graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.queries import calls
from gradwhy.queries.constants import Constant, constants_of, making_of
from gradwhy.queries.cuts import Cut, Cuts
from gradwhy.queries.gradient_map import names
from gradwhy.queries.gradient_map.sums import variable_of
from gradwhy.source.syntax import brief
from gradwhy.trace.calls import Value
from gradwhy.trace.facts import Node
from gradwhy.trace.measurements import LossDetails, Mention
from gradwhy.trace.places import Frame, Stack

_SCALES = ("mul", "div", "neg")


class ConstantTerm(NamedTuple):
    name: str
    frame: Frame  # where it is made
    stack: Stack  # of the sum
    cut: tuple[Cuts, Cut] | None


def constants_in(cuts: Cuts, sums: Sequence[Node], details: LossDetails) -> list[ConstantTerm]:
    """Those that come from a cut, or that have a name. Nobody takes `1e-8` or the start of a total for a term."""
    found: dict[str, ConstantTerm] = {}
    for node in sums:
        for constant in constants_of(node.call, cuts) if node.call and node.call.site.library is None else ():
            mentions = details.mentions(node)
            if constant.cuts or _is_a_variable(constant, mentions):
                frame, cut = making_of(constant, cuts), next(((cuts, cut) for cut in constant.cuts), None)
                name = _name_of(constant, mentions, cuts, frame)
                found.setdefault(name, ConstantTerm(name, frame, constant.sum.site.stack, cut))
    return list(found.values())


def _is_a_variable(constant: Constant, mentions: Sequence[Mention]) -> bool:
    held = (one for one in mentions if one.value is not None and one.value in _unweighted(constant.value))
    return any(not one.is_zero for one in held)


def _unweighted(value: Value | None) -> Iterator[Value]:
    """A value, and those of which it is a multiple or a copy without the graph."""
    return calls.behind(
        [value] if value else [], lambda one: one.call is not None and (one.call.name in _SCALES or calls.is_cut(one))
    )


def _name_of(constant: Constant, mentions: Sequence[Mention], cuts: Cuts, frame: Frame) -> str:
    for value in (*_unweighted(constant.value), *(cut.value for cut in constant.cuts)):
        if name := names.mentioned([one for one in mentions if one.value is value]):
            made = names.assigned(cuts.source, value.call.site.stack, constant.sum.site.stack) if value.call else None
            if not name.of_container or made:
                return made.text if made and name.of_container else name.text
            return f"{name.text}[{name.position}]"
    node = constant.operand or cuts.source.file(frame.file).expression_at(frame)
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        node = node.right if isinstance(node.op, ast.Mult) and variable_of(node.right) else node.left
    return brief(node, 40) if node else "a constant"
