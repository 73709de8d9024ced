"""Make the tensor a leaf, have it keep its gradient, or hand on its values alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, as_guesses, in_words, independently, spelled
from gradwhy.edits.leaves import ASKS_FOR_A_LEAF, as_it_asks, started_anew
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.queries.losses import feeds_a_loss
from gradwhy.rules.non_leaf.rule import TakenForALeaf
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Store, is_shared, library_name, store_at, stores_in
from gradwhy.source.stacks import call_at, innermost, statements_on
from gradwhy.source.syntax import brief, is_constant, last_name
from gradwhy.source.workspace import Workspace

_ENDS_THERE = "gradients then end in it"
_VALUES = "the copy then has the values, and no graph"


def candidates(evidence: TakenForALeaf, source: Workspace) -> Ideas:
    if evidence.use in ("deep-copied", "sent"):
        words = Help("keep a `.detach()` of it there, or drop it before the copy is made", effect=_VALUES)
        ways = _stored_detached(source, evidence), _copied_detached(source, evidence)
        return independently(*(spelled("values", way, _VALUES) for way in ways), in_words("values", words))
    asked = spelled("leaf", _as_it_asks(source, evidence), _ENDS_THERE, grounds=ASKS_FOR_A_LEAF)
    leaf = spelled("leaf", _started_anew(source, evidence), _ENDS_THERE)
    words = Help("if it is a starting point, make it one with `.detach().requires_grad_()`", effect=_ENDS_THERE)
    if evidence.use == "optimized":
        return independently(asked, leaf, in_words("leaf", words))
    if evidence.use == "flag-set":
        return independently(
            _for_the_flag(source, evidence), in_words("flag", Help("to stop gradients there, use `.detach()`"))
        )
    keeps = Help("call `.retain_grad()` on it before the backward pass", effect="its graph stays as it is")
    kept = independently(spelled("retain", _retained(source, evidence), keeps.effect), in_words("retain", keeps))
    # A leaf in its place would cut the weights behind it off.
    return kept if evidence.has_weights else independently(asked, leaf, in_words("leaf", words), as_guesses(kept))


def _stores(source: Workspace, evidence: TakenForALeaf) -> Iterator[Store]:
    """The assignments that the tensor goes through on its way out of the calls that made it, innermost first."""
    for depth, (file, statement) in enumerate(statements_on(source, calls_to(evidence.made))):
        if depth and not _hands_on_the_result(file, statement, evidence):
            return
        stores = stores_in(file, statement)
        named = [store for store in stores if last_name(store.variable) == (evidence.variable or "").rpartition(".")[2]]
        paired = [store for store in named if store.value is not getattr(statement, "value", None)]
        yield from stores if len(stores) == 1 else paired
        if stores or not isinstance(statement, ast.Return):
            return


def _hands_on_the_result(file: SourceFile, statement: ast.stmt, evidence: TakenForALeaf) -> bool:
    """Whether a caller's value is the tensor itself, and not an object that it is given to."""
    calls = (call_at(file.workspace, frame) for frame in calls_to(evidence.made) if frame.file == file.path)
    value = getattr(statement, "value", None)
    given = [*value.args, *value.keywords] if isinstance(value, ast.Call) else None
    is_plain = given is not None and not any(isinstance(part, ast.Call) for one in given for part in ast.walk(one))
    has_columns = all(frame.span for frame in calls_to(evidence.made))
    return not {value, *getattr(value, "elts", ())}.isdisjoint(calls) and (has_columns or is_plain)


def _value_of(store: Store, evidence: TakenForALeaf) -> ast.expr:
    """The tensor's own expression, where the line puts it into a list."""
    inner = store.file.expression_at(evidence.made.frame) if evidence.made else None
    is_a_collection = isinstance(store.value, ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.DictComp)
    return inner if inner is not None and is_a_collection and inner in ast.walk(store.value) else store.value


def _as_it_asks(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    if place := innermost(source, calls_to(evidence.made)):
        file, statement = place
        values = [_value_of(store, evidence) for store in _stores(source, evidence) if store.statement is statement]
        for value in values or ([statement.value] if isinstance(statement, ast.Return) and statement.value else []):
            title = f"make the result of line {statement.lineno} itself the leaf"
            yield from (Spelling(title, changes) for changes in as_it_asks(file, value))


def _started_anew(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    for store in _stores(source, evidence):
        if not isinstance(store.statement, ast.AugAssign):
            changes = started_anew(store.file, _value_of(store, evidence))
            yield Spelling(f"make `{brief(store.target)}` a leaf on line {store.statement.lineno}", changes)
    if place := innermost(source, calls_to(evidence.made)):
        file, statement = place
        if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Call | ast.BinOp):
            title = f"make the result of line {statement.lineno} a leaf"
            yield Spelling(title, started_anew(file, statement.value), is_shared(file, statement))


def _retained(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    for store in _stores(source, evidence):
        if not store.fills:
            name, file = ast.unparse(store.target), store.file
            code = [f"{name}.retain_grad()"]
            if is_shared(file, store.statement):  # it may run without gradients too
                code = [f"if {name}.requires_grad:", edits.one_level(file) + code[0]]
            change = edits.insert_after(file, store.statement, code)
            yield Spelling(f"call `{name}.retain_grad()` after line {store.statement.end_lineno}", [change])
    yield from _retained_before_the_pass(source, evidence)


def _retained_before_the_pass(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    for file, reading in list(statements_on(source, (evidence.used.frame,))) if evidence.variable else ():
        earlier = [s for s in file.statements_in(file.scope_of(reading)) if s.lineno < reading.lineno]
        for backward in [s for s in earlier if isinstance(s, ast.Expr) and last_name(s.value) == "backward"][-1:]:
            change = edits.insert_before(file, backward, [f"{evidence.variable}.retain_grad()"])
            yield Spelling(f"call `{evidence.variable}.retain_grad()` before line {backward.lineno}", [change])


def _for_the_flag(source: Workspace, evidence: TakenForALeaf) -> Ideas:
    place, name = innermost(source, (evidence.used.frame,)), evidence.variable
    if place is None or name is None:
        return
    file, statement = place
    line = f"line {statement.lineno}"
    if isinstance(statement, ast.Assign) and last_name(statement.targets[0]) == "requires_grad":
        value = statement.value
    elif (call := call_at(source, evidence.used.frame, "requires_grad_")) and last_name(call) == "requires_grad_":
        value = ast.Constant(False)  # True is allowed there
        if not isinstance(statement, ast.Expr):
            changes = [edits.replace(file, call, f"{name}.detach()")]
            yield from spelled("flag", [Spelling(f"detach `{name}` on {line}", changes)], "gradients then stop there")
            return
    else:
        return
    if is_constant(value, False):
        way = Spelling(f"detach `{name}` on {line}", [edits.replace(file, statement, f"{name} = {name}.detach()")])
        yield from spelled("flag", [way], "gradients then stop there")
    elif is_constant(value, True) and evidence.has_weights:
        way = Spelling(f"remove {line}", [edits.remove(file, statement)])
        yield from spelled("flag", [way], "it requires a gradient already")
    elif is_constant(value, True):
        changes = [edits.replace(file, statement, f"{name} = {name}.detach().requires_grad_()")]
        yield from spelled("flag", [Spelling(f"make `{name}` a leaf on {line}", changes)], _ENDS_THERE)


def _stored_detached(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    store = store_at(source, evidence.stored.frame) if evidence.stored else None
    if store is not None and not feeds_a_loss(source, store.value):
        if not isinstance(store.value, ast.Tuple | ast.List | ast.Dict | ast.ListComp | ast.DictComp):
            title = f"detach `{brief(store.value, 40)}` on line {store.value.lineno}"
            yield Spelling(title, edits.call_on(store.file, store.value, "detach()"))


def _copied_detached(source: Workspace, evidence: TakenForALeaf) -> Iterator[Spelling]:
    """Ways that leave the original its graph, which a loss may need."""
    file, call = source.file(evidence.used.frame.file), call_at(source, evidence.used.frame, "deepcopy")
    if call is None or library_name(file, call) != "copy.deepcopy" or len(call.args) != 1 or not evidence.holders:
        return
    names = [holder.expression for holder in evidence.holders]
    if names == [ast.unparse(call.args[0])]:
        yield _clone(file, call, names[0])
    elif all("[" not in name.removeprefix(ast.unparse(call.args[0])).rpartition(".")[2] for name in names):
        memo = ", ".join(f"id({name}): {name}.detach().clone()" for name in names)
        title = f"give `deepcopy` on line {call.lineno} a detached copy of {' and '.join(f'`{n}`' for n in names)}"
        yield Spelling(title, edits.surround(file, call.args[0], "", f", {{{memo}}}"))


def _clone(file: SourceFile, call: ast.Call, name: str) -> Spelling:
    return Spelling(
        f"copy the values of `{name}` on line {call.lineno}", [edits.replace(file, call, f"{name}.detach().clone()")]
    )
