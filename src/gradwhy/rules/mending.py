"""Edits that the repairs of several families share."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Edit, Repair
from gradwhy.source import edits
from gradwhy.source.dependence import (
    beside,
    binds,
    calls_in,
    feeding,
    following,
    meeting,
    operands,
    outwards,
    reads,
    statements_on,
)
from gradwhy.source.files import Function, Scope, SourceFile, load, own_expressions, remembered
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import brief, drops_graph, last_name, loops_around, without_subscripts

_MOST_SPELLINGS = 5
_DRAWS = ("rand", "sample", "next", "normal", "batch")  # repeating such a line would bring other data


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


def under_no_grad(file: SourceFile, statement: ast.stmt) -> list[Edit]:
    name, imports = edits.torch_name(file, "no_grad")
    return [edits.enclose(file, statement, f"with {name}():"), *imports]


def recomputed(
    file: SourceFile, first: ast.stmt, boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> Iterator[list[Edit]]:
    """Ways to run `first`, and what the loss computes from it, after `boundary`, or `inside` that loop or closure."""
    block = edits.block_of(file, first)
    if boundary not in block or block.index(boundary) <= block.index(first):
        return
    between = block[block.index(first) + 1 : block.index(boundary)]
    needed = {name for statement in feeding(file, backward) for name in reads(statement)}
    needed |= reads(boundary) if inside else set()
    chain = [first, *(s for s in following(file, first, between)[1:] if binds(file, s) & needed)]
    chains = [chain]
    for earlier in reversed(block[: block.index(first)]):  # what `first` reads may have lost its graph too
        draws = any(word in name for name in reads(earlier) for word in _DRAWS)
        computes = isinstance(earlier, ast.Assign) and isinstance(earlier.value, ast.Call) and not draws
        wanted = {name for statement in chains[-1] for use in operands(statement) for name in reads(use)}
        makes_object = computes and last_name(earlier.value)[:1].isupper()  # type: ignore[attr-defined]
        if computes and not makes_object and binds(file, earlier) & wanted and len(chains) < 3:
            chains.append([earlier, *chains[-1]])
    for chain in chains:
        results = {name for statement in chain for name in binds(file, statement)}
        target = _first_reader(file, results, boundary, backward, inside)
        if target is not None:
            yield _moved_or_copied(file, chain, target, boundary, inside)


def _first_reader(
    file: SourceFile, names: set[str], boundary: ast.stmt, backward: ast.stmt, inside: bool
) -> ast.stmt | None:
    """The first statement on the way to the backward call that needs one of these names."""
    path = outwards(file, backward)[::-1]
    for step, inner in zip(path, [*path[1:], None], strict=True):
        if inside and boundary not in file.ancestors(step):
            continue
        if inside and inner is not None and isinstance(step, ast.For | ast.While) and not reads(_header(step)) & names:
            if not any(reads(s) & names for s in edits.block_of(file, step) if s.lineno < step.lineno):
                continue  # every round of the innermost loop needs its own
        for statement in edits.block_of(file, step):
            if statement.lineno > step.lineno or (not inside and statement.lineno <= boundary.lineno):
                continue
            if reads(statement) & names and (statement is not step or inner is None or not inside):
                return statement
    return None


def _header(loop: ast.For | ast.While) -> ast.expr:
    return loop.iter if isinstance(loop, ast.For) else loop.test


def _moved_or_copied(
    file: SourceFile, chain: list[ast.stmt], target: ast.stmt, boundary: ast.stmt, inside: bool
) -> list[Edit]:
    """A statement also stays where it is if another line still needs it there."""
    scope = file.scope_of(chain[0])
    in_closure = inside and isinstance(boundary, Function)
    staying: list[ast.stmt] = []
    for statement in reversed(chain):
        end = float("inf") if in_closure else target.lineno
        others = [
            other
            for other in file.statements_in(scope)
            if statement.lineno < other.lineno < end and other is not boundary and not hasattr(other, "body")
            if beside(file, other, statement) not in chain or beside(file, other, statement) in staying
        ]
        headers = [_header(boundary)] if isinstance(boundary, ast.For | ast.While) else []
        if any(reads(other) & binds(file, statement) for other in (*others, *headers)):
            staying.append(statement)
    code = edits.code_of(file, chain, comments=not staying)
    leaving = [edits.remove(file, statement, not staying) for statement in chain if statement not in staying]
    return [edits.insert_before(file, target, code), *leaving]


def retained(file: SourceFile, call: ast.Call | None, value: str | None) -> list[Edit]:
    """A backward call with this `retain_graph`."""
    return [edits.set_keyword(file, call, "retain_graph", value) if call else edits.UNSUITABLE]


def retain_conditions(first: Stack, second: Stack) -> Iterator[str]:
    """Conditions under which the pass at `first` is followed by the one at `second`."""
    pair, place = meeting(first, second), innermost(first)
    if pair is not None and place is not None and pair[1] is place[1]:
        file, one, other = pair
        for guard in outwards(file, other)[1:]:
            if isinstance(guard, ast.If) and guard not in file.ancestors(one):
                if any(beside(file, other, statement) is statement for statement in guard.body):
                    test = edits.text_of(file, guard.test)
                    yield test if isinstance(guard.test, ast.Compare) else f"bool({test})"
    elif place is not None and pair is None:
        for loop in loops_around(*place)[-1:]:
            if isinstance(loop, ast.For):
                yield from _not_last(place[0], loop)


def _not_last(file: SourceFile, loop: ast.For) -> Iterator[str]:
    source, target = loop.iter, loop.target
    arguments = [edits.text_of(file, a) for a in source.args] if isinstance(source, ast.Call) else []
    if last_name(source) == "range" and arguments:
        stop = arguments[len(arguments) > 1]
        yield f"{ast.unparse(target)} + {arguments[2] if len(arguments) > 2 else 1} < {stop}"
    elif last_name(source) == "enumerate" and arguments and isinstance(target, ast.Tuple):
        inner = source.args[0]  # type: ignore[attr-defined]
        sized = inner.args[0] if isinstance(inner, ast.Call) and last_name(inner) == "zip" else inner
        from_one = len(arguments) > 1 or source.keywords  # type: ignore[attr-defined]
        yield f"{ast.unparse(target.elts[0])}{'' if from_one else ' + 1'} < len({edits.text_of(file, sized)})"
    elif last_name(source) == "zip" and arguments and isinstance(target, ast.Tuple):
        yield f"{ast.unparse(target.elts[0])} is not {arguments[0]}[-1]"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Tuple | ast.List) and source.elts:
        yield f"{target.id} is not {edits.atom(file, source.elts[-1])}"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Name | ast.Attribute):
        yield f"{target.id} is not {ast.unparse(source)}[-1]"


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
        values = [store.value for store in stores] or [getattr(statement, "value", None)]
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


def after_the_update(made: Stack, update: Stack, needed: Stack) -> Iterator[Repair]:
    """Run the forward pass at `made` after the update that spoils it."""
    pair = meeting(made, update)
    if pair is None:
        return
    file, forward, stepping = pair
    first = beside(file, forward, stepping) or forward
    boundary = beside(file, stepping, first)
    scope = file.scope_of(first)
    backward = next((s for source, s in statements_on(needed) if source is file and file.scope_of(s) is scope), None)
    for changes in recomputed(file, first, boundary, backward, False) if boundary and backward else ():
        title = f"run the forward pass of line {first.lineno} after the update on line {stepping.lineno}"
        yield Repair("recompute", title, "this loss then sees the new weights", changes, "start")


def into_the_loop(file: SourceFile, made: ast.stmt, needed: Stack) -> Iterator[list[Edit]]:
    """Ways to run `made` in each round of the loop, or each call of the closure, that holds a backward call."""
    for source, backward in statements_on(needed):
        if source is file:
            for first in outwards(file, made):
                boundary = beside(file, backward, first)
                if boundary is not None and boundary is not first and boundary is not backward:
                    if not isinstance(first, ast.For | ast.While) or first is made:
                        yield from recomputed(file, first, boundary, backward, True)
        elif source in file.namespace and made in file.tree.body:  # another cell
            chain = following(file, made, file.tree.body[file.tree.body.index(made) + 1 :])
            chain = [statement for statement in chain if isinstance(statement, ast.Assign)]
            for loop in loops_around(source, backward)[:1]:
                for length in dict.fromkeys((1, len(chain))):
                    results = {name for statement in chain[:length] for name in binds(file, statement)}
                    if target := _first_reader(source, results, loop, backward, True):  # type: ignore[arg-type]
                        yield [edits.insert_before(source, target, edits.code_of(file, chain[:length], False))]
