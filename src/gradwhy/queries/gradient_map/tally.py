"""Listen to the recorder, and keep what each term, backward call and optimizer did for each parameter."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from gradwhy.queries import noise
from gradwhy.queries.gradient_map import sums, terms
from gradwhy.queries.gradient_map.constants import ConstantTerm
from gradwhy.queries.gradient_map.recurrences import Repetition, repetitions_in
from gradwhy.queries.gradient_map.terms import FoundTerm, Split
from gradwhy.queries.gradient_map.zeros import Ending, endings_of, noisy_in
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Trace
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf, Optimizer, Pass, Update
from gradwhy.trace.measurements import Effect, LossDetails, Measured, Norm, Plan, Share, Stepped
from gradwhy.trace.places import Frame, Site, Stack

RECENT = 4  # passes or steps, for which a running program's gradient or update still counts
_EXTRA_ROUNDS = 2  # for one term; the second is for parameters that it reaches only later
_MOST_MODELS = 8  # for which one term is measured, as a loop over an ensemble has it
_MOST_KEPT = 256  # calls, and optimizers
_EARLY = 8  # passes of a call, in each of which a zero is traced
_SMALL_GRAPH, _MIDDLE_GRAPH, _LARGE_GRAPH = 100, 2000, 50_000  # nodes; zeros are traced always, at once, and at all


@dataclass(slots=True)
class Fate:
    """What one call gave one leaf. The numbers count that call's measured passes, and give the last of their kind."""

    reached: int = 0
    received: int = 0
    useful: int = 0  # finite, and neither zero nor mere noise
    spoilt: int = 0  # not finite
    times: int = 0
    first_tick: int = 0
    tick: int = 0  # of the last pass that reached it
    fed_tick: int = 0  # and of the last that gave it more than zeros
    norm: Norm = None
    useful_steps: tuple[int, int] = 0, 0  # the first and the last
    began_at_zero: bool = False
    ending: Ending | None = None


@dataclass(eq=False, repr=False)
class Call:
    backward: Pass
    passes: int = 0
    lined: int = 0  # the size of its last graph that had lines
    has_zeros: bool = False
    scaled: bool = False
    began_after: int = 0  # the tick before its last forward pass
    chapter: int = 0
    fates: dict[Leaf, Fate] = field(default_factory=dict)
    left_out: set[Leaf] = field(default_factory=set)
    repetitions: dict[Leaf, Repetition] = field(default_factory=dict)
    noisy: dict[Leaf, Ending] = field(default_factory=dict)  # as of the last traced pass
    trace: Trace | None = None  # of the last pass that had one


@dataclass(eq=False, repr=False)
class TermRecord:
    name: str
    frame: Frame
    call: Call
    stack: Stack
    constant: ConstantTerm | None = None
    summands: int = 1
    is_whole: bool = False  # it stands for a loss whose terms could not be told
    last_pass: int = 0
    rounds: int = 0
    values: dict[int, float] = field(default_factory=dict)  # by step, in the last pass of each
    norms: dict[Leaf, Norm] = field(default_factory=dict)


class Treatment(NamedTuple):
    """What an optimizer did with a leaf, in the last measured step before which that had a gradient."""

    update: Update
    effect: Effect
    cleared_at: Site | None  # after the gradient came
    misses: int | None  # such steps since one changed it; None if none has

    @property
    def learns(self) -> bool:
        return self.misses is not None and self.misses < RECENT


class Tally:
    def __init__(self, source: Workspace, in_trial: bool) -> None:
        self.source, self.in_trial = source, in_trial
        self.summed_at = cache(partial(sums.summed_at, source))
        self.handed_to = cache(partial(sums.handed_to, source))
        self.calls: dict[Site, Call] = {}
        self.terms: dict[object, TermRecord] = {}
        self.treatments: dict[Optimizer, dict[Leaf, Treatment]] = {}
        self.last_effects: dict[Leaf, Effect] = {}  # in a trial, of an update after a pass to it, also one of zeros
        self.nested_calls: set[Site] = set()
        self.inputs: set[Leaf] = (
            set()
        )  # the program takes derivatives by these, so they are data unless it updates them
        self.news = 0  # the number of the last pass that brought a new call or term
        self._pending: dict[int, tuple[Site, Split, list[FoundTerm]]] = {}  # by thread
        self._chapter = 0

    def begin_anew(self) -> None:
        """The calls so far are over once another pass runs, as in the next cell of a notebook."""
        self._chapter += 1

    def is_recent(self, number: int, of: int) -> bool:
        return number > 0 and (self.in_trial or number > of - RECENT)

    def failed_call_to(self, leaf: Leaf) -> Site | None:
        """The call of a pass that was on its way to a leaf, and did not return."""
        pending = self._pending.values()
        return next((site for site, split, _ in pending if any(leaf in term.leaves for term in split.terms)), None)

    def plan(self, graph: Graph, details: LossDetails) -> Plan | None:
        backward = graph.backward
        if not backward.accumulates:
            self.inputs = {leaf for leaf in self.inputs if not leaf.is_gone} | graph.leaves
            if backward.creates_graph and not any(leaf.is_weight for leaf in graph.leaves):
                return None
        if backward.site not in self.calls:
            self.news = backward.number
        call = self.calls.setdefault(backward.site, Call(backward))
        split = terms.split(graph, details, self.source)
        if graph.size != call.lined and has_lines(graph) and (not self.in_trial or call.passes < RECENT):
            call.repetitions = repetitions_in(graph, self.source)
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
        call.left_out, call.trace = set(event.left_out), graph.trace or call.trace
        self.nested_calls.update(event.nested_calls)
        call.began_after = min((node.tick for node in graph.nodes if node.tick >= 0), default=backward.tick - 1)
        call.chapter = self._chapter
        reached = {term: _leaves_of(term, split, event) for term in split.terms}
        shares, leaves_of_all = dict(zip(shared, event.shares, strict=False)), set().union(*reached.values())
        for record in self.terms.values():
            if record.call is call and not self.in_trial:  # a running program's map has the latest norms
                record.norms = {k: v for k, v in record.norms.items() if k in call.fates and k not in leaves_of_all}
        for term, leaves in reached.items():
            others = [theirs for other, theirs in reached.items() if other is not term]
            norms = _norms_of(leaves, others, shares.get(term, {}), event)
            record = self._enter(call, term.name, term.frame, term.stack)
            record.constant, record.summands, record.is_whole = None, len(term.edges), not has_lines(graph)
            if term.value is not None and math.isfinite(term.value):
                record.values[backward.step] = term.value
            earlier = {leaf: norm for leaf, norm in record.norms.items() if norm is not None} if self.in_trial else {}
            record.norms = record.norms | norms | earlier
        for constant in split.constants:
            record = self._enter(call, constant.name, constant.frame, constant.stack)
            record.constant = None if record.norms else constant
        self._note_fates(call, leaves_of_all, event)
        if _keep_the_newest(self.calls):
            self.terms = {key: one for key, one in self.terms.items() if one.call.backward.site in self.calls}

    def _enter(self, call: Call, name: str, frame: Frame, stack: Stack) -> TermRecord:
        record = self._record(call, name, frame, stack)
        if not record.last_pass and stack:
            self.news = call.backward.number
        record.call, record.last_pass = call, call.passes
        return record

    def _note_fates(self, call: Call, reached: set[Leaf], event: Measured) -> None:
        now, step, tick = call.passes, call.backward.step, call.backward.tick
        call.has_zeros = any(event.norms.get(leaf, 0) == 0 for leaf in reached)
        endings = endings_of(event, event.flow) if call.has_zeros and event.flow else {}
        call.noisy = noisy_in(event.graph) if event.graph.trace else call.noisy
        noisy = (
            {leaf: call.noisy[leaf] for leaf in noise.with_mere_noise(call.noisy, event.norms)} if call.noisy else {}
        )
        endings |= noisy
        for leaf in reached:
            fate = call.fates.setdefault(leaf, Fate(first_tick=tick))
            fate.tick = tick
            fate.reached, fate.times, fate.ending = now, fate.times + 1, endings.get(leaf, fate.ending)
            if leaf not in event.norms:
                continue
            norm = event.norms[leaf]
            fate.began_at_zero |= not fate.received and norm == 0
            fate.received, fate.norm = now, None if leaf in event.repeated and norm else norm
            fate.fed_tick = fate.fed_tick if norm == 0 else tick
            if norm is not None and not math.isfinite(norm):
                fate.spoilt = now
            elif norm != 0 and leaf not in noisy:
                fate.useful, fate.useful_steps = now, (fate.useful_steps[0] or step, step)
        for leaf, fate in list(call.fates.items()):
            if fate.reached <= now - RECENT and not (leaf.is_weight and (self.in_trial or not leaf.is_gone)):
                del call.fates[leaf]

    def stepped(self, event: Stepped) -> None:
        assert event.update.optimizer is not None
        known = self.treatments.setdefault(event.update.optimizer, {})
        for leaf, effect in event.effects.items():
            fates = [call.fates[leaf] for call in self.calls.values() if leaf in call.fates]
            if effect.move and (effect.gradient != 0 or any(fate.tick > event.previous_tick for fate in fates)):
                self.last_effects[leaf] = effect
            fed = max((fate.fed_tick for fate in fates), default=0)
            if effect.gradient == 0 and fed <= event.previous_tick:
                continue  # this step was not meant for it
            misses = known[leaf].misses if leaf in known else None
            if effect.changed and effect.gradient != 0 and math.isfinite(effect.gradient or 0):
                misses = 0
            elif misses is not None and not self.in_trial:
                misses += 1
            cleared_at = effect.cleared[0] if effect.cleared and effect.cleared[1] >= fed else None
            known[leaf] = Treatment(event.update, effect, cleared_at, misses)
        _keep_the_newest(self.treatments)


def _keep_the_newest(records: dict[Any, Any]) -> bool:
    """Whether one was dropped."""
    is_full = len(records) > _MOST_KEPT
    if is_full:
        del records[next(iter(records))]
    return is_full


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
