"""Updates that use the wrong gradients, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from gradwhy.analysis.gradient_fates import Outcome, Use
from gradwhy.analysis.parameters import NO_PARAMETERS, ParameterNames, names_of
from gradwhy.analysis.reuse import occurrence_of
from gradwhy.analysis.run import Analyses
from gradwhy.model.events import Event, Gap, Pass, Update
from gradwhy.model.evidence import Evidence, Occurrence, Revision, labelled
from gradwhy.model.facts import Leaf
from gradwhy.model.findings import Finding, Help
from gradwhy.model.inspections import CheckForZeros, KeepInspecting, NameLeaves, Need
from gradwhy.model.pictures import Figure
from gradwhy.model.places import Frame, Site
from gradwhy.model.words import line_of, plural
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.stale_gradient import wording
from gradwhy.rules.stale_gradient.leaks import Leak, leak_into
from gradwhy.source.workspace import Workspace

_RECURS = 4  # once or twice is a change of phase, or a skipped batch
Fault = Literal["reused", "leaked", "cleared", "dropped"]


@dataclass(frozen=True)
class Stale(Evidence):
    fault: Fault
    backward: Occurrence  # whose gradients the update is there for
    update: Occurrence | None
    parameters: ParameterNames = NO_PARAMETERS
    count: int = 0
    by_hand: bool = False
    optimizer_name: str | None = None
    earlier_update: Occurrence | None = None  # that used the same gradients first
    earlier_step: int | None = None  # in which those were computed
    leak: Occurrence | None = None  # the pass of another optimizer's loss
    leak_is_first: bool = False
    cleared: Occurrence | None = None
    passes: int = 0  # that are dropped in each step


class StaleGradient(Rule[Stale]):
    name = wording.NAME
    needs = frozenset({Need.LINES, Need.CUTS, Need.GRADIENTS})
    figure = Figure(
        (
            ("leak", "update", "leaks into this update"),
            ("cleared", "backward", "wipes these gradients"),
            ("backward", "update", "old gradients stay"),
        )
    )

    def __init__(self) -> None:
        self._counts: Counter[tuple[Fault, Site]] = Counter()
        self._reported: dict[tuple[Fault, Site], Stale] = {}
        self._dropped: dict[Site, list[list[int]]] = {}  # step and count, of passes that nothing used

    def observe(self, event: Event, run: Analyses) -> Observed[Stale]:
        if isinstance(event, Gap):
            self._counts = Counter({key: count for key, count in self._counts.items() if key in self._reported})
            self._dropped.clear()
        for use in run.uses:
            yield from self._judge_update(use)
        for outcome in run.outcomes:
            yield from self._judge_pass(outcome)
        if any(key not in self._reported and count < _RECURS for key, count in self._counts.items()):
            yield KeepInspecting()

    def _tally(
        self, key: tuple[Fault, Site], leaves: Collection[Leaf], build: Callable[[], Stale], needed: int = _RECURS
    ) -> Observed[Stale]:
        self._counts[key] += 1
        if before := self._reported.get(key):
            self._reported[key] = replace(before, count=self._counts[key])
            yield Revision(before, self._reported[key])
        elif self._counts[key] >= needed:
            yield NameLeaves(leaves)
            self._reported[key] = replace(build(), parameters=names_of(leaves), count=self._counts[key])
            yield self._reported[key]

    def _judge_update(self, use: Use) -> Observed[Stale]:
        update, lost = use.update, use.lost
        if use.reused:
            yield CheckForZeros()
            yield from self._tally(("reused", update.site), use.reused, lambda: _reused(use))
        elif use.never_fed and lost is not None and lost.cleared_at is not None:
            yield from self._tally(
                ("cleared", lost.cleared_at), lost.discarded, lambda: _cleared("cleared", lost, update)
            )
        elif leak := (yield from leak_into(use)):
            yield CheckForZeros()
            yield from self._tally(("leaked", update.site), use.sources[leak.other], lambda: _leaked(update, leak))

    def _judge_pass(self, outcome: Outcome) -> Observed[Stale]:
        """The evidence of a pass whose gradients are all cleared unused, as often in every step."""
        now = outcome.backward
        if not _is_dropped(outcome):
            return
        run = self._dropped.setdefault(now.site, [])
        if run and run[-1][0] == now.step:
            run[-1][1] += 1
            return
        self._counts["dropped", now.site] += 0
        recent = run[-_RECURS:]
        run[:] = [*recent, [now.step, 1]]
        if len(recent) == _RECURS and recent[0][0] == now.step - _RECURS and len({n for _, n in recent}) == 1:
            update = next((o.last_update for leaf in outcome.discarded for o in leaf.optimizers if o.last_update), None)
            evidence = replace(_cleared("dropped", outcome, update), passes=recent[-1][1])
            yield from self._tally(("dropped", now.site), outcome.discarded, lambda: evidence, 1)

    def describe(self, evidence: Stale, source: Workspace) -> Finding:
        finding = _DESCRIPTIONS[evidence.fault](evidence)
        finding.count, finding.variable = evidence.count, evidence.parameters.common
        finding.evidence |= {"kind": evidence.fault, "parameters": list(evidence.parameters.each)}
        return finding


def _is_dropped(outcome: Outcome) -> bool:
    if not outcome.discarded or outcome.cleared_at is None or outcome.followed_by_empty_update:
        return False
    if outcome.trained or outcome.looked_at or outcome.hooked or not all(leaf.stepped for leaf in outcome.discarded):
        return False
    return not any(node.kind.startswith("BackwardHook") for node in outcome.graph.nodes)


def _of_update(fault: Fault, backward: Pass, update: Update) -> Stale:
    name = update.optimizer.name if update.optimizer else None
    return Stale(
        fault, occurrence_of(backward), occurrence_of(update), by_hand=not update.optimizer, optimizer_name=name
    )


def _reused(use: Use) -> Stale:
    before, outcome = next(iter(use.reused.values()))
    passes = sorted((source.backward for source in use.sources), key=lambda backward: backward.tick)
    first = next((backward for backward in passes if backward.tick > before.tick), passes[-1])
    evidence = _of_update("reused", first, use.update)
    return replace(evidence, earlier_update=occurrence_of(before), earlier_step=outcome.backward.step)


def _leaked(update: Update, leak: Leak) -> Stale:
    other, own = leak.other.backward, leak.own.backward
    return replace(_of_update("leaked", own, update), leak=occurrence_of(other), leak_is_first=other.tick < own.tick)


def _cleared(fault: Fault, outcome: Outcome, update: Update | None) -> Stale:
    cleared = Occurrence.at(outcome.cleared_at) if outcome.cleared_at else None
    return Stale(fault, occurrence_of(outcome.backward), update and occurrence_of(update), cleared=cleared)


def _describe_reused(evidence: Stale) -> Finding:
    update, before = evidence.update, evidence.earlier_update
    assert update is not None and before is not None
    message = f"this update uses gradients of {evidence.parameters.listing} that an earlier update has already used"
    finding = Finding(wording.NAME, "error", message, update.frame)
    finding.labels = [
        evidence.backward.label("backward", "adds to the gradients that are still there"),
        *labelled(before if before.frame != update.frame else None, "earlier-update", "used them first"),
        update.label("update", f"uses those of step {evidence.earlier_step} again in step {update.step}"),
    ]
    finding.notes = ["`backward()` adds to `.grad`, and nothing cleared it between the two updates"]
    if evidence.by_hand:
        effect = "each update will then use only new gradients"
        finding.helps = [Help("set each `.grad` to None after this update", effect=effect)]
    else:
        finding.helps = [_clear_before_the_pass(evidence, finding.cause)]
        finding.evidence["optimizer"] = evidence.optimizer_name
    return finding


def _describe_leaked(evidence: Stale) -> Finding:
    update, leak = evidence.update, evidence.leak
    assert update is not None and leak is not None
    message = f"this update mixes another optimizer's loss into the gradients of {evidence.parameters.listing}"
    finding = Finding(wording.NAME, "warning", message, update.frame, evidence={"optimizer": evidence.optimizer_name})
    finding.labels = [
        leak.label("leak", "trains another network, but leaves gradients in this one too"),
        evidence.backward.label("backward", "this network's own loss"),
        update.label("update", "uses the sum of both"),
    ]
    sooner = Help(
        f"update before {line_of(leak.frame, update.frame)}, or give that call `inputs=` with its own parameters"
    )
    finding.helps = [_clear_before_the_pass(evidence, finding.cause) if evidence.leak_is_first else sooner]
    return finding


def _clear_before_the_pass(evidence: Stale, cause: Frame) -> Help:
    where = f"before {line_of(evidence.backward.frame, cause)}"
    return wording.clear_first(evidence.optimizer_name or "optimizer", where)


def _describe_cleared(evidence: Stale) -> Finding:
    cleared, update = evidence.cleared, evidence.update
    assert cleared is not None
    if evidence.fault == "cleared":
        message = f"this clears the gradients of {evidence.parameters.listing} before the update can use them"
        finding, finds = Finding(wording.NAME, "error", message, cleared.frame), "finds nothing to learn from"
    else:
        passes = plural(evidence.passes, "backward pass", "backward passes")
        message = f"in every step, this clears the gradients of {passes} that no update has seen"
        finding, finds = Finding(wording.NAME, "warning", message, cleared.frame), "sees only what comes after"
    finding.labels = [evidence.backward.label("backward", "computes them"), cleared.label("cleared", "clears them")]
    if update is not None:
        finding.labels.append(update.label("update", finds))
        where = line_of(update.frame, finding.cause)
        finding.helps = [
            Help(f"move this call after the update on {where}", effect="the update will then use those gradients")
        ]
    return finding


_DESCRIPTIONS: dict[Fault, Callable[[Stale], Finding]] = {
    "reused": _describe_reused,
    "leaked": _describe_leaked,
    "cleared": _describe_cleared,
    "dropped": _describe_cleared,
}

RULE = StaleGradient
