"""Detach, run the forward pass after the update, or delay the update."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import permutations

from gradwhy.edits.detach import detached_from_loss
from gradwhy.edits.ideas import Ideas, as_guesses, at_most, in_words, independently
from gradwhy.edits.members import own_member_only
from gradwhy.edits.recompute import after_the_update, into_the_loop
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.rules.step_before_backward.rule import EarlyUpdate
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import feeding
from gradwhy.source.stacks import beside_on, meeting, statements_on
from gradwhy.source.syntax import Loop, beside, block_of, calls_in, is_simple, outwards, receivers_in, targets_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_OLD_WEIGHTS = "all the gradients are then those of the old weights"
_SUMMED = f"{_OLD_WEIGHTS}, and one update uses their sum"
_IF_ONE = "if one update is meant for all these losses"
_RECOMPUTE = Help("run that forward pass after the update", effect="the loss then sees the new weights")
_DELAY = Help("run both backward passes first, and update afterwards", effect="both then use the old weights")
_DETACH = Help("if this loss should not reach those weights at all, `.detach()` the tensor that leads to them")


def candidates(evidence: EarlyUpdate, source: Workspace) -> Ideas:
    saved, update, needed = calls_to(evidence.saved), calls_to(evidence.update), calls_to(evidence.needed)
    role = evidence.role
    detaches = detached_from_loss(source, "detach", saved, evidence.holder, role, needed, calls_to(evidence.used))
    recomputed = independently(
        after_the_update(source, saved, update, needed),
        _in_each_round(source, saved, needed),
        in_words("recompute", _RECOMPUTE),
    )
    # Where the loss at fault does not train those weights, a delay would let it leak into their update.
    delayed = (
        replace(one, is_guess=evidence.is_training and not one.on_request)
        for one in _delayed(source, saved, update, needed)
    )
    is_constant = role.is_constant or role.is_compared
    return independently(
        _each_its_own_term(source, calls_to(evidence.entered), needed),
        own_member_only(source, needed) if evidence.entered and evidence.entered.stack == needed else (),
        independently(detaches, in_words("detach", _DETACH)) if is_constant else (),
        *((recomputed, delayed) if evidence.is_training else (delayed, in_words("delay", _DELAY), recomputed)),
        () if is_constant else as_guesses(at_most(2, detaches)),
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
            effect = "each update then follows one term"
            yield Candidate("terms", "give each backward call its own term", effect, changes, is_guess=True)
        yield Candidate("terms", "give each backward call only the term of its own optimizer", effect)


def _in_each_round(source: Workspace, saved: Stack, needed: Stack) -> Ideas:
    for file, made in statements_on(source, saved):
        for changes in into_the_loop(file, made, needed):
            title = f"run the forward pass of line {made.lineno} in each round"
            yield Candidate("recompute", title, "each loss then sees the newest weights", changes)


def _delayed(source: Workspace, saved: Stack, update: Stack, needed: Stack) -> Ideas:
    if (pair := meeting(source, update, needed)) is not None:
        yield from _after_the_pass(*pair)
        if beside_on(saved, *pair[:2]) is None:  # else the loop is the training itself
            yield from _after_the_loop(*pair)


def _clears(update: ast.stmt, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those of the statements that clear the gradients of an update's optimizer."""
    owners = receivers_in(update, "step")
    return [s for s in statements if is_simple(s) and not set(owners).isdisjoint(receivers_in(s, "zero_grad"))]


def _after_the_pass(file: SourceFile, update: ast.stmt, backward: ast.stmt) -> Ideas:
    update = next((outer for outer in outwards(file, update) if beside(file, backward, outer)), update)
    later = beside(file, backward, update)
    if later is not None and later.lineno > update.lineno:
        block = block_of(file, update)
        moved = [update, *_clears(update, block[block.index(update) + 1 : block.index(later)])]
        title = f"update only after the backward pass on line {backward.lineno}"
        if any(ast.unparse(other) == ast.unparse(update) for other in block[block.index(later) + 1 :]):
            yield Candidate("once", title, _SUMMED, [edits.remove(file, s) for s in moved], _IF_ONE, on_request=True)
        else:
            yield Candidate("delay", title, _OLD_WEIGHTS, edits.move(file, moved, later, after=True))


def _after_the_loop(file: SourceFile, update: ast.stmt, backward: ast.stmt) -> Ideas:
    for loop in outwards(file, update)[1:2]:
        members = {ast.unparse(target) for target in targets_of(loop)}
        is_one_optimizer = not any(isinstance(node, ast.Name) and node.id in members for node in ast.walk(update))
        if isinstance(loop, Loop) and loop in file.ancestors(backward) and is_one_optimizer:
            clears = _clears(update, loop.body)
            changes = edits.move(file, [update], loop, after=True) + (edits.move(file, clears, loop) if clears else [])
            title = f"update once, after the loop on line {loop.lineno}"
            yield Candidate("once", title, _SUMMED, changes, _IF_ONE, on_request=True)
