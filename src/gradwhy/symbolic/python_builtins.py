"""Python's built-in functions on numbers, containers and what can be iterated."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import Any

from gradwhy.symbolic import texts
from gradwhy.symbolic.containers import blank
from gradwhy.symbolic.harmless import PLAIN_BUILTINS, harmless
from gradwhy.symbolic.layers import children_of
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.numbers import NUMBERS, calculate, decided, some_index, some_size
from gradwhy.symbolic.reflection import Reflection
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Absent,
    Choice,
    Entries,
    Generator,
    Handler,
    Invocation,
    Items,
    Object,
    Series,
    Tensor,
    Value,
    Varying,
    is_live,
    plain,
)

_FEW, _SOME = 4, 12  # members


class Builtins:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state, self._containers = machine, machine.state, machine.containers
        self.handlers: dict[str, Handler] = dict.fromkeys(PLAIN_BUILTINS, lambda _: Tensor())
        self.handlers |= Reflection(machine).handlers() | {
            "len": self._length, "range": self.range, "enumerate": self._enumerate, "zip": self._zip, "set": self._set,
            "list": self._list, "tuple": self._tuple, "dict": self.dictionary, "sorted": self._sorted, "map": self._map,
            "reversed": self._reversed, "iter": self._iterator, "next": self._next, "sum": self._sum, "open": self.open,
            "min": partial(self._extreme, min), "max": partial(self._extreme, max), "abs": self._absolute,
            "float": partial(self._number, "float"), "int": partial(self._number, "int"), "filter": self._filter,
            "round": partial(self._number, "round"), "bool": self._truth, "str": self._text, "slice": lambda _: ...,
            "any": partial(self._any, True), "all": partial(self._any, False),
        }  # fmt: skip

    def _length(self, call: Invocation) -> Value:
        box = call.given(0, "")
        own = self._machine.own_attribute(box, "__len__", call.node)
        if not isinstance(own, Absent):
            return self._machine.call(own, Invocation(call.node, []))
        if type(box) is Object and box.kind in ("Sequential", "ModuleList", "ParameterList"):
            box = children_of(box)
        if type(box) is Series and box.total is not None and not box.holds:
            return box.total
        if (type(box) is Items or type(box) is Entries) and box.exact and not self._machine.pacing.is_growing(box):
            return len(box.items if isinstance(box, Items) else box)
        if type(box) is Tensor and box.certain:
            return some_size(self._state.at(call.node))
        return box.length if type(box) is Items and box.length is not None else some_index()

    def range(self, call: Invocation) -> Series:
        bounds = [self._machine.number(value) for value in call.arguments]
        start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1, 1, 1][:3]
        total = None
        if (
            type(start) is int
            and type(stop) is int
            and type(step) is int
            and step
            and max(abs(start), abs(stop)) < 1 << 60
        ):
            total = len(range(start, stop, step))
        return counting(total, start, step)

    def _enumerate(self, call: Invocation) -> Value:
        source, start = call.given(0, "iterable"), self._machine.number(call.given(1, "start", 0))
        if type(source) is Generator and source.start is ABSENT:
            source.start = start
            return source
        inner, numbers = self._machine.series(source, call.node), counting(None, start, 1)
        return _like(inner, lambda at, count: Items("tuple", (numbers.member(at, count), inner.member(at, count))))

    def _zip(self, call: Invocation) -> Value:
        machine, rows = self._machine, call.spread
        if rows is not None:  # as in `zip(*batch)`, which makes columns of rows
            tuples = [row for row in rows.items if type(row) is Items and row.exact]
            if not tuples or len(tuples) < len(rows.items) or not rows.is_sampled:
                return self._state.derived(call.node, rows)
            columns = zip(*(row.items for row in tuples), strict=False)
            return Items("list", tuple(self._containers.new_list(column, rows) for column in columns))
        inner = [machine.series(source, call.node) for source in call.arguments]
        totals = [one.total for one in inner if one.total is not None]

        def row(at: int, count: Value) -> Items:
            self._state.spend(1)
            return Items("tuple", tuple(one.member(at, count) for one in inner))

        rows_of = Series(
            min(totals, default=None if inner else 0),
            row,
            Items("tuple", tuple(one.holds for one in inner)),
            max((one.listed for one in inner), default=0),
        )
        ends = [one.listed for one in inner if not one.is_endless]
        rows_of.is_endless, rows_of.over_data = not ends, any(one.over_data for one in inner)
        if ends and min(ends) < rows_of.listed:  # the members that are left over go unvisited
            rows_of.listed = min(ends)
            if rows_of.total is None or rows_of.total > rows_of.listed:
                machine.doubt.forget(rows_of.holds, tensors=False)
        return rows_of

    def _list(self, call: Invocation) -> Items:
        members = self._machine.listed(call.arguments[0], call.node) if call.arguments else None
        return self._containers.new_list(members.items if members else (), members)

    def _tuple(self, call: Invocation) -> Items:
        box = self._list(call)
        box.kind = "tuple"
        return box

    def _set(self, call: Invocation) -> Items:
        box = self._list(call)
        box.kind, box.items = "set", tuple({id(item): item for item in box.items}.values())
        return box

    def _sorted(self, call: Invocation) -> Items:
        box = self._list(call)
        self._machine.doubt.scramble(box)
        return box

    def _reversed(self, call: Invocation) -> Value:
        source = call.given(0, "")
        if type(source) is Series and source.holds is None and source.total:
            last, before = source.member(0, source.total - 1), source.member(0, source.total - 2)
            if type(last) is int and type(before) is int:
                return counting(source.total, last, before - last)
        box = self._list(call)
        box.items = box.items[::-1]
        return box

    def dictionary(self, call: Invocation) -> Entries:
        box, source = self._containers.new_mapping(), call.given(0, "") if call.arguments else None
        is_lazy = type(source) in (Series, Generator)
        self._containers.update(box, self._machine.listed(source, call.node) if is_lazy else source, call)
        return box

    def _iterator(self, call: Invocation) -> Series:
        inner = self._machine.series(call.given(0, ""), call.node)
        return _like(inner, inner.member)

    def _next(self, call: Invocation) -> Value:
        source = call.given(0, "")
        return self.next_of(source if type(source) is Series else self._machine.series(source, call.node))

    def next_of(self, series: Series) -> Value:
        at, series.cursor = series.cursor, series.cursor + 1
        if at < series.listed or (series.is_endless and series.total != 0):
            return series.member(at, some_index())
        return self._state.derived(ast.Pass(), series)

    def _sum(self, call: Invocation) -> Value:
        members = self._machine.listed(call.given(0, ""), call.node)
        if any(type(part) is Items for part in members.items):
            return self._state.derived(call.node, members, *call.values)
        return self._machine.tensors.compute("add", call.node, [members, *call.values[1:]], False)

    def _extreme(self, pick: Callable[[list[Any]], Value], call: Invocation) -> Value:
        numbers = [plain(value) for value in call.arguments]
        if len(numbers) > 1 and all(type(value) in (int, float) for value in numbers) and not call.options:
            return pick(numbers)
        members = [self._machine.listed(value, call.node) if len(numbers) == 1 else value for value in numbers]
        member = self._containers.any_member(Items("tuple", tuple(members)), call.node)
        if type(member) is Tensor and member.op is None:
            member.is_index = all(type(v) in (int, Varying) or (type(v) is Tensor and v.is_index) for v in numbers)
        return member

    def _absolute(self, call: Invocation) -> Value:
        value = plain(call.given(0, ""))
        return (
            abs(value)
            if isinstance(value, int | float)
            else self._machine.tensors.compute("abs", call.node, [value], False)
        )

    def _number(self, name: str, call: Invocation) -> Value:
        value = call.given(0, "")
        if type(plain(value)) is int or (type(plain(value)) is float and name == "float"):
            return value
        if type(value) is Varying and type(value.value) is int:
            return value
        number = self._machine.tensors.cut("detach" if name == "float" else "discrete", call.node, value, False)
        number.is_index, number.is_steady = name == "int", type(value) is Tensor and value.is_steady
        return number

    def _truth(self, call: Invocation) -> Value:
        value = call.given(0, "", False)
        if type(value) is Choice:
            return decided(value, bool(value.value), bool, 0)
        return bool(value) if type(value) in CONSTANTS else Tensor()

    def _text(self, call: Invocation) -> Value:
        return texts.joined([texts.spelled(call.given(0, "", ""))])

    def _any(self, decisive: bool, call: Invocation) -> Value:
        members = self._machine.listed(call.given(0, ""), call.node)
        truths = [value if type(value) is bool else None for value in members.items]
        return decisive if decisive in truths else not decisive if members.exact and None not in truths else Tensor()

    def _map(self, call: Invocation) -> Value:
        rows = self._machine.listed(self._zip(Invocation(call.node, call.arguments[1:])), call.node)
        tuples = [row for row in rows.items if type(row) is Items]
        results = [self._machine.call(call.given(0, ""), Invocation(call.node, list(row.items))) for row in tuples]
        mapped = self._containers.new_list(results, rows)
        mapped.is_lazy, mapped.born = True, rows.born
        return mapped

    def _filter(self, call: Invocation) -> Value:
        members, test = self._machine.listed(call.given(1, ""), call.node), call.given(0, "")
        answers = [
            one if test is None else self._machine.call(test, Invocation(call.node, [one])) for one in members.items
        ]
        pairs = list(zip(members.items, answers, strict=True))
        chosen = self._containers.new_list((one for one, answer in pairs if answer is True), members)
        if doubtful := [one for one, answer in pairs if type(answer) is not bool]:
            rest = Items("list", ())
            self._machine.doubt.scramble(rest, *doubtful)
            return self._containers.joined(chosen, rest)
        return chosen

    def open(self, call: Invocation) -> Value:
        path = plain(call.given(0, "file"))
        if not isinstance(path, str):
            return harmless()
        file = Object(None, "File", self._state.tick())
        file.attributes["name"] = path
        return file


def counting(total: int | None, start: Value, step: Value) -> Series:
    is_known = type(start) in NUMBERS and type(step) in NUMBERS

    def member(_: int, count: Value) -> Value:
        if not is_known or type(count) not in NUMBERS:
            return some_index()
        moved = count if step == 1 else calculate(ast.Mult, count, step)
        return moved if start == 0 or type(moved) not in NUMBERS else calculate(ast.Add, start, moved)

    return Series(total, member)


def _like(inner: Series, member: Callable[[int, Value], Value]) -> Series:
    series = Series(inner.total, member, inner.holds, inner.listed)
    series.is_uniform = inner.is_uniform
    series.is_endless, series.over_data, series.is_shuffled = inner.is_endless, inner.over_data, inner.is_shuffled
    return series


def repeating(box: Items) -> Series:
    """The members of a list. Where they have nothing to do with graphs, two stand for all."""
    items = box.items
    if box.exact:
        whole = Series(len(items), lambda at, _: items[at], box, len(items))
        if len(items) > _FEW and not is_live(box):
            whole.listed, whole.is_uniform = len(items) if len(items) <= _SOME else 0, True
        return whole
    series = Series(box.length, lambda at, _: items[at] if at < len(items) else blank(items[-1]), box, len(items))
    series.is_endless = not is_live(box) and all(type(plain(item)) not in CONSTANTS for item in items)
    return series
