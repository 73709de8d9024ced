"""Listen to the recorder, and keep what each term, backward call and optimizer did for each parameter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from gradwhy.analysis.gradient_map import sums, terms
from gradwhy.analysis.gradient_map.constants import Constant
from gradwhy.analysis.gradient_map.recurrences import Repetition, repetitions_in
from gradwhy.analysis.gradient_map.terms import FoundTerm, Split
from gradwhy.analysis.gradient_map.zeros import Ending, endings_of
from gradwhy.model.events import Graph, Pass, Update
from gradwhy.model.facts import Leaf, Optimizer
from gradwhy.model.gradient_map import Norm
from gradwhy.model.measurements import Effect, LossDetails, Measured, Plan, Share, Stepped
from gradwhy.model.places import Frame, Site, Stack
from gradwhy.source.workspace import Workspace

RECENT = 4  # passes of a call, or steps of an optimizer, that a running program's map speaks of
_EXTRA_ROUNDS = 2  # for one term; the second is for parameters that it reaches only later
_MOST_MODELS = 8  # for which one term is measured, as a loop over an ensemble has it
_EARLY = 8  # passes of a call, in each of which a zero is traced
_SMALL_GRAPH, _MIDDLE_GRAPH, _LARGE_GRAPH = 100, 2000, 50_000  # nodes; zeros are traced always, at once, and at all


@dataclass(slots=True)
class Fate:
    """What one call gave one leaf. The numbers count that call's measured passes, and give the last of their kind."""

    reached: int = 0
    received: int = 0
    useful: int = 0  # finite, and not zero
    spoilt: int = 0  # not finite
    times: int = 0
    norm: Norm = None
    useful_steps: tuple[int, int] | None = None  # the first and the last
    began_at_zero: bool = False
    ending: Ending | None = None


@dataclass(eq=False, repr=False)
class Call:
    backward: Pass
    passes: int = 0
    lined: int = 0  # the size of its last graph that had lines
    has_zeros: bool = False
    scaled: bool = False
    began_after: list[int] = field(default_factory=list)  # the tick before each recent forward pass
    fates: dict[Leaf, Fate] = field(default_factory=dict)
    left_out: set[Leaf] = field(default_factory=set)
    repetitions: dict[Leaf, Repetition] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class TermRecord:
    name: str
    frame: Frame
    call: Call
    stack: Stack
    constant: Constant | None = None
    summands: int = 1
    is_whole: bool = False  # it stands for a loss whose terms could not be told
    last_pass: int = 0
    rounds: int = 0
    norms: dict[Leaf, Norm] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Steps:
    """The measured steps of one optimizer."""

    update: Update
    count: int = 0
    learnt: dict[Leaf, int] = field(default_factory=dict)  # the last step that changed it by a gradient
    effects: dict[Leaf, Effect] = field(default_factory=dict)  # the last with a gradient, if there was one


class Tally:
    def __init__(self, source: Workspace, in_trial: bool) -> None:
        self.source, self.in_trial = source, in_trial
        self.summed_at = cache(partial(sums.summed_at, source))
        self.handed_to = cache(partial(sums.handed_to, source))
        self.calls: dict[Site, Call] = {}
        self.terms: dict[object, TermRecord] = {}
        self.steps: dict[Optimizer, Steps] = {}
        self.nested_calls: set[Site] = set()
        self.inputs: set[Leaf] = set()  # the program takes derivatives by these, so they are data
        self.news = 0  # the number of the last pass that brought a new call or term
        self._pending: dict[int, tuple[Site, Split, list[FoundTerm]]] = {}  # by thread
        self._outdated = False

    def begin_anew(self) -> None:
        """Forget the passes so far when the next one comes, as it does in another cell of a notebook."""
        self._outdated = True

    def is_recent(self, number: int, of: int) -> bool:
        return number > 0 and (self.in_trial or number > of - RECENT)

    def failed_call_to(self, leaf: Leaf) -> Site | None:
        """The call of a pass that was on its way to a leaf, and did not return."""
        pending = self._pending.values()
        return next((site for site, split, _ in pending if any(leaf in term.leaves for term in split.terms)), None)

    def plan(self, graph: Graph, details: LossDetails) -> Plan | None:
        backward = graph.backward
        if not backward.accumulates and backward.creates_graph and not any(leaf.is_weight for leaf in graph.leaves):
            self.inputs = {leaf for leaf in self.inputs if leaf.requires_grad and len(self.inputs) < 64} | graph.leaves
            return None
        if self._outdated:
            self.calls, self.terms, self._outdated = {}, {}, False
        if backward.site not in self.calls:
            self.news = backward.number
        call = self.calls.setdefault(backward.site, Call(backward))
        split = terms.split(graph, details, self.source)
        if graph.size != call.lined and has_lines(graph) and (not self.in_trial or call.passes < RECENT):
            call.repetitions = repetitions_in(graph, details)
        wanted = self._unmeasured(call, graph, split, details) if self.in_trial and has_lines(graph) else {}
        self._pending[backward.thread] = backward.site, split, list(wanted)
        edges = [edge for term in split.terms for edge in term.edges]
        return Plan(edges, [Share(term.edges, leaves) for term, leaves in wanted.items()], self._traces(call, graph))

    def _unmeasured(self, call: Call, graph: Graph, split: Split, details: LossDetails) -> dict[FoundTerm, list[Leaf]]:
        """The terms that need an extra pass. What only one term reaches, the program's own pass measures."""
        nests = any(node.runs_a_pass for node in graph.nodes)
        wanted = {}
        for term in split.terms:
            record = self._record(call, term.name, term.frame, term.stack)
            others = [other.leaves for other in split.terms if other is not term]
            new = [leaf for leaf in term.leaves if leaf not in record.norms and (leaf.is_weight or not record.norms)]
            needed = [leaf for leaf in new if details.is_scaled or any(leaf in leaves for leaves in others)]
            rounds = _MOST_MODELS if record.norms.keys().isdisjoint(term.leaves) else _EXTRA_ROUNDS
            if record.rounds < rounds and (needed or (nests and not record.rounds)):
                record.rounds += 1
                wanted[term] = needed
        return wanted

    def _traces(self, call: Call, graph: Graph) -> bool:
        if graph.size <= _SMALL_GRAPH or graph.size > _LARGE_GRAPH:
            return graph.size <= _SMALL_GRAPH
        if not call.passes:  # a trial can wait and see whether there is a zero
            return not self.in_trial or graph.size <= _MIDDLE_GRAPH
        return call.has_zeros and (call.passes < _EARLY or not call.passes % RECENT)

    def _record(self, call: Call, name: str, frame: Frame, stack: Stack) -> TermRecord:
        key = tuple(caller[:2] for caller in call.backward.site.stack), name, frame[:2]
        if key not in self.terms:
            self.terms[key] = TermRecord(name, frame, call, stack)
        return self.terms[key]

    def measured(self, event: Measured) -> None:
        graph = event.graph
        backward, (_, split, shared) = graph.backward, self._pending.pop(graph.backward.thread)
        call = self.calls.setdefault(backward.site, Call(backward))
        call.backward, call.passes, call.scaled = backward, call.passes + 1, call.scaled or event.scaled
        call.lined = graph.size if has_lines(graph) else call.lined
        call.left_out = set(event.left_out)
        self.nested_calls.update(event.nested_calls)
        began = min((node.tick for node in graph.nodes if node.tick >= 0), default=backward.tick - 1)
        call.began_after = [*call.began_after[1 - RECENT :], began]
        reached = {term: _leaves_of(term, split, event) for term in split.terms}
        shares = dict(zip(shared, event.shares, strict=False))
        for term, leaves in reached.items():
            others = [theirs for other, theirs in reached.items() if other is not term]
            norms = _norms_of(leaves, others, shares.get(term, {}), event)
            record = self._enter(call, term.name, term.frame, term.stack)
            record.constant, record.summands, record.is_whole = None, len(term.edges), not has_lines(graph)
            earlier = {leaf: norm for leaf, norm in record.norms.items() if norm is not None} if self.in_trial else {}
            record.norms = (record.norms if self.in_trial else {}) | norms | earlier
        for constant in split.constants:
            record = self._enter(call, constant.name, constant.frame, constant.stack)
            record.constant = None if record.norms else constant
        self._note_fates(call, set().union(*reached.values()), event)

    def _enter(self, call: Call, name: str, frame: Frame, stack: Stack) -> TermRecord:
        record = self._record(call, name, frame, stack)
        if not record.last_pass and stack:
            self.news = call.backward.number
        record.call, record.last_pass = call, call.passes
        return record

    def _note_fates(self, call: Call, reached: set[Leaf], event: Measured) -> None:
        now, step = call.passes, call.backward.step
        call.has_zeros = any(event.norms.get(leaf, 0) == 0 for leaf in reached)
        endings = endings_of(event, event.flow) if call.has_zeros and event.flow else {}
        for leaf in reached:
            fate = call.fates.setdefault(leaf, Fate())
            fate.reached, fate.times, fate.ending = now, fate.times + 1, endings.get(leaf, fate.ending)
            if leaf not in event.norms:
                continue
            norm = event.norms[leaf]
            fate.began_at_zero |= not fate.received and norm == 0
            fate.received, fate.norm = now, None if leaf in event.repeated and norm else norm
            if norm is not None and not math.isfinite(norm):
                fate.spoilt = now
            elif norm != 0:
                fate.useful, fate.useful_steps = now, ((fate.useful_steps or (step,))[0], step)
        for leaf, fate in list(call.fates.items()):
            if fate.reached <= now - RECENT and not (self.in_trial and leaf.is_weight):
                del call.fates[leaf]

    def stepped(self, event: Stepped) -> None:
        optimizer = event.update.optimizer
        assert optimizer is not None
        steps = self.steps.setdefault(optimizer, Steps(event.update))
        steps.update, steps.count = event.update, steps.count + 1
        for leaf, effect in event.effects.items():
            if effect.changed and effect.gradient != 0 and math.isfinite(effect.gradient or 0):
                steps.learnt[leaf] = steps.count
            if effect.gradient != 0 or leaf not in steps.effects or not self.in_trial:
                steps.effects[leaf] = effect
        while len(self.steps) > 64:
            del self.steps[next(iter(self.steps))]


def has_lines(graph: Graph) -> bool:
    """False where the window opened only after the forward pass."""
    return any(root.site or root.leaf for root in graph.roots)


def _leaves_of(term: FoundTerm, split: Split, event: Measured) -> set[Leaf]:
    hidden = (node.leaf for outer, nodes in event.nested.items() if split.reach[outer] & term.bits for node in nodes)
    return {*term.leaves, *(leaf for leaf in hidden if leaf is not None and leaf.is_weight)}


def _norms_of(
    leaves: set[Leaf], others: Sequence[set[Leaf]], share: Mapping[Leaf, Norm], event: Measured
) -> dict[Leaf, Norm]:
    norms: dict[Leaf, Norm] = {}
    for leaf in leaves:
        if leaf in share:
            norms[leaf] = share[leaf]
        elif leaf in event.norms:
            is_alone = not any(leaf in theirs for theirs in others)
            norms[leaf] = (
                event.norms[leaf] if is_alone and (leaf not in event.repeated or not event.norms[leaf]) else None
            )
    return norms
