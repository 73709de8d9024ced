"""Give the parameters to an optimizer, step it, register them, or freeze them."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import islice

from gradwhy.edits.ideas import Ideas, as_guesses, in_words, independently
from gradwhy.edits.made_once import FOUND, into_init
from gradwhy.edits.parameters import LEARNS, frozen, optimizer_anew, parameter_outermost
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.queries.parameters import ParameterNames
from gradwhy.rules.untrained_parameter.rule import MadeInForward, Untrained
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.names import names_at
from gradwhy.source.resolver import (
    Origin,
    all_stores,
    callees,
    is_shared,
    is_visible,
    origins_of,
    reads,
    stores_at,
    stores_in,
)
from gradwhy.source.stacks import call_at, innermost, statements_on
from gradwhy.source.syntax import block_of, brief, calls_in, is_simple, keyword, last_name, receivers_in
from gradwhy.source.workspace import Workspace

_MOST_PARTS = 4
_MOST_ORIGINS = 64

_CONTAINERS = {"Dict": (ast.Dict, ast.DictComp), "List": (ast.List, ast.ListComp)}


def candidates(evidence: Untrained | MadeInForward, source: Workspace) -> Ideas:
    if isinstance(evidence, MadeInForward):
        words = Help("make the layer once, in `__init__`", effect=FOUND)
        return independently(into_init(source, evidence.created), in_words("train", words))
    training: dict[str, list[Ideas]] = {
        "never-stepped": [_stepped(evidence, source)],
        "unregistered": [_registered(evidence, source)],
        "replaced": [optimizer_anew(source, evidence.optimizer, evidence.created)],
        "left-out": [
            _registered(evidence, source),
            _group_appended(evidence, source),
            _replacing(evidence, source),
            _added(evidence, source),
        ],
    }
    return independently(
        *((replace(one, when="if it should learn") for one in ideas) for ideas in training.get(evidence.reason, ())),
        in_words("train", _train(_how_to_train(evidence))),
        frozen(source, evidence.created, evidence.parameters, evidence.optimizer),
    )


def _how_to_train(evidence: Untrained) -> str:
    if evidence.reason == "never-stepped":
        return f"call `{evidence.optimizer_name or 'optimizer'}.step()` after the backward pass"
    if evidence.reason == "unregistered":
        return (
            "register it with its module: `nn.ModuleList` or `nn.ModuleDict` for layers in a plain container,"
            " and `.to(...)` inside `nn.Parameter(...)`, not after it"
        )
    if evidence.reason == "replaced":
        return "make a new optimizer with each new model"
    if evidence.reason == "late":
        return (
            "make it before the optimizer, and give it to the optimizer"
            if evidence.has_optimizer
            else "include it in the update"
        )
    each, common = evidence.parameters.each, evidence.parameters.common
    return (
        f"give the optimizer `{common}{'.parameters()' * (len(each) > 1)}` too"
        if common
        else "give them to the optimizer too"
    )


def _replacing(evidence: Untrained, source: Workspace) -> Ideas:
    """The candidates for a part that joins a model after its optimizer was made. A separate one is not found so."""
    stores = (store for frame in calls_to(evidence.created) for store in stores_at(source, frame))
    making = innermost(source, calls_to(evidence.optimizer))
    known = reads(*making) if making else set()
    joins = any(ast.unparse(store.variable).partition(".")[0] in known for store in stores)
    ideas = optimizer_anew(source, evidence.optimizer, evidence.created)
    yield from ideas if joins else as_guesses(ideas)


def _given_to_the_optimizer(evidence: Untrained, source: Workspace) -> tuple[SourceFile, ast.stmt, ast.expr] | None:
    stack = calls_to(evidence.optimizer)
    call = call_at(source, stack[-1], "SGD", "Adam", "AdamW", "RMSprop") if stack else None
    place, given = innermost(source, stack), call and (call.args[0] if call.args else keyword(call, "params"))
    is_torchs = place is not None and call is not None and not callees(place[0], call)
    return (*place, given) if place and given and is_torchs else None


def _group_appended(evidence: Untrained, source: Workspace) -> Ideas:
    """The candidate for a group of parameters that is built as the others are, and never joins their list."""
    if (found := _given_to_the_optimizer(evidence, source)) is None:
        return
    file, making, given = found
    earlier = [s for s in block_of(file, making) if s.lineno < making.lineno]
    stores = [store for statement in earlier for store in stores_in(file, statement)]
    appends = [store for store in stores if store.appends and ast.unparse(store.target) == ast.unparse(given)]
    last = appends[-1] if appends and isinstance(appends[-1].value, ast.Name) else None
    later = [s for s in stores if last and s.statement.lineno > last.statement.lineno]
    unused = [store for store in later if last and ast.unparse(store.variable) == ast.unparse(last.value)]
    if last and any(not store.fills for store in unused):
        change = edits.insert_after(file, unused[-1].statement, edits.code_of(file, [last.statement], comments=False))
        yield Candidate("train", f"append the last `{brief(last.value)}` to `{brief(given)}` too", LEARNS, [change])


def _stepped(evidence: Untrained, source: Workspace) -> Ideas:
    name = evidence.optimizer_name
    for file, backward in statements_on(source, calls_to(evidence.backward)):
        if not name or not is_visible(file, backward, name):
            continue
        scope = file.statements_in(file.scope_of(backward))
        steps = [s for s in scope if s.lineno > backward.lineno and calls_in(s, "step") and is_simple(s)]
        cleared = any(name in receivers_in(s, "zero_grad") for s in scope)
        code = [f"{name}.step()", *([] if cleared else [f"{name}.zero_grad()"])]
        anchor = steps[0] if steps else backward
        title = f"call `{code[0]}` after line {anchor.end_lineno}"
        yield Candidate("train", title, LEARNS, [edits.insert_after(file, anchor, code)])


def _registered(evidence: Untrained, source: Workspace) -> Ideas:
    """Candidates for layers in a plain list or dict, and for a parameter that was converted after it was wrapped."""
    attribute = (evidence.parameters.common or "").partition("[")[0].rpartition(".")[2]
    made = [statement for _, statement in statements_on(source, calls_to(evidence.created))][:1]
    bare = any(calls_in(statement, "Parameter") for statement in made)
    for store in all_stores(source):
        named = last_name(store.target) == attribute or store.statement in made
        if not named or not isinstance(store.target, ast.Attribute) or store.fills:
            continue
        file, target = store.file, brief(store.target)
        if changes := parameter_outermost(file, store.value):
            yield Candidate("train", f"make `{target}` the parameter itself, not a result of it", LEARNS, changes)
        kinds = [kind for kind, nodes in _CONTAINERS.items() if isinstance(store.value, nodes)]
        wrappers = [("Parameter" if bare else "Module") + kind for kind in kinds]
        if any(keyword(c, "requires_grad") for c in ast.walk(store.value) if isinstance(c, ast.Call)):
            wrappers.append("Parameter")
        for wrapper in wrappers:
            name, imports = edits.torch_name(file, f"nn.{wrapper}")
            changes = [*edits.surround(file, store.value, f"{name}(", ")"), *imports]
            yield Candidate("train", f"make `{target}` a `{wrapper}`", LEARNS, changes)


def _spellings(parameters: ParameterNames) -> list[list[tuple[str, bool]]]:
    """Ways to name the parameters, as expressions with whether each is a module."""
    names = parameters.each
    layers = [name.rpartition(".")[0] if name.endswith((".weight", ".bias")) else "" for name in names]
    whole = [layer if f"{layer}.weight" in names else "" for layer in layers]
    parts = list(dict.fromkeys((layer or name, bool(layer)) for layer, name in zip(whole, names, strict=True)))
    common = [(parameters.common, True)] if parameters.common and parameters.is_whole and len(names) > 1 else []
    return [way for way in (parts * (len(parts) == 1), common, parts) if 0 < len(way) <= _MOST_PARTS]


def _added(evidence: Untrained, source: Workspace) -> Ideas:
    if (found := _given_to_the_optimizer(evidence, source)) is None:
        return
    file, statement, given = found
    for way in _spellings(evidence.parameters):
        for spelled_parts in zip(*(names_at(file, statement, name) for name, _ in way), strict=False):
            names, is_guess = [name for name, _ in spelled_parts], any(guess for _, guess in spelled_parts)
            items = ", ".join(
                f"*{name}.parameters()" if part[1] else name for name, part in zip(names, way, strict=True)
            )
            title = f"give the optimizer {' and '.join(f'`{name}`' for name in names)} too"
            is_grouped = _is_grouped(file, given)
            changes = _extended(file, given, f'{{"params": [{items}]}}' if is_grouped else items)
            is_guess |= is_grouped is None or (len(calls_to(evidence.optimizer)) > 1 and is_shared(file, statement))
            if is_grouped and _leaves_the_rate_to_groups(file, given):
                effect = "they then learn at the optimizer's default rate, which no other group uses"
                yield Candidate("train", title, effect, changes, is_guess=True, on_request=True)
                continue
            yield Candidate("train", title, LEARNS, changes, is_guess=is_guess)
            if is_grouped is None:
                yield Candidate(
                    "train", title, LEARNS, _extended(file, given, f'{{"params": [{items}]}}'), is_guess=True
                )


def _leaves_the_rate_to_groups(file: SourceFile, given: ast.expr) -> bool:
    call = next(outer for outer in file.ancestors(given) if isinstance(outer, ast.Call))
    has_a_rate = len(call.args) > 1 or any(item.arg in ("lr", None) for item in call.keywords)
    keys = (node.value for node in ast.walk(file.scope_of(given)) if isinstance(node, ast.Constant))
    return not has_a_rate and "lr" in keys


def _is_grouped(file: SourceFile, given: ast.expr) -> bool | None:
    """Whether an optimizer is given dicts, as far as the source tells."""
    pending, is_known = [Origin(file, given, ())], False
    for origin in islice(pending, _MOST_ORIGINS):
        if isinstance(origin.node, ast.Dict) or (
            isinstance(origin.node, ast.Call) and last_name(origin.node) == "dict"
        ):
            return True
        if last_name(origin.node) in ("parameters", "named_parameters", "Parameter", "requires_grad_"):
            is_known = True
        else:
            pending += origins_of(origin)
    return False if is_known or isinstance(given, ast.List) else None


def _extended(file: SourceFile, given: ast.expr, items: str) -> list[Edit]:
    if isinstance(given, ast.List) and given.elts:
        return edits.surround(file, given.elts[-1], "", f", {items}")
    return edits.surround(file, given, "[*", f", {items}]")


def _train(advice: str) -> Help:
    return Help(f"if it should learn, {advice}")
