"""Edits that keep values in tensors, where the program takes them out to Python or NumPy and builds them up again."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.undone import tidied
from gradwhy.model.repairs import Edit
from gradwhy.operations import Trait, having
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import feeding, following, library_name, stores_in
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import is_literal, is_simple, last_name
from gradwhy.source.torch_syntax import DETACHING, REBUILDING
from gradwhy.source.trees import unparse
from gradwhy.trace.places import Frame

_IN_CHAINS = (DETACHING | having(Trait.IN_CHAINS)) - {"data"}  # those that are called
_ARRAY_LIBRARIES = ("numpy", "math")


def as_tensors(file: SourceFile, node: ast.expr, rebuilt: Frame | None) -> Iterator[tuple[list[Edit], bool]]:
    """Ways to undo the cut at `node`, and to turn what rebuilds a tensor into torch's own operations.

    Each comes with whether it is a guess. NumPy's functions take other arguments, and another cut may be meant.
    """
    statement = file.statement_of(node)
    later = [s for s in file.statements_in(file.scope_of(statement)) if s.lineno > statement.lineno]
    simple = [s for s in later if is_simple(s)]
    chain = following(file, statement, simple)
    returns = [s for s in simple if isinstance(s, ast.Return)]
    chain += [s for s in simple if returns and s in feeding(file, returns[-1])]
    places = [(file, s) for s in (*chain, *returns)] + (
        list(statements_on(file.workspace, (rebuilt,))) if rebuilt else []
    )
    cut = _uncut(file, node)
    calls = [n for s in (statement, *simple) for n in own_expressions(s) if isinstance(n, ast.Call) and n is not node]
    to_numpy = [call for call in calls if last_name(call) == "numpy"]
    twins = [call for call in calls if (last_name(call), call.lineno) == (last_name(node), node.lineno)]
    rebuilds = [edit for place in dict.fromkeys(places) for edit in _in_torch(*place)]
    parts = (part for other, s in places for part in own_expressions(s) if other is file)
    uses_numpy = any(last_name(p) == "numpy" or (library_name(file, p) or "").startswith("numpy") for p in parts)
    numpys = [part for _, s in places for part in own_expressions(s) if _is_numpys(file, part)]
    is_plain = node in numpys and all(_reduces_a_list(file, part) for part in numpys)
    for others in dict.fromkeys(
        (tuple(twins) if rebuilds and last_name(node) != "detach" else (), (), (*twins, *to_numpy))
    ):
        cuts = [*cut, *(edit for other in others for edit in _uncut(file, other))]
        if rebuilds:
            yield tidied(file, [*cuts, *rebuilds]), uses_numpy and not is_plain
        if cuts:
            yield tidied(file, cuts), uses_numpy or bool(rebuilds or others)


def _is_numpys(file: SourceFile, node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and (library_name(file, node) or "").startswith("numpy")


def _uncut(file: SourceFile, node: ast.expr) -> list[Edit]:
    """The edits that drop a whole chain such as `.detach().cpu().numpy()`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "float" and node.args:
        return edits.unwrap(file, node, node.args[0])
    if last_name(node) not in DETACHING:
        return []
    inner = outer = node
    while last_name(inner) in (*DETACHING, "cpu"):
        method = inner.func if isinstance(inner, ast.Call) else inner
        if not isinstance(method, ast.Attribute):
            break
        inner = method.value
    walker: ast.AST = node
    while isinstance(step := file.parents[walker], ast.Attribute) and step.attr in _IN_CHAINS:
        walker = file.parents[step]
        if step.attr in DETACHING and isinstance(walker, ast.Call):
            outer = walker
    return [edits.drop_tail(file, outer, inner)]


def _in_torch(file: SourceFile, statement: ast.stmt) -> Iterator[Edit]:
    torch = edits.torch_name(file, "stack")
    for call in (node for node in own_expressions(statement) if isinstance(node, ast.Call)):
        root, name = call.func, last_name(call)
        while isinstance(root, ast.Attribute):
            root = root.value
        if name in (*REBUILDING, "as_tensor", "array") and call.args and not is_literal(call.args[0]):
            yield from _stacked(file, call, call.args[0], *torch)
        elif _reduces_a_list(file, call):
            before, after = ("sum(", ")") if name == "sum" else (f"{torch[0]}(", f").{name}()")
            yield from (*edits.unwrap(file, call, call.args[0], before, after), *torch[1] * (name != "sum"))
        elif isinstance(root, ast.Name) and library_name(file, root) in _ARRAY_LIBRARIES and root is not call.func:
            if not all(is_literal(argument) for argument in call.args):
                yield from (edits.replace(file, root, torch[0].rpartition(".")[0]), *torch[1])


def _reduces_a_list(file: SourceFile, call: ast.AST) -> bool:
    if not isinstance(call, ast.Call) or len(call.args) != 1 or call.keywords:
        return False
    if library_name(file, call) not in ("numpy.sum", "numpy.mean"):
        return False
    return isinstance(call.args[0], ast.List | ast.ListComp | ast.Tuple) or _is_a_list(file, call.args[0])


def _stacked(file: SourceFile, call: ast.Call, values: ast.expr, stack: str, imports: list[Edit]) -> list[Edit]:
    is_list = isinstance(values, ast.List | ast.ListComp | ast.Tuple) or _is_a_list(file, values)
    if not is_list:
        return edits.unwrap(file, call, values)
    rows: list[ast.expr] = [row for row in getattr(values, "elts", ()) if isinstance(row, ast.List | ast.Tuple)]
    changes = [*edits.unwrap(file, call, values, f"{stack}(", ")"), *imports]
    entries = [entry for row in rows or [values] for entry in getattr(row, "elts", ())]
    like = next((edits.atom(file, entry) for entry in entries if isinstance(entry, ast.Name)), None)
    for entry in filter(is_literal, entries):
        changes += edits.surround(file, entry, f"{like}.new_tensor(", ")") if like else [edits.UNSUITABLE]
    return changes + [edit for row in rows for edit in edits.surround(file, row, f"{stack}(", ")")]


def _is_a_list(file: SourceFile, values: ast.expr) -> bool:
    name = unparse(values)
    stores = (store for s in file.statements for store in stores_in(file, s) if unparse(store.target) == name)
    return any(store.appends or isinstance(store.value, ast.List | ast.ListComp) for store in stores)
