"""Keep the values without their graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.containers import as_it_is_stored, stored_parts
from gradwhy.edits.detach import under_no_grad
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Help
from gradwhy.rules.held_graph.piles import Held
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import Store, callees, given_for, is_shared, operands, reads, store_at
from gradwhy.source.stacks import innermost
from gradwhy.source.syntax import Loop, brief, last_name, loops_around, without_subscripts
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.workspace import Workspace

_RELEASED = "the value is then kept without its graph"
_NO_GRAD = Help("run this loop under `with torch.no_grad():`", effect="no graph is then built there")
_STORE_THE_VALUE = Help("keep the value alone, with `.detach()`, or `.item()` for a single number")


def candidates(evidence: Held, source: Workspace) -> Ideas:
    store = store_at(source, evidence.stored.frame)
    ways = [_seen_parts(store, evidence), _each_part(store), _stored_without_grad(store)] if store else []
    return independently(
        spelled("release", _loop_without_grad(source, evidence.made), "no graph is then built there"),
        *(spelled("release", way, _RELEASED) for way in ways),
        in_words("release", _NO_GRAD if evidence.made else _STORE_THE_VALUE),
    )


def _loop_without_grad(source: Workspace, made: Occurrence | None) -> Iterator[Spelling]:
    if made is not None and (place := innermost(source, (made.frame,))):
        file, loop = place[0], next(iter(reversed(loops_around(*place))), place[1])
        called = (callees(file, node) for node in ast.walk(loop) if isinstance(node, ast.Call))
        bodies = [loop, *(function for functions in called for _, function in functions)]
        is_needed = any(last_name(node) in BACKWARD_CALLS for body in bodies for node in ast.walk(body))
        if isinstance(loop, Loop) and not is_needed:
            yield Spelling(f"run the loop on line {loop.lineno} under `no_grad`", under_no_grad(file, loop))


def _seen_parts(store: Store, evidence: Held) -> Iterator[Spelling]:
    """The way to detach just what was seen to have a graph; in a helper that others call too, at its call."""
    if not store.accumulates:
        yield from as_it_is_stored(store, evidence.entries)
        return
    file, added = store.file, _added(store)
    if added is None:
        return
    if not is_shared(file, store.statement) or evidence.holder is None:
        is_guess = is_shared(file, store.statement) and any(_is_given(file, use) for use in operands(file, added))
        yield Spelling(
            f"detach `{brief(added, 40)}` on line {added.lineno}", edits.call_on(file, added, "detach()"), is_guess
        )
        return
    given = [given_for(file, use, evidence.holder) for use in operands(file, added) if _is_given(file, use)]
    for other, node in [pair for pair in given if pair and operands(*pair)][:1] or [(file, added)] * (not given):
        yield Spelling(f"detach `{brief(node, 40)}` on line {node.lineno}", edits.call_on(other, node, "detach()"))


def _is_given(file: SourceFile, use: ast.expr) -> bool:
    scope = file.scope_of(use)
    return isinstance(scope, Function) and any(
        getattr(a, "arg", None) == ast.unparse(use) for a in ast.walk(scope.args)
    )


def _added(store: Store) -> ast.expr | None:
    """What a running total gains: all that it adds, or else the one side of the sum that is not the total."""
    value, own = store.value, last_name(store.variable)
    if not isinstance(store.statement, ast.Assign):
        sides = [value.elts[0] if isinstance(value, ast.Tuple) else value]
    else:
        sides = [value.left, value.right] if isinstance(value, ast.BinOp) else []
    new = [side for side in sides if not any(last_name(node) == own for node in ast.walk(side))]
    if len(new) != 1:
        return None
    uses = operands(store.file, new[0])
    return uses[0] if len(uses) == 1 and not any(isinstance(n, ast.Call) for n in ast.walk(new[0])) else new[0]


def _each_part(store: Store) -> Iterator[Spelling]:
    file, own = store.file, last_name(store.variable)
    parts = operands(file, store.value) if store.accumulates else stored_parts(file, store.value)
    parts = [part for part in parts if last_name(without_subscripts(part)) != own]
    for part in parts[:4]:
        yield Spelling(f"store `{brief(part)}.detach()`", edits.call_on(file, part, "detach()"), True)
    if len(parts) > 1:
        changes = [edit for part in parts for edit in edits.call_on(file, part, "detach()")]
        yield Spelling(f"detach all that line {store.statement.lineno} stores", changes, True)


def _stored_without_grad(store: Store) -> Iterator[Spelling]:
    """It fits whatever is added to a total, and leaves a list's entries as they are."""
    is_a_chain = ast.unparse(store.variable) in reads(store.file, store.value)
    title = f"run line {store.statement.lineno} under `no_grad`"
    yield Spelling(title, under_no_grad(store.file, store.statement), not (store.accumulates or is_a_chain))
