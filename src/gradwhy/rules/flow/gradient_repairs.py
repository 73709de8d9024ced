"""Repairs for stale-gradient: add or move `zero_grad()`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate
from gradwhy.rules import mending
from gradwhy.rules.mending import stack_of
from gradwhy.source import edits
from gradwhy.source.dependence import beside, calls_in, meeting, statements_on
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import Loop

_OWN = "each update then uses only the gradients of its own loss"


def stale(finding: Finding) -> Iterator[Candidate]:
    if finding.evidence["kind"] in ("cleared", "dropped"):
        yield from _clear_later(finding)
        return
    update, backward = stack_of(finding, "update"), stack_of(finding, "backward")
    for file, stepping in statements_on(update):
        names = [*_stepped_by(stepping), finding.evidence.get("optimizer")]
        for name in dict.fromkeys(name for name in names if name and mending.is_visible(file, stepping, name)):
            code = [f"{name}.zero_grad()"]
            first = mending.beside_on(backward, file, stepping)
            places = [(edits.insert_after(file, stepping, code), f"after line {stepping.end_lineno}")]
            if first is not None and first.lineno < stepping.lineno:  # not inside a loop that accumulates
                places.insert(0, (edits.insert_before(file, first, code), f"before line {first.lineno}"))
            for change, where in places:
                yield Candidate("clear", f"call `{code[0]}` {where}", _OWN, [change], "update")
    place = mending.innermost(update)
    if place is not None and "optimizer" not in finding.evidence:
        yield from _clear_by_hand(*place)
    pair = meeting(update, stack_of(finding, "leak")) if finding.evidence["kind"] == "leaked" else None
    own = mending.beside_on(backward, pair[0], pair[1]) if pair else None
    if pair and own and own.lineno < pair[2].lineno < pair[1].lineno:
        file, _, leak = pair
        for call in calls_in(leak, "backward"):
            for other in (s for s in edits.block_of(file, leak) if s.lineno > leak.lineno and s is not pair[1]):
                for name in _stepped_by(other):
                    inputs = f'[p for group in {name}.param_groups for p in group["params"]]'
                    title = f"let line {leak.lineno} compute only the gradients of `{name}`"
                    yield Candidate(
                        "clear", title, _OWN, [edits.set_keyword(file, call, "inputs", inputs)], "update", True
                    )


def _stepped_by(statement: ast.stmt) -> Iterator[str]:
    for call in calls_in(statement, "step"):
        if isinstance(call.func, ast.Attribute):
            scaled = call.args and "scaler" in ast.unparse(call.func.value).lower()
            yield ast.unparse(call.args[0] if scaled else call.func.value)


def _clear_by_hand(file: SourceFile, update: ast.stmt) -> Iterator[Candidate]:
    users = [
        (statement, node)
        for statement in edits.block_of(file, update)
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute) and node.attr == "grad" and not hasattr(statement, "body")
    ]
    if users:
        code = list(dict.fromkeys(f"{ast.unparse(node)} = None" for _, node in users))
        last = max([update, *(statement for statement, _ in users)], key=lambda statement: statement.lineno)
        title = f"clear each `.grad` after line {last.end_lineno}"
        yield Candidate("clear", title, _OWN, [edits.insert_after(file, last, code)], "update")


def _clear_later(finding: Finding) -> Iterator[Candidate]:
    pair = meeting(stack_of(finding, "cleared"), stack_of(finding, "update"))
    if pair is None:
        return
    file, clear, update = pair
    effect = "the update then uses all the gradients that were computed for it"
    loop = beside(file, clear, update)
    if isinstance(loop, Loop):
        title = f"clear the gradients once, before the loop on line {loop.lineno}"
        yield Candidate("keep", title, effect, edits.move(file, [clear], loop), "update")
    title = f"clear the gradients after the update on line {update.lineno}"
    yield Candidate("keep", title, effect, edits.move(file, [clear], update, after=True), "update")
