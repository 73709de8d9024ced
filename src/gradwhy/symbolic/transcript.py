"""Tell the followed path as the events of a run, so that the same queries and rules judge both.

What is only possible is told as what a run could not follow, of which no rule concludes anything.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from gradwhy.model.proofs import Point
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.certainty import is_in_doubt, never_fed
from gradwhy.symbolic.facts import Facts
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.graph import Action, Kept, LeafOp, Op, PassAction, ancestry, possible_ancestry
from gradwhy.symbolic.ledger import Ledger
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.values import Tensor
from gradwhy.trace.calls import Trace
from gradwhy.trace.events import Cleared, Crash, End, Event, Graph, History, Read, Rewritten
from gradwhy.trace.facts import EmptyRead, Node, Offender, Overwritten
from gradwhy.trace.leaves import Leaf, Optimizer, Pass
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_NAMINGS = 32  # searches of the variables
_ALWAYS = frozenset({Need.LINES, Need.CALLS, Need.GRADIENTS, Need.CROSSINGS})


class Transcript:
    """It is the `Recording` of its events, as far as its `needs` go. It is valid until the interpreter moves on."""

    _now: PassAction  # the pass that is being told
    _ledger: Ledger
    _graph: Graph
    _nodes: dict[Op, Node]

    def __init__(self, source: Workspace, book: GradientBook, keepings: Sequence[tuple[Kept, Op]]) -> None:
        self._book, self._keepings = book, keepings
        self._facts = Facts(source, book.optimizers)
        self._is_traced = True
        self._named: set[Point | None] = set()  # the calls of the functions in which names were sought
        self.needs = _ALWAYS

    def of_failure(self, failed: PassAction) -> Iterator[Event]:
        """A pass at which the path ends. What came before is only its history."""
        assert failed.failure is not None
        self._ledger = Ledger(self._facts, [*self._book.actions, failed])
        self._begin(failed)
        graph = self.with_holders()
        if failed.failure == "silent":
            yield graph
            return
        offenders = tuple(self._offender(*pair) for pair in failed.unreached)
        site, step, inputs = graph.backward.site, graph.backward.step, (None,) * failed.input_count
        yield Crash(failed.failure, "", site, step, self.history(), graph, offenders=offenders, inputs=inputs)

    def _offender(self, position: int, tensor: Tensor) -> Offender:
        if tensor.leaf is not None or tensor.op is None:
            leaf = self._facts.leaf(tensor.leaf) if tensor.leaf else None
            return Offender(None, leaf, (), tensor.op is not None, position=position)
        self._facts.value(tensor.op)
        self._facts.copy_graph(ancestry(tensor.op), self._nodes)
        return Offender(self._nodes.get(tensor.op), None, (), position=position)

    def of_training(self, is_default: bool, escaped: set[Op] | None, has_idle_arms: bool) -> Iterator[Event]:
        """A path without an error. `escaped` is what unread code may reach; None unless the path is the whole program.

        Under other options than the default, a part that is switched off is no fault, so cuts are left out.
        """
        self._is_traced = is_default
        self.needs |= {Need.IDLE_PARAMETERS} if is_default else set()
        return self._training(escaped, has_idle_arms)

    def _training(self, escaped: set[Op] | None, has_idle_arms: bool) -> Iterator[Event]:
        book, facts = self._book, self._facts
        self._ledger = Ledger(facts, book.actions)
        if escaped is not None and not all(leaf.got_gradient for leaf in facts.leaves.values()):
            for leaf in map(facts.leaf, never_fed(book, escaped, has_idle_arms)):
                leaf.idle_updates = sum(optimizer.updates for optimizer in leaf.optimizers)
        if not all(leaf.stepped and leaf.got_gradient for leaf in facts.leaves.values()):
            self._name(book.passes)
        for action in book.actions:
            yield from self._doubts(action.doubtful)
            yield from self._told(action)
        yield from self._doubts([op for op in facts.leaves if is_in_doubt(op, book)])
        yield End(True, escaped is not None, has_idle_arms or not all(one.is_whole for one in book.passes))

    def _told(self, action: Action) -> Iterator[Event]:
        site, leaves = self._facts.site(action.at), map(self._facts.leaf, action.leaves)
        if isinstance(action, PassAction):
            self._begin(action)
            if not action.is_whole:
                yield Read(None, site, by_hook=True)
            yield self._graph
        elif action.kind == "clearing":
            yield Cleared(frozenset(leaves), site)
        elif action.kind in ("read", "hook"):
            yield from (Read(leaf, site, by_hook=action.kind == "hook") for leaf in leaves)
        elif action.kind == "update":
            if action in self._ledger.updates:
                yield self._ledger.updates[action]
            if action.optimizer is None:
                yield from map(Rewritten, leaves)

    def _doubts(self, ops: Sequence[LeafOp]) -> Iterator[Event]:
        """Code that was not followed may have used these gradients, and may have cleared them."""
        leaves = [self._facts.leaf(op) for op in ops]
        yield from (Read(leaf, Site(())) for leaf in leaves)
        if leaves:
            yield Cleared(frozenset(leaves), Site(()), certain=False)

    def _begin(self, now: PassAction) -> None:
        facts, backward = self._facts, self._ledger.passes[now]
        self._now, self._nodes, trace = now, {}, None
        if self._is_traced and (now.failure or _has_cuts(now)):
            self._name([now])
            trace = Trace((facts.value(now.root, now.cuts),), (), self._ledger.began_after[backward.step])
        nodes = facts.copy_graph(now.ops, self._nodes)
        # Only where all rounds are alike does a graph that has grown for a few go on growing.
        is_regular = all(made.loop.is_long and not made.loop.is_irregular for made in now.rounds[-1:])
        for op, node in self._nodes.items():
            if op in now.entered and (now.failure or is_regular):
                node.entered_by, node.freed = self._ledger.passes.get(now.entered[op]), op in now.freed
            if update := now.spoiled.get(op):
                changed = map(facts.leaf, op.spoiled)
                node.overwritten = tuple(Overwritten((), 0, 0, leaf=one, silently=update.is_silent) for one in changed)
        roots = tuple(node for op, node in self._nodes.items() if op is now.root)
        self._graph = Graph(backward, roots, tuple(nodes), frozenset(map(facts.leaf, now.leaves)), trace=trace)

    def _name(self, passes: Sequence[PassAction]) -> None:
        for backward in passes:
            if backward.at.caller in self._named or len(self._named) >= _NAMINGS:
                continue
            self._named.add(backward.at.caller)
            names, reached = Names(backward.scopes), set(backward.leaves)
            for op in (*reached, *names.networks):
                self._facts.leaf(op)
            for op, leaf in self._facts.leaves.items():
                if op in reached or leaf.name is None:
                    leaf.name, leaf.network = names.of(op), names.networks.get(op)
                    leaf.in_module, leaf.is_buffer = leaf.network is not None, op in names.buffers
            for stepper, optimizer in self._facts.optimizers.items():
                optimizer.name = names.of(stepper) or optimizer.name

    def history(self) -> History:
        facts, now = self._facts, self._now
        events = tuple(facts.events[: self._ledger.passes[now].tick])
        made = sorted((op for _, op in self._keepings if op.time < now.time), key=lambda op: op.time)
        last_run = {facts.site(op.at): facts.tick_at(op.time) for op in made}
        loaders = tuple((facts.site(one.loop.at), one.loop.is_shuffled) for one in now.rounds)
        return History(events, frozenset(one for one in events if isinstance(one, Pass)), (), last_run, loaders)

    def optimizers(self) -> list[Optimizer]:
        return list(self._facts.optimizers.values())

    def find_names(self, leaves: Collection[Leaf]) -> None:
        if any(leaf.name is None for leaf in leaves):
            self._name([self._now])

    def with_holders(self) -> Graph:
        now = self._now
        self._facts.copy_graph(ancestry(*(op for kept, op in self._keepings if kept.time < now.time)), self._nodes)
        return replace(self._graph, holders=tuple(Names(now.scopes).holders(self._nodes, now.time)))

    def dismantle(self) -> None:
        """Break the circles among its facts, which would hold syntax trees until the collector came."""
        for leaf in self._facts.leaves.values():
            leaf.optimizers, leaf.last_write, leaf.silent_update = [], None, None
        for optimizer in self.optimizers():
            optimizer.last_update = None

    def saved_bytes(self, nodes: Collection[Node]) -> int:
        return 0

    def empty_reads(self) -> list[EmptyRead]:
        return []


def _has_cuts(backward: PassAction) -> bool:
    """If not, its trace would tell nothing that its graph does not."""
    ops = possible_ancestry([backward.root] if backward.root else [])
    return any(op.constants or (type(op) is LeafOp and op.cuts) for op in ops)
