"""One text of a file or a cell, with its syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from gradwhy.source.text import LINE_END, parse, split_lines
from gradwhy.source.trees import children
from gradwhy.trace.places import Frame, Span, cell_of

if TYPE_CHECKING:
    from gradwhy.source.workspace import Workspace

Derived = TypeVar("Derived")
Function = ast.FunctionDef | ast.AsyncFunctionDef
Scope = ast.Module | Function

_BLOCKS = (ast.stmt, ast.ExceptHandler, ast.match_case)
_POSITIONS = attrgetter("lineno", "col_offset", "end_lineno", "end_col_offset")


def span_of(node: ast.AST) -> Span:
    return tuple.__new__(Span, _POSITIONS(node))


def per_file(derive: Callable[[SourceFile], Derived]) -> Callable[[SourceFile], Derived]:
    """The function, with its result kept for as long as the file lives."""

    @wraps(derive)
    def kept(file: SourceFile) -> Derived:
        if derive not in file.derived:
            file.derived[derive] = derive(file)
        return file.derived[derive]  # type: ignore[no-any-return]

    return kept


class SourceFile:
    def __init__(self, path: str, text: str, workspace: Workspace) -> None:
        self.path = path
        self.text = text
        self.workspace = workspace
        self.derived: dict[object, Any] = {}
        self._statements_at: dict[Frame, ast.stmt | None] = {}
        self.namespace = [self]  # the files that share its global names, as the cells of a notebook do

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in LINE_END.finditer(self.text))]

    @property
    def python(self) -> str:
        if cell_of(self.path)[1] is None:
            return self.text
        from gradwhy.source.magics import Cell

        return Cell(self.text).python

    def parse(self) -> ast.Module:
        if cell_of(self.path)[1] is None:
            return parse(self.text, self.path)
        from gradwhy.source.magics import Cell

        return Cell(self.text).parse(self.path)

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return self.parse()
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        parents: dict[ast.AST, ast.AST] = {}
        nodes: list[ast.AST] = [self.tree]
        for node in nodes:
            for child in children(node):
                parents[child] = node
                if type(child) is not ast.Name and type(child) is not ast.Constant:
                    nodes.append(child)
        return parents

    @cached_property
    def statements(self) -> list[ast.stmt]:
        found = (node for node in self.parents if isinstance(node, ast.stmt))
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    def drop_syntax(self) -> None:
        """Free the tree and all that was derived from it. Whatever is asked for again is made again."""
        for name in ("tree", "parents", "statements", "definitions", "_by_scope"):
            vars(self).pop(name, None)
        self.derived.clear()
        self._statements_at.clear()

    def line(self, number: int) -> str:
        return self.lines[number - 1] if 0 < number <= len(self.lines) else ""

    def characters(self, line: int, column: int) -> int:
        """The column in characters, for one in bytes."""
        return len(self.line(line).encode("utf-8", "replace")[:column].decode("utf-8", "ignore"))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    @cached_property
    def definitions(self) -> list[Function | ast.ClassDef]:
        return [node for node in self.statements if isinstance(node, Function | ast.ClassDef)]

    def scope_of(self, node: ast.AST) -> Scope:
        outer = self.parents.get(node)
        while outer is not None and not isinstance(outer, Function):
            outer = self.parents.get(outer)
        return self.tree if outer is None else outer

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef)), None)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def statements_in(self, scope: Scope) -> list[ast.stmt]:
        return self._by_scope.get(scope, [])

    @cached_property
    def _by_scope(self) -> dict[Scope, list[ast.stmt]]:
        grouped: dict[Scope, list[ast.stmt]] = {}
        for statement in self.statements:
            grouped.setdefault(self.scope_of(statement), []).append(statement)
        return grouped

    def frame_of(self, node: ast.AST) -> Frame:
        span = span_of(node)
        return Frame(self.path, span.line, getattr(self.scope_of(node), "name", "<module>"), span)

    def statement_at(self, frame: Frame) -> ast.stmt | None:
        """The innermost statement that covers a position."""
        if frame not in self._statements_at:
            self._statements_at[frame] = self._find_statement(frame)
        return self._statements_at[frame]

    def _find_statement(self, frame: Frame) -> ast.stmt | None:
        point = (frame.span.line, frame.span.column) if frame.span else (frame.line, 1 << 30)
        found = None
        for statement in self.statements:
            span = span_of(statement)
            if (span.line, span.column) > point:
                break
            if span.end_line >= point[0]:
                found = statement
        return found

    def expression_at(self, frame: Frame) -> ast.expr | None:
        """The expression that was being evaluated, where the frame has columns."""
        statement = self.statement_at(frame)
        if statement is None or frame.span is None:
            return None
        # For a method call over several lines, Python moves the start to the method's name.
        end = frame.span[2:]
        ending = [n for n in own_expressions(statement) if (n.end_lineno, n.end_col_offset) == end]
        exact = [node for node in ending if span_of(node) == frame.span]
        moved = [node for node in ending if isinstance(node, ast.Call | ast.Attribute) and node.lineno < frame.line]
        return exact[0] if exact else moved[-1] if moved else None

    def node_at(self, frame: Frame) -> ast.expr | None:
        """The expression whose `frame_of` this is."""
        return next((n for n in self.parents if isinstance(n, ast.expr) and span_of(n) == frame.span), None)

    def expressions_at(self, frame: Frame) -> list[ast.expr]:
        """What may have been evaluated: one expression where columns tell, else all on the line."""
        exact = self.expression_at(frame)
        statement = self.statement_at(frame)
        if exact or statement is None:
            return [exact] if exact else []
        return [node for node in own_expressions(statement) if node.lineno <= frame.line <= span_of(node).end_line]


def own_expressions(statement: ast.stmt) -> Iterator[ast.expr]:
    """The expressions of a statement, outermost first, without those of its body."""
    queue: list[ast.AST] = [statement]
    for node in queue:
        for child in children(node):
            if not isinstance(child, _BLOCKS):
                queue.append(child)
                if isinstance(child, ast.expr):
                    yield child
