"""Give the parameters to an optimizer, step it, register them, or freeze them."""

from __future__ import annotations

import ast

from gradwhy.analysis.parameters import ParameterNames
from gradwhy.model.evidence import calls_to
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.parameters import LEARNS, frozen, optimizer_last, parameter_outermost
from gradwhy.rules.untrained_parameter.rule import MadeInForward, Untrained
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import all_stores, is_visible
from gradwhy.source.stacks import call_at, innermost, statements_on
from gradwhy.source.syntax import brief, calls_in, is_simple, keyword, last_name
from gradwhy.source.workspace import Workspace

_MOST_PARTS = 4

_CONTAINERS = {"Dict": (ast.Dict, ast.DictComp), "List": (ast.List, ast.ListComp)}


def candidates(evidence: Untrained | MadeInForward, source: Workspace) -> Ideas:
    if isinstance(evidence, MadeInForward):
        return independently()
    training: dict[str, list[Ideas]] = {
        "never-stepped": [_stepped(evidence, source)],
        "unregistered": [_registered(evidence, source)],
        "left-out": [
            _registered(evidence, source),
            optimizer_last(source, evidence.optimizer, evidence.created),
            _added(evidence, source),
        ],
    }
    return independently(
        *training.get(evidence.reason, ()), frozen(source, evidence.created, evidence.parameters.common)
    )


def _stepped(evidence: Untrained, source: Workspace) -> Ideas:
    name = evidence.optimizer_name
    for file, backward in statements_on(source, calls_to(evidence.backward)):
        if not name or not is_visible(file, backward, name):
            continue
        scope = file.statements_in(file.scope_of(backward))
        steps = [s for s in scope if s.lineno > backward.lineno and calls_in(s, "step") and is_simple(s)]
        cleared = any(ast.unparse(s).startswith(f"{name}.zero_grad(") for s in scope)
        code = [f"{name}.step()", *([] if cleared else [f"{name}.zero_grad()"])]
        anchor = steps[0] if steps else backward
        title = f"call `{code[0]}` after line {anchor.end_lineno}"
        yield Candidate("train", title, LEARNS, [edits.insert_after(file, anchor, code)], "update")


def _registered(evidence: Untrained, source: Workspace) -> Ideas:
    """Candidates for layers in a plain list or dict, and for a parameter that was converted after it was wrapped."""
    attribute = (evidence.parameters.common or "").partition("[")[0].rpartition(".")[2]
    made = [statement for _, statement in statements_on(source, calls_to(evidence.created))][:1]
    bare = any("Parameter(" in ast.unparse(statement) for statement in made)
    for store in all_stores(source):
        named = last_name(store.target) == attribute or store.statement in made
        if not named or not isinstance(store.target, ast.Attribute) or store.fills:
            continue
        file, target = store.file, brief(store.target)
        if changes := parameter_outermost(file, store.value):
            yield Candidate(
                "train", f"make `{target}` the parameter itself, not a result of it", LEARNS, changes, "update"
            )
        kinds = [kind for kind, nodes in _CONTAINERS.items() if isinstance(store.value, nodes)]
        wrappers = [("Parameter" if bare else "Module") + kind for kind in kinds]
        if any(keyword(c, "requires_grad") for c in ast.walk(store.value) if isinstance(c, ast.Call)):
            wrappers.append("Parameter")
        for wrapper in wrappers:
            name, imports = edits.torch_name(file, f"nn.{wrapper}")
            changes = [*edits.surround(file, store.value, f"{name}(", ")"), *imports]
            yield Candidate("train", f"make `{target}` a `{wrapper}`", LEARNS, changes, "update")


def _spellings(parameters: ParameterNames) -> list[list[tuple[str, bool]]]:
    """Ways to name the parameters, as expressions with whether each is a module."""
    names = parameters.each
    layers = [name.rpartition(".")[0] if name.endswith((".weight", ".bias")) else "" for name in names]
    whole = [layer if f"{layer}.weight" in names else "" for layer in layers]
    parts = list(dict.fromkeys((layer or name, bool(layer)) for layer, name in zip(whole, names, strict=True)))
    common = [(parameters.common, True)] if parameters.common and len(names) > 1 else []
    return [way for way in (parts * (len(parts) == 1), common, parts) if 0 < len(way) <= _MOST_PARTS]


def _added(evidence: Untrained, source: Workspace) -> Ideas:
    stack = calls_to(evidence.optimizer)
    call = call_at(source, stack[-1], "SGD", "Adam", "AdamW", "RMSprop") if stack else None
    place, given = innermost(source, stack), call and (call.args[0] if call.args else keyword(call, "params"))
    if place is None or given is None:
        return
    file, statement = place
    for way in _spellings(evidence.parameters):
        for root in (None, "self.", ""):  # the optimizer's scope may know the model by another name
            parts = [(name if root is None else root + name.partition(".")[2], module) for name, module in way]
            if all(name.removeprefix("self.") and is_visible(file, statement, name) for name, _ in parts):
                items = ", ".join(f"*{name}.parameters()" if module else name for name, module in parts)
                title = f"give the optimizer {' and '.join(f'`{name}`' for name, _ in parts)} too"
                yield Candidate("train", title, LEARNS, _extended(file, given, items), "update")


def _extended(file: SourceFile, given: ast.expr, items: str) -> list[Edit]:
    grouped = any(isinstance(node, ast.Dict) for node in ast.walk(given)) or "group" in last_name(given)
    items = f'{{"params": [{items}]}}' if grouped else items
    if isinstance(given, ast.List) and given.elts:
        return edits.surround(file, given.elts[-1], "", f", {items}")
    return edits.surround(file, given, "[*", f", {items}]")
