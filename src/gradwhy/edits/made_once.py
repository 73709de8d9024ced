"""Move a layer from `forward` to `__init__`."""

from __future__ import annotations

import ast

from gradwhy.edits.ideas import Ideas
from gradwhy.model.evidence import Occurrence, calls_to
from gradwhy.model.repairs import Candidate
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile, own_expressions
from gradwhy.source.resolver import makes_an_object, own_parameter, reads, stores_in
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import unparse, walk
from gradwhy.source.workspace import Workspace


def into_init(source: Workspace, created: Occurrence) -> Ideas:
    for file, statement in statements_on(source, calls_to(created)):
        cls, method = file.class_of(statement), file.scope_of(statement)
        init = next((n for n in cls.body if isinstance(n, Function) and n.name == "__init__"), None) if cls else None
        if cls is None or init is None or init is method or not isinstance(method, Function):
            continue
        own, theirs = own_parameter(file, method), own_parameter(file, init)
        calls = (node for node in own_expressions(statement) if isinstance(node, ast.Call))
        layer = next((call for call in calls if makes_an_object(file, call)), None)
        if (
            layer is None
            or own is None
            or theirs is None
            or own.arg != theirs.arg
            or not _is_fixed(file, method, layer)
        ):
            return
        taken = {last_name(node) for node in walk(cls) if isinstance(node, ast.Attribute)}
        store = next((store for store in stores_in(file, statement) if _without_moves(store.value) is layer), None)
        wanted = last_name(store.target) if store else last_name(layer).lower()
        is_kept = store is not None and isinstance(store.target, ast.Attribute)
        name = f"{own.arg}.{wanted if is_kept or wanted not in taken else f'{wanted}_layer'}"
        changes = [edits.insert_after(file, init.body[-1], [f"{name} = {edits.text_of(file, layer)}"])]
        if store is None:
            changes.append(edits.replace(file, layer, name))
        else:
            uses = (node for node in walk(method) if isinstance(node, ast.Name) and node.id == wanted)
            changes += [edits.replace(file, use, name) for use in uses if not is_kept and use is not store.target]
            changes.append(edits.remove(file, statement))
        yield Candidate("train", f"make the layer once, in `__init__`, as `{name}`", FOUND, changes)
        return


FOUND = "it is then among the module's parameters when the optimizer is made"


def _without_moves(value: ast.expr) -> ast.expr:
    """The layer of `Layer(...).to(device)`. As an attribute, it moves with its module."""
    while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and value.func.attr in ("to", "cuda"):
        value = value.func.value
    return value


def _is_fixed(file: SourceFile, method: Function, layer: ast.Call) -> bool:
    """Whether the arguments of a layer are known in `__init__` too."""
    local = {node.arg for node in walk(method.args) if isinstance(node, ast.arg)}
    local |= {unparse(node) for node in walk(method) if isinstance(getattr(node, "ctx", None), ast.Store)}
    return local.isdisjoint(reads(file, layer)) and layer.lineno == layer.end_lineno
