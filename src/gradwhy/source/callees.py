"""Which of the user's functions a call may reach, judged by names."""

from __future__ import annotations

import ast

from gradwhy.source.files import Function, SourceFile, remembered
from gradwhy.source.syntax import last_name, targets_of

Callee = tuple[SourceFile, Function]
_LIBRARY_PREFIXES = frozenset({"torch", "F", "nn", "np", "math", "functional"})


def callees(file: SourceFile, call: ast.Call) -> list[Callee]:
    name = last_name(call)
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    if not name or (receiver is not None and last_name(receiver) in _LIBRARY_PREFIXES):
        return []
    own_class = file.class_of(call)
    if name == "self" and own_class:
        return _methods(file, own_class, "forward", "__call__")
    if receiver is not None and last_name(receiver) == "self" and own_class and _methods(file, own_class, name):
        return _methods(file, own_class, name)
    found = [
        (source, node)
        for source in remembered()
        for node in source.statements
        if isinstance(node, Function)
        and node.name == name
        and (receiver is not None or not isinstance(source.parents[node], ast.ClassDef))
    ]
    return found or [method for pair in classes_held_by(name) for method in _methods(*pair, "forward", "__call__")]


def classes_held_by(name: str) -> list[tuple[SourceFile, ast.ClassDef]]:
    """The user's classes whose instances are assigned to a variable or attribute of this name."""
    statements = [(source, node) for source in remembered() for node in source.statements]
    called = {
        last_name(part)
        for _, node in statements
        if isinstance(node, ast.Assign) and any(last_name(target) == name for target in targets_of(node))
        for part in ast.walk(node.value)
        if isinstance(part, ast.Call)
    }
    return [(source, node) for source, node in statements if isinstance(node, ast.ClassDef) and node.name in called]


def _methods(file: SourceFile, owner: ast.ClassDef, *names: str) -> list[Callee]:
    return [(file, node) for node in owner.body if isinstance(node, Function) and node.name in names]
