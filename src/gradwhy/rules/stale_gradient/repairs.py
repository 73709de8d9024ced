"""Add or move `zero_grad()`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.rules.stale_gradient.evidence import ClearedUnused, Leaked, Reused, Stale
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import is_visible
from gradwhy.source.stacks import beside_on, innermost, meeting, statements_on
from gradwhy.source.syntax import Loop, beside, block_of, calls_in, is_simple
from gradwhy.source.workspace import Workspace

_OWN = "each update then uses only the gradients of its own loss"


def candidates(evidence: Stale, source: Workspace) -> Ideas:
    if isinstance(evidence, ClearedUnused):
        return _clear_later(evidence, source)
    place = innermost(source, calls_to(evidence.update))
    return independently(
        _clear_in_each_step(evidence, source),
        _clear_by_hand(*place) if place and isinstance(evidence, Reused) and evidence.by_hand else (),
        _leak_confined(evidence, source) if isinstance(evidence, Leaked) else (),
    )


def _clear_in_each_step(evidence: Reused | Leaked, source: Workspace) -> Ideas:
    for file, stepping in statements_on(source, calls_to(evidence.update)):
        names = [*_stepped_by(stepping), evidence.optimizer_name]
        for name in dict.fromkeys(name for name in names if name and is_visible(file, stepping, name)):
            code = [f"{name}.zero_grad()"]
            first = beside_on(calls_to(evidence.backward), file, stepping)
            places = [(edits.insert_after(file, stepping, code), f"after line {stepping.end_lineno}")]
            if first is not None and first.lineno < stepping.lineno:  # not inside a loop that accumulates
                places.insert(0, (edits.insert_before(file, first, code), f"before line {first.lineno}"))
            for change, where in places:
                yield Candidate("clear", f"call `{code[0]}` {where}", _OWN, [change], "update")


def _leak_confined(evidence: Leaked, source: Workspace) -> Ideas:
    pair = meeting(source, calls_to(evidence.update), calls_to(evidence.leak))
    if pair is None:
        return
    file, update, leak = pair
    own = beside_on(calls_to(evidence.backward), file, update)
    if own and own.lineno < leak.lineno < update.lineno:
        others = [s for s in block_of(file, leak) if s.lineno > leak.lineno and s is not update]
        for call in calls_in(leak, "backward"):
            for name in (name for other in others for name in _stepped_by(other)):
                inputs = f'[p for group in {name}.param_groups for p in group["params"]]'
                title = f"let line {leak.lineno} compute only the gradients of `{name}`"
                yield Candidate("clear", title, _OWN, [edits.set_keyword(file, call, "inputs", inputs)], "update", True)


def _stepped_by(statement: ast.stmt) -> Iterator[str]:
    for call in calls_in(statement, "step"):
        if isinstance(call.func, ast.Attribute):
            scaled = call.args and "scaler" in ast.unparse(call.func.value).lower()
            yield ast.unparse(call.args[0] if scaled else call.func.value)


def _clear_by_hand(file: SourceFile, update: ast.stmt) -> Ideas:
    users = [
        (statement, node)
        for statement in block_of(file, update)
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute) and node.attr == "grad" and is_simple(statement)
    ]
    if users:
        code = list(dict.fromkeys(f"{ast.unparse(node)} = None" for _, node in users))
        last = max([update, *(statement for statement, _ in users)], key=lambda statement: statement.lineno)
        title = f"clear each `.grad` after line {last.end_lineno}"
        yield Candidate("clear", title, _OWN, [edits.insert_after(file, last, code)], "update")


def _clear_later(evidence: ClearedUnused, source: Workspace) -> Ideas:
    pair = meeting(source, calls_to(evidence.cleared), calls_to(evidence.update))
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
