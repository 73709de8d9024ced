"""Fold a map's parameters into few rows. Only those that fare alike share one, so an exception keeps its own."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from gradwhy.model.gradient_map import Parameter
from gradwhy.model.words import common_start, plural
from gradwhy.trace.measurements import Norm

_PART = re.compile(r"\(.*|\[[^\]]*\]|\.?[^.\[]+|.")
_INDEX = re.compile(r"\[(\d+)\]")
_MOST_RANGES = 3
_FEW_FROZEN = 2  # rows, that are not joined
_MOSTLY = 0.5  # of a row's units


class Row(NamedTuple):
    name: str
    members: tuple[Parameter, ...]

    @property
    def first(self) -> Parameter:
        """Its state, cause and remarks are those of all."""
        return self.members[0]

    @property
    def elements(self) -> int:
        return sum(member.elements for member in self.members)

    def gradient(self, term: str) -> Norm:
        """The norm over all its weights, for a term that has a path to them."""
        return _joint(member.gradients[term] for member in self.members)

    @property
    def norm(self) -> Norm:
        return _joint(member.norm for member in self.members)

    @property
    def moved(self) -> float | None:
        """How far an update moves its weights, against their own size."""
        moves = [member.move for member in self.members if member.move]
        change, size = (math.hypot(*(move[at] for move in moves)) for at in (0, 1))
        return change / size if size and math.isfinite(change / size) else None

    @property
    def dead(self) -> float | None:
        """The share of its units that get no gradient."""
        counts = [member.dead for member in self.members if member.dead]
        return sum(dead for dead, _ in counts) / sum(units for _, units in counts) if counts else None


def _joint(norms: Iterable[Norm]) -> Norm:
    each = list(norms)
    return None if None in each else math.hypot(*filter(None, each))


def _fate(parameter: Parameter) -> Hashable:
    pattern = frozenset((term, norm is None, norm == 0) for term, norm in parameter.gradients.items())
    return parameter.state, str(parameter.cause), parameter.updated_by, parameter.remark, parameter.reach, pattern


def parts_of(name: str) -> list[str]:
    return _PART.findall(name)


def fold(parameters: Sequence[Parameter], room: int) -> list[Row]:
    """At most `room` rows if that can be done. Those that do not learn come first, and frozen ones last."""
    rows = _in_order(parameters, room)
    frozen = [row for row in rows if row.first.state == "frozen"]
    others = sorted((row for row in rows if row.first.state != "frozen"), key=_is_well)
    return others + _joined(frozen, _FEW_FROZEN, lambda row: _fate(row.first), _with_a_gap)


def _is_well(row: Row) -> tuple[bool, bool]:
    return row.first.state == "trained", (row.dead or 0) < _MOSTLY


def _in_order(parameters: Sequence[Parameter], room: int) -> list[Row]:
    if len(parameters) == 1:
        return [Row(parameters[0].name, tuple(parameters))]
    fates = {parameter.name: _fate(parameter) for parameter in parameters}
    rows: list[Row] = []
    pending = _children(Row("", tuple(parameters)))[::-1]
    while pending:
        row = pending.pop()
        children = _children(row)
        is_a_wrapper = len(children) == 1 and children[0].name != row.first.name
        if len({fates[member.name] for member in row.members}) == 1 and not is_a_wrapper:
            rows.append(row)
        else:
            pending += children[::-1]
    if 2 * len(rows) <= room:
        return _opened(rows, 2 * room // 3)
    rows = _joined(rows, 0, lambda row: (_INDEX.sub("[]", row.name), fates[row.first.name]), _with_ranges)
    return _joined(rows, room, lambda row: fates[row.first.name], _with_a_gap)


def _children(row: Row) -> list[Row]:
    groups: dict[str, list[Parameter]] = {}
    for member in row.members:
        rest = member.name[len(row.name) :]
        groups.setdefault(row.name + (parts_of(rest)[0] if rest else ""), []).append(member)
    if list(groups) == [row.name]:
        return [Row(member.name, (member,)) for member in row.members]
    return [Row(name, tuple(members)) for name, members in groups.items()]


def _opened(rows: list[Row], room: int) -> list[Row]:
    """Show the modules inside trained rows, or inside the only one, while they fit. A layer stays whole."""
    queue = list(rows)
    for row in queue:
        children = _children(row)
        has_modules = any(child.name != child.first.name for child in children)
        if has_modules and (row.first.state == "trained" or len(rows) == 1) and len(rows) + len(children) - 1 <= room:
            at = rows.index(row)
            rows = [*rows[:at], *children, *rows[at + 1 :]]
            queue += children
    return rows


def _joined(rows: list[Row], room: int, key: Callable[[Row], Hashable], name: Callable[[list[str]], str]) -> list[Row]:
    """Join rows with equal keys, the largest groups first, until they fit."""
    groups: dict[Hashable, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    places: dict[int, Row | None] = {id(row): row for row in rows}
    count = len(rows)
    for group in sorted(groups.values(), key=len, reverse=True):
        if len(group) > 1 and count > room:
            places |= dict.fromkeys(map(id, group))
            members = tuple(member for row in group for member in row.members)
            places[id(group[0])] = Row(name([row.name for row in group]), members)
            count -= len(group) - 1
    return [row for row in places.values() if row is not None]


def _with_ranges(names: list[str]) -> str:
    """`blocks[0-6,8-23].norm`, for names that differ only in their indices."""
    columns = [sorted({int(index) for index in column}) for column in zip(*map(_INDEX.findall, names), strict=True)]
    is_complete = math.prod(map(len, columns)) == len(names)
    ranges = iter(_ranges(column) if is_complete or len(column) == 1 else "*" for column in columns)
    name = _INDEX.sub(lambda _: f"[{next(ranges)}]", names[0])
    return f"{name} ({len(names)} of them)" if "[*]" in name else name


def _ranges(indices: list[int]) -> str:
    starts = [index for index in indices if index - 1 not in indices]
    ends = [index for index in indices if index + 1 not in indices]
    spans = [str(start) if start == end else f"{start}-{end}" for start, end in zip(starts, ends, strict=True)]
    return ",".join(spans) if len(spans) <= _MOST_RANGES else "*"


def _with_a_gap(names: list[str]) -> str:
    """`net.*.lora_A (6 parts)`: what the names have in common at both ends."""
    split = [parts_of(re.sub(r" \(\d+ of them\)$", "", name)) for name in names]
    head = common_start(split)
    tail = common_start([parts[len(head) :][::-1] for parts in split])[::-1]
    return f"{''.join(head)}{'.' * bool(head)}*{''.join(tail)} ({plural(len(names), 'part')})"
