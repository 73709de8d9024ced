"""Updates that use the wrong gradients, or none: stale-gradient."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from gradwhy.model.facts import Leaf, Optimizer, Probe
from gradwhy.model.findings import Finding, Help
from gradwhy.model.places import Site
from gradwhy.rules import phrases, shapes
from gradwhy.rules.flow import wording
from gradwhy.rules.flow.book import Outcome, Use
from gradwhy.rules.phrases import event_label, line

_RECURS = 4  # once or twice is a change of phase, or a skipped batch


class Stale:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._counts: Counter[tuple[str, Site]] = Counter()
        self._findings: dict[tuple[str, Site], Finding] = {}
        self._dropped: dict[Site, list[list[int]]] = {}  # step and count, of passes that nothing used
        self._fed: set[Optimizer] = set()
        self.emptied: set[Optimizer] = set()  # whose gradients are always cleared before their update

    @property
    def suspicious(self) -> bool:
        return any(key not in self._findings and count < _RECURS for key, count in self._counts.items())

    def pause(self) -> None:
        self._counts = Counter({key: count for key, count in self._counts.items() if key in self._findings})
        self._dropped.clear()

    def _tally(
        self, kind: str, site: Site, leaves: set[Leaf], build: Callable[[], Finding], needed: int = _RECURS
    ) -> list[Finding]:
        key = kind, site
        self._counts[key] += 1
        if key in self._findings:
            self._findings[key].count = self._counts[key]
        elif self._counts[key] >= needed:
            self._probe.describe(leaves)
            finding = self._findings[key] = build()
            finding.count = self._counts[key]
            finding.variable = phrases.common_name(leaves)
            finding.evidence |= {"kind": kind, "parameters": phrases.leaf_names(leaves)}
            return [finding]
        return []

    def judge_update(self, use: Use) -> list[Finding]:
        update, optimizer = use.update, use.update.optimizer
        if use.sources and optimizer:
            self._fed.add(optimizer)
        if use.reused:
            self._probe.confirm_leftovers()
            return self._tally("reused", update.site, set(use.reused), lambda: _reused(use))
        lost = use.lost
        if lost is not None and lost.cleared_at is not None and optimizer and optimizer not in self._fed:
            self.emptied.add(optimizer)
            return self._tally("cleared", lost.cleared_at, lost.discarded, lambda: _cleared(lost, use))
        leak = self._leak(use)
        if leak is not None:
            self._probe.confirm_leftovers()
            return self._tally("leaked", update.site, use.sources[leak[0]], lambda: _leaked(use, *leak))
        return []

    def _leak(self, use: Use) -> tuple[Outcome, Outcome] | None:
        """Another optimizer's loss, and this optimizer's own, in the same gradients."""
        mine = use.update.optimizer
        distinct = list({outcome.backward.site: outcome for outcome in use.sources}.values())
        for own in distinct if mine and len(distinct) > 1 else ():
            for other in distinct if own.optimizers == {mine} and not own.read else ():
                theirs = {leaf: update for leaf, update in other.used.items() if update.optimizer not in (mine, None)}
                if not theirs or other.read or use.sources[own].isdisjoint(use.sources[other]):
                    continue
                finished = min(update.tick for update in theirs.values()) < own.backward.tick
                if _feeds(other, own, set(theirs)):
                    continue
                if finished or self._is_adversary(own, other, set(theirs)):
                    return other, own
        return None

    def _is_adversary(self, own: Outcome, other: Outcome, theirs: set[Leaf]) -> bool:
        """The own loss was detached from the other network on purpose, whose loss runs through this one."""
        if not theirs.isdisjoint(own.backward.leaves):
            return False
        cuts = [
            cut
            for cut in self._probe.history().cuts
            if cut.operation == "detach" and cut.leaves and cut.leaves <= theirs
        ]
        inputs = {node.site for node in other.graph.nodes}
        return any(cut.made_at is not None and cut.made_at in inputs for cut in cuts)

    def judge_pass(self, outcome: Outcome) -> list[Finding]:
        """A pass whose gradients are all cleared unused, as often in every step."""
        now, site = outcome.backward, outcome.cleared_at
        wasted = outcome.discarded and not (outcome.trained or outcome.looked_at or outcome.hooked)
        if (
            not wasted
            or site is None
            or outcome.followed_by_empty_update
            or not all(leaf.stepped for leaf in outcome.discarded)
        ):
            return []
        if any(node.kind.startswith("BackwardHook") for node in outcome.graph.nodes):
            return []
        run = self._dropped.setdefault(now.site, [])
        if run and run[-1][0] == now.step:
            run[-1][1] += 1
            return []
        self._counts["dropped", now.site] += 0
        regular = (
            len(run) >= _RECURS and run[-_RECURS][0] == now.step - _RECURS and len({n for _, n in run[-_RECURS:]}) == 1
        )
        each = run[-1][1] if run else 0
        run[:] = [*run[-_RECURS:], [now.step, 1]]
        return (
            self._tally("dropped", now.site, outcome.discarded, lambda: _dropped(outcome, site, each), 1)
            if regular
            else []
        )


def _feeds(other: Outcome, own: Outcome, theirs: set[Leaf]) -> bool:
    """An encoder learns from its decoder's loss as well as from its own. A generator's own loss crosses its critic."""
    if not theirs.isdisjoint(own.backward.leaves):
        return False
    users = shapes.users_of(other.graph.nodes)
    downstream = shapes.above([node for node in other.graph.nodes if node.leaf in own.used], users)
    return any(
        user in downstream
        for node in other.graph.nodes
        if node.leaf in theirs
        for user in shapes.consumers(node, users)
    )


def _reused(use: Use) -> Finding:
    update = use.update
    before, outcome = next(iter(use.reused.values()))
    newest = max(use.sources, key=lambda source: source.backward.tick).backward
    first = min(
        (s.backward for s in use.sources if s.backward.tick > before.tick), key=lambda fact: fact.tick, default=newest
    )
    message = f"this update uses gradients of {phrases.listing(use.reused)} that an earlier update has already used"
    finding = Finding("stale-gradient", "error", message, update.site.frame)
    finding.labels = [event_label("backward", first, "adds to the gradients that are still there")]
    if before.site.frame != update.site.frame:
        finding.labels.append(event_label("earlier-update", before, "used them first"))
    finding.labels.append(
        event_label("update", update, f"uses those of step {outcome.backward.step} again in step {update.step}")
    )
    finding.notes = ["`backward()` adds to `.grad`, and nothing cleared it between the two updates"]
    where = f"before {line(first.site.frame, finding.cause)}"
    if update.optimizer:
        finding.helps = [wording.clear_first(phrases.optimizer_name(update.optimizer), where)]
        finding.evidence["optimizer"] = update.optimizer.name
    else:
        finding.helps = [
            Help("set each `.grad` to None after this update", effect="each update will then use only new gradients")
        ]
    return finding


def _leaked(use: Use, other: Outcome, own: Outcome) -> Finding:
    update = use.update
    message = f"this update mixes another optimizer's loss into the gradients of {phrases.listing(use.sources[other])}"
    finding = Finding("stale-gradient", "warning", message, update.site.frame)
    finding.labels = [
        event_label("leak", other.backward, "trains another network, but leaves gradients in this one too"),
        event_label("backward", own.backward, "this network's own loss"),
        event_label("update", update, "uses the sum of both"),
    ]
    name = phrases.optimizer_name(update.optimizer)
    if other.backward.tick < own.backward.tick:
        finding.helps = [wording.clear_first(name, f"before {line(own.backward.site.frame, finding.cause)}")]
    else:
        finding.helps = [
            Help(
                f"update before {line(other.backward.site.frame, finding.cause)}, or give that call `inputs=`"
                " with its own parameters"
            )
        ]
    finding.evidence["optimizer"] = update.optimizer and update.optimizer.name
    return finding


def _cleared(lost: Outcome, use: Use) -> Finding:
    assert lost.cleared_at is not None
    message = f"this clears the gradients of {phrases.listing(lost.discarded)} before the update can use them"
    finding = Finding("stale-gradient", "error", message, lost.cleared_at.frame)
    finding.labels = [
        event_label("backward", lost.backward, "computes them"),
        phrases.label("cleared", lost.cleared_at, "clears them"),
        event_label("update", use.update, "finds nothing to learn from"),
    ]
    finding.helps = [wording.clear_later(line(use.update.site.frame, finding.cause))]
    return finding


def _dropped(outcome: Outcome, site: Site, each: int) -> Finding:
    passes = phrases.plural(each, "backward pass", "backward passes")
    finding = Finding(
        "stale-gradient",
        "warning",
        f"in every step, this clears the gradients of {passes} that no update has seen",
        site.frame,
    )
    finding.labels = [
        event_label("backward", outcome.backward, "computes them"),
        phrases.label("cleared", site, "clears them"),
    ]
    update = next((o.last_update for leaf in outcome.discarded for o in leaf.optimizers if o.last_update), None)
    if update is not None:
        finding.labels.append(event_label("update", update, "sees only what comes after"))
        finding.helps = [wording.clear_later(line(update.site.frame, finding.cause))]
    return finding
