"""Edits that take a tensor's history away: where it is used, where it is made, or through the containers around it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradwhy.model.facts import Holder
from gradwhy.model.places import Stack
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.repair.operators.ideas import Ideas
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import feeding, operands, stores_at, stores_in
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import brief, is_simple, last_name, without_subscripts
from gradwhy.source.torch_syntax import drops_graph
from gradwhy.source.workspace import Workspace

_MOST_SPELLINGS = 5

_SNAPSHOT = re.compile(
    r"(?<![a-z])(old|prev|ref|reference|anchor|adv|advantage|baseline|target|return|td|delta)s?(?![a-z])"
)


def names_bound_on(source: Workspace, stack: Stack) -> set[str]:
    """The names that the value of a call gets on its way out, as `y` in `forward` and `out` in the loop."""
    return {last_name(store.variable) for frame in stack for store in stores_at(source, frame)} - {"_"}


def detached_uses(source: Workspace, names: set[str], stack: Stack) -> Iterator[tuple[str, list[Edit]]]:
    """Ways to detach these variables in the statements that feed the calls on a stack, outermost first."""
    offered = 0
    for file, last in reversed(list(statements_on(source, stack))):
        uses = [
            use
            for statement in feeding(file, last, names)
            for use in operands(file, statement)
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
    """Whether a name is one that by convention means a constant to the loss, even if a trained network computes it."""
    return any(_SNAPSHOT.search(name.lower()) for name in names)


def detached_from_loss(source: Workspace, made: Stack, known_as: set[str], backward: Stack) -> Ideas:
    """Candidates that take the tensor from `made`, which another loss owns, out of the loss of `backward`."""
    for title, changes in detached_uses(source, names_bound_on(source, made) | known_as, backward):
        effect = "that loss then does not train what computed it"
        yield Candidate("detach", title, effect, changes, "update", cuts=True, keeps_paths=not is_snapshot(title))


def under_no_grad(file: SourceFile, *statements: ast.stmt) -> list[Edit]:
    name, imports = edits.torch_name(file, "no_grad")
    return [edits.enclose(file, statements, f"with {name}():"), *imports]


def stored_parts(value: ast.expr) -> list[ast.expr]:
    """The tensors that a stored value may consist of, looking into tuples, dicts and records."""
    if isinstance(value, ast.Tuple | ast.List | ast.Dict):
        items = value.values if isinstance(value, ast.Dict) else value.elts
    elif isinstance(value, ast.Call) and (last_name(value)[:1].isupper() or last_name(value) == "dict"):
        items = [*value.args, *(item.value for item in value.keywords)]
    else:
        return [] if isinstance(value, ast.Constant | ast.Starred) or drops_graph(value) else [value]
    return [part for item in items for part in stored_parts(item)]


def detached_at_source(source: Workspace, stack: Stack) -> Iterator[tuple[str, list[Edit]]]:
    """Ways to give the result of a call no graph, outermost first."""
    for frame in stack:
        file = source.file(frame.file)
        statement = file.statement_at(frame)
        if statement is None or not is_simple(statement):
            continue
        stores = stores_in(file, statement)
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
    """The edit that writes `x = x + y` for `x += y`."""
    target, value = edits.text_of(file, statement.target), edits.text_of(file, statement.value)
    pattern = ast.unparse(ast.BinOp(ast.Name("a"), statement.op, statement.value))
    operator, plain = pattern.split(" ", 2)[1:]
    value = value if plain == ast.unparse(statement.value) and "\n" not in value else f"({value})"
    return edits.replace(file, statement, f"{target} = {target}{suffix} {operator} {value}")


def without_history(file: SourceFile, holder: Holder | None, name: str) -> tuple[str, list[Edit]]:
    """An expression for `name` without history, through all the containers around its tensors, and its imports."""
    layout = list(holder.layout if holder else ())
    mixed = layout[-1:] == ["mixed"]
    is_tensor, imports = edits.torch_name(file, "is_tensor") if mixed else ("", [])
    layout = layout[: len(layout) - mixed]
    names = [name, *(["group", "entry", "item"][: len(layout) - 1]), "part"][: len(layout) + 1]
    if "object" in layout or len(names) <= len(layout):
        return name, [edits.UNSUITABLE]
    code = f"{names[-1]}.detach()" + (f" if {is_tensor}(part) else part" if mixed else "")
    for kind, outer, inner in reversed(list(zip(layout, names, names[1:], strict=False))):
        each = f"{code} for {inner} in {outer}"
        code = {
            "tuple": f"tuple({each})",
            "list": f"[{each}]",
            "named": f"type({outer})(*({each}))",
            "dict": f"{{key: {code} for key, {inner} in {outer}.items()}}",
        }[kind]
    return code, imports
