"""Tell what a gradient that differs from the true one is: a surrogate that is meant, or a mistake with a pattern."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch

from gradwhy.trace.probes import Pattern

_EXACTLY = 1e-4  # a cosine that no chance gives


class Gradients(NamedTuple):
    """For one input, all in one shape and type."""

    given: torch.Tensor
    true: torch.Tensor
    for_ones: torch.Tensor  # the true one, if the incoming gradient were 1 throughout
    incoming: torch.Tensor | None  # if the function has one output, of the input's shape

    @property
    def error(self) -> float:
        return distance(self.given, self.true)


def _norm(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor))


def _dot(one: torch.Tensor, other: torch.Tensor) -> float:
    return float((one * other).sum())


def distance(given: torch.Tensor, true: torch.Tensor) -> float:
    """As a share of the second."""
    return _norm(given - true) / (_norm(true) or 1e-30)


def _is_a_multiple(given: torch.Tensor, true: torch.Tensor, tolerance: float) -> bool:
    return _norm(given - true * (_dot(given, true) / (_dot(true, true) or 1e-30))) <= tolerance * _norm(given)


def ignores_incoming(own: Gradients, tolerance: float) -> bool:
    """This is a mistake even where it only scales."""
    return bool(own.for_ones.any()) and distance(own.given, own.for_ones) <= min(tolerance, own.error / 4)


def is_meant(own: Gradients, value: torch.Tensor, tolerance: float, has_kinks: bool) -> bool:
    given, true = own.given, own.true
    if _is_a_multiple(given, true, tolerance) or _stands_in(given, true, tolerance, has_kinks) or _caps(own, tolerance):
        return True
    if own.incoming is not None and _is_a_multiple(given, own.incoming, tolerance):  # straight through
        return True
    if abs(_dot(given, given - true)) <= _EXACTLY * _norm(given) * _norm(given - true):  # a projection of it
        return True
    is_symmetric = given.dim() > 1 and value.shape == given.mT.shape == given.shape and distance(value.mT, value) < 1e-4
    return is_symmetric and distance(given + given.mT, true + true.mT) <= tolerance


def _stands_in(given: torch.Tensor, true: torch.Tensor, tolerance: float, has_kinks: bool) -> bool:
    """Whether it gives a slope where there is none, and is right elsewhere. One that smooths a kink is roughly so."""
    sloped = given.where(true != 0, 0.0)
    if _norm(given - sloped) <= 1e-3 * _norm(given):
        return False
    if has_kinks:
        return _dot(sloped, true) > 0.5 * _norm(sloped) * _norm(true)
    return _is_a_multiple(sloped, true, tolerance)


def _caps(own: Gradients, tolerance: float) -> bool:
    """Whether it only makes the large values smaller: each by itself, or a row at a time."""
    given, true = own.given, own.true
    for start in {1, given.dim() - 1} if given.dim() > 1 else ():
        rows, true_rows = given.flatten(start), true.flatten(start)
        shares = (rows * true_rows).sum(-1, keepdim=True) / true_rows.square().sum(-1, keepdim=True).clamp_min(1e-30)
        is_smaller = bool(((shares >= 0) & (shares <= 1 + tolerance)).all())
        if rows.shape[-1] > 1 and is_smaller and distance(true_rows * shares, rows) <= tolerance:
            return True
    slack = tolerance * (true.abs() + 0.01 * true.abs().mean())
    is_equal = (given - true).abs() <= slack
    is_cut = ~is_equal & (given != 0)
    if not is_cut.any() or _is_a_multiple(given, true.sign(), tolerance):
        return True
    if (is_cut & ((given * true < 0) | (given.abs() > true.abs()))).any():
        return False
    is_kept = is_equal & (true.abs() > slack)
    for unit in (torch.ones_like(true), *([] if own.incoming is None else [own.incoming.abs().clamp_min(1e-30)])):
        cut, sizes = (given.abs() / unit)[is_cut], true.abs() / unit
        is_level = cut.amin() >= (1 - 2 * tolerance) * cut.amax()
        if is_level or (is_kept.any() and sizes[is_cut].amin() >= 0.9 * sizes[is_kept].amax()):
            return not is_kept.any() or bool(cut.amax() >= 0.5 * sizes[is_kept].amax())
    return False


def pattern_of(
    own: Gradients, others: Mapping[str, Gradients], factors: Mapping[str, torch.Tensor], tolerance: float
) -> tuple[Pattern | None, str | None]:
    """With the name of the other argument that has a part in it."""
    given, true = own.given, own.true
    for name, other in others.items():
        if other.true.shape == given.shape and distance(given, other.true) <= tolerance:
            return "swapped", name
    if given.dim() > 1 and given.mT.shape == given.shape and distance(given.mT, true) <= tolerance:
        return "transposed", None
    for name, factor in factors.items():
        if given.shape[given.dim() - factor.dim() :] == factor.shape and distance(given * factor, true) <= tolerance:
            return "ignores-factor", name
    is_beside = abs(_dot(true, given - true)) <= 10 * _EXACTLY * _norm(true) * _norm(given - true)
    return ("extra-component" if is_beside else None), None
