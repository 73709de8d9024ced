"""Updates that use the wrong gradients, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from gradwhy.model.evidence import Aftermath, Figure, Occurrence, Revision
from gradwhy.model.findings import Finding
from gradwhy.queries.gradient_fates import Outcome, Use
from gradwhy.queries.parameters import names_of
from gradwhy.queries.reuse import occurrence_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.stale_gradient.evidence import NAME, ClearedUnused, Leaked, Reused, Stale, story_of
from gradwhy.rules.stale_gradient.leaks import leak_into
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event, Gap
from gradwhy.trace.leaves import Leaf, Update
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_RECURS = 4  # once or twice is a change of phase, or a skipped batch


class StaleGradient(Rule[Stale]):
    name = NAME
    needs = frozenset({Need.LINES, Need.CALLS, Need.GRADIENTS})
    aftermath = frozenset({Aftermath.HIDES_OTHERS})  # gradients that leaked are wasted once they are cleared
    updates_needed = _RECURS + 1
    figure = Figure(
        (
            ("leak", "update", "leaks into this update"),
            ("cleared", "backward", "wipes these gradients"),
            ("backward", "update", "old gradients stay"),
        )
    )

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, Site]] = Counter()
        self._reported: dict[tuple[str, Site], Stale] = {}
        self._dropped: dict[Site, list[list[int]]] = {}  # step and count, of passes that nothing used

    def observe(self, event: Event, run: Queries) -> Observed[Stale]:
        if isinstance(event, Gap):
            self._counts = Counter({key: count for key, count in self._counts.items() if key in self._reported})
            self._dropped.clear()
        for use in run.uses:
            yield from self._judge_update(use, run)
        for outcome in run.outcomes:
            yield from self._judge_pass(outcome, run)
        self.is_undecided = any(key not in self._reported and count < _RECURS for key, count in self._counts.items())

    def _tally(
        self,
        run: Queries,
        key: tuple[str, Site],
        leaves: Collection[Leaf],
        evidence: Stale,
        update: Update | None,
    ) -> Observed[Stale]:
        """The evidence with its names, once its update has come often enough; after that, its newer counts."""
        self._counts[key] += update.times if update else 1
        if before := self._reported.get(key):
            self._reported[key] = replace(before, count=self._counts[key])
            yield Revision(before, self._reported[key])
        elif update is None or self._counts[key] >= _RECURS:
            run.recording.find_names(leaves)
            name = update.optimizer.name if update and update.optimizer else None
            self._reported[key] = replace(
                evidence, parameters=names_of(leaves), optimizer_name=name, count=self._counts[key]
            )
            yield self._reported[key]

    def _judge_update(self, use: Use, run: Queries) -> Observed[Stale]:
        update, lost = use.update, use.lost
        if use.reused:
            yield from self._tally(run, ("reused", update.site), use.reused, _reused(use), update)
        elif use.never_fed and lost is not None and lost.cleared_at is not None:
            evidence = ClearedUnused(
                occurrence_of(lost.backward), Occurrence.at(lost.cleared_at), occurrence_of(update)
            )
            yield from self._tally(run, ("cleared", lost.cleared_at), lost.discarded, evidence, update)
        elif leak := leak_into(use):
            other, own = leak.other.backward, leak.own.backward
            leaked = Leaked(occurrence_of(own), occurrence_of(update), occurrence_of(other), other.tick < own.tick)
            yield from self._tally(run, ("leaked", update.site), use.sources[leak.other], leaked, update)

    def _judge_pass(self, outcome: Outcome, run: Queries) -> Observed[Stale]:
        """The evidence of a pass whose gradients are all cleared unused, as often in every step."""
        now, cleared = outcome.backward, outcome.cleared_at
        if cleared is None or not _is_dropped(outcome):
            return
        steps = self._dropped.setdefault(now.site, [])
        if steps and steps[-1][0] == now.step:
            steps[-1][1] += 1
            return
        self._counts["dropped", now.site] += 0
        recent = steps[-_RECURS:]
        steps[:] = [*recent, [now.step, 1]]
        if len(recent) == _RECURS and recent[0][0] == now.step - _RECURS and len({n for _, n in recent}) == 1:
            update = next((o.last_update for leaf in outcome.discarded for o in leaf.optimizers if o.last_update), None)
            evidence = ClearedUnused(
                occurrence_of(now), Occurrence.at(cleared), update and occurrence_of(update), recent[-1][1]
            )
            yield from self._tally(run, ("dropped", now.site), outcome.discarded, evidence, None)

    def describe(self, evidence: Stale, source: Workspace) -> Finding:
        finding = story_of(evidence)
        finding.count, finding.variable = evidence.count, evidence.parameters.common
        finding.evidence |= {"kind": evidence.kind, "parameters": list(evidence.parameters.each)}
        return finding


def _is_dropped(outcome: Outcome) -> bool:
    if not outcome.discarded or outcome.followed_by_empty_update:
        return False
    if outcome.trained or outcome.looked_at or outcome.hooked or not all(leaf.stepped for leaf in outcome.discarded):
        return False
    return not any(node.kind.startswith("BackwardHook") for node in outcome.graph.nodes)


def _reused(use: Use) -> Reused:
    update, (before, outcome) = use.update, next(iter(use.reused.values()))
    passes = sorted((source.backward for source in use.sources), key=lambda backward: backward.tick)
    first = next((backward for backward in passes if backward.tick > before.tick), passes[-1])
    return Reused(
        occurrence_of(first),
        occurrence_of(update),
        occurrence_of(before),
        outcome.backward.step,
        update.optimizer is None,
    )


RULE = StaleGradient
