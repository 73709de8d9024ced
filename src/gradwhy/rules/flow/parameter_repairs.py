"""Repairs for parameters that never learn: untrained-parameter and starved-parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.rules import mending
from gradwhy.rules.flow import cut_repairs
from gradwhy.rules.mending import stack_of
from gradwhy.source import edits
from gradwhy.source.dependence import beside, calls_in, following, meeting, statements_on
from gradwhy.source.files import SourceFile, remembered
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import brief, call_at, keyword, last_name

_LEARNS = "those parameters are then trained with the rest"
_MOST_PARTS = 4
_CONTAINERS = {"Dict": (ast.Dict, ast.DictComp), "List": (ast.List, ast.ListComp)}


def untrained(finding: Finding) -> Iterator[Candidate]:
    reason = finding.evidence["reason"]
    if reason == "never-stepped":
        yield from _stepped(finding)
    if reason in ("unregistered", "left-out"):
        yield from _registered(finding)
    if reason == "left-out":
        yield from _optimizer_last(finding)
        yield from _added(finding)
    if reason != "remade":
        yield from _frozen(finding)


def starved(finding: Finding) -> Iterator[Candidate]:
    if "cut" in finding.evidence:
        yield from cut_repairs.severed(finding)
    elif "replaced_by" in finding.evidence:
        yield from _optimizer_last(finding)
    else:
        yield from cut_repairs.reparameterised(finding)
        yield from _frozen(finding)


def _stepped(finding: Finding) -> Iterator[Candidate]:
    name = finding.evidence.get("optimizer")
    for file, backward in statements_on(stack_of(finding, "backward")):
        if not name or not mending.is_visible(file, backward, name):
            continue
        scope = file.statements_in(file.scope_of(backward))
        steps = [s for s in scope if s.lineno > backward.lineno and calls_in(s, "step") and not hasattr(s, "body")]
        cleared = any(ast.unparse(s).startswith(f"{name}.zero_grad(") for s in scope)
        code = [f"{name}.step()", *([] if cleared else [f"{name}.zero_grad()"])]
        anchor = steps[0] if steps else backward
        title = f"call `{code[0]}` after line {anchor.end_lineno}"
        yield Candidate("train", title, _LEARNS, [edits.insert_after(file, anchor, code)], "update")


def _registered(finding: Finding) -> Iterator[Candidate]:
    """Layers in a plain list or dict, and a parameter that was converted after it was wrapped."""
    attribute = (finding.variable or "").partition("[")[0].rpartition(".")[2]
    made = [pair[1] for pair in statements_on(stack_of(finding, "created"))][:1]
    for file in remembered():
        for store in (store for statement in file.statements for store in stores_in(file, statement)):
            named = last_name(store.target) == attribute or store.statement in made
            if not named or not isinstance(store.target, ast.Attribute) or store.fills:
                continue
            if changes := mending.parameter_outermost(file, store.value):
                title = f"make `{brief(store.target)}` the parameter itself, not a result of it"
                yield Candidate("train", title, _LEARNS, changes, "update")
            kinds = [kind for kind, nodes in _CONTAINERS.items() if isinstance(store.value, nodes)]
            bare = any("Parameter(" in ast.unparse(statement) for statement in made)
            for container in (("Parameter" if bare else "Module") + kind for kind in kinds):
                name, imports = edits.torch_name(file, f"nn.{container}")
                changes = [*edits.surround(file, store.value, f"{name}(", ")"), *imports]
                yield Candidate("train", f"make `{brief(store.target)}` a `{container}`", _LEARNS, changes, "update")
            if any(keyword(c, "requires_grad") for c in ast.walk(store.value) if isinstance(c, ast.Call)):
                name, imports = edits.torch_name(file, "nn.Parameter")
                changes = [*edits.surround(file, store.value, f"{name}(", ")"), *imports]
                yield Candidate("train", f"make `{brief(store.target)}` a `Parameter`", _LEARNS, changes, "update")


def _optimizer_last(finding: Finding) -> Iterator[Candidate]:
    pair = meeting(stack_of(finding, "optimizer"), stack_of(finding, "created"))
    if pair is None:
        return
    file, optimizer, made = pair
    later = beside(file, made, optimizer)
    if later is not None and later.lineno > optimizer.lineno:
        block = edits.block_of(file, optimizer)
        dependants = following(file, optimizer, block[block.index(optimizer) + 1 : block.index(later)])
        title = f"make the optimizer after line {later.end_lineno}"
        yield Candidate("train", title, _LEARNS, edits.move(file, dependants, later, after=True), "update")


def _forgotten(finding: Finding) -> list[list[tuple[str, bool]]]:
    """Ways to name the parameters, as expressions with whether each is a module."""
    names: list[str] = finding.evidence["parameters"]
    layers = [name.rpartition(".")[0] if name.endswith((".weight", ".bias")) else "" for name in names]
    whole = [layer if {f"{layer}.weight"} <= set(names) else "" for layer in layers]
    parts = list(dict.fromkeys((layer or name, bool(layer)) for layer, name in zip(whole, names, strict=True)))
    common = [(finding.variable, True)] if finding.variable and len(names) > 1 else []
    return [way for way in (parts * (len(parts) == 1), common, parts) if 0 < len(way) <= _MOST_PARTS]


def _added(finding: Finding) -> Iterator[Candidate]:
    stack = stack_of(finding, "optimizer")
    place, call = mending.innermost(stack), call_at(stack[-1], "SGD", "Adam", "AdamW", "RMSprop") if stack else None
    given = call and (call.args[0] if call.args else keyword(call, "params"))
    if place is None or given is None:
        return
    file, statement = place
    for way in _forgotten(finding):
        for root in (None, "self.", ""):  # the optimizer's scope may know the model by another name
            parts = [(name if root is None else root + name.partition(".")[2], module) for name, module in way]
            if all(name.removeprefix("self.") and mending.is_visible(file, statement, name) for name, _ in parts):
                items = ", ".join(f"*{name}.parameters()" if module else name for name, module in parts)
                title = f"give the optimizer {' and '.join(f'`{name}`' for name, _ in parts)} too"
                yield Candidate("train", title, _LEARNS, _extended(file, given, items), "update")


def _extended(file: SourceFile, given: ast.expr, items: str) -> list[Edit]:
    grouped = any(isinstance(node, ast.Dict) for node in ast.walk(given)) or "group" in last_name(given)
    items = f'{{"params": [{items}]}}' if grouped else items
    if isinstance(given, ast.List) and given.elts:
        return edits.surround(file, given.elts[-1], "", f", {items}")
    return edits.surround(file, given, "[*", f", {items}]")


def _frozen(finding: Finding) -> Iterator[Candidate]:
    for file, statement in statements_on(stack_of(finding, "created")):
        for store in stores_in(file, statement):
            if last_name(store.target) == (finding.variable or "").rpartition(".")[2]:
                changes = edits.call_on(file, store.value, "requires_grad_(False)")
                effect = "it keeps its initial values for good; the rest learns as before"
                title = f"freeze `{finding.variable}`"
                yield Candidate("freeze", title, effect, changes, "end", cuts=True, on_request=True)
