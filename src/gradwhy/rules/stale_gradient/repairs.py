"""Add or move `zero_grad()`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, in_words, independently
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.rules.stale_gradient.evidence import ClearedUnused, Leaked, Reused, Stale
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import draws, feeding, is_visible
from gradwhy.source.stacks import Located, beside_on, innermost, meeting, statements_on
from gradwhy.source.syntax import Loop, beside, block_of, calls_in, is_simple, keyword, last_name
from gradwhy.source.workspace import Workspace

_OWN = "an update then finds only the gradients that came since"
_CLEAR = Help("clear the gradients after each update, with `zero_grad()`", effect=_OWN)


def candidates(evidence: Stale, source: Workspace) -> Ideas:
    if isinstance(evidence, ClearedUnused):
        return independently(_clear_later(evidence, source), in_words("keep", Help("move this call after the update")))
    if isinstance(evidence, Reused) and evidence.by_hand and not _in_closure(evidence, source):
        place, words = innermost(source, calls_to(evidence.update)), Help("set each `.grad` to None after this update")
        return independently(_clear_by_hand(*place) if place else (), in_words("clear", words))
    if isinstance(evidence, Reused):
        return independently(_clear_in_each_step(evidence, source), in_words("clear", _CLEAR))
    words = Help(
        "clear these gradients between the other loss's backward pass and this one's"
        if evidence.leak_is_first
        else "update before the other loss's backward pass, or give that call `inputs=` with its own parameters"
    )
    cleared = _clear_in_each_step(evidence, source) if evidence.leak_is_first else ()
    return independently(
        cleared, _leak_confined(evidence, source), _updated_first(evidence, source), in_words("clear", words)
    )


def _clear_in_each_step(evidence: Reused | Leaked, source: Workspace) -> Ideas:
    for depth, (file, stepping) in enumerate(statements_on(source, calls_to(evidence.update))):
        stepped = [] if depth else list(_stepped_by(file, stepping))
        closure = None if depth else _in_closure(evidence, source)
        for name in dict.fromkeys(name for name in (*stepped, evidence.optimizer_name) if name):
            if not is_visible(file, stepping, name):
                continue
            code, is_guess = [f"{name}.zero_grad()"], name not in stepped and name.startswith("self.")
            if closure and closure[0] is file and is_visible(*closure, name):  # LBFGS calls it several times a step
                title, change = f"call `{code[0]}` before line {closure[1].lineno}", edits.insert_before(*closure, code)
                yield Candidate("clear", title, _OWN, [change], is_guess=is_guess)
                continue
            first = beside_on(calls_to(evidence.backward), file, stepping)
            if first is not None and first.lineno < stepping.lineno:  # not inside a loop that accumulates
                change = edits.insert_before(file, first, code)
                yield Candidate(
                    "clear", f"call `{code[0]}` before line {first.lineno}", _OWN, [change], is_guess=is_guess
                )
            if isinstance(evidence, Reused):
                title, change = (
                    f"call `{code[0]}` after line {stepping.end_lineno}",
                    edits.insert_after(file, stepping, code),
                )
                yield Candidate("clear", title, _OWN, [change], is_guess=is_guess)


def _in_closure(evidence: Reused | Leaked, source: Workspace) -> Located | None:
    """The statement of the optimizer's closure that holds the backward pass, outside any loop of it."""
    update, backward = calls_to(evidence.update), calls_to(evidence.backward)
    if len(backward) <= len(update) or backward[: len(update)] != update:
        return None
    place = innermost(source, backward[len(update) : len(update) + 1])
    scope = place[0].scope_of(place[1]) if place else None
    outermost = beside(*place, scope.body[0]) if place and isinstance(scope, Function) else None
    return (place[0], outermost) if place and outermost else None


def _leak_confined(evidence: Leaked, source: Workspace) -> Ideas:
    pair = meeting(source, calls_to(evidence.update), calls_to(evidence.leak))
    if pair is None:
        return
    file, update, leak = pair
    own = beside_on(calls_to(evidence.backward), file, update)
    if own and own.lineno < leak.lineno < update.lineno:
        others = [s for s in block_of(file, leak) if s.lineno > leak.lineno and s is not update]
        for call in calls_in(leak, "backward"):
            for name in (name for other in others for name in _stepped_by(file, other)):
                inputs = f'[p for group in {name}.param_groups for p in group["params"]]'
                title = f"let line {leak.lineno} compute only the gradients of `{name}`"
                yield Candidate(
                    "clear",
                    title,
                    "it then leaves none in this network",
                    [edits.set_keyword(file, call, "inputs", inputs)],
                    "if both losses should see the same weights",
                )


def _updated_first(evidence: Leaked, source: Workspace) -> Ideas:
    """The candidate that finishes this network's step, and only then computes the other loss."""
    pair = meeting(source, calls_to(evidence.update), calls_to(evidence.leak))
    own = beside_on(calls_to(evidence.backward), *pair[:2]) if pair else None
    if pair is None or own is None or not own.lineno < pair[2].lineno < pair[1].lineno:
        return
    file, update, leak = pair
    block, mine = block_of(file, update), feeding(file, own)
    early = [
        s for s in feeding(file, leak) if s in block and s.lineno < own.lineno and s not in mine and not draws(file, s)
    ]
    code = edits.code_of(file, [update, *early])
    changes = [
        edits.insert_after(file, own, code),
        *(edits.remove(file, one, comments=True) for one in (update, *early)),
    ]
    title = f"update right after line {own.end_lineno}, and compute the other loss then"
    yield Candidate(
        "first", title, "the update then comes before the leak", changes, "if the other loss should see the new weights"
    )


def _stepped_by(file: SourceFile, statement: ast.stmt) -> Iterator[str]:
    """The optimizers that a statement steps. A `GradScaler` is given one, where an optimizer is given a function."""
    for call in calls_in(statement, "step"):
        if isinstance(call.func, ast.Attribute):
            given = call.args[0] if call.args else keyword(call, "optimizer")
            functions = {node.name for node in file.statements if isinstance(node, Function)}
            is_an_optimizer = (
                isinstance(given, ast.Name | ast.Attribute | ast.Subscript) and last_name(given) not in functions
            )
            yield ast.unparse(given if given and is_an_optimizer else call.func.value)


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
        yield Candidate("clear", title, _OWN, [edits.insert_after(file, last, code)])


def _clear_later(evidence: ClearedUnused, source: Workspace) -> Ideas:
    pair = meeting(source, calls_to(evidence.cleared), calls_to(evidence.update))
    if pair is None:
        return
    file, clear, update = pair
    effect = "nothing then clears them on their way to the update"
    loop = beside(file, clear, update)
    if isinstance(loop, Loop):
        title = f"clear the gradients once, before the loop on line {loop.lineno}"
        yield Candidate("keep", title, effect, edits.move(file, [clear], loop))
    title = f"clear the gradients after the update on line {update.lineno}"
    yield Candidate("keep", title, effect, edits.move(file, [clear], update, after=True))
