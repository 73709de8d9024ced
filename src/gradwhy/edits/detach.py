"""Edits that take a tensor's history away: where it is used, or where it is made."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from gradwhy.edits.containers import stored_parts
from gradwhy.edits.ideas import Ideas, Spelling, spelled
from gradwhy.model.evidence import Role
from gradwhy.model.repairs import Edit
from gradwhy.operations import OPERATIONS, Gives, giving
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import (
    arguments_of,
    callees,
    class_called,
    feeding,
    is_shared,
    operands,
    stores_at,
    stores_in,
)
from gradwhy.source.stacks import call_at, divergence, statements_on
from gradwhy.source.syntax import brief, is_simple, last_name, without_subscripts
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Stack

_MOST_SPELLINGS = 5
_TAKE_LISTS = giving(Gives.JOINED) | {"zip", "enumerate", "sum"}

ADVANTAGE = "it only weights a log-probability, as an advantage does"
ONLY_IF_CONSTANT = "if this loss should not train what computed it"


def names_bound_on(source: Workspace, stack: Stack) -> set[str]:
    """The names that the value of a call gets on its way out, as `y` in `forward` and `out` in the loop."""
    return {last_name(store.variable) for frame in stack for store in stores_at(source, frame)} - {"_"}


def names_on_the_way(source: Workspace, names: set[str], made: Stack, stack: Stack) -> set[str]:
    """These names of a tensor, and those of the parameters that it is given to by the calls on a stack."""
    running = (node for frame in made for node in source.file(frame.file).expressions_at(frame))
    names, making = set(names), {node for node in running if isinstance(node, ast.Call | ast.BinOp)}
    for outer, inner in pairwise(stack):
        file, call, statement = source.file(inner.file), call_at(source, outer), source.statement_at(inner)
        if call is not None and statement is not None and isinstance(function := file.scope_of(statement), Function):
            given = arguments_of(file, function, call).items()
            names |= {name for name, value in given if value in making or unparse(value) in names}
    return names


def variables_of(expression: str | None) -> set[str]:
    """The last name of `self.outputs[2]`, as the source would have it."""
    return set(re.findall(r"(\w+)(?:\[[^\]]*\])*$", expression or ""))


def detached_uses(source: Workspace, names: set[str], stack: Stack) -> Iterator[Spelling]:
    """Ways to detach these variables in the statements that feed the calls on a stack, outermost first."""
    return islice(_detached_uses(source, names, stack), _MOST_SPELLINGS)


def _detached_uses(source: Workspace, names: set[str], stack: Stack) -> Iterator[Spelling]:
    for file, last in reversed(list(statements_on(source, stack))):
        uses = [
            use
            for statement in feeding(file, last, names)
            for use in operands(file, statement)
            if last_name(without_subscripts(use)) in names and last_name(file.parents[use]) != "backward"
        ]
        by_text: dict[str, list[ast.expr]] = {}
        for use in uses:
            by_text.setdefault(unparse(use), []).append(use)
        groups = [*by_text.values(), *([use] for same in by_text.values() if len(same) > 1 for use in same)]
        for at, group in enumerate(([uses] if len(by_text) > 1 else []) + groups):
            what = " and ".join(dict.fromkeys(f"`{brief(use)}`" for use in group))
            lines = sorted({use.lineno for use in group})
            where = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
            changes = [edit for use in group for edit in edits.call_on(file, use, "detach()")]
            is_one_tensor = len(by_text) == len({last_name(without_subscripts(use)) for use in uses})
            is_sure = not at and is_one_tensor and all(is_used_as_a_tensor(file, use) for use in group)
            yield Spelling(f"detach {what} on {where}", changes, not is_sure)


def is_used_as_a_tensor(file: SourceFile, use: ast.expr) -> bool:
    user = file.parents[use]
    if isinstance(user, ast.keyword):
        user = file.parents[user]
    if isinstance(user, ast.Attribute):
        return user.attr in OPERATIONS
    if isinstance(user, ast.List | ast.Tuple):
        return last_name(file.parents[user]) in giving(Gives.JOINED)
    is_argument = isinstance(user, ast.Call) and last_name(user) not in _TAKE_LISTS
    return is_argument or isinstance(user, ast.BinOp | ast.UnaryOp | ast.AugAssign)


def detached_from_loss(
    source: Workspace, idea: str, made: Stack, holder: str | None, role: Role, *stacks: Stack
) -> Ideas:
    """Candidates that take a tensor, which another loss owns, out of the loss that these stacks lead to."""
    ways: list[Spelling] = []
    for stack in dict.fromkeys(stacks):
        shared = divergence(made, stack)  # these calls have bound nothing yet
        names = names_bound_on(source, made[shared:]) | variables_of(holder)
        names = names_on_the_way(source, names, made[max(0, shared - 1) :], stack)  # a line may be two calls
        ways += detached_uses(source, names, stack)
    when, grounds = "" if role.is_constant else ONLY_IF_CONSTANT, ADVANTAGE * role.is_advantage
    yield from spelled(idea, sorted(ways, key=lambda way: way.is_guess), "that loss then stops at it", when, grounds)


def under_no_grad(file: SourceFile, *statements: ast.stmt) -> list[Edit]:
    name, imports = edits.torch_name(file, "no_grad")
    return [edits.enclose(file, statements, f"with {name}():"), *imports]


def detached_at_source(source: Workspace, stack: Stack, tensor: str | None = None) -> Iterator[Spelling]:
    """Ways to give the result of a call no graph, outermost first. `tensor` is a variable known to hold just one."""
    for frame in stack:
        file = source.file(frame.file)
        statement = file.statement_at(frame)
        if statement is None or not is_simple(statement):
            continue
        stores = stores_in(file, statement)
        is_risky = is_shared(file, statement) or _runs_more(source, frame)
        values: list[ast.expr | None] = [store.value for store in stores] or [getattr(statement, "value", None)]
        parts = (part for value in values if value for part in stored_parts(file, value))
        unpacked = len(stores) > 1 or (isinstance(statement, ast.Expr) and not stores)
        for node in dict.fromkeys([*parts, file.expression_at(frame)]) if not unpacked else ():
            is_result = isinstance(node, ast.Call | ast.BinOp | ast.Subscript)
            if node is None or not is_result or isinstance(getattr(node, "ctx", None), ast.Store):
                continue
            if node is not getattr(statement, "value", None) or not isinstance(statement, ast.Expr):
                is_known = any(s.value is node and last_name(s.target) == tensor for s in stores)
                title = f"detach `{brief(node, 40)}` on line {node.lineno}"
                yield Spelling(title, edits.call_on(file, node, "detach()"), is_risky or not is_known)
        if stores or isinstance(statement, ast.Return):
            yield Spelling(f"run line {statement.lineno} under `no_grad`", under_no_grad(file, statement), is_risky)


def _runs_more(source: Workspace, frame: Frame) -> bool:
    """Whether a call does more than compute a value: it builds an object, or trains."""
    file, call = source.file(frame.file), call_at(source, frame)
    return call is not None and (
        class_called(file, call) is not None or any(runs_backward(function) for _, function in callees(file, call))
    )


def spelled_out(file: SourceFile, statement: ast.AugAssign, suffix: str = "") -> Edit:
    """The edit that writes `x = x + y` for `x += y`."""
    target, value = edits.text_of(file, statement.target), edits.text_of(file, statement.value)
    pattern = unparse(ast.BinOp(ast.Name("a"), statement.op, statement.value))
    operator, plain = pattern.split(" ", 2)[1:]
    value = value if plain == unparse(statement.value) and "\n" not in value else f"({value})"
    return edits.replace(file, statement, f"{target} = {target}{suffix} {operator} {value}")
