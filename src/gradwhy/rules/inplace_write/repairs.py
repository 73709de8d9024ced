"""Compute a new tensor, clone, or write to a leaf under `no_grad`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice, takewhile

from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.operations import is_write_name, twin_of
from gradwhy.repair.operators.detach import spelled_out, under_no_grad
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.rules.inplace_write.rule import RefusedWrite, SpoilingWrite
from gradwhy.rules.inplace_write.wording import UNCHANGED
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import all_stores, operands, written_by
from gradwhy.source.stacks import innermost, statements_on
from gradwhy.source.syntax import block_of, brief, is_constant, keyword, last_name, without_subscripts
from gradwhy.source.workspace import Workspace


def candidates(evidence: SpoilingWrite | RefusedWrite, source: Workspace) -> Ideas:
    place = innermost(source, (evidence.write.frame,))
    if place is None or (isinstance(evidence, SpoilingWrite) and evidence.by_broadcast):
        return independently()
    if isinstance(evidence, SpoilingWrite):
        return independently(
            _new_tensor(*place), _into_a_copy(*place), islice(_saver_takes_a_copy(evidence, source), 5)
        )
    in_forward = any(frame.function == "forward" for frame in calls_to(evidence.write))
    if evidence.target != "a protected view" and not in_forward:
        return _hidden_from_autograd(*place)  # a new tensor would leave the weights as they were
    return independently(_new_tensor(*place), _into_a_copy(*place))


def _hidden_from_autograd(file: SourceFile, statement: ast.stmt) -> Ideas:
    block = block_of(file, statement)
    updates = takewhile(
        lambda s: written_by(file, s) and ".grad" in ast.unparse(s), block[block.index(statement) + 1 :]
    )
    title = f"make the write on line {statement.lineno} under `no_grad`"
    effect = "the tensor gets the new values, and the write is no part of any graph"
    yield Candidate("no-grad", title, effect, under_no_grad(file, statement, *updates), "fault")


def _new_tensor(file: SourceFile, statement: ast.stmt) -> Ideas:
    for changes in _out_of_place(file, statement):
        yield Candidate("copy", f"make line {statement.lineno} compute a new tensor", UNCHANGED, changes, "fault")


def _into_a_copy(file: SourceFile, statement: ast.stmt) -> Ideas:
    target = written_by(file, statement)
    if isinstance(target, ast.Name | ast.Attribute) and last_name(target) != "data":
        name = ast.unparse(target)
        change = edits.insert_before(file, statement, [f"{name} = {name}.clone()"])
        yield Candidate(
            "copy", f"let line {statement.lineno} write into a copy of `{name}`", UNCHANGED, [change], "fault"
        )


def _out_of_place(file: SourceFile, statement: ast.stmt) -> Iterator[list[Edit]]:
    if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Subscript):
        yield [spelled_out(file, statement)]
    calls = [node for node in own_expressions(statement) if isinstance(node, ast.Call)]
    writers = [call.func for call in calls if is_write_name(last_name(call)) and isinstance(call.func, ast.Attribute)]
    target = written_by(file, statement)
    keep = []
    if isinstance(statement, ast.Expr) and target is not None:
        whole = not isinstance(file.parents[target], ast.Subscript)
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
    if target is None and not any(keyword(call, "inplace") for call in calls):
        yield from _modules_out_of_place(file.workspace, {last_name(call) for call in calls})
        for use in islice(operands(file, statement), 2):
            yield edits.call_on(file, use, "clone()")


def _modules_out_of_place(source: Workspace, called: set[str]) -> Iterator[list[Edit]]:
    """Ways to switch off the layers that were built with `inplace=True`, those that the line calls first."""
    switches = [
        (last_name(store.variable) not in called, edits.set_keyword(store.file, call, "inplace", None))
        for store in all_stores(source)
        for call in ast.walk(store.value)
        if isinstance(call, ast.Call) and last_name(call)[:1].isupper() and is_constant(keyword(call, "inplace"), True)
    ]
    own = [edit for other, edit in switches if not other]
    yield from ([edit] for edit in own[:3] if len(own) > 1)
    yield own or [edit for _, edit in switches]


def _saver_takes_a_copy(evidence: SpoilingWrite, source: Workspace) -> Ideas:
    """Candidates that surely keep every value, since whatever depends on the write still sees it."""
    likely = {name.rpartition(".")[2] for name in (evidence.variable, evidence.parameter) if name is not None}
    savers = statements_on(source, calls_to(evidence.saved))
    uses = [(file, use) for file, saver in savers for use in operands(file, saver)]
    for file, use in sorted(uses, key=lambda pair: last_name(without_subscripts(pair[1])) not in likely):
        title = f"let line {use.lineno} use a copy of `{brief(use)}`"
        sure = last_name(without_subscripts(use)) in likely
        yield Candidate("copy", title, UNCHANGED, edits.call_on(file, use, "clone()"), "fault", fallback=sure)
