"""Copy the values."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.aliased_copy.rule import SharedCopy
from gradwhy.source import edits
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace

_WORDS = "copy a module or a `state_dict()` with `copy.deepcopy`, and a tensor with `.detach().clone()`"


def candidates(evidence: SharedCopy, source: Workspace) -> Ideas:
    ways = spelled("copy", _copied(evidence, source), "the copy then has memory of its own")
    return independently(ways, in_words("copy", Help(_WORDS)))


def _copied(evidence: SharedCopy, source: Workspace) -> Iterator[Spelling]:
    if evidence.made is None:
        return
    frame = evidence.made.frame
    file = source.file(frame.file)
    node, statement = file.expression_at(frame), file.statement_at(frame)
    if isinstance(statement, ast.Assign) and (node is None or isinstance(getattr(node, "ctx", None), ast.Store)):
        node = statement.value  # of `copy.data = weight.data`
    if node is None:
        return
    where, name = f"on line {node.lineno}", last_name(node)
    if name in ("detach", "data") or (isinstance(statement, ast.Assign) and last_name(statement.targets[0]) == "data"):
        yield Spelling(f"call `.clone()` {where}", edits.call_on(file, node, "clone()"))
        return
    function, imports = edits.name_of(file, "copy.deepcopy")
    if name == "copy" and isinstance(node, ast.Call) and node.args:
        yield Spelling(f"use `{function}` {where}", [*imports, edits.replace(file, node.func, function)])
    elif isinstance(node, ast.Name | ast.Attribute | ast.DictComp | ast.ListComp) or name == "state_dict":
        outer = file.parents.get(file.parents[node])
        if isinstance(outer, ast.Call) and last_name(outer) == "copy" and not outer.args:
            changes = [edits.replace(file, outer, f"{function}({edits.text_of(file, node)})")]
        else:
            changes = edits.surround(file, node, f"{function}(", ")")
        yield Spelling(f"copy it with `{function}` {where}", [*imports, *changes])
