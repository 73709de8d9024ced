"""The reads of a `.grad` that is always None, because its tensor is computed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from gradwhy.model.evidence import Occurrence
from gradwhy.operations import Trait, having
from gradwhy.queries.offenders import seen_from
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import origins_at, origins_behind, written_by
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash
from gradwhy.trace.facts import EmptyRead, Node

_MOST_EXPRESSIONS = 200
_SHOWING = having(Trait.STATISTIC) | {"print"}


class GradRead(NamedTuple):
    at: Occurrence
    tensor: str
    node: Node


def behind_the_error(source: Workspace, crash: Crash, reads: list[EmptyRead]) -> Iterator[GradRead]:
    """Those whose None may be the one that the failing line met."""
    starts = origins_at(source, crash.site.stack)
    if statement := source.statement_at(crash.site.frame) if crash.site.stack else None:
        starts += [start.back(node) for start in starts[:1] for node in own_expressions(statement)]
    for value in origins_behind(starts, _MOST_EXPRESSIONS):
        if isinstance(value.node, ast.Attribute) and value.node.attr == "grad":
            frame, tensor = value.file.frame_of(value.node), ast.unparse(value.node.value)
            seen = (read for read in reads if value.node in _reads_at(value.file, read))
            yield from (GradRead(Occurrence.at(read.site, read.step, frame), tensor, read.node) for read in seen)
            for holder in seen_from(crash.holders, frame):
                if holder.expression == tensor and holder.node is not None:
                    yield GradRead(Occurrence(frame, crash.site.stack, crash.step), tensor, holder.node)


def if_it_matters(source: Workspace, read: EmptyRead) -> Iterator[GradRead]:
    """The read, if the program wants a gradient there. No call of torch gets a None, so only the source can tell."""
    file = source.file(read.site.frame.file)
    for node in _reads_at(file, read)[:1]:
        statement, text = file.statement_of(node), ast.unparse(node)
        matters = not _is_written(file, node)
        if isinstance(statement, ast.If) or isinstance(file.parents[node], ast.Compare):
            scope = statement if isinstance(statement, ast.If) and not _skips(statement) else file.scope_of(node)
            twins = (part for part in ast.walk(scope) if isinstance(part, ast.Attribute) and ast.unparse(part) == text)
            matters = any(_is_computed_with(file, twin) for twin in twins if file.statement_of(twin) is not statement)
        if matters and not isinstance(statement, ast.Assert):
            yield GradRead(Occurrence.at(read.site, read.step, file.frame_of(node)), ast.unparse(node.value), read.node)


def _is_written(file: SourceFile, node: ast.Attribute) -> bool:
    target = written_by(file, file.statement_of(node))
    return isinstance(node.ctx, ast.Store) or (target is not None and node in ast.walk(target))


def _is_computed_with(file: SourceFile, node: ast.Attribute) -> bool:
    """Whether a guarded gradient is more than cleared or summed up for a log."""
    outer = [part for part in file.ancestors(node) if isinstance(part, ast.Call | ast.BinOp | ast.Compare)]
    is_shown = any(last_name(part) in _SHOWING for part in outer) and not isinstance(outer[0], ast.BinOp)
    return not (is_shown or _is_written(file, node) or isinstance(file.parents[node], ast.Compare))


def _skips(guard: ast.If) -> bool:
    return isinstance(guard.body[-1], ast.Continue | ast.Return)


def _reads_at(file: SourceFile, read: EmptyRead) -> list[ast.Attribute]:
    nodes = file.expressions_at(read.site.frame) if read.site.frame.file == file.path else []
    return [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == "grad"]
