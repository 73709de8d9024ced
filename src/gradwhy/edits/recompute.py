"""Edits that run a forward pass later: after an update, or in each round of a loop."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import (
    binds,
    callees,
    class_called,
    draws,
    feeding,
    following,
    makes_an_object,
    operands,
    reads,
)
from gradwhy.source.stacks import meeting, statements_on
from gradwhy.source.syntax import beside, block_of, is_simple, last_name, loops_around, outwards
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_OF_A_MODEL = ("forward", "__init__")


def _recomputed(
    file: SourceFile, first: ast.stmt, boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> Iterator[list[Edit]]:
    """Ways to run `first`, and what the loss computes from it, after `boundary`, or `inside` that loop or closure."""
    block = block_of(file, first)
    if boundary not in block or block.index(boundary) <= block.index(first):
        return
    if builds(file, first):
        return
    between = block[block.index(first) + 1 : block.index(boundary)]
    needed = {name for statement in feeding(file, backward) for name in reads(file, statement)}
    needed |= reads(file, boundary) if inside else set()
    chain = [first, *(s for s in following(file, first, between)[1:] if binds(file, s) & needed)]
    chains = [chain]
    for earlier in reversed(block[: block.index(first)]):  # what `first` reads may have lost its graph too
        call = earlier.value if isinstance(earlier, ast.Assign) else None
        computes = isinstance(call, ast.Call) and not draws(file, call) and not makes_an_object(file, call)
        wanted = {name for statement in chains[-1] for use in operands(file, statement) for name in reads(file, use)}
        if computes and binds(file, earlier) & wanted and len(chains) < 3:
            chains.append([earlier, *chains[-1]])
    for chain in chains:
        results = {name for statement in chain for name in binds(file, statement)}
        target = _first_reader(file, results, boundary, backward, inside)
        if target is not None:
            yield _moved_or_copied(file, chain, target, boundary, inside)


def builds(file: SourceFile, statement: ast.stmt) -> bool:
    """Whether a statement makes an object of the user's class. To run it again would start that object anew."""
    calls = (node for node in walk(statement) if isinstance(node, ast.Call))
    classes = (found[1] for call in calls if (found := class_called(file, call)))
    return any(isinstance(node, Function) and node.name in _OF_A_MODEL for cls in classes for node in cls.body)


def _first_reader(
    file: SourceFile, names: set[str], boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> ast.stmt | None:
    """The first statement on the way to the backward call that needs one of these names."""
    path = outwards(file, backward)[::-1]
    for step, inner in zip(path, [*path[1:], None], strict=True):
        if inside and boundary not in file.ancestors(step):
            continue
        if (
            inside
            and inner is not None
            and isinstance(step, ast.For | ast.While)
            and not reads(file, _header(step)) & names
        ):
            if not any(reads(file, s) & names for s in block_of(file, step) if s.lineno < step.lineno):
                continue  # every round of the innermost loop needs its own
        for statement in block_of(file, step):
            if statement.lineno > step.lineno or (not inside and statement.lineno <= boundary.lineno):
                continue
            if reads(file, statement) & names and (statement is not step or inner is None or not inside):
                return statement
    return None


def _header(loop: ast.For | ast.While) -> ast.expr:
    return loop.iter if isinstance(loop, ast.For) else loop.test


def _moved_or_copied(
    file: SourceFile, chain: list[ast.stmt], target: ast.stmt, boundary: ast.stmt, inside: bool
) -> list[Edit]:
    """The edits that bring a chain before `target`. A statement also stays if another line still needs it there."""
    scope = file.scope_of(chain[0])
    in_closure = inside and isinstance(boundary, Function)
    staying: list[ast.stmt] = []
    for statement in reversed(chain):
        end = float("inf") if in_closure else target.lineno
        others = [
            other
            for other in file.statements_in(scope)
            if statement.lineno < other.lineno < end and is_simple(other)
            if beside(file, other, statement) not in chain or beside(file, other, statement) in staying
        ]
        headers = [_header(boundary)] if isinstance(boundary, ast.For | ast.While) else []
        if any(reads(file, other) & binds(file, statement) for other in (*others, *headers)):
            staying.append(statement)
    code = edits.code_of(file, chain, comments=not staying)
    leaving = [edits.remove(file, statement, not staying) for statement in chain if statement not in staying]
    return [edits.insert_before(file, target, code), *leaving]


def after_the_update(source: Workspace, made: Stack, update: Stack, needed: Stack) -> Ideas:
    """Candidates that run the forward pass at `made` after the update that spoils it."""
    pair = meeting(source, made, update)
    if pair is None:
        return
    file, forward, stepping = pair
    first = beside(file, forward, stepping) or forward
    boundary = beside(file, stepping, first)
    scope = file.scope_of(first)
    backward = next(
        (s for other, s in statements_on(source, needed) if other is file and file.scope_of(s) is scope), None
    )
    if boundary is None or backward is None:
        return
    title = f"run the forward pass of line {first.lineno} after the update on line {stepping.lineno}"
    for changes in (*_recomputed(file, first, boundary, backward, False), *_moved_whole(file, first, boundary)):
        yield Candidate("recompute", title, "this loss then sees the new weights", changes)


def _moved_whole(file: SourceFile, first: ast.stmt, boundary: ast.stmt) -> Iterator[list[Edit]]:
    """The way for a call that leaves its result in an attribute, where no variable shows who needs it."""
    block = block_of(file, first)
    between = block[block.index(first) + 1 : block.index(boundary) + 1] if boundary in block else []
    calls = (node for node in walk(first) if isinstance(node, ast.Call))
    bodies = [(other, function) for call in calls for other, function in callees(file, call)]
    kept = {name for other, function in bodies for s in function.body for name in binds(other, s) if "." in name}
    results = {name.rpartition(".")[2] for name in kept | binds(file, first)}
    if kept and between and not any(last_name(node) in results for s in between for node in walk(s)):
        if not any(runs_backward(function) for _, function in bodies):
            yield edits.move(file, [first], boundary, after=True)


def into_the_loop(file: SourceFile, made: ast.stmt, needed: Stack) -> Iterator[list[Edit]]:
    """Ways to run `made` in each round of the loop, or each call of the closure, that holds a backward call."""
    for other_file, backward in statements_on(file.workspace, needed):
        if other_file is file:
            for first in outwards(file, made):
                boundary = beside(file, backward, first)
                if boundary is not None and boundary is not first and boundary is not backward:
                    if not isinstance(first, ast.For | ast.While) or first is made:
                        yield from _recomputed(file, first, boundary, backward, True)
        elif other_file in file.namespace and made in file.tree.body:  # another cell
            chain = following(file, made, file.tree.body[file.tree.body.index(made) + 1 :])
            chain = [statement for statement in chain if isinstance(statement, ast.Assign)]
            for loop in loops_around(other_file, backward)[:1]:
                for length in dict.fromkeys((1, len(chain))):
                    results = {name for statement in chain[:length] for name in binds(file, statement)}
                    if target := _first_reader(other_file, results, loop, backward, True):  # type: ignore[arg-type]
                        yield [edits.insert_before(other_file, target, edits.code_of(file, chain[:length], False))]
