"""The analyses of one run. They see each event before the rules do, and hold what it has made certain."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gradwhy.queries.clips import Clips, MissedClip
from gradwhy.queries.crossing import Consequence, Crossing, Kind
from gradwhy.queries.crossings import crossings_of_crash
from gradwhy.queries.empty_losses import EmptyLoss, EmptyLosses, UntracedLoss
from gradwhy.queries.gradient_fates import GradientFates, Outcome, Use
from gradwhy.queries.idle_parameters import Idle, IdleParameters
from gradwhy.queries.silent_crossings import SilentCrossings
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Cleared, Crash, End, Event, Gap, Graph, OfOneGradient, Read, Review, Rewritten
from gradwhy.trace.leaves import Update
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need, Recording

_IMPLIED = {
    Need.CALLS: {Need.LINES},
    Need.EVERY_CALL: {Need.LINES, Need.CALLS},
    Need.GRADIENTS: {Need.LINES, Need.CALLS},
    Need.SHAPES: {Need.LINES, Need.CALLS},
    Need.LOSS_INPUTS: {Need.LINES, Need.CALLS},
    Need.MODES: {Need.LINES, Need.CALLS},
    Need.CLIPS: {Need.LINES, Need.CALLS, Need.GRADIENTS},
    Need.COPIES: {Need.LINES, Need.CALLS, Need.WRITES},
    Need.CHECKPOINTS: {Need.LINES, Need.CALLS},
    Need.REPLICAS: {Need.LINES, Need.CALLS, Need.GRADIENTS},
    Need.SAMPLES: {Need.LINES, Need.CALLS},
    Need.FUTURE: {Need.LINES, Need.CALLS},
    Need.DERIVATIVES: {Need.LINES, Need.CALLS},
    Need.CROSSINGS: {Need.LINES},
    Need.IDLE_PARAMETERS: {Need.LINES, Need.CALLS, Need.GRADIENTS},
}


_NONE_IDLE = Idle()


def with_implied(needs: Collection[Need]) -> frozenset[Need]:
    """These needs, and those of the analyses among them."""
    return frozenset(needs).union(*(_IMPLIED.get(need, ()) for need in needs))


class Queries:
    """Each list speaks of the present event only, and stays empty unless a rule has the need named beside it."""

    def __init__(self, source: Workspace, recording: Recording, needs: frozenset[Need]) -> None:
        self.source, self.recording, self._needs = source, recording, needs
        self._fates, self._clips = GradientFates(), Clips()
        self._silent_crossings, self._empty_losses = SilentCrossings(source, recording), EmptyLosses(source, recording)
        self._idle_parameters = IdleParameters(source, recording, self._fates)
        self._forget()

    def _forget(self) -> None:
        self.crossings: Sequence[Crossing] = ()  # CROSSINGS, or any crash
        self.outcomes: Sequence[Outcome] = ()  # GRADIENTS: what became of the gradients of passes two steps ago
        self.uses: Sequence[Use] = ()  # GRADIENTS: what the updates of then found
        self.empty_losses: Sequence[EmptyLoss] = ()  # GRADIENTS
        self.untraced_losses: Sequence[UntracedLoss] = ()  # the same, at the end
        self.missed_clips: Sequence[MissedClip] = ()  # CLIPS, at an update
        self.idle = _NONE_IDLE  # IDLE_PARAMETERS, at the end and in a review

    @property
    def is_undecided(self) -> bool:
        return any(part.is_undecided for part in (self._silent_crossings, self._empty_losses, self._idle_parameters))

    def follow(self, event: OfOneGradient) -> None:
        """Note what happened to single gradients. Such events come by the thousand, so rules get only the outcome."""
        if Need.CLIPS in self._needs:
            self._clips.follow(event)
        if Need.GRADIENTS in self._needs and isinstance(event, Rewritten | Cleared | Read):
            self._fates.add(event)

    def observe(self, event: Event) -> None:
        self._forget()
        if isinstance(event, Graph):
            self._after_pass(event)
        elif isinstance(event, Update):
            if Need.GRADIENTS in self._needs:
                self._fates.add_update(event)
            self.missed_clips = self._clips.judge(event)
        elif isinstance(event, Gap):
            self._fates.pause()
            self._clips.pause()
            self._silent_crossings.pause()
        elif isinstance(event, Crash):
            self.crossings = () if event.trouble else crossings_of_crash(self.source, event)
        elif isinstance(event, End):
            if event.completed:
                self._settle(None)
            if event.saw_all:
                self.untraced_losses = self._empty_losses.conclude()
            if event.saw_all and Need.IDLE_PARAMETERS in self._needs:
                self.idle = self._idle()
        elif isinstance(event, Review) and Need.IDLE_PARAMETERS in self._needs:
            self.idle = self._idle()

    def _idle(self) -> Idle:
        return self._idle_parameters.conclude(self._empty_losses.unfed | self._fates.emptied)

    def _after_pass(self, graph: Graph) -> None:
        self._clips.add_pass(graph)
        if Need.GRADIENTS in self._needs:
            self._fates.add_pass(graph)
        if Need.IDLE_PARAMETERS in self._needs:
            self._idle_parameters.observe(graph)
        if Need.CROSSINGS in self._needs:
            self.crossings = self._silent_crossings.observe(graph)
        self._settle(graph.backward.step)

    def _settle(self, step: int | None) -> None:
        self.outcomes, self.uses = self._fates.settled(step)
        if Need.GRADIENTS in self._needs:
            self.empty_losses = self._empty_losses.judge(self.outcomes)

    def has_clipped(self, site: Site) -> bool:
        """Whether an update was seen to use what this call has clipped."""
        return site.stack in self._clips.effective

    def crossings_of(self, *kinds: Kind, growing: bool = False) -> list[Crossing]:
        """The present crossings of these kinds, whose graphs do or do not grow."""
        return [c for c in self.crossings if c.kind in kinds and (c.consequence is Consequence.GROWS) == growing]
