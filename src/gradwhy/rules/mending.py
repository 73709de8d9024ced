"""Edits that the repairs of several families share."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.source import edits
from gradwhy.source.dependence import (
    beside,
    calls_in,
    feeding,
    operands,
    statements_on,
)
from gradwhy.source.files import Function, Scope, SourceFile, load, own_expressions, remembered
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import brief, drops_graph, last_name, loops_around, without_subscripts

_MOST_SPELLINGS = 5
_SNAPSHOT = re.compile(
    r"(?<![a-z])(old|prev|ref|reference|anchor|adv|advantage|baseline|target|return|td|delta)s?(?![a-z])"
)


def stack_of(finding: Finding, *roles: str) -> Stack:
    """The calls that led to the first of these events that the finding tells of."""
    label = next((label for role in roles for label in finding.labels if label.role == role), None)
    return (label.stack or (label.frame,)) if label else ()


def innermost(stack: Stack) -> tuple[SourceFile, ast.stmt] | None:
    return next(statements_on(stack), None)


def names_bound_on(stack: Stack) -> set[str]:
    """The names that the value of a call gets on its way out, as `y` in `forward` and `out` in the loop."""
    stores = (store for file, statement in statements_on(stack) for store in stores_in(file, statement))
    return {last_name(store.variable) for store in stores} - {"_"}


def detached_uses(names: set[str], *stacks: Stack) -> Iterator[tuple[str, list[Edit]]]:
    """Ways to detach these variables in the statements that feed the calls on a stack, outermost first."""
    offered = 0
    for file, last in (pair for stack in stacks for pair in reversed(list(statements_on(stack)))):
        uses = [
            use
            for statement in feeding(file, last, names)
            for use in operands(statement)
            if last_name(without_subscripts(use)) in names
        ]
        by_text: dict[str, list[ast.expr]] = {}
        for use in uses:
            by_text.setdefault(ast.unparse(use), []).append(use)
        groups = [*by_text.values(), *([use] for same in by_text.values() if len(same) > 1 for use in same)]
        for group in ([uses] if len(by_text) > 1 else []) + groups:
            what = " and ".join(dict.fromkeys(f"`{brief(use)}`" for use in group))
            lines = sorted({use.lineno for use in group})
            where = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
            yield f"detach {what} on {where}", [edit for use in group for edit in edits.call_on(file, use, "detach()")]
            offered += 1
            if offered == _MOST_SPELLINGS:
                return


def is_snapshot(*names: str) -> bool:
    """By convention, these are constants to the loss that uses them, even if a trained network computes them."""
    return any(_SNAPSHOT.search(name.lower()) for name in names)


def detaching(names: set[str], stack: Stack) -> Iterator[Candidate]:
    """Take a tensor that another loss owns out of the loss at `stack`."""
    for title, changes in detached_uses(names, stack):
        effect = "that loss then does not train what computed it"
        yield Candidate("detach", title, effect, changes, "update", cuts=True, keeps_paths=not is_snapshot(title))


def under_no_grad(file: SourceFile, *statements: ast.stmt) -> list[Edit]:
    name, imports = edits.torch_name(file, "no_grad")
    return [edits.enclose(file, statements, f"with {name}():"), *imports]


def beside_on(stack: Stack, file: SourceFile, other: ast.stmt) -> ast.stmt | None:
    """The statement in the block of `other` that a stack is executing."""
    found = (beside(file, statement, other) for source, statement in statements_on(stack) if source is file)
    return next(filter(None, found), None)


def loop_around(stack: Stack) -> Iterator[tuple[SourceFile, ast.For | ast.While]]:
    """The innermost loop that a stack is inside."""
    for file, statement in statements_on(stack):
        for loop in reversed(loops_around(file, statement)):
            if isinstance(loop, ast.For | ast.While):
                yield file, loop
                return


def ends_of_step(finding: Finding, file: SourceFile, backward: ast.stmt) -> list[ast.stmt]:
    """The statements after which a step is done with its graph, earliest first."""
    block = edits.block_of(file, backward)
    later = block[block.index(backward) :]
    last = [s for s in later if calls_in(s, "step", "backward") and not hasattr(s, "body")][-1:] or [backward]
    update = beside_on(stack_of(finding, "update"), file, backward)
    if update in later and update is not None and not hasattr(update, "body") and update.lineno > last[0].lineno:
        last = [update]
    ends = [s for s in block if not isinstance(s, ast.Return | ast.Continue | ast.Break)][-1:]
    return list(dict.fromkeys([*last, *ends]))


def is_visible(file: SourceFile, statement: ast.stmt, expression: str) -> bool:
    """Whether the first name of an expression means something where a statement stands."""
    root = re.match(r"\w+", expression)
    scopes = [outer for outer in file.ancestors(statement) if isinstance(outer, Function)]
    if root is None or any(root[0] in _bound_in(file, scope) for scope in scopes):
        return root is not None
    return any(root[0] in _bound_in(source, source.tree) for source in file.namespace)


def may_assign(file: SourceFile, statement: ast.stmt, expression: str) -> bool:
    """Assigning a bare name that a function only reads would make it a new local."""
    return not expression.isidentifier() or expression in _bound_in(file, file.scope_of(statement))


def _bound_in(file: SourceFile, scope: Scope) -> set[str]:
    names = {a.arg for a in ast.walk(scope.args) if isinstance(a, ast.arg)} if isinstance(scope, Function) else set()
    parts = (node for statement in file.statements_in(scope) for node in own_expressions(statement))
    return names | {node.id for node in parts if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def calls_of(scope: Scope) -> Iterator[tuple[SourceFile, ast.Call]]:
    for file in remembered() if isinstance(scope, Function) else ():
        for node in file.parents:
            if isinstance(node, ast.Call) and last_name(node) == scope.name:  # type: ignore[union-attr]
                yield file, node


def stored_parts(value: ast.expr) -> list[ast.expr]:
    """The tensors that a stored value may consist of, looking into tuples, dicts and records."""
    if isinstance(value, ast.Tuple | ast.List | ast.Dict):
        items = value.values if isinstance(value, ast.Dict) else value.elts
    elif isinstance(value, ast.Call) and (last_name(value)[:1].isupper() or last_name(value) == "dict"):
        items = [*value.args, *(item.value for item in value.keywords)]
    else:
        return [] if isinstance(value, ast.Constant | ast.Starred) or drops_graph(value) else [value]
    return [part for item in items for part in stored_parts(item)]


def detached_at_source(stack: Stack) -> Iterator[tuple[str, list[Edit]]]:
    """Ways to give the result of a call no graph, outermost first."""
    for frame in stack:
        file = load(frame.file)
        statement = file.statement_at(frame)
        if statement is None or hasattr(statement, "body"):
            continue
        stores = list(stores_in(file, statement))
        values: list[ast.expr | None] = [store.value for store in stores] or [getattr(statement, "value", None)]
        nodes = [file.expression_at(frame), *(part for value in values if value for part in stored_parts(value))]
        unpacked = len(stores) > 1 or (isinstance(statement, ast.Expr) and not stores)
        for node in dict.fromkeys(nodes) if not unpacked else ():
            if isinstance(node, ast.Call | ast.BinOp | ast.Subscript) and not isinstance(
                getattr(node, "ctx", 0), ast.Store
            ):
                if node is not getattr(statement, "value", None) or not isinstance(statement, ast.Expr):
                    yield f"detach `{brief(node, 40)}` on line {node.lineno}", edits.call_on(file, node, "detach()")
        if stores or isinstance(statement, ast.Return):
            yield f"run line {statement.lineno} under `no_grad`", under_no_grad(file, statement)


def spelled_out(file: SourceFile, statement: ast.AugAssign, suffix: str = "") -> Edit:
    """`x = x + y` for `x += y`."""
    target, value = edits.text_of(file, statement.target), edits.text_of(file, statement.value)
    pattern = ast.unparse(ast.BinOp(ast.Name("a"), statement.op, statement.value))
    operator, plain = pattern.split(" ", 2)[1:]
    value = value if plain == ast.unparse(statement.value) and "\n" not in value else f"({value})"
    return edits.replace(file, statement, f"{target} = {target}{suffix} {operator} {value}")


def parameter_outermost(file: SourceFile, value: ast.expr) -> list[Edit]:
    """`Parameter(x.to(device))` for `Parameter(x).to(device)`, and the like for arithmetic."""
    inner = [node for node in ast.walk(value) if isinstance(node, ast.Call) and last_name(node) == "Parameter"]
    if len(inner) != 1 or inner[0] is value or not inner[0].args or not isinstance(value, ast.Call | ast.BinOp):
        return []
    call = inner[0]
    bare = edits.rewritten(file, value, [edits.replace(file, call, edits.atom(file, call.args[0]))])
    return [edits.replace(file, value, f"{edits.text_of(file, call.func)}({bare})")]
