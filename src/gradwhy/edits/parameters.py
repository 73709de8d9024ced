"""Edits to where and how parameters and their optimizers are made."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gradwhy.edits.ideas import Ideas, Spelling, in_words, spelled
from gradwhy.edits.recompute import builds
from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.queries.parameters import ParameterNames
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.names import names_at
from gradwhy.source.resolver import callees, following, is_self, reads, stores_in
from gradwhy.source.stacks import meeting, statements_on
from gradwhy.source.syntax import beside, block_of, is_simple, keyword, last_name, targets_of
from gradwhy.source.torch_syntax import runs_backward
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace

LEARNS = "the optimizer then holds those parameters"
_IF_FIXED = "if it is meant to stay fixed"


def parameter_outermost(file: SourceFile, value: ast.expr) -> list[Edit]:
    """The edit that writes `Parameter(x.to(device))` for `Parameter(x).to(device)`, and the like for arithmetic."""
    inner = [node for node in walk(value) if isinstance(node, ast.Call) and last_name(node) == "Parameter"]
    if len(inner) != 1 or inner[0] is value or not inner[0].args or not isinstance(value, ast.Call | ast.BinOp):
        return []
    call = inner[0]
    bare = edits.rewritten(file, value, [edits.replace(file, call, edits.atom(file, call.args[0]))])
    return [edits.replace(file, value, f"{edits.text_of(file, call.func)}({bare})")]


def optimizer_anew(source: Workspace, optimizer: Occurrence | None, created: Occurrence | None) -> Ideas:
    """The candidate that makes the optimizer after the parameters that it misses; again, if it is in use by then."""
    yield from _beside_the_new_model(source, optimizer, created)
    pair = meeting(source, calls_to(optimizer), calls_to(created))
    later = beside(pair[0], pair[2], pair[1]) if pair else None
    if pair is None or later is None or later.lineno <= pair[1].lineno:
        return
    file, early, made = pair
    if builds(file, early):
        return
    block = block_of(file, early)
    between = block[block.index(early) + 1 : block.index(later)]
    dependants = [s for s in following(file, early, between) if is_simple(s) and not _trains(file, s)]
    if any(_trains(file, statement) for statement in (*between, later)):
        change = edits.insert_after(file, made, edits.code_of(file, dependants, comments=False))
        yield Candidate("train", f"make a new optimizer after line {made.end_lineno}", LEARNS, [change])
    else:
        changes = edits.move(file, dependants, later, after=True)
        yield Candidate("train", f"make the optimizer after line {later.end_lineno}", LEARNS, changes)


def _beside_the_new_model(source: Workspace, optimizer: Occurrence | None, created: Occurrence | None) -> Ideas:
    """The candidate for a class of which one method makes the optimizer, and another replaces the model."""
    for file, making in islice(statements_on(source, calls_to(optimizer)), 2):
        scope, cls = file.scope_of(making), file.class_of(making)
        if not isinstance(scope, Function) or not any(store.lasting for store in stores_in(file, making)):
            continue
        dependants = following(file, making, [s for s in block_of(file, making) if s.lineno > making.lineno])
        local = {node.arg for node in walk(scope.args) if isinstance(node, ast.arg)}
        local |= {unparse(target) for other in file.statements_in(scope) for target in targets_of(other)}
        names = (node for other in dependants for node in walk(other) if isinstance(node, ast.Name))
        own = (store for other in file.statements_in(scope) for store in stores_in(file, other))
        kept = {s.value.id: unparse(s.target) for s in own if isinstance(s.value, ast.Name) and s.lasting}
        given = [name for name in names if name.id in local and not is_self(file, name)]
        code = edits.code_of(file, dependants, comments=False)
        if given and dependants == [making] and all(name.id in kept for name in given):
            text = edits.rewritten(file, making, [edits.replace(file, name, kept[name.id]) for name in given])
            code = [text] if text and "\n" not in text else None
        elif given:
            continue
        for other, made in statements_on(source, calls_to(created)):
            stored = [unparse(store.variable) for store in stores_in(other, made) if store.lasting]
            is_beside = other is file and file.class_of(made) is cls and file.scope_of(made) is not scope
            if is_beside and any(f"{name}.".startswith(f"{read}.") for name in stored for read in reads(file, making)):
                change = edits.insert_after(file, made, code)
                yield Candidate("train", f"make a new optimizer after line {made.end_lineno}", LEARNS, [change])


def _trains(file: SourceFile, statement: ast.stmt) -> bool:
    calls = (node for node in walk(statement) if isinstance(node, ast.Call))
    return runs_backward(statement) or any(runs_backward(body) for call in calls for _, body in callees(file, call))


def frozen(
    source: Workspace, created: Occurrence | None, parameters: ParameterNames, optimizer: Occurrence | None
) -> Ideas:
    """The candidates that freeze a parameter or a module: where it is made, or before the optimizer is."""
    ways = _frozen(source, created, parameters, optimizer)
    words = in_words("freeze", Help(f"{_IF_FIXED}, freeze it with `.requires_grad_(False)`"))
    yield from (replace(one, on_request=True) for one in spelled("freeze", ways, "it then keeps its values", _IF_FIXED))
    yield from words


def _frozen(
    source: Workspace, created: Occurrence | None, parameters: ParameterNames, optimizer: Occurrence | None
) -> Iterator[Spelling]:
    variable = parameters.common
    if variable is None:
        return
    title = f"freeze `{variable}`"
    for file, statement in statements_on(source, calls_to(created)):
        for store in stores_in(file, statement):
            if last_name(store.target) == variable.rpartition(".")[2] and isinstance(store.value, ast.Call):
                changes = edits.call_on(file, store.value, "requires_grad_(False)")
                if keyword(store.value, "requires_grad") is not None:
                    changes = [edits.set_keyword(file, store.value, "requires_grad", "False")]
                yield Spelling(title, changes, not parameters.is_whole)
    for file, statement in list(statements_on(source, calls_to(optimizer)))[:1]:
        for name, is_guess in names_at(file, statement, variable):
            change = edits.insert_before(file, statement, [f"{name}.requires_grad_(False)"])
            yield Spelling(title, [change], is_guess or not parameters.is_whole)
