"""Clipping that cannot act on the gradients that an update uses."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.words import number, plural
from gradwhy.queries.clips import MissedClip, Reason
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Gap
from gradwhy.trace.leaves import Update
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_ENOUGH = 3  # steps
_WORDS = {  # the message, and the labels of the clipping and of the update
    "nothing": ("the clipping gets no parameters", "is given none", "uses the gradients as they are"),
    "before-backward": (
        "the clipping comes before the backward pass",
        "finds no gradients",
        "uses those of the pass, as they are",
    ),
    "after-update": ("the clipping comes after the update", "clips gradients that are spent", "has already used them"),
    "other": ("the clipping gets other parameters than the update", "clips {given}", "updates {unclipped}"),
    "scaled": (
        "the clipping gets gradients that are still scaled",
        "clips them at {scale} times their size",
        "unscales them afterwards",
    ),
}


class IdleClip(Evidence):
    reason: Reason
    clip: Occurrence
    update: Occurrence
    limit: float
    by_norm: bool
    scale: float | None
    norm: float | None  # the largest that an update was seen to use
    steps: int
    given: ParameterNames
    unclipped: ParameterNames

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True)


@dataclass(eq=False, repr=False)
class _Streak:
    missed: MissedClip
    update: Update
    steps: int = 0
    norm: float | None = None


class IneffectiveClipping(Rule[IdleClip]):
    name = "ineffective-clipping"
    needs = frozenset({Need.CLIPS})
    updates_needed = _ENOUGH + 1
    figure = Figure((("cut", "update", "has no effect on"),))

    def __init__(self) -> None:
        self._streaks: dict[Site, _Streak] = {}

    def observe(self, event: Event, run: Queries) -> Observed[IdleClip]:
        if isinstance(event, Update) and event.optimizer is not None:
            self.is_undecided = False
            for missed in run.missed_clips:
                yield from self._count(missed, event, run)
        elif isinstance(event, Gap):
            self.is_undecided = False
        elif isinstance(event, End) and event.completed:  # until then, its own parameters may yet get their turn
            for site, streak in self._streaks.items():
                if streak.missed.reason == "other" and streak.steps >= _ENOUGH and not run.has_clipped(site):
                    yield _evidence(streak)

    def _count(self, missed: MissedClip, update: Update, run: Queries) -> Iterator[IdleClip]:
        site, reason = missed.clip.site, missed.reason
        is_a_frameworks = site.stack == update.site.stack  # it runs both, and knows what it does
        if is_a_frameworks or not site.stack or (run.has_clipped(site) and reason not in ("nothing", "scaled")):
            return
        streak = self._streaks.get(site)
        if streak is not None and (streak.steps >= _ENOUGH or streak.update.step == update.step):
            streak.missed = missed if streak.missed.reason == "other" else streak.missed
            return
        if streak is None or streak.missed.reason != reason:
            streak = self._streaks[site] = _Streak(missed, update)
        streak.missed, streak.update, streak.steps = missed, update, streak.steps + 1
        norms = run.recording.gradient_norms(update.leaves).values()
        if norms and math.isfinite(norm := math.hypot(*norms)):
            streak.norm = max(streak.norm or 0.0, norm)
        self.is_undecided |= streak.steps < _ENOUGH
        if streak.steps == _ENOUGH:
            run.recording.find_names([*missed.given, *missed.unclipped] * (reason == "other"))
            yield from [_evidence(streak)] * (reason != "other")

    def describe(self, evidence: IdleClip, source: Workspace) -> Finding:
        names = {
            key: f"`{one.common}`" if one.common else one.listing
            for key, one in (("given", evidence.given), ("unclipped", evidence.unclipped))
        }
        message, clip, update = (
            text.format(scale=f"{evidence.scale or 0:,.0f}", **names) for text in _WORDS[evidence.reason]
        )
        finding = Finding(self.name, "warning", message, evidence.clip.frame, count=evidence.steps)
        finding.labels = [evidence.clip.label("cut", clip), evidence.update.label("update", update)]
        limit = f"the limit {'' if evidence.by_norm else 'for each value '}is {number(evidence.limit)}"
        if evidence.scale:
            limit += f", which leaves {number(evidence.limit / evidence.scale)} once the scale is taken out"
        used = (
            f"; in {plural(evidence.steps, 'update')} that were read, the norm was up to {number(evidence.norm or 0)}"
        )
        finding.notes = [limit + used * (evidence.norm is not None)]
        if evidence.reason == "nothing":
            finding.notes.append("a generator or a `filter` gives its items only once, and an optimizer takes them all")
        finding.evidence = {"reason": evidence.reason, "limit": evidence.limit, "norm": evidence.norm}
        return finding


def _evidence(streak: _Streak) -> IdleClip:
    reason, clip, given, unclipped, scale = streak.missed
    places = Occurrence.at(clip.site), Occurrence.at(streak.update.site)
    scale = scale if reason == "scaled" else None
    return IdleClip(
        reason,
        *places,
        clip.limit or 0.0,
        clip.by_norm,
        scale,
        streak.norm,
        streak.steps,
        names_of(given),
        names_of(unclipped),
    )


RULE = IneffectiveClipping
