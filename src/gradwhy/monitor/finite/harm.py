"""Follow a NaN or an infinity until it has done harm, or the program has dealt with it."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf, isfinite, isinf
from typing import NamedTuple

import torch

from gradwhy.hooks import clock, torch_api, values
from gradwhy.hooks.readings import is_finite, sample_of
from gradwhy.monitor.finite.reports import Reports
from gradwhy.observe.thread_safety import with_readable_gradients
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf, Optimizer, Update
from gradwhy.trace.nan_origins import Fate, NotFinite, Sample
from gradwhy.trace.places import Site

_WITNESSES = 8
_PATIENCE = 256  # ticks, for which a suspicion waits for its own thread
_NEARLY_ALL = 24  # lost passes, with no more than so many updates among them:
_HARDLY_ANY = 2
_SCALER_PROBES = 64  # a scale of 2**16 that has been halved so often explains no overflow
_AT_THE_END, _SHARE_AT_THE_END = 10, 0.9


class Carrier(NamedTuple):
    """A finite gradient that a pass has added to. While it is not cleared, that pass is still to be applied."""

    gradient: weakref.ref[torch.Tensor]
    version: int

    def is_kept(self) -> bool:
        gradient = self.gradient()
        with values.unseen():
            return gradient is not None and (
                torch_api.version_of(gradient) == self.version or not values.is_zero(gradient)
            )


@dataclass(eq=False, repr=False)
class BadPass:
    """A pass whose loss or gradients were not finite."""

    trouble: NotFinite  # its fate is still open
    tick: int
    thread: int
    leaves: list[Leaf]  # the weights that the pass reached
    # Some of those whose gradient is spoiled, each with the number of bad values that it had before:
    witnesses: list[tuple[weakref.ref[torch.Tensor], int]] = field(default_factory=list)
    carrier: Carrier | None = None
    updates: int = 0  # of the whole run, before it

    @property
    def has_bad_loss(self) -> bool:
        return self.trouble.loss is not None and not isfinite(self.trouble.loss)

    @property
    def optimizer(self) -> Optimizer | None:
        return next((leaf.optimizers[-1] for leaf in self.leaves if leaf.optimizers), None)


@dataclass(eq=False, repr=False)
class Streak:
    """The passes of one backward call that have been lost, since the last few updates that were not."""

    first: NotFinite
    updates_before: int
    lost: int = 0
    is_reported: bool = False


class Harm:
    def __init__(self, records: Records, reports: Reports) -> None:
        self._records, self.reports = records, reports
        self.suspicion: BadPass | None = None
        self._ruined: list[weakref.ref[torch.Tensor]] = []  # one weight from each report
        self._streaks: dict[Site | None, Streak] = {}
        self._totals: dict[Site | None, tuple[BadPass, int]] = {}
        self._idle_steps: dict[Optimizer | None, int] = {}  # a fused optimizer is called for a skipped update too

    def is_ruined(self) -> bool:
        """Whether weights that were reported are still not finite, so that all that follows is their doing."""
        self._ruined = [ref for ref in self._ruined if (tensor := ref()) is not None and not is_finite(tensor)]
        return bool(self._ruined)

    def suspect(self, suspicion: BadPass, spoiled: Mapping[Leaf, torch.Tensor]) -> None:
        """`spoiled` have a bad gradient. A plain tensor among them may turn out to be updated by hand."""
        rank = {leaf: (not leaf.optimizers, not leaf.is_weight) for leaf in spoiled}
        best = min(rank.values(), default=None)
        for tensor in sorted((t for leaf, t in spoiled.items() if rank[leaf] == best), key=torch.numel)[:_WITNESSES]:
            suspicion.witnesses.append((weakref.ref(tensor), _count_bad(tensor)))
        if not spoiled:
            own = set(suspicion.leaves)
            fed = (torch_api.read_grad(tensor) for leaf, tensor in self._records.leaves.living() if leaf in own)
            if (gradient := next((one for one in fed if one is not None), None)) is not None:
                suspicion.carrier = Carrier(weakref.ref(gradient), torch_api.version_of(gradient))
        self.suspicion, suspicion.updates = suspicion, self._records.ledger.updates

    def settle(self, roots: Iterable[object] = (), is_over: bool = False) -> None:
        """Judge the suspicion before a pass from these roots, or at the end. Another thread's is left to it."""
        suspicion = self.suspicion
        if suspicion is None:
            return
        if not clock.is_another(suspicion.thread) or with_readable_gradients(self._records, suspicion.leaves, roots):
            self._judge(suspicion, is_over)
        elif self._records.ledger.tick > suspicion.tick + _PATIENCE:
            self.suspicion = None

    def _judge(self, suspicion: BadPass, is_over: bool) -> None:
        """By what has happened since."""
        if values.is_capturing():
            return
        update = self._update_since(suspicion)
        watched = [(tensor, before) for ref, before in suspicion.witnesses if (tensor := ref()) is not None]
        still_bad = any(has_bad_gradient(tensor) for tensor, _ in watched)
        is_pending = still_bad or (suspicion.carrier is not None and suspicion.carrier.is_kept())
        if any(_count_bad(tensor) > before for tensor, before in watched):
            self.report(suspicion.trouble, "weights", update)
        elif not suspicion.leaves:
            pass
        elif update is None and is_pending and not is_over and self._records.ledger.updates - suspicion.updates < 2:
            return  # gradients are being accumulated
        elif update and suspicion.has_bad_loss and not still_bad and (not watched or _any_gradient(watched)):
            self.report(suspicion.trouble, "loss", update)
        elif update is None or suspicion.has_bad_loss or still_bad:  # else the program has mended the gradients
            self._lose(suspicion, update)
        self.suspicion = None

    def after_step(self, optimizer: Optimizer) -> None:
        if self.suspicion and any(optimizer in leaf.optimizers for leaf in self.suspicion.leaves):
            self._judge(self.suspicion, is_over=False)

    def _update_since(self, suspicion: BadPass) -> Update | None:
        updates = [leaf.last_write for leaf in suspicion.leaves]
        updates += [optimizer.last_update for leaf in suspicion.leaves for optimizer in leaf.optimizers]
        later = (update for update in updates if update is not None and update.tick > suspicion.tick)
        return min(later, key=lambda update: update.tick, default=None)

    def _applied(self, optimizer: Optimizer | None) -> int:
        return (optimizer.updates if optimizer else self._records.ledger.updates) - self._idle_steps.get(optimizer, 0)

    def _lose(self, suspicion: BadPass, update: Update | None) -> None:
        trouble, optimizer = suspicion.trouble, suspicion.optimizer
        if update is not None:
            self._idle_steps[optimizer] = self._idle_steps.get(optimizer, 0) + 1
        first, total = self._totals.get(trouble.backward, (suspicion, 0))
        self._totals[trouble.backward] = first, total + 1
        applied, streak = self._applied(optimizer), self._streaks.get(trouble.backward)
        if streak is None or applied - streak.updates_before > _HARDLY_ANY:
            streak = self._streaks[trouble.backward] = Streak(trouble, applied)
        if _vagueness(trouble) < _vagueness(streak.first):
            streak.first = trouble
        streak.lost += 1
        if not streak.is_reported and streak.lost >= (_SCALER_PROBES if _may_be_the_scale(trouble) else _NEARLY_ALL):
            if optimizer is not None or self._records.ledger.updates:
                streak.is_reported = True
                counts = replace(streak.first, lost=streak.lost, applied=applied - streak.updates_before)
                self.report(replace(counts, optimizer=optimizer), "skipped")

    def finish(self) -> None:
        """Judge the run so far as a whole."""
        self.settle(is_over=True)
        ledger = self._records.ledger
        for site, (first, lost) in self._totals.items():
            streak, applied = self._streaks[site], self._applied(first.optimizer)
            trouble = replace(streak.first, lost=lost, applied=applied, optimizer=first.optimizer)
            if streak.is_reported or _may_be_the_scale(trouble):
                continue
            if first.optimizer is None and not ledger.updates:
                if lost == ledger.passes and first.leaves:
                    streak.is_reported = True
                    self.report(trouble, "gradient")
            elif lost >= _AT_THE_END and lost >= _SHARE_AT_THE_END * (lost + applied):
                streak.is_reported = True
                self.report(trouble, "skipped")

    def report(self, trouble: NotFinite, fate: Fate, update: Update | None = None) -> None:
        self.reports.send(self.complete(trouble, fate, update))

    def complete(self, trouble: NotFinite, fate: Fate, update: Update | None) -> NotFinite:
        spoiled = spoiled_weights(self._records) if fate == "weights" else []
        if spoiled:
            self._ruined.append(weakref.ref(min((tensor for _, tensor, _ in spoiled), key=torch.numel)))
        return replace(
            trouble,
            fate=fate,
            update=update,
            optimizer=trouble.optimizer or (update.optimizer if update else None),
            spoiled=tuple((leaf, bad) for leaf, _, bad in spoiled),
        )


def spoiled_weights(records: Records) -> list[tuple[Leaf, torch.Tensor, Sample]]:
    """It reads them all."""
    trained = ((leaf, tensor) for leaf, tensor in records.leaves.living() if leaf.is_weight)
    found = ((leaf, tensor, sample_of(tensor)) for leaf, tensor in trained if _was_updated(leaf))
    return [(leaf, tensor, bad) for leaf, tensor, bad in found if bad and not _may_be_meant(leaf, bad)]


def note_infinite_starts(records: Records) -> None:
    for leaf, tensor in records.leaves.living():
        if leaf.is_weight and not _was_updated(leaf) and (bad := sample_of(tensor)):
            leaf.began_infinite = isinf(bad.value)


def _may_be_meant(leaf: Leaf, bad: Sample) -> bool:
    """A weight that is -inf in places may be a mask."""
    return (leaf.began_infinite and isinf(bad.value)) or (bad.value == -inf and bad.some < bad.total)


def _was_updated(leaf: Leaf) -> bool:
    return leaf.last_write is not None or bool(leaf.changed) or (leaf.stepped and leaf.got_gradient)


def has_bad_gradient(tensor: torch.Tensor) -> bool:
    gradient = torch_api.read_grad(tensor)
    return gradient is not None and not is_finite(gradient)


def _count_bad(tensor: torch.Tensor) -> int:
    bad = sample_of(tensor)
    return 0 if bad is None else bad.some + (bad.value != bad.value)  # an infinity that turns into NaN counts


def _any_gradient(watched: Sequence[tuple[torch.Tensor, int]]) -> bool:
    with values.unseen():
        return any((grad := torch_api.read_grad(t)) is not None and not values.is_zero(grad) for t, _ in watched)


def _may_be_the_scale(trouble: NotFinite) -> bool:
    """Whether this could be a `GradScaler` trying out how large a scale may be."""
    got = trouble.nan_origin.got
    is_at_a_pole = got is not None and (abs(got.value) in (0, 1) or not isfinite(got.value))
    return trouble.nan_origin.in_backward and not is_at_a_pole and trouble.nan_origin.slope is None


def _vagueness(trouble: NotFinite) -> tuple[bool, bool]:
    return _may_be_the_scale(trouble), trouble.nan_origin.in_backward and trouble.nan_origin.limit is not None
