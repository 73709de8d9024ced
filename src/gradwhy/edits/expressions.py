"""Take a torch operation apart, whether it is written as a function, a method or a sign."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Origin, library_name, origin_at, origins_behind, stores_in
from gradwhy.source.syntax import last_name
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack

_MOST_ORIGINS = 400
_PURE_METHODS = frozenset("view reshape flatten squeeze unsqueeze float long contiguous transpose sum size".split())


class Applied(NamedTuple):
    operand: ast.expr
    rest: list[ast.expr | ast.keyword]

    def arguments(self, file: SourceFile) -> str:
        """The others, as they are written."""
        return ", ".join(edits.text_of(file, argument) for argument in self.rest)


def applied(file: SourceFile, node: ast.AST | None, *names: str) -> Applied | None:
    """`x` and the other arguments, for `torch.name(x, ...)` and `x.name(...)`."""
    if not isinstance(node, ast.Call) or last_name(node) not in names:
        return None
    if (full := library_name(file, node)) is not None:
        is_torchs = full.startswith("torch.") and node.args and not isinstance(node.args[0], ast.Starred)
        return Applied(node.args[0], [*node.args[1:], *node.keywords]) if is_torchs else None
    return Applied(node.func.value, [*node.args, *node.keywords]) if isinstance(node.func, ast.Attribute) else None


def definition(file: SourceFile, node: ast.expr) -> ast.expr:
    """What a variable stands for, if its function assigns it once and then leaves what it was made of alone."""
    if not isinstance(node, ast.Name):
        return node
    statements = file.statements_in(file.scope_of(node))
    stores = [store for statement in statements for store in stores_in(file, statement)]
    own = [store for store in stores if last_name(store.variable) == node.id]
    if len(own) != 1 or own[0].fills or not isinstance(own[0].statement, ast.Assign):
        return node
    if not isinstance(own[0].statement.targets[0], ast.Name) and own[0].value is own[0].statement.value:
        return node
    made_of = {part.id for part in walk(own[0].value) if isinstance(part, ast.Name)}
    between = (store for store in stores if own[0].statement.lineno <= store.statement.lineno < node.lineno)
    return node if any(last_name(store.variable) in made_of for store in between) else own[0].value


def can_be_repeated(node: ast.expr) -> bool:
    """Whether evaluating it again surely gives the same, and does little work."""
    calls = (part for part in walk(node) if isinstance(part, ast.Call))
    has_walrus = any(isinstance(part, ast.NamedExpr) for part in walk(node))
    return not has_walrus and all(isinstance(c.func, ast.Attribute) and last_name(c) in _PURE_METHODS for c in calls)


def in_place_of(file: SourceFile, node: ast.expr, text: str) -> str:
    """The text of a sum or a quotient, in brackets unless it stands alone."""
    return text if isinstance(file.parents[node], ast.stmt | ast.keyword) else f"({text})"


def feeding(source: Workspace, stack: Stack, node: ast.expr) -> Iterator[Origin]:
    """The expressions that one is computed from, nearest first."""
    return origins_behind([origin_at(source, stack, node)], _MOST_ORIGINS)
