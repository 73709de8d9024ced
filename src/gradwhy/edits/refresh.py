"""Edits that compute anew what one step leaves for the next, where a detach would stop part of the learning."""

from __future__ import annotations

import ast

from gradwhy.edits.ideas import Ideas
from gradwhy.edits.steps import backward_calls, ends_of_step
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.model.words import quoted
from gradwhy.queries.reuse import Reuse
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Store, binds, callees, draws, operands, reads
from gradwhy.source.stacks import beside_on, statements_on
from gradwhy.source.syntax import block_of, is_simple, targets_of
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace
from gradwhy.wording import advice

_NAME = "recompute"


def after_its_update(source: Workspace, reuse: Reuse, store: Store | None) -> Ideas:
    """Candidates for a value that a step computes for the next one, before it changes the weights."""
    grounds = f"a term reaches weights only through {quoted(reuse.variable)}, so a detach would stop it training them"
    for file, backward in backward_calls(source, reuse):
        made = beside_on(calls_to(reuse.made), file, backward)
        end = ends_of_step(reuse, file, backward)[0]
        if made is None or not is_simple(made) or made.lineno > end.lineno:
            continue
        block = block_of(file, made)
        between = block[block.index(made) + 1 : block.index(end) + 1]
        own = binds(file, made)
        if any(binds(file, statement) & reads(file, made) for statement in between):
            continue  # its inputs have moved on
        handing = [s for s in between if store and s is store.statement]
        is_needed = any(reads(file, s) & own for s in between if s not in handing)
        if is_needed and draws(file, made):
            continue
        changes = edits.move(file, [made, *handing], end, after=True)
        if is_needed:
            code = edits.code_of(file, [made, *handing], comments=False)
            changes = [edits.insert_after(file, end, code), *(edits.remove(file, statement) for statement in handing)]
        title = f"run line {made.lineno} {'again ' * is_needed}after the update on line {end.lineno}"
        yield Candidate(_NAME, title, advice.NEW_WEIGHTS, changes, grounds=grounds)
    title = f"keep the inputs of {quoted(reuse.variable)}, and compute it in the step that uses it"
    yield Candidate(_NAME, title, advice.NEW_WEIGHTS, grounds=grounds)


def from_stored_inputs(source: Workspace, reuse: Reuse) -> Ideas:
    """The candidate for a result that goes into a store with its inputs, and comes out again with them."""
    for file, backward in backward_calls(source, reuse):
        scope = [s for s in file.statements_in(file.scope_of(backward)) if s.lineno < backward.lineno and is_simple(s)]
        running = [statement for other, statement in statements_on(source, calls_to(reuse.made)) if other is file]
        for putting in scope:
            call = putting.value if isinstance(putting, ast.Expr) else None
            is_the_store = putting in running or (isinstance(call, ast.Call) and _stores(source, file, call, reuse))
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and is_the_store:
                yield from _redrawn(file, scope, putting, call)


def _stores(source: Workspace, file: SourceFile, call: ast.Call, reuse: Reuse) -> bool:
    statement = source.statement_at(reuse.cause)
    own = source.file(reuse.cause.file).scope_of(statement) if statement else None
    return any(function is own for _, function in callees(file, call))


def _redrawn(file: SourceFile, scope: list[ast.stmt], putting: ast.stmt, call: ast.Call) -> Ideas:
    assert isinstance(call.func, ast.Attribute)
    given, owner = [unparse(argument) for argument in call.args], unparse(call.func.value)
    for taking in (
        s for s in scope if s.lineno > putting.lineno and isinstance(s, ast.Assign) and owner in reads(file, s)
    ):
        taken = targets_of(taking)
        for made in reversed([s for s in scope if s.lineno < putting.lineno and isinstance(s, ast.Assign)]):
            result = unparse(made.targets[0])
            inputs = [use for use in operands(file, made.value) if unparse(use) in given]
            if result not in given or not inputs or len(taken) != len(given) or draws(file, made):
                continue
            drawn = dict(zip(given, taken, strict=True))
            renamed = [edits.replace(file, use, unparse(drawn[unparse(use)])) for use in inputs]
            code = f"{unparse(drawn[result])} = {edits.rewritten(file, made.value, renamed)}"
            changes = [
                *edits.call_on(file, call.args[given.index(result)], "detach()"),
                edits.replace(file, drawn[result], "_"),
                edits.insert_after(file, taking, [code]),
            ]
            title = f"store `{result}` detached, and compute it anew from the inputs that line {taking.lineno} draws"
            grounds = "the loss trains the weights through what is drawn, so a detach alone would stop that"
            yield Candidate(_NAME, title, advice.NEW_WEIGHTS, changes, grounds=grounds)
