"""Walks over the calls of a traced step. None of them recurses, and none reads the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from math import prod

from gradwhy.operations import Gives, giving
from gradwhy.operations.losses import REARRANGING
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.events import Event, Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

DETACHES = giving(Gives.DETACHED)
_TRACES_A_GRAPH, _MOST_GRAPHS = 2, 256


def is_cut(value: Value) -> bool:
    """Whether it is computed from a tensor that gradients can reach, and has no graph."""
    return not value.has_graph and any(operand.is_attached for operand in value.inputs)


def is_detach(value: Value) -> bool:
    return value.call is not None and value.call.name in DETACHES and is_cut(value)


def behind(starts: Iterable[Value], goes_on: Callable[[Value], bool] = lambda value: True) -> Iterator[Value]:
    """These values and those that they are computed from, depth first, and the first operand first."""
    pending, seen, opened = list(starts)[::-1], set[Value](), set[Call]()
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            yield value
            if value.call is not None and value.call not in opened and goes_on(value):
                opened.add(value.call)
                pending += value.inputs[::-1]


def in_graph(starts: Iterable[Value]) -> Iterator[Value]:
    """What a gradient would reach from these values, and the constants that it would meet."""
    return behind(starts, lambda value: value.has_graph)


def is_differentiable(value: Value) -> bool:
    """Whether a gradient could pass through it, if nothing were detached."""
    return value.shape is not None and not value.is_discrete


class Leaves:
    """The leaves in the graph of each value. All answers together take one walk."""

    def __init__(self) -> None:
        self._bits: dict[Leaf, int] = {}
        self._masks: dict[Call, int] = {}

    def of(self, values: Iterable[Value]) -> frozenset[Leaf]:
        mask = 0
        for value in values:
            self._fill(value)
            mask |= self._mask(value)
        return frozenset(leaf for leaf, bit in self._bits.items() if mask & bit)

    def _mask(self, value: Value) -> int:
        if value.leaf is not None and value.requires_grad:
            return self._bits.setdefault(value.leaf, 1 << len(self._bits))
        return self._masks.get(value.call, 0) if value.has_graph and value.call else 0

    def _fill(self, start: Value) -> None:
        pending = [start.call] if start.has_graph and start.call else []
        while pending:
            call = pending[-1]
            earlier = (one.call for one in call.inputs if one.has_graph and one.call)
            if waiting := [one for one in earlier if one not in self._masks]:
                pending += waiting
            elif pending.pop() not in self._masks:
                self._masks[call] = 0
                for operand in call.inputs:
                    self._masks[call] |= self._mask(operand)


def before_rearranging(value: Value) -> Value:
    """The value whose elements this one has, in another shape, order or type."""
    while value.call is not None and value.inputs and rearranges(value):
        value = value.inputs[0]
    return value


def rearranges(value: Value) -> bool:
    call = value.call
    if call is None or not call.inputs:
        return False
    return call.name in REARRANGING or (call.name == "__getitem__" and size_of(value) == size_of(call.inputs[0]))


def size_of(value: Value) -> int:
    return prod(value.shape or ())


class FirstTraces:
    """Picks the first traced passes of each graph that trains. A mistake in the loss is the same in all later ones."""

    def __init__(self) -> None:
        self._seen: Counter[tuple[Site, int]] = Counter()

    def of(self, event: Event) -> Trace | None:
        if not isinstance(event, Graph) or event.trace is None or not event.backward.accumulates:
            return None
        key = event.backward.site, event.size
        if self._seen[key] >= _TRACES_A_GRAPH or len(self._seen) > _MOST_GRAPHS:
            return None
        self._seen[key] += 1
        return event.trace if any(leaf.is_weight for leaf in event.leaves) else None
