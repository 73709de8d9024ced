"""Which of the user's functions a call may reach, and with which arguments."""

from __future__ import annotations

import ast

from gradwhy.operations import OPERATIONS
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver.scopes import is_imported, is_self, library_name, own_parameter
from gradwhy.source.syntax import last_name, targets_of
from gradwhy.source.workspace import Workspace

Callee = tuple[SourceFile, Function]
_CALL_METHODS = ("forward", "__call__")


def callees(file: SourceFile, call: ast.Call) -> list[Callee]:
    """The functions that a call may reach: a method of its own class, else all of that name, else a model's."""
    name = last_name(call)
    if not name or library_name(file, call):
        return []
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    own_class = file.class_of(call)
    if own_class and is_self(file, call.func):
        return _methods(file, own_class, *_CALL_METHODS)
    if own_class and receiver is not None and is_self(file, receiver) and _methods(file, own_class, name):
        return _methods(file, own_class, name)
    # An object may hold a plain function under its own name, but `x.mean()` is no call of the user's `mean`.
    may_be_plain = receiver is None or name not in OPERATIONS or is_imported(file, receiver)
    found = [
        (other, node)
        for other, node in _definitions(file.workspace, {name})
        if isinstance(node, Function)
        if (receiver is not None if isinstance(other.parents[node], ast.ClassDef) else may_be_plain)
    ]
    classes = () if found else _definitions(file.workspace, _called_into(file.workspace, name))
    return found or [
        method
        for other, node in classes
        if isinstance(node, ast.ClassDef)
        for method in _methods(other, node, *_CALL_METHODS)
    ]


def callers(source: Workspace, function: Function) -> list[tuple[SourceFile, ast.Call]]:
    """The calls that may reach a function."""
    return [
        (file, node)
        for file in source.files
        for node in file.parents
        if isinstance(node, ast.Call) and last_name(node) == function.name and not library_name(file, node)
    ]


def _definitions(source: Workspace, names: set[str]) -> list[tuple[SourceFile, Function | ast.ClassDef]]:
    return [
        (file, node)
        for file in source.files
        for node in file.statements
        if isinstance(node, Function | ast.ClassDef) and node.name in names
    ]


def _called_into(source: Workspace, name: str) -> set[str]:
    """The names of the functions and classes whose results are assigned to a variable or attribute of this name."""
    return {
        last_name(part)
        for file in source.files
        for node in file.statements
        if isinstance(node, ast.Assign) and any(last_name(target) == name for target in targets_of(node))
        for part in ast.walk(node.value)
        if isinstance(part, ast.Call) and not library_name(file, part)
    }


def _methods(file: SourceFile, owner: ast.ClassDef, *names: str) -> list[Callee]:
    return [(file, node) for node in owner.body if isinstance(node, Function) and node.name in names]


def arguments_of(file: SourceFile, function: Function, call: ast.Call) -> dict[str, ast.expr]:
    """The argument that each parameter of a function in `file` gets in a call."""
    own = own_parameter(file, function)
    names = [item.arg for item in (*function.args.posonlyargs, *function.args.args) if item is not own]
    bound = {item.arg: item.value for item in call.keywords if item.arg}
    for position, argument in enumerate(call.args):
        if isinstance(argument, ast.Starred):
            bound |= {name: argument.value for name in names[position:] if name not in bound}
            break
        if position < len(names):
            bound[names[position]] = argument
    if function.args.vararg and len(call.args) > len(names):
        bound[function.args.vararg.arg] = ast.Tuple(call.args[len(names) :], ast.Load())
    return bound
