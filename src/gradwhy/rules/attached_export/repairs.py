"""Detach what is converted, there or where it is stored."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.containers import as_it_is_stored, without_history
from gradwhy.edits.detach import under_no_grad
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.attached_export.rule import Export
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import callees, library_name, store_at
from gradwhy.source.syntax import brief, is_simple, last_name
from gradwhy.source.workspace import Workspace

_EFFECT = "NumPy then gets the values alone"


def candidates(evidence: Export, source: Workspace) -> Ideas:
    file = source.file(evidence.conversion.frame.file)
    node = file.node_at(evidence.expression) if evidence.expression else None
    store = store_at(source, evidence.stored.frame) if evidence.stored and evidence.is_only_kept else None
    ways = [_receiver(file, node), _arguments(file, node, evidence)] if isinstance(node, ast.Call) else []
    ways += [_each_round(file, node, evidence)] if isinstance(node, ast.Call) else []
    ways += [as_it_is_stored(store, evidence.entries)] if store else []
    ways += [_each_entry(file, node, evidence)] if isinstance(node, ast.Call) else []
    ways += [_unrecorded(file, node)] if node else []
    return independently(
        *(spelled("detach", way, _EFFECT) for way in ways),
        in_words(
            "detach", Help("call `.detach()` on the tensor first, or `.item()` for a single number", effect=_EFFECT)
        ),
    )


def _detached(file: SourceFile, nodes: list[ast.expr]) -> Spelling:
    names = " and ".join(dict.fromkeys(f"`{brief(node, 40)}`" for node in nodes))
    changes = [edit for node in nodes for edit in edits.call_on(file, node, "detach()")]
    return Spelling(f"detach {names} on line {nodes[0].lineno}", changes)


def _receiver(file: SourceFile, call: ast.Call) -> Iterator[Spelling]:
    if last_name(call) == "numpy" and isinstance(call.func, ast.Attribute) and not library_name(file, call):
        tensor = call.func.value
        if isinstance(tensor, ast.Call) and last_name(tensor) == "cpu" and isinstance(tensor.func, ast.Attribute):
            tensor = tensor.func.value
        yield _detached(file, [tensor])


def _arguments(file: SourceFile, call: ast.Call, evidence: Export) -> Iterator[Spelling]:
    """The way to detach an argument that is the tensor, or the item of a comprehension that is computed from it."""
    holder, found = evidence.holder, []
    for given in (*call.args, *(item.value for item in call.keywords)) if holder else ():
        assert holder is not None
        if isinstance(given, ast.ListComp) and not isinstance(given.elt, ast.List | ast.Tuple):
            found += [given.elt] * any(ast.unparse(part) == holder.variable for part in ast.walk(given))
        else:
            found += [one for one in (given, *getattr(given, "elts", ())) if ast.unparse(one) == holder.expression]
    if found:
        yield _detached(file, found)


def _each_round(file: SourceFile, call: ast.Call, evidence: Export) -> Iterator[Spelling]:
    """An argument that a comprehension takes from the holder. Since Python 3.12, an error takes its variables away."""
    holder, around = evidence.holder, own_expressions(file.statement_of(call))
    loops = [loop for node in around for loop in getattr(node, "generators", ()) if call in ast.walk(node)]
    for loop in loops if holder and holder.container else ():
        assert holder is not None
        way = ast.unparse(loop.iter)
        is_of_pairs = way == f"{holder.variable}.items()" and isinstance(loop.target, ast.Tuple)
        if is_of_pairs or way in (holder.variable, f"{holder.variable}.values()"):
            name = ast.unparse(loop.target.elts[-1] if is_of_pairs else loop.target)
            for given in (one for one in call.args if isinstance(one, ast.Name) and one.id == name):
                code, imports = without_history(file, (*holder.layout[1:], "mixed"), name)
                changes = [edits.replace(file, given, code), *imports]
                yield Spelling(f"detach all of `{name}` on line {given.lineno}", changes)


def _each_entry(file: SourceFile, call: ast.Call, evidence: Export) -> Iterator[Spelling]:
    holder = evidence.holder
    for given in call.args if holder and holder.container else ():
        if holder and ast.unparse(given) == holder.variable:
            layout = (*holder.layout, "mixed")  # another call may bring plain numbers
            code, imports = without_history(file, layout, holder.variable)
            yield Spelling(
                f"detach all of `{holder.variable}` on line {given.lineno}",
                [edits.replace(file, given, code), *imports],
            )


def _unrecorded(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    """Under `no_grad`, torch hands any tensor to NumPy. It must not take the graph from another result of the line."""
    statement = file.statement_of(node)
    if is_simple(statement):
        is_whole = isinstance(statement, ast.Expr) or getattr(statement, "value", None) is node
        is_foreign = not isinstance(node, ast.Call) or not callees(file, node)
        if is_whole and is_foreign:
            yield Spelling(f"run line {statement.lineno} under `no_grad`", under_no_grad(file, statement))
