"""Which of the user's functions a call may reach, and with which arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.operations import OPERATIONS
from gradwhy.source.files import Function, SourceFile, per_file
from gradwhy.source.resolver.scopes import is_imported, is_self, library_name, own_parameter
from gradwhy.source.syntax import last_name, paired_value, targets_of
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace

Callee = tuple[SourceFile, Function]
_CALL_METHODS = ("forward", "__call__")
_MOST_NAMES = 4  # under which one object is handed on


def callees(file: SourceFile, call: ast.Call) -> list[Callee]:
    """The functions that a call may reach by its name, or else those that it was seen to enter."""
    return _by_name(file, call) or _seen(file, call)


def _seen(file: SourceFile, call: ast.Call) -> list[Callee]:
    source = file.workspace
    if not source.seen_calls or call not in file.parents:
        return []
    found: dict[Callee, None] = {}
    for frame in source.seen_calls.get(file.frame_of(call), set()).copy():
        other, statement = source.file(frame.file), source.statement_at(frame)
        if statement and isinstance(scope := other.scope_of(statement), Function) and scope.name == frame.function:
            found[other, scope] = None
    return [pair for pair in sorted(found, key=lambda pair: pair[1].lineno) if pair[1].name != "__init__"]


def _by_name(file: SourceFile, call: ast.Call) -> list[Callee]:
    """A method of its own class, else all of that name, else a model's."""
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
    return found or [
        method for other, node in _classes_in(file.workspace, name) for method in _methods(other, node, *_CALL_METHODS)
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
    return [(file, node) for file in source.files for node in file.definitions if node.name in names]


def _classes_in(source: Workspace, name: str) -> list[tuple[SourceFile, ast.ClassDef]]:
    """The classes whose objects get this name, at once or after they were handed on under others."""
    if not any(isinstance(node, ast.ClassDef) for file in source.files for node in file.definitions):
        return []
    names = [name]
    for one in islice(names, _MOST_NAMES):
        for values in (_assigned_to(source, one), _passed_as(source, one)):
            made = set()
            for file, value in values:
                calls = (part for part in walk(value) if isinstance(part, ast.Call))
                made |= {last_name(call) for call in calls if not library_name(file, call)}
                if isinstance(value, ast.Name | ast.Attribute) and last_name(value) not in names:
                    names.append(last_name(value))
            found = _definitions(source, made) if made else []
            if classes := [(file, node) for file, node in found if isinstance(node, ast.ClassDef)]:
                return classes
    return []


def _assigned_to(source: Workspace, name: str) -> Iterator[tuple[SourceFile, ast.expr]]:
    return ((file, value) for file in source.files for value in _assigned(file).get(name, ()))


@per_file
def _assigned(file: SourceFile) -> dict[str, list[ast.expr]]:
    found: dict[str, list[ast.expr]] = {}
    for node in file.statements:
        if isinstance(node, ast.Assign):
            for target in targets_of(node):
                found.setdefault(last_name(target), []).extend(dict.fromkeys((node.value, paired_value(node, target))))
    return found


def _passed_as(source: Workspace, name: str) -> Iterator[tuple[SourceFile, ast.expr]]:
    takers: dict[str, list[Callee]] = {}  # by the name under which they are called
    for file in source.files:
        for node in _taking(file).get(name, ()):
            called = file.parents[node] if node.name == "__init__" else node
            takers.setdefault(getattr(called, "name", ""), []).append((file, node))
    for file in source.files if takers else ():
        for call in (node for node in file.parents if isinstance(node, ast.Call) and last_name(node) in takers):
            given = (arguments_of(*taker, call).get(name) for taker in takers[last_name(call)])
            yield from ((file, value) for value in given if value is not None and not library_name(file, call))


@per_file
def _taking(file: SourceFile) -> dict[str, list[Function]]:
    found: dict[str, list[Function]] = {}
    for node in (node for node in file.definitions if isinstance(node, Function)):
        for parameter in (*node.args.args, *node.args.kwonlyargs):
            found.setdefault(parameter.arg, []).append(node)
    return found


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
