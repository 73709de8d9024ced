"""Tidy what is left of an assignment once its cuts are gone."""

from __future__ import annotations

import ast

from gradwhy.model.repairs import Edit
from gradwhy.source import edits
from gradwhy.source.files import SourceFile


def tidied(file: SourceFile, changes: list[Edit]) -> list[Edit]:
    """The same edits, but an assignment that they would leave as `a, b = a, b.detach()` loses its idle parts."""
    for statement in file.statements:
        whole = edits.replace(file, statement, "") if isinstance(statement, ast.Assign) else None
        inside = [e for e in changes if whole and e.path == whole.path and whole.start <= e.start <= e.end <= whole.end]
        if inside and (pairs := _pairs(edits.rewritten(file, statement, inside) or "")):
            busy = [pair for pair in pairs if pair[0] != pair[1]]
            if len(busy) < len(pairs):
                text = " = ".join(", ".join(side) for side in zip(*busy, strict=True))
                change = edits.replace(file, statement, text) if busy else edits.remove(file, statement)
                changes = [*(edit for edit in changes if edit not in inside), change]
    return changes


def _pairs(text: str) -> list[tuple[str, str]]:
    """Each target of an assignment with its value, as they are written."""
    try:
        (statement,) = ast.parse(text).body
    except (SyntaxError, ValueError):
        return []
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return []
    sides = statement.targets[0], statement.value
    targets, values = ([*side.elts] if isinstance(side, ast.Tuple) else [side] for side in sides)
    pairs = zip(targets, values, strict=True) if len(targets) == len(values) else ()
    return [(ast.get_source_segment(text, a) or "", ast.get_source_segment(text, b) or "") for a, b in pairs]
