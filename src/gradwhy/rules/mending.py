"""Edits that the repairs of several families share."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Edit
from gradwhy.source import edits
from gradwhy.source.dependence import beside, binds, feeding, following, operands, outwards, reads, statements_on
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import brief, last_name, without_subscripts

_MOST_SPELLINGS = 5
_DRAWS = ("rand", "sample", "next", "normal", "batch")  # repeating such a line would bring other data


def stack_of(finding: Finding, *roles: str) -> Stack:
    """The calls that led to the first of these events that the finding tells of."""
    label = next((label for role in roles for label in finding.labels if label.role == role), None)
    return (label.stack or (label.frame,)) if label else ()


def innermost(stack: Stack) -> tuple[SourceFile, ast.stmt] | None:
    return next(statements_on(stack), None)


def names_bound_on(stack: Stack) -> set[str]:
    """The names that the value of a call gets on its way out, as `y` in `forward` and `out` in the loop."""
    stores = (store for file, statement in statements_on(stack) for store in stores_in(file, statement))
    return {last_name(store.variable) for store in stores} - {"_"}


def detached_uses(names: set[str], *stacks: Stack) -> Iterator[tuple[str, list[Edit]]]:
    """Ways to detach these variables in the statements that feed the calls on a stack, outermost first."""
    offered = 0
    for file, last in (pair for stack in stacks for pair in reversed(list(statements_on(stack)))):
        uses = [
            use
            for statement in feeding(file, last, names)
            for use in operands(statement)
            if last_name(without_subscripts(use)) in names
        ]
        by_text: dict[str, list[ast.expr]] = {}
        for use in uses:
            by_text.setdefault(ast.unparse(use), []).append(use)
        groups = [*by_text.values(), *([use] for same in by_text.values() if len(same) > 1 for use in same)]
        for group in ([uses] if len(by_text) > 1 else []) + groups:
            what = " and ".join(dict.fromkeys(f"`{brief(use)}`" for use in group))
            lines = sorted({use.lineno for use in group})
            where = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
            yield f"detach {what} on {where}", [edit for use in group for edit in edits.call_on(file, use, "detach()")]
            offered += 1
            if offered == _MOST_SPELLINGS:
                return


def under_no_grad(file: SourceFile, statement: ast.stmt) -> list[Edit]:
    name, imports = edits.torch_name(file, "no_grad")
    return [edits.enclose(file, statement, f"with {name}():"), *imports]


def recomputed(
    file: SourceFile, first: ast.stmt, boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> Iterator[list[Edit]]:
    """Ways to run `first`, and what the loss computes from it, after `boundary`, or `inside` that loop or closure."""
    block = edits.block_of(file, first)
    if boundary not in block or block.index(boundary) <= block.index(first):
        return
    between = block[block.index(first) + 1 : block.index(boundary)]
    needed = {name for statement in feeding(file, backward) for name in reads(statement)}
    needed |= reads(boundary) if inside else set()
    chain = [first, *(s for s in following(file, first, between)[1:] if binds(file, s) & needed)]
    chains = [chain]
    for earlier in reversed(block[: block.index(first)]):  # what `first` reads may have lost its graph too
        draws = any(word in name for name in reads(earlier) for word in _DRAWS)
        computes = isinstance(earlier, ast.Assign) and isinstance(earlier.value, ast.Call) and not draws
        wanted = {name for statement in chains[-1] for use in operands(statement) for name in reads(use)}
        makes_object = computes and last_name(earlier.value)[:1].isupper()  # type: ignore[attr-defined]
        if computes and not makes_object and binds(file, earlier) & wanted and len(chains) < 3:
            chains.append([earlier, *chains[-1]])
    for chain in chains:
        results = {name for statement in chain for name in binds(file, statement)}
        target = _first_reader(file, results, boundary, backward, inside)
        if target is not None:
            yield _moved_or_copied(file, chain, target, boundary, inside)


def _first_reader(
    file: SourceFile, names: set[str], boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> ast.stmt | None:
    """The first statement on the way to the backward call that needs one of these names."""
    path = outwards(file, backward)[::-1]
    for step, inner in zip(path, [*path[1:], None], strict=True):
        if inside and boundary not in file.ancestors(step):
            continue
        if inside and inner is not None and isinstance(step, ast.For | ast.While) and not reads(_header(step)) & names:
            if not any(reads(s) & names for s in edits.block_of(file, step) if s.lineno < step.lineno):
                continue  # every round of the innermost loop needs its own
        for statement in edits.block_of(file, step):
            if statement.lineno > step.lineno or (not inside and statement.lineno <= boundary.lineno):
                continue
            if reads(statement) & names and (statement is not step or inner is None or not inside):
                return statement
    return None


def _header(loop: ast.For | ast.While) -> ast.expr:
    return loop.iter if isinstance(loop, ast.For) else loop.test


def _moved_or_copied(
    file: SourceFile, chain: list[ast.stmt], target: ast.stmt, boundary: ast.stmt, inside: bool
) -> list[Edit]:
    """A statement also stays where it is if another line still needs it there."""
    scope = file.scope_of(chain[0])
    in_closure = inside and isinstance(boundary, Function)
    staying: list[ast.stmt] = []
    for statement in reversed(chain):
        end = float("inf") if in_closure else target.lineno
        others = [
            other
            for other in file.statements_in(scope)
            if statement.lineno < other.lineno < end and other is not boundary and not hasattr(other, "body")
            if beside(file, other, statement) not in chain or beside(file, other, statement) in staying
        ]
        headers = [_header(boundary)] if isinstance(boundary, ast.For | ast.While) else []
        if any(reads(other) & binds(file, statement) for other in (*others, *headers)):
            staying.append(statement)
    code = edits.code_of(file, chain, comments=not staying)
    leaving = [edits.remove(file, statement, not staying) for statement in chain if statement not in staying]
    return [edits.insert_before(file, target, code), *leaving]


def retained(file: SourceFile, call: ast.Call | None, value: str | None) -> list[Edit]:
    """A backward call with this `retain_graph`."""
    return [edits.set_keyword(file, call, "retain_graph", value) if call else edits.UNSUITABLE]
