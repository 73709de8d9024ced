"""Compare what each loss of a trace gets with what it expects. The values decide, and the calls give the line."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gradwhy.operations.losses import WANTS
from gradwhy.queries.calls import before_rearranging, in_graph, rearranges
from gradwhy.trace.calls import Call, Spread, Trace, Value

Got = Literal["probabilities", "logits", "other-axis", "target-axis", "target-logs", "target-probabilities"]
_SQUASHING = ("softmax", "sigmoid")
_KEEP_THE_KIND = frozenset(
    "__getitem__ select narrow index_select cat stack expand dropout clamp clamp_min clip".split()
)
_LAYERS = ("linear", "conv", "addmm")
_LINEAR = frozenset("add sub neg mul div sum mean stack".split())
_PICKS = frozenset("mul gather __getitem__".split())
_LOGARITHMS = frozenset({"log", "binary_cross_entropy"})
_IN_A_LOSS = _LOGARITHMS | _PICKS | frozenset("where rsub add clamp clamp_min clip sum".split())
_NEAR = 6  # calls


class Mismatch(NamedTuple):
    got: Got
    loss: Call
    maker: Call | None  # of the values, if the trace shows one
    spread: Spread | None
    shape: tuple[int, ...]  # of the values, or for "other-axis" of what the softmax got
    classes: int = 0  # how many there are; 0 if unknown
    axis: int | None = None  # where they lie in that shape


def mismatches(trace: Trace) -> Iterator[Mismatch]:
    values = list(in_graph(trace.losses))
    users: dict[Value, list[Value]] = {}
    for value in values:
        for operand in value.inputs:
            users.setdefault(operand, []).append(value)
    for value in values:
        call = value.call
        if call is None or not value.has_graph or not call.inputs:
            continue
        if call.spreads and call.spreads[0] is not None:
            judge = _of_logits if WANTS[call.name] == "logits" else _of_log_probabilities
            found = judge(value, call, call.spreads[0], users) or _of_target(call)
        else:
            found = _squashed_twice(value, call, users)
        if found := found or _over_the_batch(value, call, users):
            yield found


def _name(value: Value) -> str:
    return (
        value.call.name.rstrip("_")
        if value.call and value.call.name != "__getitem__"
        else "__getitem__" * bool(value.call)
    )


def _maker(value: Value, also: frozenset[str] = frozenset()) -> Value:
    """The value behind all that only picks, joins or scales."""
    while value.call and value.inputs:
        is_scaled = _name(value) in ("mul", "div", "add") and value.call.constant is not None
        if not (rearranges(value) or _name(value) in _KEEP_THE_KIND | also or is_scaled or "upsample" in _name(value)):
            break
        value = value.inputs[0]
    return value


def _class_axis(call: Call) -> int | None:
    rank = len(call.inputs[0].shape or ())
    return {"cross_entropy_loss": min(1, rank - 1), "nll_loss_nd": min(1, rank - 1), "ctc_loss": rank - 1}.get(
        call.name, call.axis
    )


def _as_probabilities(call: Call, spread: Spread) -> Mismatch | None:
    given, axis = call.inputs[0], _class_axis(call)
    if spread.low < 0 or spread.high > 1:
        return None
    shape, maker = tuple(given.shape or ()), _maker(given)
    classes = 0 if axis is None else shape[axis]
    if _name(maker) in _SQUASHING:
        return Mismatch("probabilities", call, maker.call, spread, shape, classes, axis)
    # Made by hand, averaged, or inside a compiled region. A single row, or rows of zeros and a one, may be chance.
    if (axis in spread.normalised or (call.name == "kl_div" and spread.normalised)) and len(shape) > 1:
        if 0 < spread.low < spread.high and given.has_graph:
            maker = _maker(given, frozenset({"mean"}))
            return Mismatch(
                "probabilities", call, maker.call if _name(maker) != "apply" else None, spread, shape, classes, axis
            )
    return None


def _of_logits(result: Value, call: Call, spread: Spread, users: dict[Value, list[Value]]) -> Mismatch | None:
    library = call.site.library
    if call.name == "logsumexp" and not (library and library.file.endswith("categorical.py")):
        return None  # a smooth maximum
    return _as_probabilities(call, spread) or (
        _over_another_axis(call, spread) if call.name == "cross_entropy_loss" else None
    )


def _of_log_probabilities(
    result: Value, call: Call, spread: Spread, users: dict[Value, list[Value]]
) -> Mismatch | None:
    given = call.inputs[0]
    if call.name == "nll_loss_nd" and (result.shape or _is_one_part(result, given, users)):
        return _over_another_axis(call, spread)  # it may only pick the value of each sample's class
    if (
        spread.high > 0
        and not spread.normalised
        and _name(maker := _maker(given, frozenset({"relu"}))).startswith(_LAYERS)
    ):
        axis, shape = _class_axis(call), tuple(given.shape or ())
        return Mismatch("logits", call, maker.call, spread, shape, 0 if axis is None else shape[axis], axis)
    return _as_probabilities(call, spread) or _over_another_axis(call, spread)


def _is_one_part(result: Value, given: Value, users: dict[Value, list[Value]]) -> bool:
    """As in `logsumexp(logits) + nll_loss(logits)`, `1 + nll_loss(probabilities)` or `-nll_loss(logits)`."""
    others = (user for user in users.get(before_rearranging(given), []) + users.get(given, []))
    if any(_name(user) in ("logsumexp", "exp", "max", "amax") for user in others):
        return True
    after = users.get(result, [])
    return any(
        _name(user) not in _LINEAR - {"neg"} or (_name(user) == "add" and len(user.inputs) == 1) for user in after
    )


def _over_another_axis(call: Call, spread: Spread) -> Mismatch | None:
    axis, shape, made = _class_axis(call), call.inputs[0].shape or (), before_rearranging(call.inputs[0])
    if _name(made) == "log":
        made = before_rearranging(_maker(made.inputs[0]))
    if axis is None or axis in spread.normalised or _name(made) not in ("log_softmax", "softmax") or made.call is None:
        return None
    own, used = tuple(made.shape or ()), made.call.axis
    if used is None or own[used] == shape[axis] or shape[axis] not in own:  # a square may be meant both ways
        return None
    right = max(at for at, size in enumerate(own) if size == shape[axis]) if own != tuple(shape) else axis
    return Mismatch("other-axis", call, made.call, spread, own, shape[axis], right)


def _of_target(call: Call) -> Mismatch | None:
    spread = call.spreads[1] if len(call.spreads) > 1 else None
    if spread is None or not spread.normalised:
        return None
    shape, maker = tuple(call.inputs[1].shape or ()), _maker(call.inputs[1])
    if call.name == "kl_div" and spread.low < 0 and not call.takes_logs:
        return Mismatch("target-logs", call, maker.call, spread, shape)
    if call.name == "kl_div" and spread.low >= 0 and call.takes_logs:
        return Mismatch("target-probabilities", call, maker.call, spread, shape)
    axis = max(spread.normalised)
    if call.name == "cross_entropy_loss" and spread.low >= 0 and len(shape) > 2 and 1 not in spread.normalised:
        return Mismatch("target-axis", call, None, spread, shape, shape[axis], axis)
    return None


def _squashed_twice(value: Value, call: Call, users: dict[Value, list[Value]]) -> Mismatch | None:
    """A loss that is written by hand, or takes probabilities, with its own softmax or sigmoid in front."""
    first = before_rearranging(call.inputs[0])
    if _name(value) not in _SQUASHING or _name(first) != _name(value):
        return None
    later = {value}
    for _ in range(_NEAR):
        later = {user for one in later for user in users.get(one, []) if _name(user) in _IN_A_LOSS or rearranges(user)}
        if any(_name(user) in _LOGARITHMS for user in later):
            shape = tuple(value.shape or ())
            return Mismatch(
                "probabilities", call, first.call, None, shape, 0 if call.axis is None else shape[call.axis], call.axis
            )
    return None


def _over_the_batch(value: Value, call: Call, users: dict[Value, list[Value]]) -> Mismatch | None:
    """The rows of a linear layer's result are normalised against each other, and their logarithms meet a target."""
    shape = tuple(value.shape or ())
    if call.name not in ("log_softmax", "softmax") or call.axis != 0 or len(shape) != 2 or shape[1] in (1, shape[0]):
        return None
    if _name(_maker(call.inputs[0])) != "linear" or _maker(call.inputs[0]).shape != value.shape:
        return None
    logs = [value] if call.name == "log_softmax" else [one for one in users.get(value, []) if _name(one) == "log"]
    for user in (user for one in logs for user in users.get(one, [])):
        if user.call and _name(user) in _PICKS | {"kl_div"} and any(not one.has_graph for one in user.inputs):
            return Mismatch("other-axis", user.call, call, None, shape, shape[1], 1)
    return None
