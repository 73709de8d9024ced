"""Parameters that get no gradient, or whose gradients nothing uses. Only the end of a run proves "never"."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gradwhy.queries.cuts import BlamedCut, Cut, Cuts
from gradwhy.queries.gradient_fates import GradientFates, Unused
from gradwhy.queries.parameters import network_of
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Trace
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf, Optimizer, Pass
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.recording import Recording

UNTRAINED_STEPS = 8
STARVED_UPDATES = 16
_SUSPECT = 3


class IdleInPass(NamedTuple):
    """The parameters to which one backward call gives gradients that nothing uses."""

    record: Unused
    trained: set[Leaf]  # by the same call
    fixed: set[Leaf]  # those of networks that seem meant to stay as they are
    forgotten: dict[Leaf, Unused]  # the others


class Remade(NamedTuple):
    """A place in a forward pass whose parameters live for one step only."""

    site: Site
    steps: int
    backward: Pass


class CutOff(NamedTuple):
    cut: BlamedCut
    leaves: list[Leaf]
    stops_gradients: bool
    makes_a_target: bool
    is_straight_through: bool


class Idle(NamedTuple):
    cut_off: Sequence[CutOff] = ()
    replaced: Sequence[Leaf] = ()  # held by an optimizer, while the model uses `copies`
    copies: Collection[Leaf] = ()
    never_used: Sequence[Leaf] = ()
    in_passes: Sequence[IdleInPass] = ()
    remade: Sequence[Remade] = ()
    optimizers: Sequence[Optimizer] = ()
    calls: Sequence[Site] = ()  # of backward


class IdleParameters:
    def __init__(self, source: Workspace, recording: Recording, fates: GradientFates) -> None:
        self._source, self._recording, self._fates = source, recording, fates
        self._named: set[Leaf] = set()
        self._calls: dict[Site, Trace | None] = {}  # with the latest trace of each, while a parameter is starving
        self._remade: dict[Site, tuple[dict[int, int], Pass]] = {}  # with how many each step stands for
        self._step = 0
        self._starving: set[Leaf] = set()
        self.is_undecided = False

    def observe(self, graph: Graph) -> None:
        """Learn, once a step, what will be needed at the end, while the program can still be asked."""
        backward = graph.backward
        if backward.step != self._step or not backward.number % 8:
            self._step = backward.step
            self._forget_short_lived()
            self._look_closer()
        self._calls[backward.site] = (graph.trace or self._calls.get(backward.site)) if self._starving else None

    def _forget_short_lived(self) -> None:
        unused = self._fates.unused
        for leaf, record in list(unused.items()):
            backward = record.outcome.backward
            if record.steps == 1 and backward.step < self._step - 1 and not leaf.optimizers:
                del unused[leaf]
                if leaf.is_parameter and leaf.site is not None and "module" in leaf.site.via:
                    self._remade.setdefault(leaf.site, ({}, backward))[0][backward.step % 1024] = backward.times

    def _look_closer(self) -> None:
        idle, optimizers = self._unused_for(_SUSPECT), self._recording.optimizers()
        self._starving = set(_starving(optimizers, 1))
        if (suspects := idle.keys() | _starving(optimizers, 2)) - self._named:
            self._named |= suspects
            self._recording.find_names(suspects)
        self.is_undecided = any(record.steps < UNTRAINED_STEPS for record in idle.values())

    def _cut_off(self, starved: list[Leaf]) -> list[CutOff]:
        found: dict[Leaf, tuple[Cuts, Cut]] = {}
        for trace in filter(None, self._calls.values()) if starved else ():
            cuts = Cuts(self._source, trace)
            found = {leaf: (cuts, cut) for leaf, cut in cuts.before(set(starved)).items()} | found
        groups: dict[Frame, CutOff] = {}
        for leaf in filter(found.__contains__, starved):
            cuts, cut = found[leaf]
            if (frame := cuts.frame_of(cut)) not in groups:
                is_a_target = cut.stops_gradients and cuts.makes_a_target(cut)
                groups[frame] = CutOff(
                    cuts.blame(cut), [], cut.stops_gradients, is_a_target, cuts.is_straight_through(cut)
                )
            groups[frame].leaves.append(leaf)
        return list(groups.values())

    def _unused_for(self, steps: int) -> dict[Leaf, Unused]:
        unused = self._fates.unused.items()
        return {
            leaf: record for leaf, record in unused if record.steps >= steps and not record.was_ended_by_an_update(leaf)
        }

    def _is_meant_as_a_weight(self, leaf: Leaf, record: Unused) -> bool:
        """For a plain tensor. A buffer is declared to be none, and what the program takes derivatives by is data."""
        if leaf.is_buffer or leaf in self._fates.differentiated:
            return False
        return leaf.in_module or bool(leaf.name and record.trained and leaf.shape in ((), (1,)))

    def conclude(self, explained: set[Optimizer]) -> Idle:
        """The parameters that have not learnt so far, unless another finding explains their optimizer."""
        unused = {
            leaf: record
            for leaf, record in self._unused_for(UNTRAINED_STEPS).items()
            if leaf.is_parameter or leaf.optimizers or self._is_meant_as_a_weight(leaf, record)
        }
        optimizers = self._recording.optimizers()
        starved = [leaf for leaf in _starving(optimizers, STARVED_UPDATES) if explained.isdisjoint(leaf.optimizers)]
        cut_off = self._cut_off(starved)
        explained_leaves = {leaf for one in cut_off for leaf in one.leaves}
        uncut = [leaf for leaf in starved if leaf not in explained_leaves]
        replaced, copies = _replacements(uncut, unused)
        others_learn = any(leaf.got_gradient for optimizer in optimizers for leaf in optimizer.leaves)
        in_passes = _by_pass({leaf: record for leaf, record in unused.items() if leaf not in copies})
        remade = (Remade(site, sum(steps.values()), last) for site, (steps, last) in self._remade.items())
        return Idle(
            cut_off,
            replaced,
            copies,
            [leaf for leaf in uncut if leaf not in replaced and others_learn],
            [idle for idle in in_passes if optimizers or _are_trained_by_hand(idle.trained)],
            [one for one in remade if one.steps >= UNTRAINED_STEPS],
            optimizers,
            list(self._calls),
        )


def _are_trained_by_hand(leaves: set[Leaf]) -> bool:
    """A test reads gradients too, to compare them, but it changes no weight."""
    return not leaves or any(leaf.last_write or leaf.changed for leaf in leaves)


def _starving(optimizers: list[Optimizer], updates: int) -> list[Leaf]:
    leaves = {leaf: None for optimizer in optimizers for leaf in optimizer.leaves}
    idle = (leaf for leaf in leaves if not leaf.got_gradient and leaf.idle_updates >= updates)
    # What the program overwrites, as it does a target network or an average, is not there to get gradients.
    return [leaf for leaf in idle if not (leaf.changed or (leaf.last_write and leaf.loaded))]


def _by_pass(unused: dict[Leaf, Unused]) -> Iterator[IdleInPass]:
    for record in {record.outcome.backward.site: record for record in unused.values()}.values():
        reached = record.outcome.graph.leaves
        idle = {leaf for leaf in unused if leaf in reached}
        trained = {leaf for leaf in reached - idle if leaf.got_gradient} | record.trained
        meant = {network_of(leaf) for leaf in idle if sign_of_intent(leaf, trained)}
        remade = set() if trained else _passed_over(idle, record.passed_over_by)
        fixed = {leaf for leaf in idle - remade if network_of(leaf) in meant}
        forgotten = {leaf: unused[leaf] for leaf in idle - fixed if trained or leaf.optimizers or leaf in remade}
        fixed -= record.outcome.read
        yield IdleInPass(record, trained, fixed, forgotten)


def _passed_over(idle: set[Leaf], optimizer: Optimizer | None) -> set[Leaf]:
    """The parameters for which an optimizer steps in vain: it is older, or has never found a gradient."""
    if optimizer is None:
        return set()
    is_unfed = not any(leaf.got_gradient for leaf in optimizer.leaves)
    loose = (leaf for leaf in idle if not leaf.optimizers and not leaf.changed)
    return {leaf for leaf in loose if is_unfed or leaf.serial > optimizer.serial}


def sign_of_intent(leaf: Leaf, trained: set[Leaf]) -> str:
    """Why a leaf seems meant to stay as it is; empty if nothing says so."""
    if leaf.optimizers and not leaf.stepped:
        return ""
    if leaf.stepped or leaf.last_write:
        return "it was trained earlier" if leaf.stepped else "the program sets its weights itself"
    return looks_fixed(leaf, trained)


def looks_fixed(leaf: Leaf, trained: set[Leaf]) -> str:
    if leaf.was_frozen:  # what the program did last counts most
        return ""
    # What was done to a whole model says nothing about one of its layers.
    fellows = [other for other in trained if other.network == leaf.network]
    if leaf.in_eval_mode and not any(other.in_eval_mode for other in fellows):
        return "it is in eval mode"
    return "its weights were loaded or copied" if leaf.loaded and not any(other.loaded for other in fellows) else ""


def _replacements(starved: list[Leaf], unused: dict[Leaf, Unused]) -> tuple[list[Leaf], set[Leaf]]:
    """Starved parameters that the model no longer uses, and the untrained ones that took their place."""
    shapes = {leaf.shape for leaf in unused}
    replaced = [leaf for leaf in starved if unused and (not leaf.in_module or leaf.shape in shapes)]
    ranks = {len(leaf.shape) for leaf in replaced}
    copies = {leaf for leaf in unused if len(leaf.shape) in ranks and not leaf.optimizers}
    return (replaced, copies) if copies else ([], set())
