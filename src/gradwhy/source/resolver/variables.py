"""What a statement reads, stores and overwrites. A variable is a name or an attribute: `h`, `self.h`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain, takewhile

from gradwhy.operations import is_write_name
from gradwhy.source.files import Function, Scope, SourceFile, own_expressions, per_file
from gradwhy.source.resolver.calls import callees
from gradwhy.source.resolver.scopes import is_self, library_name
from gradwhy.source.syntax import (
    Comprehension,
    block_of,
    is_simple,
    keyword,
    last_name,
    loops_around,
    outwards,
    paired_value,
    targets_of,
    without_subscripts,
)
from gradwhy.source.torch_syntax import drops_graph, live_parts
from gradwhy.source.trees import children, unparse, walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.frozen import Frozen
from gradwhy.trace.places import Frame

_FILLING = frozenset({"append", "appendleft", "extend", "insert", "add", "put", "update", "setdefault"})
_TRANSPOSES = ("T", "mT")


class Store(Frozen):
    """One assignment, or one filling of a container or a tensor."""

    file: SourceFile
    statement: ast.stmt
    target: ast.expr  # as written, with any subscripts
    value: ast.expr
    fills: bool  # adds to what is there, instead of binding a name anew
    appends: bool = False  # by a call, to a container

    @property
    def variable(self) -> ast.expr:
        return without_subscripts(self.target)

    @property
    def frame(self) -> Frame:
        return self.file.frame_of(self.target)

    @property
    def accumulates(self) -> bool:
        """Whether the new value is built on the old one, as in `total += x` and `total = total + x`."""
        if isinstance(self.statement, ast.AugAssign):
            return True
        if isinstance(self.statement, ast.Expr):
            return not self.appends
        own = unparse(self.variable)
        parts = (part for part in live_parts(self.value) if isinstance(part, ast.Name | ast.Attribute))
        return isinstance(self.value, ast.BinOp | ast.IfExp) and any(unparse(part) == own for part in parts)

    @property
    def lasting(self) -> bool:
        return self.fills or self.accumulates or isinstance(self.target, ast.Attribute)


def stores_in(file: SourceFile, statement: ast.stmt) -> list[Store]:
    """The assignments of a statement, or its filling of a container or a tensor."""
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and statement.value is not None:
        return [
            Store(file, statement, target, paired_value(statement, target), isinstance(target, ast.Subscript))
            for target in targets_of(statement)
        ]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        name = last_name(call)
        if isinstance(call.func, ast.Attribute) and call.args and (name in _FILLING or is_write_name(name)):
            receiver = call.func.value
            while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):
                receiver = receiver.func.value
            # A method of the user's that happens to be called `add` or `update` is followed, not taken at its word.
            if name in ("append", "extend") or not (library_name(file, call) or callees(file, call)):
                value = call.args[0] if len(call.args) == 1 else ast.Tuple(call.args, ast.Load())
                return [Store(file, statement, receiver, value, True, name in _FILLING)]
    return []


def stores_at(source: Workspace, frame: Frame) -> list[Store]:
    """The stores of the statement that a frame is executing."""
    file = source.file(frame.file)
    statement = file.statement_at(frame)
    return stores_in(file, statement) if statement else []


def store_at(source: Workspace, frame: Frame | None) -> Store | None:
    """The store whose own `frame` this is."""
    if frame is None:
        return None
    file = source.file(frame.file)
    node = file.node_at(frame)
    stores = chain(stores_at(source, frame), calls_given(file, last_name(node), True) if node else ())
    return next((store for store in stores if store.frame == frame), None)


def all_stores(source: Workspace) -> Iterator[Store]:
    return (store for file in source.files for statement in file.statements for store in stores_in(file, statement))


@per_file
def _stores_by_name(file: SourceFile) -> dict[str, list[Store]]:
    found: dict[str, list[Store]] = {}
    for store in (store for statement in file.statements for store in stores_in(file, statement)):
        found.setdefault(last_name(store.variable), []).append(store)
    return found


def stores_named(file: SourceFile, name: str, scope: Scope | None = None) -> list[Store]:
    """The stores to variables whose last name this is, in a file or in one of its scopes."""
    if scope is None:
        return _stores_by_name(file).get(name, [])
    statements = file.statements_in(scope)
    return [s for statement in statements for s in stores_in(file, statement) if last_name(s.variable) == name]


def calls_given(file: SourceFile, name: str, is_container: bool) -> Iterator[Store]:
    """The statements that hand a variable and something more to a call, whatever that calls. Each may fill it."""
    bound = (one for stores in _stores_by_name(file).values() for one in stores if isinstance(one.value, ast.Attribute))
    methods = {last_name(one.variable): one.value.value for one in bound if last_name(one.value.value) == name}  # type: ignore[attr-defined]
    for statement in file.statements:
        if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
            parts = [part for part in (*walk(call.func), *call.args) if isinstance(part, ast.Name | ast.Attribute)]
            target = next((part for part in parts if last_name(part) in (name, *methods)), None)
            given = [argument for argument in call.args if argument is not target]
            if target is not None and given:
                value = given[0] if len(given) == 1 else ast.Tuple(given, ast.Load())
                yield Store(file, statement, target, value, True, is_container)


def reads(file: SourceFile, node: ast.AST) -> set[str]:
    """The names and attributes that are read in a node, as written. Filling `h[0]` counts as reading `h`."""
    found, own = set(), set()
    for part in walk(node):
        if type(part) is ast.Name or type(part) is ast.Attribute:
            is_of_a_result = type(part) is ast.Attribute and type(part.value) in (ast.Call, ast.BinOp)
            if type(part.ctx) is ast.Load and not is_of_a_result and not is_self(file, part):
                found.add(unparse(part))
        elif isinstance(part, ast.AugAssign):
            found.add(unparse(without_subscripts(part.target)))
        elif isinstance(part, ast.comprehension):
            own |= {unparse(target) for target in targets_of(part)}
    return found - own


def binds(file: SourceFile, statement: ast.stmt) -> set[str]:
    """The variables that a statement, or one under it, stores to."""
    is_simple = type(statement) in (ast.Assign, ast.AugAssign, ast.Expr)
    inner = [statement] if is_simple else [part for part in walk(statement) if isinstance(part, ast.stmt)]
    found = {unparse(store.variable) for part in inner for store in stores_in(file, part)}
    return set() if isinstance(statement, Function | ast.ClassDef) else found - {"_"}


def operands(file: SourceFile, node: ast.AST) -> list[ast.expr]:
    """The variables, whole with their subscripts, whose graphs may reach an expression or a statement."""
    found: list[ast.expr] = []
    pending = [node]
    for part in pending:
        if drops_graph(part) or (isinstance(part, ast.stmt) and part is not node):
            continue
        if isinstance(part, ast.Name | ast.Attribute | ast.Subscript):
            root = without_subscripts(part)
            is_variable = isinstance(root, ast.Name) or (
                isinstance(root, ast.Attribute) and root.attr not in _TRANSPOSES
            )
            if not isinstance(part.ctx, ast.Load) or drops_graph(root):
                continue
            if not is_variable and not isinstance(part, ast.Name):
                pending.append(part.value)
            elif not (is_self(file, root) or library_name(file, root)):
                found.append(part)
        elif isinstance(part, ast.Call):
            receiver = [part.func.value] if isinstance(part.func, ast.Attribute) else []
            pending += [*receiver, *part.args, *(item.value for item in part.keywords)]
        elif isinstance(part, Comprehension):
            pending += [part.value if isinstance(part, ast.DictComp) else part.elt]
        else:
            pending += children(part)
    return found


def written_by(file: SourceFile, statement: ast.stmt | None) -> ast.expr | None:
    """The tensor that a statement changes in place."""
    if isinstance(statement, ast.AugAssign):
        return without_subscripts(statement.target)
    if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Subscript):
        return without_subscripts(statement.targets[0])
    for node in walk(statement) if statement and is_simple(statement) else ():
        if isinstance(node, ast.Call):
            if (out := keyword(node, "out")) is not None:
                return out
            if is_write_name(last_name(node)) and isinstance(node.func, ast.Attribute):
                is_function = node.args and library_name(file, node)
                target = node.args[0] if is_function else node.func.value
                if not (isinstance(target, ast.Call) and is_write_name(last_name(target))):  # else it follows
                    return without_subscripts(target)
    return None


def is_loop_carried(store: Store) -> bool:
    """Whether a loop around the store reads the variable before it binds it."""
    name = last_name(store.variable)
    for loop in loops_around(store.file, store.statement):
        bound: set[ast.stmt] = set()  # the statements that a binding of this round surely precedes
        for statement in store.file.statements_in(store.file.scope_of(store.statement)):
            around = outwards(store.file, statement)
            if loop not in around[1:] or not bound.isdisjoint(around):
                continue
            uses = [node for node in own_expressions(statement) if isinstance(node, ast.Name) and node.id == name]
            if any(isinstance(use.ctx, ast.Load) for use in uses) or (uses and isinstance(statement, ast.AugAssign)):
                return True
            if uses:
                withs = takewhile(lambda outer: isinstance(outer, ast.With), around[1:])
                bound.update(block_of(store.file, [statement, *withs][-1]))
    return False


def is_cache(store: Store) -> bool:
    """Whether the store runs only while its target is missing: `if key not in self.tables:`."""
    name = last_name(store.variable)
    for outer in store.file.ancestors(store.statement):
        if isinstance(outer, Function):
            return early_return_of(store) is not None
        if isinstance(outer, ast.If) and any(
            last_name(part) == name or (isinstance(part, ast.Constant) and part.value == name)
            for part in walk(outer.test)
        ):
            rivals = stores_named(store.file, name, store.file.scope_of(outer))
            return not store.appends and not store.accumulates and len({s.statement for s in rivals}) == 1
    return False


def early_return_of(store: Store) -> ast.If | None:
    """The `if self.table is not None: return self.table` that keeps a function from coming to this store again."""
    name, scope = unparse(store.variable), store.file.scope_of(store.statement)
    for guard in () if store.appends or store.accumulates else scope.body:
        if isinstance(guard, ast.If) and guard.lineno < store.statement.lineno and not guard.orelse:
            returns = len(guard.body) == 1 and isinstance(guard.body[0], ast.Return)
            if returns and name in reads(store.file, guard.test) & reads(store.file, guard.body[0]):
                return guard
    return None
