"""What the user calls a summand: by the variables that held it, or else by the statement that made it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from gradwhy.queries.operations import function_of
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Store, stores_in
from gradwhy.source.stacks import divergence
from gradwhy.source.syntax import Comprehension, brief, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.measurements import Mention
from gradwhy.trace.places import Frame, Stack

_LONGEST = 40


class Name(NamedTuple):
    text: str
    of_container: bool = False  # it names a list of summands
    position: int | None = None  # in that list
    is_local: bool = False  # a plain variable, which may be a helper's parameter


def stack_of(node: Node) -> Stack:
    return node.site.stack if node.site else ()


def mentioned(held: Sequence[Mention]) -> Name | None:
    """The best name among the mentions of one summand. A key is the user's own word, and a loop's variable is none."""
    variables = [mention.variable for mention in held if mention.key is None]
    for mention in held:
        if isinstance(mention.key, str):
            field = f"{mention.variable}.{mention.key}"
            return Name(field if field in variables else mention.key)
    items = (Name(mention.variable, True, mention.key) for mention in held if isinstance(mention.key, int))
    return next(items, None) or next((Name(text, is_local="." not in text) for text in variables), None)


def assigned(source: Workspace, made: Stack, used: Stack, looks_inside: bool = False) -> Name | None:
    """The variable that a value is given between the place that makes it and the one that uses it.

    If the using statement calls a function for it, only `looks_inside` takes a name from that function.
    """
    found = None
    for frame in reversed(_own_frames(source, made, used, looks_inside)):
        file = source.file(frame.file)
        statement, expression = file.statement_at(frame), file.expression_at(frame)
        if expression is not None and (key := _key_in_display(file, expression)):
            return Name(key)
        stores = stores_in(file, statement) if statement else []
        if len(stores) > 1:
            stores = [store for store in stores if expression and expression in ast.walk(store.value)]
        if len(stores) == 1 and not _is_record(stores[0]):
            found = name_of(stores[0])
            if not _is_returned(stores[0]):
                break
        elif not isinstance(statement, ast.Return):
            break
    return found


def _is_returned(store: Store) -> bool:
    results = (
        s.value for s in store.file.statements_in(store.file.scope_of(store.statement)) if isinstance(s, ast.Return)
    )
    return any(isinstance(result, ast.Name) and result.id == last_name(store.target) for result in results)


def _own_frames(source: Workspace, made: Stack, used: Stack, looks_inside: bool = False) -> Stack:
    """The frames of `made` that are not on the way to `used`; none if one statement does both."""
    depth = divergence(made, used)
    using = source.statement_at(used[min(depth, len(used) - 1)]) if used else None
    own = made[depth:]
    inside = tuple(frame for frame in own if source.statement_at(frame) is not using)
    return inside if looks_inside or inside == own else ()


def _key_in_display(file: SourceFile, node: ast.AST) -> str | None:
    for outer in file.ancestors(node):
        key = outer.keys[outer.values.index(node)] if isinstance(outer, ast.Dict) and node in outer.values else None
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            return key.value
        if isinstance(outer, ast.keyword) and last_name(file.parents[outer]) == "dict":
            return outer.arg
        node = outer
    return None


def _is_record(store: Store) -> bool:
    """Whether only the fields of a variable are read, as those of a library model's output are."""
    file, target = store.file, store.target
    if not isinstance(target, ast.Name):
        return False
    nodes = (node for node in ast.walk(file.scope_of(target)) if isinstance(node, ast.Name) and node.id == target.id)
    users = [file.parents[node] for node in nodes if isinstance(node.ctx, ast.Load)]
    fields = [user for user in users if isinstance(user, ast.Attribute | ast.Subscript)]
    return bool(fields) and not any(getattr(file.parents[field], "func", None) is field for field in fields)


def name_of(store: Store) -> Name:
    key = store.target.slice if isinstance(store.target, ast.Subscript) else None
    if isinstance(key, ast.Constant) and isinstance(key.value, str):
        return Name(key.value)
    return Name(brief(store.variable, _LONGEST), store.fills or isinstance(store.value, ast.List | Comprehension))


def spelled(source: Workspace, node: Node, used: Stack) -> str:
    """A summand that has no name, as it is written."""
    if node.leaf is not None:
        return node.leaf.name or "a parameter"
    made = stack_of(node)
    for frame in made[divergence(made, used) :][:1]:
        if (expression := source.file(frame.file).expression_at(frame)) is not None:
            return brief(expression, _LONGEST)
    return f"{function_of(node.kind)}(...)"


def line_of_term(source: Workspace, name: str, made: Stack, used: Stack, looks_inside: bool) -> Frame | None:
    """Where a summand is given this name, or else where it is computed."""
    own = made[divergence(made, used) :]
    for frame in own:
        file = source.file(frame.file)
        statement = file.statement_at(frame)
        for store in stores_in(file, statement) if statement else ():
            if name_of(store).text == name:
                return store.frame
    return next(iter(_own_frames(source, made, used, looks_inside)[::-1] or own or made[-1:]), None)
