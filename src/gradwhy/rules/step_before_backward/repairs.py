"""Detach, run the forward pass after the update, or delay the update."""

from __future__ import annotations

import ast
from itertools import permutations

from gradwhy.model.evidence import calls_to
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.detach import detached_from_loss
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.recompute import after_the_update, into_the_loop
from gradwhy.rules.step_before_backward.rule import EarlyUpdate
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import feeding
from gradwhy.source.stacks import meeting, statements_on
from gradwhy.source.syntax import Loop, beside, block_of, calls_in, is_simple, outwards
from gradwhy.source.workspace import Workspace

_OLD_WEIGHTS = "all the gradients are then those of the old weights"
_SUMMED = f"{_OLD_WEIGHTS}, and one update uses their sum"


def candidates(evidence: EarlyUpdate, source: Workspace) -> Ideas:
    saved, update, needed = calls_to(evidence.saved), calls_to(evidence.update), calls_to(evidence.needed)
    ways = [after_the_update(source, saved, update, needed), _delayed(source, update, needed)]
    # A clamp or the like is no step of the training, and belongs after the passes.
    texts = [ast.unparse(statement) for _, statement in statements_on(source, update) if is_simple(statement)]
    trains = not texts or "step(" in texts[0] or "grad" in texts[0].lower() or "lr" in texts[0].lower()
    return independently(
        _each_its_own_term(source, calls_to(evidence.entered), needed),
        detached_from_loss(source, saved, {(evidence.holder or "").rpartition(".")[2]}, needed),
        *(ways if trains else ways[::-1]),
        _in_each_round(source, saved, needed),
    )


def _each_its_own_term(source: Workspace, first: Stack, second: Stack) -> Ideas:
    """Candidates for a program that calls `(a + b).backward()` once for each of two optimizers."""
    pair = meeting(source, first, second)
    if pair is None:
        return
    file, *statements = pair
    calls = [call for statement in statements for call in calls_in(statement, "backward")]
    losses = [call.func.value for call in calls if isinstance(call.func, ast.Attribute)]
    if len(losses) != 2 or ast.unparse(losses[0]) != ast.unparse(losses[1]):
        return
    total = next(iter(feeding(file, statements[0])[-2::-1]), None)
    if isinstance(total, ast.Assign) and isinstance(total.value, ast.BinOp) and isinstance(total.value.op, ast.Add):
        for terms in permutations((total.value.left, total.value.right)):
            changes = [edits.replace(file, loss, edits.atom(file, t)) for loss, t in zip(losses, terms, strict=True)]
            effect = "each optimizer then follows only the term that trains its parameters"
            yield Candidate("terms", "give each backward call its own term", effect, changes, "start", cuts=True)


def _in_each_round(source: Workspace, saved: Stack, needed: Stack) -> Ideas:
    for file, made in statements_on(source, saved):
        for changes in into_the_loop(file, made, needed):
            title = f"run the forward pass of line {made.lineno} in each round"
            yield Candidate("recompute", title, "each loss then sees the newest weights", changes, "update")


def _delayed(source: Workspace, update: Stack, needed: Stack) -> Ideas:
    if (pair := meeting(source, update, needed)) is not None:
        yield from _after_the_pass(*pair)
        yield from _after_the_loop(*pair)


def _clears(update: ast.stmt, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those of the statements that clear the gradients of an update's optimizer."""
    owner = ast.unparse(update).partition(".step(")[0]
    return [statement for statement in statements if ast.unparse(statement).startswith(f"{owner}.zero_grad(")]


def _after_the_pass(file: SourceFile, update: ast.stmt, backward: ast.stmt) -> Ideas:
    update = next((outer for outer in outwards(file, update) if beside(file, backward, outer)), update)
    later = beside(file, backward, update)
    if later is not None and later.lineno > update.lineno:
        block = block_of(file, update)
        moved = [update, *_clears(update, block[block.index(update) + 1 : block.index(later)])]
        title = f"update only after the backward pass on line {backward.lineno}"
        if any(ast.unparse(other) == ast.unparse(update) for other in block[block.index(later) + 1 :]):
            yield Candidate("delay", title, _SUMMED, [edits.remove(file, statement) for statement in moved], "update")
        else:
            yield Candidate("delay", title, _OLD_WEIGHTS, edits.move(file, moved, later, after=True), "update")


def _after_the_loop(file: SourceFile, update: ast.stmt, backward: ast.stmt) -> Ideas:
    for loop in outwards(file, update)[1:2]:
        if isinstance(loop, Loop) and loop in file.ancestors(backward):
            clears = _clears(update, loop.body)
            changes = edits.move(file, [update], loop, after=True) + (edits.move(file, clears, loop) if clears else [])
            yield Candidate("delay", f"update once, after the loop on line {loop.lineno}", _SUMMED, changes, "update")
