"""Losses and gradients that an edit cannot affect must stay what they were."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges
from gradwhy.model.trials import Loss, Trial
from gradwhy.repair.noise import Noise
from gradwhy.repair.pairing import Pairing

_TOLERANCE = 1e-4  # another order of operations rounds differently
_BY_PRECISION = {"float64": 1e-8, "float16": 2e-3, "bfloat16": 1.6e-2}  # the last two are two steps of their type
_PAST_ROUNDING = 3  # steps; after them, training may have blown up a difference in the last digit
_GUARDED = 1e-2
_ALIKE = 1e-3  # of the way that the weights have come


class Sameness(NamedTuple):
    losses: int = 0  # that were found the same
    difference: str = ""  # one that the edit may not make
    at: int = 0  # its pass, or the one at which the comparison ended
    changes_the_fault: bool = False  # the loss at fault has another value, which the finding allows
    has_drifted: bool = False  # it ended at weights that an accelerator's noise may have parted
    is_noisy: bool = False  # it ended where two unchanged runs differ too much


def sameness(
    pairing: Pairing, allowed_changes: AllowedChanges, moves_code: bool, noise: Sequence[Noise] = ()
) -> Sameness:
    """Compare pass by pass, until the weights have parted for a reason that the finding gives."""
    if allowed_changes.keeps_first_loss:
        return _first_loss_kept(pairing, noise)
    fault, rounded_in = pairing.fault(allowed_changes), math.inf
    count, rounding = 0, _rounding_in(pairing.before.losses, moves_code)
    for at, partner in pairing.partners.items() if not allowed_changes.changes_values else ():
        old, new = pairing.before.losses[at], pairing.after.losses[partner]
        margin = noise[min(at, len(noise) - 1)] if noise else Noise()
        if margin.is_too_large:
            return Sameness(count, at=at, is_noisy=True)
        is_close = _close(old.value, new.value, max(rounding, margin.values))
        if at == fault:
            return Sameness(count + is_close, changes_the_fault=not is_close)
        same_weights = _same_weights(old, new, margin.weights)
        if not (same_weights or old.updates or new.updates or is_close) and old.weights and new.weights:
            return Sameness(count, difference="it changes the weights that training starts from", at=at)
        if old.step > rounded_in + _PAST_ROUNDING or not (same_weights or allowed_changes.keeps_learning):
            return Sameness(count, has_drifted=old.on_accelerator and _same_weights(old, new, _TOLERANCE))
        if allowed_changes.keeps_learning and (moved := _moved_apart(old, new, max(rounding, margin.weights))):
            return Sameness(count, difference=f"it changes {pairing.listing(moved)} by step {old.step}", at=at)
        if not is_close and moves_code and (old.draws is None or old.draws != new.draws):
            return Sameness(count)  # it drew other random numbers
        if not is_close and not _is_regrouped(pairing, at, partner):
            text = f"it changes the loss of step {old.step} from {old.value:.6g} to {new.value:.6g}"
            return Sameness(count, difference=text, at=at)
        if is_close and (changed := _changed_gradients(old, new, max(rounding, margin.gradients))):
            text = f"it changes the gradient of {pairing.listing(changed)} in step {old.step}"
            return Sameness(count, difference=text, at=at)
        if not (same_weights and _close(old.value, new.value, margin.values, 0)):
            rounded_in = min(rounded_in, old.step)
        count += is_close
    return Sameness(count)


def _rounding_in(losses: Sequence[Loss], moves_code: bool) -> float:
    """By the coarsest type that the graphs compute in. An edit that moves no code gets no more than float32 would."""
    coarsest = max(
        (_BY_PRECISION.get(name, _TOLERANCE) for loss in losses for name in loss.precisions), default=_TOLERANCE
    )
    return coarsest if moves_code else min(coarsest, _TOLERANCE)


def rounds_coarsely(losses: Sequence[Loss], moves_code: bool) -> bool:
    """Whether values count as the same that float32 would tell apart."""
    return _rounding_in(losses, moves_code) > _TOLERANCE


def _first_loss_kept(pairing: Pairing, noise: Sequence[Noise]) -> Sameness:
    """A guard against NaN moves values a little, and training blows that up. It may not make another function."""
    for at, partner in list(pairing.partners.items())[:1]:
        old, new = pairing.before.losses[at].value, pairing.after.losses[partner].value
        if noise and noise[0].is_too_large:
            return Sameness(at=at, is_noisy=True)
        if math.isfinite(old) and not math.isclose(old, new, rel_tol=_GUARDED, abs_tol=_TOLERANCE):
            return Sameness(difference=f"it changes the first loss from {old:.6g} to {new:.6g}", at=at)
        return Sameness(math.isfinite(old) and _close(old, new))
    return Sameness()


def _is_regrouped(pairing: Pairing, at: int, partner: int) -> bool:
    """Whether the backward call itself now has other terms, as after two losses were added."""
    is_edited = any(map(pairing.lines.is_edited, pairing.after.losses[partner].stack))
    return is_edited and pairing.before.terms(at).keys() != pairing.after.terms(partner).keys()


def _close(first: float, second: float, tolerance: float = _TOLERANCE, floor: float = 1e-9) -> bool:
    return math.isclose(first, second, rel_tol=tolerance, abs_tol=floor) or (math.isnan(first) and math.isnan(second))


def _agree(first: Mapping[int, float], second: Mapping[int, float], tolerance: float = 0.0) -> bool:
    shared = first.keys() & second.keys()
    return all(_close(first[key], second[key], tolerance, 0) or math.isnan(first[key]) for key in shared)


def _moved_apart(old: Loss, new: Loss, tolerance: float) -> list[int]:
    first, second = old.weights or {}, new.weights or {}
    return [key for key in first.keys() & second.keys() if not _close(first[key], second[key], tolerance, tolerance)]


def _same_weights(old: Loss, new: Loss, tolerance: float) -> bool:
    return old.weights is not None and new.weights is not None and _agree(old.weights, new.weights, tolerance)


def _changed_gradients(old: Loss, new: Loss, tolerance: float) -> list[int]:
    """The weights that two passes reach by as many paths, and give different gradients."""
    if not (old.norms and new.norms and old.terms and new.terms) or old.reaches_back:
        return []
    floor = tolerance * max(old.norms.values())
    shared = old.norms.keys() & new.norms.keys()
    changed = (weight for weight in shared if not _close(old.norms[weight], new.norms[weight], tolerance, floor))
    return [weight for weight in changed if _paths(old, weight) == _paths(new, weight)]


def _paths(loss: Loss, weight: int) -> tuple[float, bool]:
    routes = [term.routes for term in loss.terms]
    return sum(one.paths.get(weight, 0) for one in routes), any(weight in one.weighting for one in routes)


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
