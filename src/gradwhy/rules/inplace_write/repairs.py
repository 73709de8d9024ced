"""Compute a new tensor, clone, or write to a leaf under `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice, takewhile

from gradwhy.edits.detach import spelled_out, under_no_grad
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.edits.inplace_layers import switched_off
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.operations import Gives, giving, is_write_name, twin_of
from gradwhy.rules.inplace_write.rule import DetachedInPlace, RefusedWrite, SpoilingWrite, Write
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import feeding, operands, reads, stores_in, written_by
from gradwhy.source.stacks import innermost, statements_on
from gradwhy.source.syntax import (
    block_of,
    brief,
    calls_in,
    is_constant,
    keyword,
    last_name,
    loops_around,
    receivers_in,
    targets_of,
    without_subscripts,
)
from gradwhy.source.workspace import Workspace

_NAME = "copy"
_KEPT = "the backward pass then finds the old values"
_NEW_TENSOR = Help("compute a new tensor here, or write into a `.clone()`", effect=_KEPT)
_HIDE_IT = Help(
    "if this sets or updates weights, put it under `with torch.no_grad():`",
    effect="the write is then no part of any graph",
)
_IN_FORWARD = Help("if it is part of the forward pass, compute a new tensor instead")


def candidates(evidence: Write, source: Workspace) -> Ideas:
    place = innermost(source, (evidence.write.frame,))
    if place is None or (isinstance(evidence, SpoilingWrite) and evidence.by_broadcast):
        return independently()
    if isinstance(evidence, DetachedInPlace):
        words = Help("write `x = x.detach()`, which leaves the old tensor as it is")
        return independently(_detached_anew(*place), in_words(_NAME, words))
    if isinstance(evidence, RefusedWrite) and evidence.target == "out":
        new = spelled(_NAME, _new_tensor(*place, None), "autograd can follow that")
        return independently(new, in_words(_NAME, Help("leave `out=` away")), in_words("no-grad", _HIDE_IT))
    in_forward = any(frame.function == "forward" for frame in calls_to(evidence.write))
    if isinstance(evidence, RefusedWrite) and evidence.target != "a protected view" and not in_forward:
        # A new tensor would leave the weights as they were.
        return independently(_hidden_from_autograd(*place), in_words("no-grad", _HIDE_IT), in_words(_NAME, _IN_FORWARD))
    is_a_weight = isinstance(evidence, SpoilingWrite) and evidence.parameter is not None
    ways = _restacked(*place), _new_tensor(*place, evidence.operation), () if is_a_weight else _into_a_copy(*place)
    return independently(
        *(spelled(_NAME, way, _KEPT) for way in ways),
        islice(_saver_takes_a_copy(evidence, source), 5) if isinstance(evidence, SpoilingWrite) else (),
        in_words(_NAME, _NEW_TENSOR),
    )


def _detached_anew(file: SourceFile, statement: ast.stmt) -> Ideas:
    for call in calls_in(statement, "detach_") if _only_its_name_is_detached(file, statement) else ():
        if isinstance(call.func, ast.Attribute):
            name = edits.text_of(file, call.func.value)
            changes = edits.surround(file, statement, f"{name} = ", "") if isinstance(statement, ast.Expr) else []
            changes.append(edits.rename_attribute(file, call.func, "detach"))
            yield Candidate(
                _NAME, f"make line {statement.lineno} compute a new tensor", "the old one stays as it is", changes
            )


def _only_its_name_is_detached(file: SourceFile, statement: ast.stmt) -> bool:
    """A new tensor in a loop's variable would leave the container as it was."""
    looped = {last_name(target) for loop in loops_around(file, statement) for target in targets_of(loop)}
    return looped.isdisjoint(receivers_in(statement, "detach_"))


def _hidden_from_autograd(file: SourceFile, statement: ast.stmt) -> Ideas:
    block = block_of(file, statement)
    later = block[block.index(statement) + 1 :]
    updates = takewhile(lambda s: written_by(file, s) and any(last_name(n) == "grad" for n in ast.walk(s)), later)
    title = f"make the write on line {statement.lineno} under `no_grad`"
    yield Candidate("no-grad", title, _HIDE_IT.effect, under_no_grad(file, statement, *updates))


def _only_its_name_sees_it(file: SourceFile, statement: ast.stmt) -> bool:
    """Whether a new tensor under the same name can stand for a write: it is read, and what it is part of is not."""
    target = written_by(file, statement)
    if not isinstance(target, ast.Name):
        return True
    later = [s for s in file.statements_in(file.scope_of(statement)) if s.lineno > statement.lineno]
    read = {name for other in later for node in own_expressions(other) for name in reads(file, node)}
    read |= {name for loop in loops_around(file, statement)[-1:] for name in reads(file, loop) - {target.id}}
    wholes: set[str] = set()
    for loop in loops_around(file, statement):
        if isinstance(loop, ast.For) and target.id in map(last_name, targets_of(loop)):
            return False
    for earlier in feeding(file, statement)[:-1]:
        for store in stores_in(file, earlier):
            is_a_view = isinstance(store.value, ast.Subscript) or last_name(store.value) in giving(
                Gives.VIEW, Gives.PIECES
            )
            if ast.unparse(store.target) == target.id and is_a_view:
                wholes |= {ast.unparse(without_subscripts(use)) for use in operands(file, store.value)[:1]} - {
                    target.id
                }
    is_used = target.id in read or not isinstance(statement, ast.Expr | ast.AugAssign | ast.Assign)
    is_used |= bool(loops_around(file, statement)) or (
        isinstance(statement, ast.Assign) and not stores_in(file, statement)[0].fills
    )
    return is_used and not wholes & read


def _new_tensor(file: SourceFile, statement: ast.stmt, operation: str | None) -> Iterator[Spelling]:
    title = f"make line {statement.lineno} compute a new tensor"
    calls = [node for node in own_expressions(statement) if isinstance(node, ast.Call)]
    if _only_its_name_sees_it(file, statement):
        yield from (Spelling(title, changes) for changes in _out_of_place(file, statement, calls))
    if written_by(file, statement) is None and not any(keyword(call, "inplace") for call in calls):
        yield from switched_off(file.workspace, set(map(last_name, calls)), operation)
        for use in islice(operands(file, statement), 2):
            yield Spelling(
                f"give line {use.lineno} a copy of `{brief(use)}`", edits.call_on(file, use, "clone()"), True
            )


def _into_a_copy(file: SourceFile, statement: ast.stmt) -> Iterator[Spelling]:
    target = written_by(file, statement)
    if isinstance(target, ast.Name | ast.Attribute) and last_name(target) != "data":
        if _only_its_name_sees_it(file, statement):
            name = ast.unparse(target)
            change = edits.insert_before(file, statement, [f"{name} = {name}.clone()"])
            yield Spelling(f"let line {statement.lineno} write into a copy of `{name}`", [change])


def _writers(calls: list[ast.Call]) -> list[ast.Attribute]:
    return [call.func for call in calls if is_write_name(last_name(call)) and isinstance(call.func, ast.Attribute)]


def _out_of_place(file: SourceFile, statement: ast.stmt, calls: list[ast.Call]) -> Iterator[list[Edit]]:
    if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Subscript):
        yield [spelled_out(file, statement)]
    writers, target = _writers(calls), written_by(file, statement)
    keep = []
    if isinstance(statement, ast.Expr) and target is not None:
        whole = isinstance(target, ast.Name | ast.Attribute) and not isinstance(file.parents[target], ast.Subscript)
        keep = edits.surround(file, statement, f"{ast.unparse(target)} = ", "") if whole else [edits.UNSUITABLE]
    if writers and all(twin_of(writer.attr) for writer in writers):
        yield [*keep, *(edits.rename_attribute(file, writer, writer.attr[:-1]) for writer in writers)]
    for call in calls:
        if is_constant(keyword(call, "inplace"), True):
            first = isinstance(statement, ast.Expr) and call.args
            lead = edits.surround(file, statement, f"{ast.unparse(call.args[0])} = ", "") if first else []
            yield [*lead, edits.set_keyword(file, call, "inplace", None)]
        elif keyword(call, "out") is not None:
            yield [*keep, edits.set_keyword(file, call, "out", None)]


def _restacked(file: SourceFile, statement: ast.stmt) -> Iterator[Spelling]:
    """The way to compute a new tensor, where a loop does nothing but write to each row of one."""
    loop, target = file.parents[statement], written_by(file, statement)
    if not (isinstance(loop, ast.For) and loop.body == [statement] and isinstance(statement, ast.Expr) and target):
        return
    names = [ast.unparse(name) for name in targets_of(loop)]
    sources = loop.iter.args if isinstance(loop.iter, ast.Call) and last_name(loop.iter) == "zip" else [loop.iter]
    writers = _writers([node for node in own_expressions(statement) if isinstance(node, ast.Call)])
    if len(names) != len(sources) or ast.unparse(target) not in names or not all(twin_of(w.attr) for w in writers):
        return
    whole = sources[names.index(ast.unparse(target))]
    later = (s for s in file.statements_in(file.scope_of(loop)) if s.lineno > statement.lineno)
    if isinstance(whole, ast.Name) and any(whole.id in reads(file, other) for other in later):
        row = edits.rewritten(file, statement, [edits.rename_attribute(file, w, w.attr[:-1]) for w in writers])
        stack, imports = edits.torch_name(file, "stack")
        rows = f"[{row} for {edits.text_of(file, loop.target)} in {edits.text_of(file, loop.iter)}]"
        changes = [edits.replace(file, loop, f"{whole.id} = {stack}({rows})"), *imports]
        yield Spelling(f"stack new rows into `{whole.id}`, in place of the loop on line {loop.lineno}", changes)


def _saver_takes_a_copy(evidence: SpoilingWrite, source: Workspace) -> Ideas:
    """Candidates that surely keep every value, since whatever depends on the write still sees it."""
    likely = {name.rpartition(".")[2] for name in (evidence.variable, evidence.parameter) if name is not None}
    savers = statements_on(source, calls_to(evidence.saved))
    uses = [(file, use) for file, saver in savers for use in operands(file, saver)]
    for file, use in sorted(uses, key=lambda pair: last_name(without_subscripts(pair[1])) not in likely):
        title = f"let line {use.lineno} use a copy of `{brief(use)}`"
        sure = last_name(without_subscripts(use)) in likely
        is_guess = not sure or evidence.tensor.is_result
        yield Candidate(_NAME, title, _KEPT, edits.call_on(file, use, "clone()"), is_guess=is_guess, fallback=sure)
