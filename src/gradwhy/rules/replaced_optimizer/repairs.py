"""Make the optimizer once, or give the new one a scheduler."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.replaced_optimizer.rule import LeftBehind, Remade
from gradwhy.source import edits
from gradwhy.source.resolver import binds, is_visible, reads, stores_at
from gradwhy.source.stacks import innermost
from gradwhy.source.syntax import loops_around
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace

_ONCE = "make the optimizer once; to change its rate, use a scheduler or set `lr` in each of its `param_groups`"
_AGAIN = "make a new scheduler with the new optimizer, or keep the old optimizer and call its `add_param_group`"


def candidates(evidence: Remade | LeftBehind, source: Workspace) -> Ideas:
    if isinstance(evidence, Remade):
        ways = spelled("keep", _before_the_loop(evidence, source), "it then keeps its state")
        return independently(ways, in_words("keep", Help(_ONCE)))
    ways = spelled("schedule", _scheduled_again(evidence, source), "the schedule then starts again, from the new rate")
    return independently(ways, in_words("schedule", Help(_AGAIN)))


def _before_the_loop(evidence: Remade, source: Workspace) -> Iterator[Spelling]:
    if (place := innermost(source, evidence.made.stack)) is None or not isinstance(place[1], ast.Assign):
        return
    file, statement = place
    for loop in loops_around(file, statement):
        others = (
            node for node in walk(loop) if isinstance(node, ast.stmt) and node is not statement and node is not loop
        )
        changing = {name for other in others if not hasattr(other, "body") for name in binds(file, other)}
        changing |= {unparse(one) for node in walk(loop) if isinstance(node, ast.For) for one in walk(node.target)}
        if isinstance(loop, ast.stmt) and changing.isdisjoint(reads(file, statement) | binds(file, statement)):
            yield Spelling(
                f"make the optimizer once, before the loop on line {loop.lineno}", edits.move(file, [statement], loop)
            )
            return


def _scheduled_again(evidence: LeftBehind, source: Workspace) -> Iterator[Spelling]:
    optimizers = stores_at(source, evidence.made.frame) if evidence.made else []
    for new, old in zip(optimizers, stores_at(source, evidence.scheduler.frame), strict=False):
        if old.file is new.file and isinstance(old.value, ast.Call) and old.value.args:
            if unparse(old.value.args[0]) == unparse(new.target):
                is_guess = not all(is_visible(new.file, new.statement, name) for name in reads(old.file, old.value))
                code = edits.code_of(old.file, [old.statement], comments=False)
                title = f"make `{unparse(old.target)}` again after line {new.statement.end_lineno}"
                yield Spelling(title, [edits.insert_after(new.file, new.statement, code)], is_guess)
