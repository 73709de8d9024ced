"""Where a step ends, and what the variable that it hands on is called there."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise

from gradwhy.model.evidence import calls_to
from gradwhy.queries.reuse import Reuse
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Store, binds, is_visible, reads, stores_at, stores_in
from gradwhy.source.stacks import Located, beside_on, innermost, statements_on
from gradwhy.source.syntax import block_of, calls_in, is_simple, loops_around, outwards
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace

_OPPOSITES: dict[type, type[ast.cmpop]] = {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq, ast.Is: ast.IsNot, ast.IsNot: ast.Is}


def ends_of_step(reuse: Reuse, file: SourceFile, backward: ast.stmt) -> list[ast.stmt]:
    """The statements after which a step is done with its graph, earliest first."""
    block = block_of(file, backward)
    later = block[block.index(backward) :]
    last = [s for s in later if calls_in(s, "step", "backward") and is_simple(s)][-1:] or [backward]
    update = beside_on(calls_to(reuse.update), file, backward)
    if update in later and update is not None and is_simple(update) and update.lineno > last[0].lineno:
        last = [update]
    ends = [s for s in block if not isinstance(s, ast.Return | ast.Continue | ast.Break)][-1:]
    return list(dict.fromkeys([*last, *ends]))


def may_be_emptied(file: SourceFile, backward: ast.stmt, anchor: ast.stmt, name: str) -> bool:
    """Whether a variable may have been set to a number or to None between a pass and the end of `anchor`."""
    scope = file.statements_in(file.scope_of(backward))
    between = (s for s in scope if backward.lineno < s.lineno <= (anchor.end_lineno or anchor.lineno))
    stores = (store for statement in between for store in stores_in(file, statement))
    return any(unparse(store.target) == name and isinstance(store.value, ast.Constant) for store in stores)


def backward_calls(source: Workspace, reuse: Reuse) -> Iterator[Located]:
    """The statements that lead to the pass at fault and run once in each step, innermost first.

    Under a framework there is none: the user's innermost line, such as `trainer.fit()`, runs the whole training.
    """
    stack = calls_to(reuse.needed)
    inside = (calls_to(other) for other in (reuse.made, reuse.used, reuse.stored))
    place = innermost(source, stack)  # without columns, a forward pass on the line of `backward()` seems inside it
    if any(other[: len(stack)] == stack != other for other in inside) and not (place and runs_backward(place[1])):
        return
    for file, statement in statements_on(source, stack):
        yield file, statement
        if loops_around(file, statement):
            return


def blamed_store(source: Workspace, reuse: Reuse) -> Store | None:
    stores = stores_at(source, reuse.cause)
    return next((s for s in stores if unparse(s.variable) == reuse.variable), next(iter(stores), None))


def spellings(reuse: Reuse, file: SourceFile, statement: ast.stmt) -> list[str]:
    """The names of the carrier that are known where a statement stands."""
    return [
        name for name in dict.fromkeys([reuse.subject, reuse.variable]) if name and is_visible(file, statement, name)
    ]


def guards_between(
    file: SourceFile, inner: ast.stmt, anchor: ast.stmt | None, variable: str
) -> list[tuple[ast.If, bool]]:
    """The tests under which `inner` runs and `anchor` does not, outermost first, each with the outcome needed.

    One whose other branch assigns the variable too is left out.
    """
    found = []
    path = outwards(file, inner)
    for statement, guard in pairwise(path):
        if isinstance(guard, ast.If) and (anchor is None or guard not in file.ancestors(anchor)):
            is_true = statement in guard.body
            if not any(variable in binds(file, other) for other in (guard.orelse if is_true else guard.body)):
                found.append((guard, is_true))
    return found[::-1]


def guarded(file: SourceFile, guards: list[tuple[ast.If, bool]], code: list[str]) -> list[str] | None:
    """Code that runs only under the same tests; None if the branch changes what its own test reads."""
    tests = []
    for guard, is_true in guards:
        if reads(file, guard.test) & binds(file, guard) or guard.test.lineno != guard.test.end_lineno:
            return None
        test = edits.text_of(file, guard.test)
        if not is_true and (opposite := _opposite(guard.test)):
            tests.append(opposite)
            continue
        needs_brackets = isinstance(guard.test, ast.BoolOp | ast.IfExp) and (len(guards) > 1 or not is_true)
        tests.append("not " * (not is_true) + (f"({test})" if needs_brackets else test))
    return [f"if {' and '.join(tests)}:", *(edits.one_level(file) + line for line in code)] if tests else code


def _opposite(test: ast.expr) -> str:
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and (sign := _OPPOSITES.get(type(test.ops[0]))):
        return unparse(ast.Compare(test.left, [sign()], test.comparators))
    return ""
