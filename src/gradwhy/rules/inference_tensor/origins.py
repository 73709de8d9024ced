"""Follow a tensor that autograd has refused back to where inference mode made it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gradwhy.operations import Gives, giving
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Origin, Store, callees, origin_at, origins_behind, stores_in, written_by
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import no_grad_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Holder
from gradwhy.trace.places import Site

_MOST_EXPRESSIONS = 2000
# Outside inference mode, only these may hand on a tensor that is still one of that mode.
_HANDING_ON = giving(Gives.VIEW, Gives.PIECES, Gives.CONVERTED, Gives.DETACHED) | set(
    "reshape flatten contiguous long values items get pop next iter zip enumerate list tuple dict".split()
)


class Making(NamedTuple):
    operand: ast.expr  # of the failing expression
    file: SourceFile
    made: ast.expr
    mode: ast.expr | None  # the `inference_mode` around it, where the source shows that
    store: Store | None  # that keeps it


def making_of(source: Workspace, site: Site, holders: Sequence[Holder]) -> Making | None:
    """The nearest expression under `inference_mode`, or else the store of a variable that was seen to hold one."""
    names = {name for holder in holders for name in re.findall(r"\w+", holder.variable)}
    found: list[tuple[bool, bool, int, Making]] = []
    for operand in _operands(source, site):
        for value in origins_behind([origin_at(source, site.stack, operand)], _MOST_EXPRESSIONS, _hands_on):
            mode, store = _mode_around(value), _store_of(value)
            is_kept = store is not None and _binds_anew(store) and last_name(store.variable) in names
            if mode is not None or (is_kept and not _is_empty(value.node)):
                is_first = getattr(value.file.scope_of(value.node), "name", "") == "__init__"
                place = Making(operand, value.file, value.node, mode, store if is_kept else None)
                found.append((mode is None, is_first, value.distance, place))
    return min(found, key=lambda item: item[:3])[3] if found else None


def _operands(source: Workspace, site: Site) -> Iterator[ast.expr]:
    file, statement = source.file(site.frame.file), source.statement_at(site.frame)
    if statement is None or not site.stack:
        return
    yield from filter(None, [written_by(file, statement)])
    if isinstance(statement, ast.AugAssign | ast.Assign) and file.expression_at(site.frame) is None:
        yield statement.value
    for node in file.expressions_at(site.frame):
        if isinstance(node, ast.Call):
            yield from (*node.args, *(item.value for item in node.keywords), node.func)
        else:
            yield from (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
            yield from [node.slice] if isinstance(node, ast.Subscript) else ()


def _mode_around(value: Origin) -> ast.expr | None:
    mode = no_grad_around(value.file, value.node) if isinstance(value.node, ast.Call | ast.BinOp) else None
    return mode if mode is not None and last_name(mode) == "inference_mode" else None


def _hands_on(value: Origin) -> bool:
    node = value.node
    if isinstance(node, ast.Call):
        return not _mode_around(value) and (last_name(node) in _HANDING_ON or bool(callees(value.file, node)))
    return not isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare)


def _store_of(value: Origin) -> Store | None:
    if value.node not in value.file.parents:
        return None
    return next(
        (one for one in stores_in(value.file, value.file.statement_of(value.node)) if one.value is value.node), None
    )


def _binds_anew(store: Store) -> bool:
    """A write into what is there does not make the tensor."""
    return store.lasting and not isinstance(store.statement, ast.AugAssign)


def _is_empty(value: ast.expr) -> bool:
    """`None`, `[]` or `{}`, with which a cache starts."""
    return not any(isinstance(part, ast.Name) for part in ast.walk(value))
