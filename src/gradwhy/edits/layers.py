"""Find the call that made a layer, from where its weights were made."""

from __future__ import annotations

import ast

from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Site


def layer_made_at(source: Workspace, site: Site | None, *kinds: str) -> tuple[SourceFile, ast.Call] | None:
    """Of one of torch's layers whose name begins so. A stack of them copies the layer that it is given."""
    if site is None or not site.stack:
        return None
    file = source.file(site.frame.file)

    def is_one(node: ast.AST) -> bool:
        is_torchs = isinstance(node, ast.Call) and (library_name(file, node) or "").startswith("torch.")
        return is_torchs and last_name(node).startswith(kinds)

    calls = [node for node in file.expressions_at(site.frame) if isinstance(node, ast.Call) and is_one(node)]
    if calls and last_name(calls[0]) in ("TransformerEncoder", "TransformerDecoder"):
        made = (node for statement in file.statements_in(file.scope_of(calls[0])) for node in ast.walk(statement))
        calls = [
            node for node in made if isinstance(node, ast.Call) and last_name(node) == f"{last_name(calls[0])}Layer"
        ]
    return (file, calls[0]) if len(set(calls)) == 1 else None
