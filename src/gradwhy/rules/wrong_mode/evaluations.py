"""Tell from a trace what became of a layer's result: a score, one of several draws, or a part of the loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from gradwhy.operations.losses import LOSSES
from gradwhy.queries.calls import before_rearranging, behind, size_of
from gradwhy.trace.calls import Call, Trace, Value

_COMPARISONS = frozenset({"eq", "__eq__", "ne", "__ne__"})
_SIZES = frozenset({"pow", "square", "abs", "norm", "linalg_vector_norm"})  # of a difference
_SPREADS = frozenset({"std", "var", "std_mean", "var_mean"})


class Evaluations:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _trained(self) -> set[Value]:
        return set(behind(self._trace.losses, self._is_recent))

    @cached_property
    def in_the_loss(self) -> set[Call]:
        return {value.call for value in self._trained if value.call}

    def trains(self, run: Call) -> bool:
        """Dropout that is off hands its input on, and so has no result of its own."""
        return run.grad_enabled and (run in self.in_the_loss or run.inputs[0] in self._trained)

    def _is_recent(self, value: Value) -> bool:
        return value.call is not None and value.call.tick >= self._trace.since

    @cached_property
    def _others(self) -> list[Value]:
        """What the loss does not need, in the order of the calls."""
        found = behind(self._trace.results, lambda value: value not in self._trained and self._is_recent(value))
        own = (value for value in found if value.call and value not in self._trained)
        return sorted(own, key=lambda value: value.call.number if value.call else 0)

    def score_of(self, run: Call) -> Call | None:
        """The call that compares what a layer has led to with a target. Not that of the batch which is trained on."""
        trained = {one for value in self._trained if value.has_graph for one in value.inputs if not one.has_graph}
        later: set[Value] = set()
        start = run if run.name == "batch_norm" or (run.mode and run.mode.is_on) else run.inputs[0].call
        for value in self._others:
            if _repeats(value.call, start) or not later.isdisjoint(value.inputs):
                later.add(value)
                if value.shape is None and size_of(value.inputs[0]) > 1 and self._sweeps_a_loader(run):
                    return value.call  # to NumPy or a list, where a metric follows
                for target in _targets_of(value, later):
                    if target not in trained and not _needs_weights(target):
                        return value.call
        return None

    def _sweeps_a_loader(self, run: Call) -> bool:
        return bool(run.mode and run.mode.in_loader) and sum(_repeats(one, run) for one in self._trace.layers) > 1

    def is_a_draw(self, run: Call) -> bool:
        """Whether the layer runs several times for one prediction, as Monte Carlo dropout has it."""
        alike = [one for one in self._trace.layers if _repeats(one, run)]
        if self._trace.sweeps > 1 or max(Counter(map(_input_of, alike)).values()) > 1:
            return True
        if any(one.call and one.call.name.startswith(("repeat", "tile")) for one in behind([_input_of(run)], _is_data)):
            return True
        draws: dict[Value, frozenset[Call]] = {}
        for value in self._others:
            name = value.call.name if value.call else ""
            parts = [draws[one] for one in value.inputs if one in draws]
            if value.call and _repeats(value.call, run):
                parts.append(frozenset([value.call]))
            if parts and size_of(value) > 1 and name not in LOSSES and not value.is_discrete:
                draws[value] = frozenset().union(*parts)
            is_joined = len(draws.get(value, ())) > 1 and name in ("stack", "add", "add_", "mean")
            if is_joined or (name in _SPREADS and any(len(part) > 1 for part in parts)):
                return True
        return False


def _repeats(call: Call | None, run: Call | None) -> bool:
    """Whether it is the same layer at the same place. Of many batches, a trace may have only the last."""
    if call is None or run is None or call.site is not run.site:
        return False
    return (call.mode and call.mode.layer) == (run.mode and run.mode.layer)


def _targets_of(value: Value, later: set[Value]) -> Iterator[Value]:
    name, operands = value.call.name if value.call else "", value.inputs
    if name in _SIZES and operands and operands[0].call and operands[0].call.name == "sub":
        operands = operands[0].inputs if len(set(map(size_of, operands[0].inputs))) == 1 else ()
    elif name not in LOSSES and name not in _COMPARISONS:
        return
    for operand in operands[:2]:
        if operand.call is not None and operand.call.name == "broadcast_tensors":
            yield from (one for one in operand.inputs if one not in later)
        elif operand not in later and operand.shape:
            yield operand


def _is_weight(value: Value) -> bool:
    return value.leaf is not None and value.leaf.is_weight


def _is_data(value: Value) -> bool:
    return not any(map(_is_weight, value.inputs))


def _needs_weights(value: Value) -> bool:
    return any(one.leaf and one.leaf.stepped for one in behind([value]))


def _input_of(run: Call) -> Value:
    """What the first layer got, along each call's first operand."""
    found = value = run.inputs[0]
    while value.inputs:
        operand = next((one for one in value.inputs if not _is_weight(one)), value.inputs[0])
        found, value = found if _is_data(value) else operand, operand
    return before_rearranging(found)
