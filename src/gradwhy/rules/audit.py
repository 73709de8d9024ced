"""Feed the events of inspected steps to the rules about which PyTorch is silent."""

from __future__ import annotations

from collections import Counter

from gradwhy.model.facts import Cleared, Event, Graph, Optimizer, Probe, Read, Update
from gradwhy.model.findings import Finding
from gradwhy.model.places import Site
from gradwhy.rules.flow import severed
from gradwhy.rules.flow.book import Book, Outcome
from gradwhy.rules.flow.parameters import Parameters
from gradwhy.rules.flow.stale import Stale
from gradwhy.rules.reuse.growth import Growth
from gradwhy.rules.waste.branches import Discarded
from gradwhy.rules.waste.memory import Held, Retained

_SEVERED_PASSES = 3
_TERM_CHECKS = 8  # graphs of different sizes, for each backward call


class Audit:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._book = Book()
        self._growth, self._held, self._retained = Growth(probe), Held(probe), Retained(probe)
        self._stale, self._discarded = Stale(probe), Discarded(probe)
        self._parameters = Parameters(probe, self._book)
        self._empty: Counter[Site] = Counter()
        self._checked: dict[Site, set[int]] = {}
        self._explained: set[Optimizer] = set()

    @property
    def suspicious(self) -> bool:
        watchers = self._growth, self._held, self._retained, self._stale, self._discarded
        severing = any(count < _SEVERED_PASSES for count in self._empty.values())
        return severing or self._parameters.pending or any(watcher.suspicious for watcher in watchers)

    def observe(self, event: Event) -> list[Finding]:
        """The findings that this event has made certain."""
        if isinstance(event, Cleared):
            self._book.add_clear(event)
        elif isinstance(event, Read):
            self._book.add_read(event)
        elif isinstance(event, Update):
            self._book.add_update(event)
        elif isinstance(event, Graph):
            now = event.backward
            self._book.add_pass(event)
            self._parameters.observe(now.site, now.step, now.number)
            found = self._growth.observe(event) + self._retained.observe(event) + self._held.observe(event)
            return found + self._judge(now.step)
        else:
            for watcher in (self._book, self._growth, self._retained, self._stale, self._discarded):
                watcher.pause()
        return []

    def finish(self, completed: bool, saw_all: bool) -> list[Finding]:
        """The findings that only the end of a run proves. After a crash, graphs may still have been awaited."""
        found = self._judge(None) + self._retained.finish() + self._held.finish() if completed else []
        return found + (self._parameters.finish(self._explained | self._stale.emptied) if saw_all else [])

    def _judge(self, step: int | None) -> list[Finding]:
        outcomes, uses = self._book.settled(step)
        found = [finding for use in uses for finding in self._stale.judge_update(use)]
        for outcome in outcomes:
            found += self._severed(outcome) + self._stale.judge_pass(outcome) + self._discarded.judge(outcome)
        return found

    def _severed(self, outcome: Outcome) -> list[Finding]:
        now, trained = outcome.backward, outcome.trained
        finding = None
        if trained:
            checked = self._checked.setdefault(now.site, set())
            if now.size not in checked and len(checked) < _TERM_CHECKS:
                checked.add(now.size)
                if severed.constant_terms(outcome.graph):
                    finding = severed.severed_term(outcome.graph, trained, self._probe.history().cuts)
        elif outcome.followed_by_empty_update and not any(leaf.is_parameter or leaf.optimizers for leaf in now.leaves):
            self._empty[now.site] += 1
            if self._empty[now.site] == _SEVERED_PASSES:
                finding = self._severed_loss(outcome)
        return [finding] if finding else []

    def _severed_loss(self, outcome: Outcome) -> Finding | None:
        now = outcome.backward
        optimizers = self._probe.optimizers()
        self._probe.describe(leaf for optimizer in optimizers for leaf in optimizer.leaves)
        cuts = [cut for cut in self._probe.history().cuts if cut.leaves]
        finding = severed.severed_loss(now.site, None, cuts, "reaches no parameter")
        if finding is None or finding.evidence["cut"] == "constant":  # a stand-in for an empty batch is meant
            return None
        finding.notes.append(
            "the loss was given `requires_grad=True` again, so PyTorch does not complain, but nothing learns"
        )
        self._explained |= {o for o in optimizers if not any(leaf.got_gradient for leaf in o.leaves)}
        return finding
