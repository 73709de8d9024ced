"""Which statements of one function feed which, judged by the names that they read and bind."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradwhy.model.places import Stack
from gradwhy.source.edits import block_of
from gradwhy.source.files import Function, SourceFile, load, own_expressions
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import Comprehension, drops_graph, last_name, targets_of, without_subscripts

_MODULES = frozenset({"torch", "F", "nn", "np", "math", "self", "functional"})


def reads(node: ast.AST) -> set[str]:
    """`h` and `self.h` as written. Filling `h[0]` counts as reading `h`."""
    found, own = set(), set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Load):
            found.add(ast.unparse(part))
        elif isinstance(part, ast.AugAssign):
            found.add(ast.unparse(without_subscripts(part.target)))
        elif isinstance(part, ast.comprehension):
            own |= {ast.unparse(target) for target in targets_of(part)}
    return found - own - _MODULES


def binds(file: SourceFile, statement: ast.stmt) -> set[str]:
    inner = (part for part in ast.walk(statement) if isinstance(part, ast.stmt))
    found = {ast.unparse(store.variable) for part in inner for store in stores_in(file, part)}
    return set() if isinstance(statement, Function | ast.ClassDef) else found - {"_"}


def outwards(file: SourceFile, statement: ast.stmt) -> list[ast.stmt]:
    """A statement and the compound statements around it, up to its function."""
    found = [statement]
    for outer in file.ancestors(statement):
        if isinstance(outer, Function | ast.ClassDef):
            break
        if isinstance(outer, ast.stmt):
            found.append(outer)
    return found


def beside(file: SourceFile, statement: ast.stmt, other: ast.stmt) -> ast.stmt | None:
    """The statement in the block of `other` that is, or contains, `statement`."""
    block = block_of(file, other)
    return next((outer for outer in (statement, *file.ancestors(statement)) if outer in block), None)


def statements_on(stack: Stack) -> Iterator[tuple[SourceFile, ast.stmt]]:
    """The statements that a stack is executing, innermost first."""
    for frame in reversed(stack):
        file = load(frame.file)
        if (statement := file.statement_at(frame)) is not None:
            yield file, statement


def meeting(first: Stack, second: Stack) -> tuple[SourceFile, ast.stmt, ast.stmt] | None:
    """The two statements of the innermost function that both stacks go through at different places."""
    for file, one in statements_on(first):
        for source, other in statements_on(second):
            if source is file and one is not other and file.scope_of(one) is file.scope_of(other):
                return file, one, other
    return None


def feeding(file: SourceFile, last: ast.stmt, sources: set[str] | None = None) -> list[ast.stmt]:
    """`last` and the simple statements before it that it is computed from, not looking behind `sources`."""
    wanted, found = reads(last), [last]
    around = [block_of(file, outer) for outer in outwards(file, last)]
    for statement in reversed(file.statements_in(file.scope_of(last))):
        if statement.lineno >= last.lineno or hasattr(statement, "body"):
            continue
        bound = binds(file, statement)
        if bound & wanted and not any(name.rpartition(".")[2] in (sources or ()) for name in bound):
            found.insert(0, statement)
            if any(statement in block for block in around) and isinstance(statement, ast.Assign):
                wanted -= bound
            wanted |= reads(statement)
    return found


def following(file: SourceFile, first: ast.stmt, later: Sequence[ast.stmt]) -> list[ast.stmt]:
    """`first` and those of `later` that compute something from it."""
    tainted, found = binds(file, first), [first]
    for statement in later:
        if reads(statement) & tainted and (bound := binds(file, statement)):
            found.append(statement)
            tainted |= bound
    return found


def operands(node: ast.AST) -> list[ast.expr]:
    """The variables, whole with their subscripts, whose graphs may reach an expression or a statement."""
    found: list[ast.expr] = []
    pending = [node]
    for part in pending:
        if drops_graph(part) or (isinstance(part, ast.stmt) and part is not node):
            continue
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            root = without_subscripts(part)
            if not isinstance(part.ctx, ast.Load) or last_name(root) in _MODULES:
                continue
            if isinstance(root, ast.Name | ast.Attribute) and last_name(root) not in ("T", "mT"):
                found.append(part)
            else:
                pending.append(part.value)  # type: ignore[union-attr]
        elif isinstance(part, ast.Call):
            receiver = [part.func.value] if isinstance(part.func, ast.Attribute) else []
            pending += [*receiver, *part.args, *(item.value for item in part.keywords)]
        elif isinstance(part, Comprehension):
            pending += [part.value if isinstance(part, ast.DictComp) else part.elt]
        else:
            pending += ast.iter_child_nodes(part)
    return found


def calls_in(statement: ast.stmt, *names: str) -> list[ast.Call]:
    return [node for node in own_expressions(statement) if isinstance(node, ast.Call) and last_name(node) in names]
