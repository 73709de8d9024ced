"""Repairs for a graph that several passes need: stale-precompute and shared-graph."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.rules import mending, recomputing, retaining
from gradwhy.rules.mending import stack_of
from gradwhy.source import edits
from gradwhy.source.dependence import binds, calls_in, feeding, reads, statements_on
from gradwhy.source.files import Function, SourceFile, own_expressions, remembered
from gradwhy.source.stores import Store, is_cache, stores_in
from gradwhy.source.syntax import brief, call_at, is_constant, keyword, last_name

_FOLLOWS = "it then follows the weights as they learn, and passes gradients on to them"
_CONSTANT = "it keeps its values and becomes a constant, so it trains nothing that computed it"
_BOTH = "both losses then send their gradients through the part that they share"


def as_pytorch_advises(finding: Finding) -> Iterator[Candidate]:
    """Tried so that the report can say what it really does."""
    freed = finding.label("freed")
    if (
        freed
        and not finding.evidence.get("same_loss")
        and not (finding.rule == "shared-graph" and finding.evidence.get("retain_graph_is_right"))
    ):
        file, _ = mending.innermost((freed.frame,)) or (None, None)
        if file is not None:
            title = f"pass `retain_graph=True` on line {freed.frame.line}, as PyTorch advises"
            changes = retaining.retained(file, call_at(freed.frame, "backward", "grad"), "True")
            yield Candidate(
                "retain", title, "the old graph stays, and is used again", changes, "fault", on_request=True
            )


def stale(finding: Finding) -> Iterator[Candidate]:
    place = mending.innermost((finding.cause,))
    if place is None:
        return
    file, statement = place
    yield from _as_leaf(file, statement, finding)
    fresh, constant = list(_recomputed(finding, file, statement)), list(_detached(finding, file, statement))
    names = [finding.variable or "", *binds(file, statement)]
    follows = finding.evidence.get("source_is_trained") and not mending.is_snapshot(*names)
    yield from [*fresh, *constant] if follows else [*constant, *fresh]


def _as_leaf(file: SourceFile, statement: ast.stmt, finding: Finding) -> Iterator[Candidate]:
    """`torch.randn(..., requires_grad=True) * 0.01` is a result of the leaf, not the leaf."""
    for store in stores_in(file, statement):
        calls = [node for node in ast.walk(store.value) if isinstance(node, ast.Call) and node is not store.value]
        title, effect = f"make `{brief(store.target)}` itself the leaf", "its values stay, and gradients end in it"
        if changes := mending.parameter_outermost(file, store.value):
            yield Candidate("leaf", title, effect, changes, "update", cuts=True)
        asking = [call for call in calls if is_constant(keyword(call, "requires_grad"), True)]
        if asking:
            changes = [edits.set_keyword(file, call, "requires_grad", None) for call in asking]
            changes += edits.call_on(file, store.value, "requires_grad_()")
            yield Candidate("leaf", title, effect, changes, "update", cuts=True)
        wrapped = any(last_name(call) in ("requires_grad_", "Variable") for call in calls)
        unnamed = not any("." in name for name in finding.evidence.get("parameters", ()))
        if asking or wrapped or (unnamed and not finding.evidence.get("source_is_trained") and _is_input(store)):
            changes = edits.call_on(file, store.value, "detach().requires_grad_()")
            yield Candidate("leaf", title, effect, changes, "update", cuts=True)


def _is_input(store: Store) -> bool:
    """Whether the program asks for the gradient of this variable."""
    name = ast.unparse(store.target)
    statements = (s for file in remembered() for s in file.statements if not hasattr(s, "body"))
    return any(f"{name}.grad" in reads(s) or (calls_in(s, "grad") and name in reads(s)) for s in statements)


def _detached(finding: Finding, file: SourceFile, statement: ast.stmt) -> Iterator[Candidate]:
    made = stack_of(finding, "made")
    snapshot = mending.is_snapshot(finding.variable or "", *binds(file, statement))
    ways = list(mending.detached_at_source((finding.cause,)))
    ways += mending.detached_at_source(made)
    for title, changes in ways[:5]:
        yield Candidate("detach", title, _CONSTANT, changes, "fault", cuts=True, keeps_paths=not snapshot)


def _recomputed(finding: Finding, file: SourceFile, statement: ast.stmt) -> Iterator[Candidate]:
    name = f"`{finding.variable}`" if finding.variable else f"line {statement.lineno}"
    stack = stack_of(finding, "made", "source") or (finding.cause,)
    places = dict.fromkeys([(file, statement), *statements_on(stack)])
    for source, made in places:
        for changes in _uncached(source, made):
            yield Candidate("recompute", f"compute {name} anew on each use", _FOLLOWS, changes, "before-fault")
    for source, made in places:
        for role in ("needed", "used"):
            for changes in recomputing.into_the_loop(source, made, stack_of(finding, role)):
                yield Candidate("recompute", f"compute {name} anew in each step", _FOLLOWS, changes, "before-fault")


def _uncached(file: SourceFile, statement: ast.stmt) -> Iterator[list[Edit]]:
    scope = file.scope_of(statement)
    for decorator in scope.decorator_list if isinstance(scope, Function) else ():
        if last_name(decorator) == "cached_property":
            yield [edits.replace(file, decorator, "property")]
        elif "cache" in last_name(decorator):
            yield [edits.remove_line_of(file, decorator)]
    stores = [store for other in file.statements_in(scope) for store in stores_in(file, other)]
    guard = file.parents[statement]
    if isinstance(guard, ast.If) and not guard.orelse:
        if any(store.statement in guard.body and is_cache(store) for store in stores):
            yield [edits.lift_body(file, guard)]
    if isinstance(scope, Function) and scope.name == "__init__" and isinstance(statement, ast.Assign):
        yield from _as_property(file, scope, statement, stores)


def _as_property(file: SourceFile, init: Function, statement: ast.Assign, stores: list[Store]) -> Iterator[list[Edit]]:
    """What `__init__` computes once from its own attributes."""
    target = statement.targets[0]
    if not (isinstance(target, ast.Attribute) and last_name(target.value) == "self"):
        return
    kept = {s.value.id: ast.unparse(s.target) for s in stores if isinstance(s.value, ast.Name) and s.lasting}
    local = {a.arg for a in ast.walk(init.args) if isinstance(a, ast.arg)} | {ast.unparse(s.target) for s in stores}
    names = [n for n in ast.walk(statement.value) if isinstance(n, ast.Name) and n.id in local - {"self"}]
    if any(name.id not in kept for name in names):
        return
    value = edits.rewritten(file, statement.value, [edits.replace(file, name, kept[name.id]) for name in names])
    uses = [
        (source, node)
        for source in remembered()
        for node in source.parents
        if isinstance(node, ast.Attribute) and node.attr == target.attr and node is not target
    ]
    if value is None or any(isinstance(node.ctx, ast.Store) for _, node in uses):
        return
    if len(uses) == 1 and uses[0][0] is file and file.class_of(uses[0][1]) is file.class_of(init):
        spelled = value if isinstance(statement.value, ast.Call) else f"({value})"
        yield [edits.remove(file, statement), edits.replace(file, uses[0][1], spelled)]
    code = ["", "@property", f"def {target.attr}(self):", f"{edits.one_level(file)}return {value}"]
    yield [edits.remove(file, statement), edits.insert_after(file, init, code)]


def shared(finding: Finding) -> Iterator[Candidate]:
    first, second = stack_of(finding, "freed", "entered"), stack_of(finding, "needed")
    place, call = mending.innermost(first), call_at(finding.cause, "backward", "grad")
    if place is None:
        return
    file, statement = place
    if finding.evidence.get("same_loss"):
        title = f"remove the backward call on line {statement.lineno}"
        changes = [edits.remove(file, statement) if isinstance(statement, ast.Expr) else edits.UNSUITABLE]
        yield Candidate("once", title, "the loss then gives its gradient once", changes, "update")
        return
    if call is not None and last_name(call) == "grad" and _enters_the_loss(file, statement, finding):
        changes = [edits.set_keyword(file, call, "create_graph", "True")]
        effect = "the gradient then has a graph of its own, and the loss that uses it trains the weights through it"
        yield Candidate("retain", f"pass `create_graph=True` on line {call.lineno}", effect, changes, "fault")
    values = [*retaining.retain_conditions(first, second), "True"] if finding.evidence["retain_graph_is_right"] else []
    retains = [
        Candidate(
            "retain",
            f"pass `retain_graph={value}` on line {finding.cause.line}",
            _BOTH,
            retaining.retained(file, call, value),
            "fault",
        )
        for value in values
    ]
    made = stack_of(finding, "made")
    names = mending.names_bound_on(made) | set(re.findall(r"^\w+(?=\[|$)|(?<=\.)\w+$", finding.variable or ""))
    detaches = [repair for stack in dict.fromkeys((first, second)) for repair in mending.detaching(names, stack)]
    yield from [*detaches, *retains] if finding.evidence.get("updates_between") else [*retains, *detaches[:2]]
    if not finding.evidence["retain_graph_is_right"]:
        yield from recomputing.after_the_update(made, stack_of(finding, "update"), second)


def _enters_the_loss(file: SourceFile, statement: ast.stmt, finding: Finding) -> bool:
    for source, last in statements_on(stack_of(finding, "needed")):
        if source is file and file.scope_of(last) is file.scope_of(statement):
            return statement in feeding(file, last) and not any(
                last_name(n) == "detach" for n in own_expressions(statement)
            )
    scope = file.statements_in(file.scope_of(statement))
    return any(isinstance(s, ast.Return) and statement in feeding(file, s) for s in scope)
