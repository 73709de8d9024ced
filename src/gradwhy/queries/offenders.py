"""Tie the tensor that an error is about to the program's variables and lines."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from gradwhy.model.evidence import Occurrence
from gradwhy.source.resolver import Store, store_for, stores_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Holder, Node
from gradwhy.trace.places import Frame


def computing_of(node: Node | None) -> Occurrence | None:
    return Occurrence.at(node.site, node.step) if node and node.site and node.site.stack else None


def seen_from(holders: Iterable[Holder], frame: Frame) -> list[Holder]:
    """Those whose expression can be typed in a frame."""
    return [one for one in holders if one.root and one.root.function in (frame.function, "<module>")]


def held_by(holders: Iterable[Holder], frame: Frame, node: ast.expr) -> list[Holder]:
    """The tensors that an expression in this frame is, or contains."""
    text = ast.unparse(node)
    return [one for one in seen_from(holders, frame) if f"{one.expression}.".startswith((f"{text}.", f"{text}["))]


def store_of(source: Workspace, holder: Holder) -> Store | None:
    made = holder.node.site if holder.node else None
    return store_for(source, holder, made.stack if made else ())


def assigned_at(source: Workspace, made: Occurrence | None) -> str | None:
    """The one variable that gets what a place computes."""
    stores = stores_at(source, made.frame) if made else []
    return ast.unparse(stores[0].variable) if len(stores) == 1 else None
