"""Find the call that turns two values for each sample into all their pairs, and tell whether that is meant."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, permutations
from typing import NamedTuple

from gradwhy.operations import Trait, having
from gradwhy.operations.losses import PAIRING, REARRANGING
from gradwhy.queries.calls import before_rearranging, behind, rearranges, size_of
from gradwhy.trace.calls import Call, Trace, Value

_SUMS = frozenset("add sub rsub neg sum mean stack".split())
_BY_VALUE = having(Trait.ELEMENTWISE) | frozenset(
    """broadcast_tensors where min max reciprocal log_sigmoid masked_fill addcmul lerp gt ge lt le __eq__ __ne__
    true_divide multiply subtract""".split()
)
_ON_THE_WAY = _SUMS | _BY_VALUE | PAIRING | REARRANGING | {"norm", "linalg_vector_norm", "nanmean", "std"}
_DRAWS = ("rand", "normal", "uniform", "multinomial", "_standard_gamma", "exponential")
_CONSTANTS = frozenset("arange linspace logspace ones zeros full".split())
_MOST_CANDIDATES = 16  # each costs a walk of the trace
_FEWEST = 4  # samples; a smaller axis may be that of the colours


class AllPairs(NamedTuple):
    call: Call
    shape: tuple[int, ...]  # of its result
    wide: Value  # the operand with more axes
    narrow: Value
    loss: Call | None  # torch's own, if that broadcasts them
    keeps_axis: bool  # a later operand has the wide one's shape


def all_pairs(trace: Trace) -> Iterator[AllPairs]:
    way = _way_to_the_loss(trace)
    by_site = {value.call.site: (value.call, found) for value in way if value.call and (found := _operands(value))}
    candidates = dict(islice(by_site.values(), _MOST_CANDIDATES))
    if not candidates:
        return
    values = sorted(
        (one for one in behind(trace.losses) if one.call), key=lambda one: one.call.number if one.call else 0
    )
    of_any = _computed_from({value for value in values if value.call and value.call.site in by_site}, values)
    with_itself = {before_rearranging(one.inputs[0]) for one in values if _pairs_with_itself(one)}
    for call, (result, wide, narrow) in sorted(candidates.items(), key=lambda item: item[0].number):
        results = {value for value in values if value.call is call}
        later = _computed_from(results, values)
        users = [
            one for one in later - results if any(part in later and part.shape == result.shape for part in one.inputs)
        ]
        loss = _loss_that_broadcasts(result, users)
        is_harmless = call.name in ("add", "sub") and not way[result]  # the mean of all sums is the sum of the means
        if is_harmless or not with_itself.isdisjoint(map(before_rearranging, (wide, narrow))):
            continue
        if any(_treats_as_matrix(user, result, of_any) for user in users):
            continue
        if loss is not None or not _is_meant(call, wide, narrow):
            others = {part.shape for user in users for part in user.inputs if part not in later}
            others |= {
                one.shape for user in users for part in user.inputs if _is_broadcast(part) for one in part.inputs
            }
            keeps_axis = call.name != "broadcast_tensors" and wide.shape in others and narrow.shape not in others
            yield AllPairs(call, tuple(result.shape or ()), wide, narrow, loss, keeps_axis)


def _name(value: Value) -> str:
    name = value.call.name if value.call else ""
    return name if name.endswith("__") else name.removesuffix("_")


def _is_on_the_way(value: Value) -> bool:
    if _name(value) in ("min", "max"):  # of two tensors, and not along an axis
        return len(value.inputs) == 2
    return _name(value) in _ON_THE_WAY or rearranges(value)


def _way_to_the_loss(trace: Trace) -> dict[Value, bool]:
    """The values that get into the loss one by one, each with whether more than sums and factors lie between."""
    way: dict[Value, bool] = {}
    pending = [(value, False, False) for value in trace.losses]
    while pending:
        value, is_bent, is_under_log = pending.pop()
        if value in way and way[value] >= is_bent:
            continue
        way[value], name = is_bent, _name(value)
        if _is_on_the_way(value) and not (is_under_log and name in ("sum", "mean")):  # as a likelihood has one
            is_factor = name in ("mul", "div") and sum(size_of(one) > 1 for one in value.inputs) < 2
            bends = not (name in _SUMS or is_factor or rearranges(value))
            pending += [(one, is_bent or bends, is_under_log or name == "log") for one in value.inputs]
    return way


def _operands(value: Value) -> tuple[Value, Value, Value] | None:
    """Broadcasting lines the axes up from the last, so the narrow one's samples meet an axis of length 1."""
    for wide, narrow in permutations(value.inputs, 2) if _name(value) in _BY_VALUE and _is_on_the_way(value) else ():
        first, second = wide.shape or (), narrow.shape or ()
        if len(first) > len(second) > 0 and first[0] == second[0] > 1 and first[len(first) - len(second)] == 1:
            return value, wide, narrow
    return None


def _computed_from(starts: set[Value], values: list[Value]) -> set[Value]:
    found = set(starts)
    for value in values:
        if not found.isdisjoint(value.inputs):
            found.add(value)
    return found


def _pairs_with_itself(value: Value) -> bool:
    if len(value.inputs) != 2 or before_rearranging(value.inputs[0]) is not before_rearranging(value.inputs[1]):
        return False
    return size_of(value) > size_of(value.inputs[0])


def _is_broadcast(value: Value) -> bool:
    return _name(value) == "broadcast_tensors"


def _loss_that_broadcasts(result: Value, users: list[Value]) -> Call | None:
    """One of torch's that averages the pairs, and that had to broadcast one of its two arguments."""
    for user in users:
        if _name(user) in PAIRING and not user.shape:
            given = (one for part in user.inputs if _is_broadcast(part) for one in part.inputs)
            if any(one.shape != result.shape for one in given):
                return user.call
    return None


def _treats_as_matrix(user: Value, result: Value, of_any: set[Value]) -> bool:
    """It picks among the pairs, or combines them with a tensor that has this shape in its own right."""
    others = (one for one in user.inputs if one.shape == result.shape and one not in of_any)
    return not _is_on_the_way(user) or any(
        not _name(one).endswith("_like") and not _is_broadcast(one) for one in others
    )


def _is_meant(call: Call, wide: Value, narrow: Value) -> bool:
    rows = (narrow.shape or (0,))[0]
    if rows < _FEWEST or _was_widened_for(call, wide, narrow):
        return True
    first, second = (_sources(value, rows) for value in (wide, narrow))
    if not first and not second:  # parameters or constants, of which there happen to be as many as samples
        return True
    if not first or not second:  # but a target may be generated from constants, together with its input
        return _made_from(wide, rows).isdisjoint(_made_from(narrow, rows))
    if wide.has_graph and narrow.has_graph and _rows(wide, rows).isdisjoint(_rows(narrow, rows)):
        return True  # the scores of two batches
    is_drawn = any(all(_name(one).startswith(_DRAWS) for one in sources) for sources in (first, second))
    return is_drawn and first.isdisjoint(second)  # two sets that have no pairing


def _was_widened_for(call: Call, wide: Value, narrow: Value) -> bool:
    """As in `positive[:, None] - negative`."""
    while len(wide.inputs) == 1 and _name(wide) in _BY_VALUE:
        wide = wide.inputs[0]
    if wide.call is None or not rearranges(wide) or len(wide.inputs[0].shape or ()) >= len(wide.shape or ()):
        return False
    here, there = call.site.stack, wide.call.site.stack
    if not here or len(here) != len(there) or here[:-1] != there[:-1] or here[-1].function != there[-1].function:
        return False
    return here[-1].line == there[-1].line or (wide.has_graph and narrow.has_graph)


def _rows(value: Value, rows: int) -> set[Value]:
    return {
        one for one in behind([value]) if one.shape and one.shape[0] == rows and not (one.leaf and one.leaf.is_weight)
    }


def _made_from(value: Value, rows: int) -> set[Value]:
    return {one for one in behind([value]) if size_of(one) >= rows and not one.requires_grad}


def _sources(value: Value, rows: int) -> set[Value]:
    """The data and the random numbers behind a value, as far as they may have a row for each sample."""
    ends = (one for one in behind([value]) if not one.inputs or _name(one).startswith(_DRAWS))
    data = (one for one in ends if not (one.leaf and one.leaf.is_weight) and _name(one) not in _CONSTANTS)
    return {one for one in data if size_of(one) >= rows}
