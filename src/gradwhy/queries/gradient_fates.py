"""Follow each backward pass's gradients until an update uses them or they are cleared."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from gradwhy.trace.events import Cleared, Graph, Read, Rewritten
from gradwhy.trace.leaves import Leaf, Optimizer, Pass, Update
from gradwhy.trace.places import Site

_GRAPHS_KEPT = 32

_OUTCOMES_KEPT = 1024


_MOST_UNUSED = 20_000


@dataclass(eq=False, repr=False, slots=True)
class Outcome:
    """What became of one pass's gradients."""

    backward: Pass
    graph: Graph  # of this pass or an equal one
    used: dict[Leaf, Update] = field(default_factory=dict)
    read: set[Leaf] = field(default_factory=set)  # by the program, for more than logging
    changed: set[Leaf] = field(default_factory=set)  # by the program, before an update saw them
    discarded: set[Leaf] = field(default_factory=set)
    cleared_at: Site | None = None
    looked_at: bool = False  # in any way, logging included
    hooked: bool = False  # the program takes gradients from inside the graph
    followed_by_empty_update: bool = False
    passed_over_by: Optimizer | None = None  # whose update came next, and found none of any pass

    @property
    def trained(self) -> set[Leaf]:
        return self.read | self.used.keys()

    @property
    def optimizers(self) -> set[Optimizer | None]:
        return {update.optimizer for update in self.used.values()}


@dataclass(eq=False, repr=False, slots=True)
class Use:
    """What one update found in the gradients."""

    update: Update
    sources: dict[Outcome, set[Leaf]] = field(default_factory=dict)
    reused: dict[Leaf, tuple[Update, Outcome]] = field(default_factory=dict)
    lost: Outcome | None = None  # for an update that found nothing: a pass whose gradients were cleared first
    never_fed: bool = False  # and no update of its optimizer has found anything so far


@dataclass(slots=True)
class Unused:
    """A leaf's gradients since anything last used them."""

    since: int
    steps: int
    outcome: Outcome
    earlier: Outcome | None = None  # the last whose update was seen; a window may close before that of the latest

    def was_ended_by_an_update(self, leaf: Leaf) -> bool:
        """By one between windows, or inside another optimizer's."""
        return any(one.last_update.tick > self.since if one.last_update else one.updates for one in leaf.optimizers)

    @property
    def passed_over_by(self) -> Optimizer | None:
        return self.outcome.passed_over_by or (self.earlier.passed_over_by if self.earlier else None)

    @property
    def trained(self) -> set[Leaf]:
        """By the pass that gives it gradients."""
        is_alike = self.earlier is not None and self.earlier.graph is self.outcome.graph
        return self.outcome.trained or (self.earlier.trained if self.earlier and is_alike else set())


class GradientFates:
    def __init__(self, most_pending: int = 8) -> None:
        self._most_pending = most_pending  # passes in one gradient
        self._outcomes: deque[Outcome] = deque(maxlen=_OUTCOMES_KEPT)
        self._uses: deque[Use] = deque(maxlen=_OUTCOMES_KEPT)
        self.unused: dict[Leaf, Unused] = {}
        self.differentiated: set[Leaf] = set()  # the inputs of `grad()` calls
        self._pending: dict[Leaf, list[Outcome]] = {}
        self._graphs: dict[tuple[Site, int, int], Graph] = {}
        self._lost: dict[Leaf, Outcome] = {}
        self._hooks: dict[Leaf, Site] = {}  # that may use a gradient
        self._sweeps: set[Site] = set()  # they read the gradients that an optimizer uses, too
        self._hooked = False
        self._last_passes: dict[int, int] = {}  # their ticks, by thread
        self._clears: set[tuple[Leaf, int | None]] = set()  # by a thread, since it last updated that leaf
        self._by_hand: Use | None = None
        self._unsettled: set[Leaf] = set()  # written by that update, from gradients that have not been seen read
        self._fed: set[Optimizer] = set()
        self.emptied: set[Optimizer] = set()  # whose gradients were cleared before each of their updates

    def pause(self) -> None:
        self._pending.clear()
        self._lost.clear()
        self._outcomes.clear()
        self._uses.clear()
        self._last_passes.clear()
        self._clears.clear()
        self._by_hand = None

    def settled(self, step: int | None) -> tuple[list[Outcome], list[Use]]:
        """What is old enough to judge at this step, and is now forgotten here. With no step, everything."""
        self._settle_by_hand()
        outcomes, uses = [], []
        while self._outcomes and (step is None or self._outcomes[0].backward.step < step - 1):
            outcomes.append(self._outcomes.popleft())
        while self._uses and (step is None or self._uses[0].update.step < step - 1):
            uses.append(self._uses.popleft())
        for use in uses:
            optimizer, lost = use.update.optimizer, use.lost
            if optimizer and use.sources:
                self._fed.add(optimizer)
            elif optimizer and lost and lost.cleared_at is not None and optimizer not in self._fed:
                use.never_fed = True
                self.emptied.add(optimizer)
        return outcomes, uses

    def add(self, event: Rewritten | Cleared | Read) -> None:
        if isinstance(event, Cleared):
            self._add_clear(event)
        elif isinstance(event, Read):
            self._add_read(event)
        elif self._by_hand is not None:
            self._unsettled.add(event.leaf)

    def add_pass(self, graph: Graph) -> None:
        self._settle_by_hand()
        self._by_hand = None
        now = graph.backward
        self._last_passes[now.thread] = now.tick
        if not now.accumulates:
            self.differentiated = (self.differentiated & self.unused.keys()) | graph.leaves
            return
        key = now.site, graph.size, hash(graph.leaves)
        if key not in self._graphs and len(self._graphs) >= _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        if key not in self._graphs or (graph.trace and not self._graphs[key].trace):
            self._graphs[key] = graph
        outcome = Outcome(now, self._graphs[key], hooked=self._hooked)
        outcome.read = self._hooks.keys() & graph.leaves
        outcome.looked_at = bool(outcome.read)
        self._sweeps.update(self._hooks[leaf] for leaf in outcome.read if leaf.optimizers)
        self._hooked = False
        self._outcomes.append(outcome)
        for leaf in graph.leaves:
            pending = self._pending.setdefault(leaf, [])
            pending.append(outcome)
            if len(pending) > self._most_pending:
                del pending[self._most_pending // 2]
            self._lost.pop(leaf, None)
            if leaf in outcome.read and self._may_update(self._hooks[leaf], leaf):
                continue
            unused = self.unused.get(leaf)
            if unused is not None and not unused.was_ended_by_an_update(leaf):
                if now.step != unused.outcome.backward.step or not leaf.stepped:
                    unused.steps += now.times
                if unused.outcome.passed_over_by or unused.outcome.used or unused.outcome.read:
                    unused.earlier = unused.outcome
                unused.outcome = outcome
            elif len(self.unused) < _MOST_UNUSED:
                self.unused[leaf] = Unused(now.tick, 1, outcome)

    def add_update(self, update: Update) -> None:
        self._settle_by_hand()
        use = Use(update)
        if update.optimizer is None:  # its leaves arrive one by one, as the program writes them
            self._by_hand, self._unsettled = use, set()
        else:
            for leaf in update.leaves:
                self._consume(leaf, use)
            self._note_passing_over(use)
            if not use.sources:
                use.lost = next((self._lost[leaf] for leaf in update.optimizer.leaves if leaf in self._lost), None)
                if self._outcomes:
                    self._outcomes[-1].followed_by_empty_update |= not update.leaves
            for leaf in update.optimizer.leaves if self._lost else ():
                self._lost.pop(leaf, None)
        self._uses.append(use)

    def _note_passing_over(self, use: Use) -> None:
        """An update that finds nothing new, after a pass through weights of no optimizer, is that of an old model."""
        last = self._outcomes[-1] if self._outcomes else None
        if last is not None and all(source.backward.step < last.backward.step for source in use.sources):
            if not any(leaf.optimizers for leaf in last.graph.leaves):
                last.passed_over_by = use.update.optimizer
                use.reused.clear()

    def _settle_by_hand(self) -> None:
        """Count a write as a use of the gradient once that has been read too, which may come before or after it."""
        use = self._by_hand
        if use is None:
            return
        for leaf in list(self._unsettled):
            if any(leaf in outcome.read for outcome in self._pending.get(leaf, ())):
                self._unsettled.remove(leaf)
                self._consume(leaf, use)

    def _consume(self, leaf: Leaf, use: Use) -> None:
        self.unused.pop(leaf, None)
        pending, thread = self._pending.get(leaf, []), use.update.thread
        has_cleared = (leaf, thread) in self._clears  # whatever is old now, another thread has used meanwhile
        self._clears.discard((leaf, thread))
        for outcome in pending:
            before = outcome.used.get(leaf)
            if before is None or not _is_the_optimizers_own(use.update, before):
                outcome.used[leaf] = use.update
            if not (has_cleared and self._races(thread, outcome)):
                use.sources.setdefault(outcome, set()).add(leaf)
            if before is not None and not has_cleared and self._repeats(before, use.update, pending[-1].backward):
                use.reused[leaf] = before, outcome

    def _repeats(self, before: Update, after: Update, newest: Pass) -> bool:
        """Whether a second use of a gradient repeats the first. Not so for another optimizer, or a perturbation."""
        if before.optimizer is None or after.optimizer is None:
            is_split = self._last_passes[newest.thread] < before.tick  # by nothing but the passes of another thread
            return before.optimizer is after.optimizer and before.site is after.site and not is_split
        return before.optimizer is after.optimizer or newest.tick > before.tick

    def _races(self, thread: int | None, outcome: Outcome) -> bool:
        """Whether a thread with passes of its own meets another's gradients, as under Hogwild."""
        return thread != outcome.backward.thread and thread in self._last_passes

    def _add_clear(self, cleared: Cleared) -> None:
        self._settle_by_hand()
        for leaf in cleared.leaves:
            self._clears.add((leaf, cleared.thread))
            for outcome in self._pending.pop(leaf, ()):
                if not cleared.certain or self._races(cleared.thread, outcome):
                    outcome.looked_at = True
                elif leaf not in outcome.used and leaf not in outcome.read:
                    outcome.discarded.add(leaf)
                    outcome.cleared_at = cleared.site
                    self._lost[leaf] = outcome
            if not cleared.certain and cleared.site is not None:  # the program put a gradient there itself
                self._lost.pop(leaf, None)

    def _add_read(self, read: Read) -> None:
        leaf = read.leaf
        if leaf is None:
            self._hooked |= read.by_hook
            if self._outcomes and not read.by_hook:
                self._outcomes[-1].hooked = True
            return
        purpose = read.purpose
        if read.by_hook:
            self._hooks[leaf] = read.site
            return
        if leaf.optimizers:
            self._sweeps.add(read.site)
        if purpose == "clear":
            self._add_clear(Cleared(frozenset([leaf]), read.site, thread=read.thread))
            return
        pending = self._pending.get(leaf, [])
        for outcome in pending:
            outcome.looked_at |= purpose != "test"
            if purpose in ("use", "change"):
                outcome.read.add(leaf)
            if purpose == "change":
                outcome.changed.add(leaf)
        if purpose in ("use", "change") and self._may_update(read.site, leaf):
            self.unused.pop(leaf, None)
        if purpose == "change" and pending and all(leaf in outcome.used for outcome in pending):
            del self._pending[leaf]  # left-over gradients are being decayed on purpose

    def _may_update(self, reader: Site, leaf: Leaf) -> bool:
        """Whether a read may be how a leaf is trained or measured. One that goes over the trained ones too is not."""
        return reader not in self._sweeps or bool(leaf.optimizers) or leaf.last_write is not None


def _is_the_optimizers_own(write: Update, step: Update) -> bool:
    """After a closure, an optimizer's own writes arrive before its update, and look like one by hand."""
    return write.optimizer is None and step.optimizer is not None and write.site.stack == step.site.stack
