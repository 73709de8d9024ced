"""In a whole graph, one operation or initial value makes a gradient zero, at once or from some step on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gradwhy.model.evidence import Aftermath, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import NoSlope, Proof
from gradwhy.operations import OPERATIONS
from gradwhy.queries.parameters import creation_of, leaf_name, names_of
from gradwhy.queries.proven import names_from, occurrence_at
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.zero_gradient.all_zero import AllZero
from gradwhy.rules.zero_gradient.deaths import Deaths
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.rules.zero_gradient.noise import Noise
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Graph
from gradwhy.trace.leaves import Leaf, Pass
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.rules.zero_gradient.endings import DeadEnd

_ENOUGH = 12  # passes, and as many updates; fewer cannot show "never"


@dataclass(eq=False, repr=False)
class IdleTerm:
    """A term that has ended at one operation, in every pass that was followed."""

    first: Pass
    weights: set[Leaf]
    passes: int = 0
    last_step: int = 0


@dataclass(eq=False, repr=False)
class Suspects:
    """Those of one backward call."""

    passes: int = 0  # that were followed
    terms: dict[DeadEnd, IdleTerm] = field(default_factory=dict)
    leaves: dict[Leaf, DeadEnd] = field(default_factory=dict)


class ZeroGradient(Rule[Flatness]):
    name = "zero-gradient"
    needs = frozenset({Need.SLOPES, Need.CALLS})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    updates_needed = _ENOUGH
    figure = Figure((("backward", "made", "the gradient ends here"),))

    def __init__(self) -> None:
        self._by_call: dict[Site, Suspects] = {}
        self._excused: set[Leaf] = set()  # their gradient was zero for another reason
        self._all_zero, self._deaths, self._noise = AllZero(), Deaths(), Noise()

    def observe(self, event: Event, run: Queries) -> Observed[Flatness]:
        if isinstance(event, Graph):
            self.is_undecided = False
            if self._all_zero.observe(event):
                run.recording.find_names(self._all_zero.weights)
            if event.flow is not None and event.roots[0].site is not None:
                self._follow(event, run)
            self._deaths.observe(event, run)
            self._noise.observe(event, run)
            self.is_undecided |= self._deaths.is_undecided or self._noise.is_undecided
        elif isinstance(event, End):
            yield from list(self._conclude(run.source)) or self._if_nothing_learns()
            yield from (*self._deaths.conclude(), *self._noise.conclude())

    def _follow(self, graph: Graph, run: Queries) -> None:
        assert graph.flow is not None
        if not graph.flow.stops and graph.backward.site not in self._by_call:
            return
        from gradwhy.rules.zero_gradient.endings import Endings

        endings, suspects = Endings(graph, graph.flow), self._by_call.setdefault(graph.backward.site, Suspects())
        of_leaves, of_terms = endings.of_leaves(), endings.of_terms()
        self._excused |= {leaf for leaf, ending in of_leaves.items() if ending is None}
        suspects.leaves |= {leaf: ending for leaf, ending in of_leaves.items() if ending and leaf.is_weight}
        suspects.leaves = {leaf: ending for leaf, ending in suspects.leaves.items() if self._is_suspect(leaf)}
        if not suspects.passes:
            suspects.terms = {ending: IdleTerm(graph.backward, weights) for ending, weights in of_terms.items()}
        suspects.terms = {ending: term for ending, term in suspects.terms.items() if ending in of_terms}
        suspects.passes += 1
        for term in suspects.terms.values():
            term.passes, term.last_step = term.passes + 1, graph.backward.step
        if suspects.terms or suspects.leaves:
            self.is_undecided = (
                graph.backward.step - min((t.first.step for t in suspects.terms.values()), default=1) <= _ENOUGH
            )
            if suspects.passes == _ENOUGH:
                run.recording.find_names(
                    [*suspects.leaves, *(leaf for t in suspects.terms.values() for leaf in t.weights)]
                )

    def _is_suspect(self, leaf: Leaf) -> bool:
        return not leaf.has_slope and leaf not in self._excused

    def _groups(self) -> Iterator[tuple[Site, DeadEnd, list[Leaf]]]:
        for call, suspects in self._by_call.items():
            for ending in dict.fromkeys(suspects.leaves.values()):
                yield call, ending, [leaf for leaf, own in suspects.leaves.items() if own == ending]

    def _conclude(self, source: Workspace) -> Iterator[Flatness]:
        for call, ending, leaves in self._groups():
            meant = [leaf for leaf in leaves if _updates_of(leaf) >= _ENOUGH]
            passes = max(leaf.zero_passes for leaf in leaves)
            if meant and passes >= _ENOUGH and all(map(self._is_suspect, leaves)):
                zeros = [leaf for leaf in meant if leaf.is_zero and ending.reason == "product"]
                made = ((leaf_name(leaf), creation_of(source, leaf)) for leaf in zeros)
                starts = tuple((name, place) for name, place in made if place)
                yield _evidence(call, ending, meant, passes, False, starts)
        for call, suspects in self._by_call.items():
            for ending, term in suspects.terms.items():
                is_long = min(term.passes, term.last_step - term.first.step + 1) >= _ENOUGH
                if is_long and any(leaf.changed for leaf in term.weights):
                    yield _evidence(call, ending, list(term.weights), term.passes, True, ())

    def _if_nothing_learns(self) -> Iterator[Flatness]:
        run = self._all_zero
        meant = [leaf for leaf in run.weights if _updates_of(leaf) >= _ENOUGH]
        passes = max((leaf.zero_passes for leaf in meant), default=0)
        if run.holds and run.call is not None and passes >= _ENOUGH:
            site, kind, multiplies = run.ending or (run.call, "", False)
            made, backward, decays = Occurrence.at(site), Occurrence.at(run.call), any(leaf.changed for leaf in meant)
            reason = "zero-factor" if multiplies else "all-zero"
            yield Flatness(reason, kind, made, backward, names_of(meant), passes, False, (), decays)

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Flatness]:
        if isinstance(proof, NoSlope):
            made, backward = occurrence_at(source, proof.made), occurrence_at(source, proof.now)
            yield Flatness(
                "flat", f"{OPERATIONS[proof.operation].node}0", made, backward, names_from(proof.weights), 1, False, ()
            )

    def describe(self, evidence: Flatness, source: Workspace) -> Finding:
        from gradwhy.rules.zero_gradient.wording import finding_of

        return finding_of(self.name, evidence, source)


def _updates_of(leaf: Leaf) -> int:
    by_hand = leaf.last_write.step if leaf.last_write else 0
    return max(by_hand, sum(optimizer.updates for optimizer in leaf.optimizers))


def _evidence(
    call: Site,
    ending: DeadEnd,
    leaves: list[Leaf],
    passes: int,
    is_term: bool,
    starts: tuple[tuple[str, Occurrence], ...],
) -> Flatness:
    made, backward = Occurrence.at(ending.site), Occurrence.at(call)
    return Flatness(ending.reason, ending.kind, made, backward, names_of(leaves), passes, is_term, starts)


RULE = ZeroGradient
