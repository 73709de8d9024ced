"""Follow each backward pass's gradients until an update uses them or they are cleared."""

from __future__ import annotations

import ast
from collections import deque
from dataclasses import dataclass, field
from functools import cache

from gradwhy.model.facts import Cleared, Graph, Leaf, Optimizer, Pass, Read, Update
from gradwhy.model.places import Frame, Site
from gradwhy.source.files import load, own_expressions
from gradwhy.source.syntax import is_write_name, last_name

_PENDING_KEPT = 8
_GRAPHS_KEPT = 32
_OUTCOMES_KEPT = 1024
_SUMMARIES = frozenset(
    {"norm", "vector_norm", "mean", "std", "max", "min", "sum", "item", "isnan", "isfinite", "any", "all"}
)
_LOGGING = frozenset({"print", "add_histogram", "Histogram", "log", "info", "debug"})


@dataclass(eq=False, slots=True)
class Outcome:
    """What became of one pass's gradients."""

    backward: Pass
    graph: Graph  # of this pass or an equal one
    used: dict[Leaf, Update] = field(default_factory=dict)
    read: set[Leaf] = field(default_factory=set)  # by the program, for more than logging
    discarded: set[Leaf] = field(default_factory=set)
    cleared_at: Site | None = None
    looked_at: bool = False  # in any way, logging included
    hooked: bool = False  # the program takes gradients from inside the graph
    followed_by_empty_update: bool = False

    @property
    def trained(self) -> set[Leaf]:
        return self.read | self.used.keys()

    @property
    def optimizers(self) -> set[Optimizer | None]:
        return {update.optimizer for update in self.used.values()}


@dataclass(eq=False, slots=True)
class Use:
    """What one update found in the gradients."""

    update: Update
    sources: dict[Outcome, set[Leaf]] = field(default_factory=dict)
    reused: dict[Leaf, tuple[Update, Outcome]] = field(default_factory=dict)
    lost: Outcome | None = None  # for an update that found nothing: a pass whose gradients were cleared first


@dataclass(slots=True)
class Unused:
    """A leaf's gradients since anything last used them."""

    since: int
    steps: int
    outcome: Outcome


class Book:
    def __init__(self) -> None:
        self.outcomes: deque[Outcome] = deque(maxlen=_OUTCOMES_KEPT)
        self.uses: deque[Use] = deque(maxlen=_OUTCOMES_KEPT)
        self.unused: dict[Leaf, Unused] = {}
        self._pending: dict[Leaf, list[Outcome]] = {}
        self._graphs: dict[tuple[Site, int, int], Graph] = {}
        self._lost: dict[Leaf, Outcome] = {}
        self._hooked_leaves: set[Leaf] = set()
        self._hooked = False
        self._by_hand: Use | None = None
        self._settled: set[Leaf] = set()

    def pause(self) -> None:
        self._pending.clear()
        self._lost.clear()
        self.outcomes.clear()
        self.uses.clear()
        self._by_hand = None

    def settled(self, step: int | None) -> tuple[list[Outcome], list[Use]]:
        """Hand over what is old enough to judge; with no step, everything."""
        self._settle_by_hand()
        outcomes, uses = [], []
        while self.outcomes and (step is None or self.outcomes[0].backward.step < step - 1):
            outcomes.append(self.outcomes.popleft())
        while self.uses and (step is None or self.uses[0].update.step < step - 1):
            uses.append(self.uses.popleft())
        return outcomes, uses

    def add_pass(self, graph: Graph) -> None:
        self._settle_by_hand()
        self._by_hand = None
        now = graph.backward
        if not now.accumulates:
            return
        key = now.site, now.size, hash(now.leaves)
        if key not in self._graphs and len(self._graphs) >= _GRAPHS_KEPT:
            del self._graphs[next(iter(self._graphs))]
        outcome = Outcome(now, self._graphs.setdefault(key, graph), hooked=self._hooked)
        outcome.read = self._hooked_leaves & now.leaves
        self._hooked = False
        self.outcomes.append(outcome)
        for leaf in now.leaves - outcome.read:
            pending = self._pending.setdefault(leaf, [])
            pending.append(outcome)
            if len(pending) > _PENDING_KEPT:
                del pending[_PENDING_KEPT // 2]
            self._lost.pop(leaf, None)
            unused = self.unused.get(leaf)
            if unused is not None:
                unused.steps += now.step != unused.outcome.backward.step or not leaf.stepped
                unused.outcome = outcome
            elif (leaf.is_parameter or leaf.optimizers or leaf.shape in ((), (1,))) and len(self.unused) < 20_000:
                self.unused[leaf] = Unused(now.tick, 1, outcome)

    def add_update(self, update: Update) -> None:
        self._settle_by_hand()
        use = Use(update)
        if update.optimizer is None:  # its leaves arrive one by one, as the program writes them
            self._by_hand, self._settled = use, set()
        else:
            for leaf in update.leaves:
                self._consume(leaf, use)
            if not use.sources:
                use.lost = next((self._lost[leaf] for leaf in update.optimizer.leaves if leaf in self._lost), None)
                if self.outcomes and not update.leaves:
                    self.outcomes[-1].followed_by_empty_update = True
            for leaf in update.optimizer.leaves if self._lost else ():
                self._lost.pop(leaf, None)
        self.uses.append(use)

    def _settle_by_hand(self) -> None:
        use = self._by_hand
        if use is not None and len(use.update.leaves) > len(self._settled):
            for leaf in use.update.leaves - self._settled:
                if any(leaf in outcome.read for outcome in self._pending.get(leaf, ())):
                    self._settled.add(leaf)
                    self._consume(leaf, use)

    def _consume(self, leaf: Leaf, use: Use) -> None:
        self.unused.pop(leaf, None)
        pending = self._pending.get(leaf, [])
        for outcome in pending:
            before = outcome.used.get(leaf)
            outcome.used[leaf] = use.update
            use.sources.setdefault(outcome, set()).add(leaf)
            if before is not None and _repeats(before, use.update, pending[-1].backward):
                use.reused[leaf] = before, outcome

    def add_clear(self, cleared: Cleared) -> None:
        self._settle_by_hand()
        for leaf in cleared.leaves:
            for outcome in self._pending.pop(leaf, ()):
                if not cleared.certain:
                    outcome.looked_at = True
                elif leaf not in outcome.used and leaf not in outcome.read:
                    outcome.discarded.add(leaf)
                    outcome.cleared_at = cleared.site
                    self._lost[leaf] = outcome
            if not cleared.certain and cleared.site is not None:  # the program put a gradient there itself
                self._lost.pop(leaf, None)

    def add_read(self, read: Read) -> None:
        leaf = read.leaf
        if leaf is None:
            self._hooked |= read.by_hook
            if self.outcomes and not read.by_hook:
                self.outcomes[-1].hooked = True
            return
        purpose = "use" if read.by_hook or read.site.library else _purpose(read.site.frame)
        if purpose == "clear":
            self.add_clear(Cleared(frozenset([leaf]), read.site))
            return
        pending = self._pending.get(leaf, [])
        for outcome in pending:
            outcome.looked_at |= purpose != "test"
            if purpose in ("use", "change"):
                outcome.read.add(leaf)
        if purpose in ("use", "change"):
            self.unused.pop(leaf, None)
        if purpose == "change" and pending and all(leaf in outcome.used for outcome in pending):
            del self._pending[leaf]  # left-over gradients are being decayed on purpose
        if read.by_hook:
            self._hooked_leaves.add(leaf)


def _repeats(before: Update, after: Update, newest: Pass) -> bool:
    """One loss for two optimizers is fine, and so is a perturbation by hand ahead of the real update."""
    if before.optimizer is None or after.optimizer is None:
        return before.optimizer is after.optimizer and before.site is after.site
    return before.optimizer is after.optimizer or newest.tick > before.tick


@cache
def _purpose(frame: Frame) -> str:
    """Why the user's line reads `.grad`: "clear", "test", "log", "change" or "use"."""
    file = load(frame.file)
    reads = [node for node in file.expressions_at(frame) if isinstance(node, ast.Attribute) and node.attr == "grad"]
    purposes = set()
    for node in reads:
        statement = file.statement_of(node)
        outer = [part for part in file.ancestors(node) if isinstance(part, ast.expr)]
        methods = [last_name(part) for part in outer if isinstance(part, ast.Call)]
        changes = isinstance(statement, ast.AugAssign | ast.Assign) and any(
            isinstance(getattr(part, "ctx", None), ast.Store) for part in (node, *outer)
        )
        if "zero_" in methods or "_foreach_zero_" in methods:
            purposes.add("clear")
        elif outer and isinstance(outer[0], ast.Compare):
            purposes.add("test")
        elif changes or any(is_write_name(name) for name in methods):
            purposes.add("change" if _is_receiver(node, statement) or changes else "use")
        else:
            purposes.add("log" if not (_SUMMARIES | _LOGGING).isdisjoint(methods) and not _scales(outer) else "use")
    return next((purpose for purpose in ("change", "use", "clear", "log", "test") if purpose in purposes), "use")


def _is_receiver(node: ast.expr, statement: ast.stmt) -> bool:
    calls = (
        part for part in own_expressions(statement) if isinstance(part, ast.Call) and is_write_name(last_name(part))
    )
    return any(node in ast.walk(call.func) for call in calls)


def _scales(outer: list[ast.expr]) -> bool:
    """`(p.grad * v).sum()` computes with the gradient; `p.grad.norm() ** 2` only sums it up."""
    first = next((part for part in outer if isinstance(part, ast.Call | ast.BinOp)), None)
    return isinstance(first, ast.BinOp) and not isinstance(first.op, ast.Pow)
