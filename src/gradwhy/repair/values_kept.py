"""Losses and gradients that an edit cannot affect must stay what they were."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges
from gradwhy.model.trials import Loss, Trial
from gradwhy.repair.pairing import Pairing

_TOLERANCE = 1e-4  # another order of operations rounds differently
_PAST_ROUNDING = 3  # steps; after them, training may have blown up a difference in the last digit
_GUARDED = 1e-2
_ALIKE = 1e-3  # of the way that the weights have come


class Sameness(NamedTuple):
    losses: int = 0  # that were found the same
    difference: str = ""  # one that the edit may not make
    at: int = 0  # its pass
    changes_the_fault: bool = False  # the loss at fault has another value, which the finding allows


def sameness(pairing: Pairing, allowed_changes: AllowedChanges, moves_code: bool) -> Sameness:
    """Compare pass by pass, until the weights have parted for a reason that the finding gives."""
    if allowed_changes.keeps_first_loss:
        return _first_loss_kept(pairing)
    fault, rounded_in = pairing.fault(allowed_changes), math.inf
    count = 0
    for at, partner in pairing.partners.items() if not allowed_changes.changes_values else ():
        old, new = pairing.before.losses[at], pairing.after.losses[partner]
        is_close = _close(old.value, new.value)
        if at == fault:
            return Sameness(count + is_close, changes_the_fault=not is_close)
        same_weights = _same_weights(old, new)
        if not (same_weights or old.updates or new.updates or is_close) and old.weights and new.weights:
            return Sameness(count, difference="it changes the weights that training starts from", at=at)
        if old.step > rounded_in + _PAST_ROUNDING or not (same_weights or allowed_changes.keeps_learning):
            return Sameness(count)
        if (
            allowed_changes.keeps_learning
            and old.weights
            and new.weights
            and (moved := _moved_apart(old.weights, new.weights))
        ):
            return Sameness(count, difference=f"it changes {pairing.listing(moved)} by step {old.step}", at=at)
        if not is_close and moves_code and (old.draws is None or old.draws != new.draws):
            return Sameness(count)  # it drew other random numbers
        if not is_close and not _is_regrouped(pairing, at, partner):
            text = f"it changes the loss of step {old.step} from {old.value:.6g} to {new.value:.6g}"
            return Sameness(count, difference=text, at=at)
        if is_close and (changed := _changed_gradients(old, new)):
            text = f"it changes the gradient of {pairing.listing(changed)} in step {old.step}"
            return Sameness(count, difference=text, at=at)
        if not (same_weights and _is_identical(old, new)):
            rounded_in = min(rounded_in, old.step)
        count += is_close
    return Sameness(count)


def _first_loss_kept(pairing: Pairing) -> Sameness:
    """A guard against NaN moves values a little, and training blows that up. It may not make another function."""
    for at, partner in list(pairing.partners.items())[:1]:
        old, new = pairing.before.losses[at].value, pairing.after.losses[partner].value
        if math.isfinite(old) and not math.isclose(old, new, rel_tol=_GUARDED, abs_tol=_TOLERANCE):
            return Sameness(difference=f"it changes the first loss from {old:.6g} to {new:.6g}", at=at)
        return Sameness(math.isfinite(old) and _close(old, new))
    return Sameness()


def _is_regrouped(pairing: Pairing, at: int, partner: int) -> bool:
    """Whether the backward call itself now has other terms, as after two losses were added."""
    is_edited = any(map(pairing.lines.is_edited, pairing.after.losses[partner].stack))
    return is_edited and pairing.before.terms(at).keys() != pairing.after.terms(partner).keys()


def _close(first: float, second: float, floor: float = 1e-9) -> bool:
    return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=floor) or (math.isnan(first) and math.isnan(second))


def _agree(first: Mapping[int, float], second: Mapping[int, float]) -> bool:
    return all(first[key] == second[key] or math.isnan(first[key]) for key in first.keys() & second.keys())


def _moved_apart(first: Mapping[int, float], second: Mapping[int, float]) -> list[int]:
    return [key for key in first.keys() & second.keys() if not _close(first[key], second[key], _TOLERANCE)]


def _same_weights(old: Loss, new: Loss) -> bool:
    return old.weights is not None and new.weights is not None and _agree(old.weights, new.weights)


def _is_identical(old: Loss, new: Loss) -> bool:
    return old.value == new.value or math.isnan(old.value)


def _changed_gradients(old: Loss, new: Loss) -> list[int]:
    """The weights that two passes reach by as many paths, and give different gradients."""
    if not (old.norms and new.norms and old.terms and new.terms) or old.reaches_back:
        return []
    floor = _TOLERANCE * max(old.norms.values())
    return [
        weight
        for weight in old.norms.keys() & new.norms.keys()
        if not _close(old.norms[weight], new.norms[weight], floor) and _paths(old, weight) == _paths(new, weight)
    ]


def _paths(loss: Loss, weight: int) -> tuple[float, bool]:
    routes = [term.routes for term in loss.terms]
    return sum(one.paths.get(weight, 0) for one in routes), any(weight in one.weighting for one in routes)


def repeats(first: Trial, second: Trial, until: int) -> bool:
    """Whether two runs of one program agree up to a pass. Accelerators, threads and the clock may prevent it."""
    pairs = list(zip(first.losses, second.losses, strict=False))[: until + 1]
    return all(_close(a.value, b.value) and not _changed_gradients(a, b) for a, b in pairs)


def train_alike(first: Trial, second: Trial) -> bool:
    """Whether two programs take the weights the same way, as far as rounding lets that be seen."""
    pairing = Pairing(first, second)
    ours, theirs = (
        {loss.updates: loss.weights for loss in reversed(side.losses) if loss.weights}
        for side in (pairing.before, pairing.after)
    )
    shared = sorted(ours.keys() & theirs.keys())
    if first.ending == second.ending == "finished" and first.summary.updates != second.summary.updates:
        return False
    parted = next((at for at, updates in enumerate(shared) if not _agree(ours[updates], theirs[updates])), None)
    if parted is None:
        return True
    for at in range(parted, min(len(shared), parted + _PAST_ROUNDING)):
        start, one, other = ours[shared[max(0, parted - 1)]], ours[shared[at]], theirs[shared[at]]
        weights = start.keys() & one.keys() & other.keys()
        way = sum(abs(one[key] - start[key]) + _TOLERANCE * one[key] for key in weights)
        if sum(abs(one[key] - other[key]) for key in weights) > _ALIKE * way:
            return False
    return True
