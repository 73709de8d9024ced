"""Edits for a loop that updates the members of a team in turn, from one joint result."""

from __future__ import annotations

import ast

from gradwhy.edits.ideas import Ideas
from gradwhy.model.repairs import Candidate
from gradwhy.operations import Gives, giving
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import binds, feeding, following, reads
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import block_of, calls_in, last_name, loops_around
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack


def own_member_only(source: Workspace, needed: Stack) -> Ideas:
    """The candidate in which each round joins its own member's result with the detached ones of the others."""
    for file, backward in statements_on(source, needed):
        for loop in loops_around(file, backward)[-1:]:
            index = _index_of(loop)
            joins = [(s, call) for s in feeding(file, backward) for call in calls_in(s, *giving(Gives.JOINED))]
            for statement, call in joins if index and isinstance(loop, ast.For) else ():
                members = call.args[0] if call.args else None
                if isinstance(members, ast.Name | ast.Attribute) and unparse(members) not in binds(file, loop):  # type: ignore[arg-type]
                    yield from _joined_in_each_round(file, loop, backward, statement, members, index)  # type: ignore[arg-type]


def _index_of(loop: ast.AST) -> str:
    if (
        not isinstance(loop, ast.For)
        or not isinstance(loop.iter, ast.Call)
        or len(loop.iter.args) != 1
        or loop.iter.keywords
    ):
        return ""
    if last_name(loop.iter) == "enumerate" and isinstance(loop.target, ast.Tuple):
        return last_name(loop.target.elts[0])
    return last_name(loop.target) if last_name(loop.iter) == "range" else ""


def _joined_in_each_round(
    file: SourceFile, loop: ast.For, backward: ast.stmt, join: ast.stmt, members: ast.expr, index: str
) -> Ideas:
    other = "other" if index == "at" else "at"
    own = f"[part if {other} == {index} else part.detach() for {other}, part in enumerate({unparse(members)})]"
    changes = [edits.replace(file, members, own)]
    if loop not in file.ancestors(join):
        block = block_of(file, join)
        if loop not in block:
            return
        between = block[block.index(join) + 1 : block.index(loop)]
        chain = [statement for statement in following(file, join, between) if statement in feeding(file, backward)]
        results = {name for statement in chain for name in binds(file, statement)}
        reader = next((statement for statement in loop.body if reads(file, statement) & results), None)
        if reader is None or join.lineno != join.end_lineno or join not in chain:
            return
        code = [edits.rewritten(file, join, changes) or "", *(edits.code_of(file, chain[1:], False) or ())]
        stays = any(reads(file, statement) & results for statement in between if statement not in chain)
        changes = [edits.insert_before(file, reader, code), *(edits.remove(file, s) for s in chain if not stays)]
    title = f"in each round of line {loop.lineno}, detach the other members of `{unparse(members)}`"
    yield Candidate("members", title, "each backward pass then goes through its own member only", changes)
