"""Which training loops `check` has followed, and what kept it from the others."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from gradwhy.model.proofs import PassReached, Point
from gradwhy.model.words import plural
from gradwhy.report.text import place
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import brief
from gradwhy.source.trees import walk
from gradwhy.symbolic.project import backward_offsets, is_a_backward_call
from gradwhy.trace.places import Frame

_Place = tuple[str, int]
_UNREACHED = "no path that was followed gets there"


class Depth(IntEnum):
    NOT_FOLLOWED = 0
    IN_PART = 1
    CHECKED = 2


class _Call(NamedTuple):
    """A backward call, by the best that any program has made of it."""

    depth: Depth
    loop: _Place | None
    reason: str
    scope: _Place  # its outermost class or function, which stands for a loop that lies elsewhere


class TrainingLoop(NamedTuple):
    place: str
    depth: Depth
    reason: str

    @property
    def gap(self) -> str:
        """What kept it from being checked in full."""
        if self.depth is Depth.NOT_FOLLOWED:
            return f"the training at {self.place} was not followed: {self.reason}"
        if self.reason == _UNREACHED:
            return f"the training around {self.place} was checked in part: no path that was followed gets to that call"
        return f"the training at {self.place} was checked in part: {self.reason}"


class Coverage:
    def __init__(self) -> None:
        self._calls: dict[_Place, _Call] = {}

    def add(self, parts: Sequence[SourceFile], reaches: Sequence[PassReached], is_too_long: bool) -> None:
        for reach in reaches:
            known = self._calls.get(at := _place_of(reach.call))
            if known is not None and known.depth is Depth.CHECKED and known.loop is not None:
                continue
            depth = Depth.NOT_FOLLOWED if not reach.is_known else Depth.IN_PART if reach.gap else Depth.CHECKED
            if known is None or (depth, reach.loop is not None) > (known.depth, known.loop is not None):
                reason = "" if depth is Depth.CHECKED else _reason(reach)
                self._calls[at] = _Call(depth, reach.loop and _place_of(reach.loop), reason, _entry_of(reach.call))
        reason = "the program is too involved" if is_too_long else _UNREACHED
        for part in parts:
            for node in self._unreached(part):
                scope = next(iter(list(part.ancestors(node))[-2:-1]), node)
                self._calls[part.path, node.lineno] = _Call(
                    Depth.NOT_FOLLOWED, None, reason, (part.path, getattr(scope, "lineno", 0))
                )

    def _unreached(self, file: SourceFile) -> list[ast.Call]:
        lines = {file.text.count("\n", 0, offset) + 1 for offset in backward_offsets(file.text)}
        if all((file.path, line) in self._calls or "def " in file.line(line) for line in lines):
            return []
        calls = [node for node in walk(file.tree) if isinstance(node, ast.Call) and is_a_backward_call(node)]
        return [
            node for node in calls if (file.path, node.lineno) not in self._calls and not _is_a_derivative(file, node)
        ]

    def loops(self, with_findings: set[str]) -> list[TrainingLoop]:
        """`with_findings` are files whose programs stop at an error, so that what follows it is not reached."""
        groups: dict[_Place, list[tuple[_Place, _Call]]] = {}
        for at, call in sorted(self._calls.items()):
            groups.setdefault(call.loop or call.scope, []).append((at, call))
        found = []
        for calls in groups.values():
            (at, worst), best = min(calls, key=lambda pair: pair[1].depth), max(call.depth for _, call in calls)
            depth = worst.depth if worst.depth == best else Depth.IN_PART
            is_behind = at[0] in with_findings and worst.reason == _UNREACHED
            found.append(TrainingLoop(place(Frame(*at)), depth, "an error comes first" if is_behind else worst.reason))
        return found


def in_a_line(loops: Sequence[TrainingLoop]) -> str:
    """As in "2 training loops checked; 1 not followed: ..."."""
    if not loops:
        return "no training loop was found"
    checked, in_part, others = ([one for one in loops if one.depth is depth] for depth in reversed(Depth))
    line = f"{plural(len(checked) + len(in_part), 'training loop')} checked"
    if in_part:
        line += f", {len(in_part)} of them in part" if checked else " in part"
    if others:
        more = ", and others" if len(others) > 1 else ""
        line += f"; {len(others):,} not followed: {others[0].place}, {others[0].reason}{more}"
    return line


def _place_of(point: Point) -> _Place:
    return point.path, getattr(point.node, "lineno", 0)


def _entry_of(point: Point) -> _Place:
    while point.caller is not None:
        point = point.caller
    return _place_of(point) if isinstance(point.node, ast.FunctionDef) else (point.path, 0)


def _reason(reach: PassReached) -> str:
    if reach.gap is None or not isinstance(reach.gap.node, ast.expr):
        return "the source does not show where its loss comes from"
    node = reach.gap.node
    where = f"line {node.lineno}" if reach.gap.path == reach.call.path else place(Frame(reach.gap.path, node.lineno))
    callee = brief(node.func if isinstance(node, ast.Call) else node, 40)
    if reach.is_a_making:
        return f"the source does not show what becomes of the weights that `{callee}` on {where} makes"
    if reach.has_escaped:
        return f"the source does not show what becomes of the weights after `{callee}` on {where}"
    return f"the source does not show what `{callee}` on {where} does"


def _is_a_derivative(file: SourceFile, call: ast.Call) -> bool:
    """Whether it is part of a custom `Function`'s own backward, or of an override that calls its base."""
    return getattr(file.scope_of(call), "name", "") == "backward"
