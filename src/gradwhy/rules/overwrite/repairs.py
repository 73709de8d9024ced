"""Repairs for saved tensors that change too early: step-before-backward and inplace-write."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain, islice, permutations, takewhile

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.rules import mending, recomputing
from gradwhy.rules.mending import stack_of
from gradwhy.rules.overwrite.wording import UNCHANGED, written_by
from gradwhy.source import edits
from gradwhy.source.dependence import beside, calls_in, feeding, meeting, operands, outwards, statements_on
from gradwhy.source.files import SourceFile, own_expressions, remembered
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import Loop, brief, is_constant, is_write_name, keyword, last_name, without_subscripts

_NO_TWIN = ("copy_", "fill_", "zero_", "normal_", "uniform_")  # these have no out-of-place form


def early_update(finding: Finding) -> Iterator[Candidate]:
    saved, update, needed = (stack_of(finding, role) for role in ("saved", "update", "needed"))
    yield from _each_its_own_term(finding)
    names = mending.names_bound_on(saved) | {str(finding.evidence.get("holder", "")).rpartition(".")[2]}
    yield from mending.detaching(names, needed)
    ways = [recomputing.after_the_update(saved, update, needed), _delayed(finding)]
    # A clamp or the like is no step of the training, and belongs after the passes.
    texts = [ast.unparse(statement) for _, statement in statements_on(update) if not hasattr(statement, "body")]
    trains = not texts or "step(" in texts[0] or "grad" in texts[0].lower() or "lr" in texts[0].lower()
    yield from chain(*(ways if trains else ways[::-1]))
    for file, made in statements_on(saved):
        for changes in recomputing.into_the_loop(file, made, needed):
            title = f"run the forward pass of line {made.lineno} in each round"
            yield Candidate("recompute", title, "each loss then sees the newest weights", changes, "update")


def _each_its_own_term(finding: Finding) -> Iterator[Candidate]:
    """`(a + b).backward()` once for each of two optimizers."""
    pair = meeting(stack_of(finding, "entered"), stack_of(finding, "needed"))
    if pair is None:
        return
    file, *statements = pair
    calls = [call for statement in statements for call in calls_in(statement, "backward")]
    losses = [call.func.value for call in calls if isinstance(call.func, ast.Attribute)]
    if len(losses) != 2 or ast.unparse(losses[0]) != ast.unparse(losses[1]):
        return
    total = next(iter(feeding(file, statements[0])[-2::-1]), None)
    if isinstance(total, ast.Assign) and isinstance(total.value, ast.BinOp) and isinstance(total.value.op, ast.Add):
        for terms in permutations((total.value.left, total.value.right)):
            changes = [edits.replace(file, loss, edits.atom(file, t)) for loss, t in zip(losses, terms, strict=True)]
            effect = "each optimizer then follows only the term that trains its parameters"
            yield Candidate("terms", "give each backward call its own term", effect, changes, "start", cuts=True)


def _delayed(finding: Finding) -> Iterator[Candidate]:
    pair = meeting(stack_of(finding, "update"), stack_of(finding, "needed"))
    if pair is None:
        return
    file, update, backward = pair
    effect = "all the gradients are then those of the old weights"
    around = outwards(file, update)
    update = next((outer for outer in around if beside(file, backward, outer)), update)
    later = beside(file, backward, update)
    if later is not None and later.lineno > update.lineno:
        block = edits.block_of(file, update)
        between, rest = block[block.index(update) + 1 : block.index(later)], block[block.index(later) + 1 :]
        owner = ast.unparse(update).partition(".step(")[0]
        clears = [s for s in between if ast.unparse(s).startswith(f"{owner}.zero_grad(")]
        title = f"update only after the backward pass on line {backward.lineno}"
        if any(ast.unparse(other) == ast.unparse(update) for other in rest):
            changes = [edits.remove(file, statement) for statement in (update, *clears)]
            yield Candidate("delay", title, f"{effect}, and one update uses their sum", changes, "update")
        else:
            yield Candidate("delay", title, effect, edits.move(file, [update, *clears], later, after=True), "update")
    update = around[0]
    if len(around) > 1 and isinstance(around[1], Loop) and around[1] in file.ancestors(backward):
        loop = around[1]
        owner = ast.unparse(update).partition(".step(")[0]
        clears = [s for s in loop.body if ast.unparse(s).startswith(f"{owner}.zero_grad(")]
        changes = edits.move(file, [update], loop, after=True) + (edits.move(file, clears, loop) if clears else [])
        title = f"update once, after the loop on line {loop.lineno}"
        yield Candidate("delay", title, f"{effect}, and one update uses their sum", changes, "update")


def inplace(finding: Finding) -> Iterator[Candidate]:
    place = mending.innermost((finding.cause,))
    if place is None:
        return
    file, statement = place
    in_forward = any(frame.function == "forward" for frame in stack_of(finding, "write"))
    if finding.evidence.get("leaf") and not in_forward:
        block = edits.block_of(file, statement)
        updates = takewhile(lambda s: written_by(s) and ".grad" in ast.unparse(s), block[block.index(statement) + 1 :])
        title = f"make the write on line {statement.lineno} under `no_grad`"
        effect = "the tensor gets the new values, and the write is no part of any graph"
        yield Candidate("no-grad", title, effect, mending.under_no_grad(file, statement, *updates), "fault")
        return  # a new tensor would leave the weights as they were
    for changes in _out_of_place(file, statement):
        yield Candidate("copy", f"make line {statement.lineno} compute a new tensor", UNCHANGED, changes, "fault")
    target = written_by(statement)
    if isinstance(target, ast.Name | ast.Attribute) and last_name(target) != "data":
        name = ast.unparse(target)
        change = edits.insert_before(file, statement, [f"{name} = {name}.clone()"])
        yield Candidate(
            "copy", f"let line {statement.lineno} write into a copy of `{name}`", UNCHANGED, [change], "fault"
        )
    yield from islice(_saver_takes_a_copy(finding), 5)


def _out_of_place(file: SourceFile, statement: ast.stmt) -> Iterator[list[Edit]]:
    if isinstance(statement, ast.AugAssign) and not isinstance(statement.target, ast.Subscript):
        yield [mending.spelled_out(file, statement)]
    calls = [node for node in own_expressions(statement) if isinstance(node, ast.Call)]
    writers = [call.func for call in calls if is_write_name(last_name(call)) and isinstance(call.func, ast.Attribute)]
    target = written_by(statement)
    keep = []
    if isinstance(statement, ast.Expr) and target is not None:
        whole = not isinstance(file.parents[target], ast.Subscript)
        keep = edits.surround(file, statement, f"{ast.unparse(target)} = ", "") if whole else [edits.UNSUITABLE]
    if writers and not any(writer.attr in _NO_TWIN for writer in writers):
        yield [*keep, *(edits.rename_attribute(file, writer, writer.attr[:-1]) for writer in writers)]
    for call in calls:
        if is_constant(keyword(call, "inplace"), True):
            first = isinstance(statement, ast.Expr) and call.args
            lead = edits.surround(file, statement, f"{ast.unparse(call.args[0])} = ", "") if first else []
            yield [*lead, edits.set_keyword(file, call, "inplace", None)]
        elif keyword(call, "out") is not None:
            yield [*keep, edits.set_keyword(file, call, "out", None)]
    if target is None and not any(keyword(call, "inplace") for call in calls):
        yield from _modules_out_of_place({last_name(call) for call in calls})
        for use in islice(operands(statement), 2):
            yield edits.call_on(file, use, "clone()")


def _modules_out_of_place(called: set[str]) -> Iterator[list[Edit]]:
    """The layers that were built with `inplace=True`, those that the line calls first."""
    switches = [
        (last_name(store.variable) not in called, edits.set_keyword(file, call, "inplace", None))
        for file in remembered()
        for statement in file.statements
        for store in stores_in(file, statement)
        for call in ast.walk(store.value)
        if isinstance(call, ast.Call) and last_name(call)[:1].isupper() and is_constant(keyword(call, "inplace"), True)
    ]
    own = [edit for other, edit in switches if not other]
    yield from ([edit] for edit in own[:3] if len(own) > 1)
    yield own or [edit for _, edit in switches]


def _saver_takes_a_copy(finding: Finding) -> Iterator[Candidate]:
    """Whatever depends on the write still sees it, so this surely keeps every value."""
    names = [finding.variable or "", *finding.evidence.get("parameters", ())]
    likely = {name.rpartition(".")[2] for name in names}
    uses = [(file, use) for file, saver in statements_on(stack_of(finding, "saved")) for use in operands(saver)]
    for file, use in sorted(uses, key=lambda pair: last_name(without_subscripts(pair[1])) not in likely):
        title = f"let line {use.lineno} use a copy of `{brief(use)}`"
        sure = last_name(without_subscripts(use)) in likely
        yield Candidate("copy", title, UNCHANGED, edits.call_on(file, use, "clone()"), "fault", fallback=sure)
