"""What following a program's source shows about its graphs. Only what holds on the followed path is recorded."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    path: str
    node: ast.AST
    caller: Point | None


class Round(NamedTuple):
    """One iteration of one execution of a loop."""

    loop: int
    began: int
    is_long: bool  # as far as is known, the loop runs many times
    is_exact: bool  # every one of its rounds is followed
    per_network: bool  # its rounds are parts of one step


class Kept(NamedTuple):
    """An assignment, or a filling of a container."""

    at: Point
    target: ast.expr
    time: int
    structure: str
    fills: bool

    @property
    def variable(self) -> str:
        node = self.target
        while isinstance(node, ast.Subscript | ast.Starred):
            node = node.value
        return ast.unparse(node)


class SymbolicCut(NamedTuple):
    at: Point
    kind: str


@dataclass(eq=False)
class Action:
    """A backward pass, an update or an in-place write."""

    kind: str
    at: Point
    time: int
    rounds: tuple[Round, ...]
    guards: frozenset[tuple[ast.AST, int]]  # the arms of undecided tests that it stands under
    repeats: bool  # none of them may hold in one round only
    updates: int  # before it
    retains: bool = False


class Op:
    """A node of a graph. One that is not `sure` stands for a value that may have a graph."""

    saves = is_leaf = adds = scales = is_data = False
    maybe: tuple[Op, ...] = ()  # what it may have been computed from
    kept: tuple[Kept, ...] = ()
    entered_by: Action | None = None
    spoiled_by: Action | None = None
    cut: SymbolicCut | None = None  # of a leaf that was made from a severed value
    has_gradient = is_root = escaped = views_leaf = False
    is_handled = True  # False for a layer with which the program does nothing but call it
    touched = 0  # by how many passes, possibly

    def __init__(self, at: Point, inputs: tuple[Op, ...], sure: bool, time: int, rounds: tuple[Round, ...]) -> None:
        self.at, self.inputs, self.sure, self.time, self.rounds = at, inputs, sure, time, rounds


def ancestry(start: Op, possible: bool = False) -> list[Op]:
    """An operation and all that it was, or with `possible` may have been, computed from."""
    seen, found = {start}, [start]
    for op in found:
        for source in (*op.inputs, *op.maybe) if possible else op.inputs:
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found
