"""From the frames of a call stack to the statements, calls and loops that it is executing."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from gradwhy.source.files import SourceFile, span_of
from gradwhy.source.syntax import beside, last_name, loops_around
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Stack

Located = tuple[SourceFile, ast.stmt]


def statements_on(source: Workspace, stack: Stack) -> Iterator[Located]:
    """The statements that a stack is executing, innermost first."""
    for frame in reversed(stack):
        file = source.file(frame.file)
        if (statement := file.statement_at(frame)) is not None:
            yield file, statement


def innermost(source: Workspace, stack: Stack) -> Located | None:
    return next(statements_on(source, stack), None)


def meeting(source: Workspace, first: Stack, second: Stack) -> tuple[SourceFile, ast.stmt, ast.stmt] | None:
    """The two statements of the innermost function that both stacks go through at different places."""
    depth = divergence(first, second) + 1  # a helper that each calls for itself is no such function
    return _meeting(source, first[:depth], second[:depth]) or _meeting(source, first, second)


def _meeting(source: Workspace, first: Stack, second: Stack) -> tuple[SourceFile, ast.stmt, ast.stmt] | None:
    for file, one in statements_on(source, first):
        for other_file, other in statements_on(source, second):
            if other_file is file and one is not other and file.scope_of(one) is file.scope_of(other):
                return file, one, other
    return None


def beside_on(stack: Stack, file: SourceFile, other: ast.stmt) -> ast.stmt | None:
    """The statement in the block of `other` that a stack is executing."""
    running = (statement for its_file, statement in statements_on(file.workspace, stack) if its_file is file)
    return next(filter(None, (beside(file, statement, other) for statement in running)), None)


def loop_on(source: Workspace, stack: Stack) -> tuple[SourceFile, ast.For | ast.While] | None:
    """The innermost loop statement that a stack is inside."""
    for file, statement in statements_on(source, stack):
        for loop in reversed(loops_around(file, statement)):
            if isinstance(loop, ast.For | ast.While):
                return file, loop
    return None


def running_loops(source: Workspace, stack: Stack) -> list[tuple[Stack, ast.AST]]:
    """Every loop that a stack is inside, outermost first, each with the calls that led to it."""
    found: list[tuple[Stack, ast.AST]] = []
    for depth, frame in enumerate(stack):
        file = source.file(frame.file)
        node = file.expression_at(frame) or file.statement_at(frame)
        if node is not None:
            found += [(stack[:depth], loop) for loop in loops_around(file, node)]
    return found


def call_at(source: Workspace, frame: Frame, *names: str) -> ast.Call | None:
    """The call that a frame is executing. Without columns, `names` choose among those on the line."""
    calls = [node for node in source.file(frame.file).expressions_at(frame) if isinstance(node, ast.Call)]
    return next((call for call in calls if last_name(call) in names), calls[0] if calls else None)


def divergence(first: Stack, second: Stack) -> int:
    """How many outer frames two stacks share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def outside_models(stack: Stack, floor: int = 0) -> Frame:
    """The line that calls a network, rather than a line inside its `forward`."""
    for depth in range(floor + 1, len(stack)):
        if stack[depth].function in ("forward", "__call__"):
            return stack[depth - 1]
    return next((frame for frame in reversed(stack) if not frame.function.endswith(("comp>", "expr>"))), stack[-1])


def calls_not_run(source: Workspace, stacks: Iterable[Stack]) -> Iterator[ast.Call]:
    """The backward calls in the program that lie on none of these stacks."""
    ran = {frame[:2] for stack in stacks for frame in stack}
    for file in source.files:
        for node in file.parents:
            if isinstance(node, ast.Call) and last_name(node) in BACKWARD_CALLS:
                if not any((file.path, line) in ran for line in range(node.lineno, span_of(node).end_line + 1)):
                    yield node
