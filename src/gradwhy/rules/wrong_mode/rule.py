"""Updates run with dropout or batch norm left in eval mode, or an evaluation runs with them in training mode."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.queries import spelling
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.syntax import is_constant, keyword
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call, Trace
from gradwhy.trace.events import Crash, End, Event, Gap, Graph
from gradwhy.trace.leaves import Optimizer, Update
from gradwhy.trace.modes import Switch
from gradwhy.trace.places import Site, Stack
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.rules.wrong_mode.evaluations import Evaluations

_STEPS = 2  # in a row, after which a mode has stayed
_MOST_LAYERS = 20_000
Reason = Literal["left-in-eval", "argument", "unregistered", "never-switched", "recurrent"]


class WrongLayers(Evidence):
    reason: Reason
    run: Occurrence  # of the first layer; for "recurrent", the backward call
    switch: Occurrence | None = None
    scored: Occurrence | None = None
    dropouts: tuple[float, ...] = ()  # the rate of each
    norms: int = 0
    moved: float | None = None  # the largest change of a running mean
    module: str = ""  # the class that runs the first layer
    function: str = ""  # of torch, that it calls
    was_on: bool = True  # in earlier updates, each of the layers that are off now

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=self.reason == "left-in-eval", may_show_last=True)


@dataclass(eq=False, repr=False)
class _Stay:
    """What has run in eval mode since one `eval()`."""

    has_evaluated: bool = False
    has_scored: bool = False
    steps: set[int] = field(default_factory=set)  # whose updates trained its module


class WrongMode(Rule[WrongLayers]):
    name = "wrong-mode"
    needs = frozenset({Need.MODES})
    explains = frozenset({"eval-mode"})
    figure = Figure((("source", "used", "still holds"),))

    def __init__(self) -> None:
        self._trained: dict[tuple[int, Site], Optimizer | None] = {}  # the layers and sites that were on in an update
        self._runs: list[Call] = []  # with gradients, since the last update
        self._stays: dict[Switch, _Stay] = {}
        self._judged: set[Site] = set()

    def observe(self, event: Event, run: Queries) -> Observed[WrongLayers]:
        if isinstance(event, Graph) and event.trace is not None and event.trace.layers:
            yield from self._after_pass(event.trace, event.backward.accumulates, run.source)
        elif isinstance(event, Update) and event.optimizer is not None and self._runs:
            yield from self._after_update(event)
        elif isinstance(event, Gap):
            self._runs, self._stays, self.is_undecided = [], {}, False
        elif isinstance(event, End) and (trace := run.recording.last_calls()).layers:
            yield from self._after_pass(trace, False, run.source)
        elif isinstance(event, Crash) and (switch := run.recording.switch_of_recurrent_layers()) and switch.site.stack:
            yield WrongLayers(
                "recurrent", Occurrence.at(event.site, event.step), Occurrence.at(switch.site, switch.step)
            )

    def _after_pass(self, trace: Trace, trains: bool, source: Workspace) -> Iterator[WrongLayers]:
        layers = [(call, call.mode) for call in trace.layers if call.mode and call.site.stack]
        if not any(mode.switch or mode.despite or not (call.grad_enabled or call.in_function) for call, mode in layers):
            self._runs += [call for call, _ in layers if trains]
            return
        from gradwhy.rules.wrong_mode.evaluations import Evaluations

        seen, suspects = Evaluations(trace), dict[tuple[object, ...], list[Call]]()
        for call, mode in layers:
            is_trained = seen.trains(call) or (call.in_function and trains)
            self._runs += [call] * (is_trained and trains)
            if mode.switch is not None and not is_trained:
                self._note_evaluation(mode.switch, call, seen)
            elif mode.despite in ("argument", "unregistered") and "framework" not in call.site.via:
                suspects.setdefault((mode.despite, call.site.frame), []).append(call)
            elif (
                mode.is_on
                and mode.despite is None
                and not (call.grad_enabled or call.in_function or call in seen.in_the_loss)
            ):
                suspects.setdefault(("never-switched", call.switch), []).append(call)
        for (reason, _), calls in suspects.items():
            if calls[0].site not in self._judged and (found := self._judge(reason, calls, seen, source)):  # type: ignore[arg-type]
                yield found

    def _note_evaluation(self, switch: Switch, call: Call, seen: Evaluations) -> None:
        stay = self._stays.setdefault(switch, _Stay())
        if not stay.has_evaluated:
            stay.has_evaluated = True
            stay.has_scored = not self._trained and seen.score_of(call) is not None

    def _judge(self, reason: Reason, calls: list[Call], seen: Evaluations, source: Workspace) -> WrongLayers | None:
        first = calls[0]
        if reason == "never-switched":
            trained = {layer for layer, _ in self._trained}
            calls = [call for call in calls if call.mode and call.mode.layer in trained]
            if not calls:
                return None
        self._judged.add(first.site)
        scored = seen.score_of(calls[0])
        if (reason == "never-switched" and (scored is None or "framework" in scored.site.via)) or seen.is_a_draw(
            calls[0]
        ):
            return None
        if reason == "argument" and _insists(source, first):
            return None
        place = Occurrence.at(calls[0].site, frame=spelling.frame_of(source, calls[0]))
        return _evidence(reason, calls, place, scored=Occurrence.at(scored.site) if scored else None)

    def _after_update(self, update: Update) -> Iterator[WrongLayers]:
        runs, self._runs, off = self._runs, [], dict[Switch, list[Call]]()
        if len(self._trained) > _MOST_LAYERS:
            self._trained.clear()
        for call, mode in ((call, call.mode) for call in runs if call.mode):
            if mode.is_on:
                self._trained[mode.layer, call.site] = update.optimizer
            elif mode.switch in self._stays and mode.switch and not mode.switch.leaves.isdisjoint(update.leaves):
                off.setdefault(mode.switch, []).append(call)
        self.is_undecided = False
        for switch, calls in off.items():
            stay = self._stays[switch]
            changed = [
                call
                for call in calls
                if call.mode and self._trained.get((call.mode.layer, call.site)) is update.optimizer
            ]
            from_the_start = stay.has_scored and switch.ends_training_mode and _has_returned(switch.site.stack, update)
            if (changed or from_the_start) and switch.site.stack and "framework" not in switch.site.via:
                stay.steps.add(update.step)
                self.is_undecided |= len(stay.steps) < _STEPS
                if len(stay.steps) == _STEPS:
                    first = (changed or calls)[0]
                    place, switched = (
                        Occurrence.at(first.site, min(stay.steps)),
                        Occurrence.at(switch.site, switch.step),
                    )
                    yield _evidence(
                        "left-in-eval", changed or calls, place, switched, was_on=len(changed) in (0, len(calls))
                    )

    def describe(self, evidence: WrongLayers, source: Workspace) -> Finding:
        from gradwhy.rules.wrong_mode.wording import finding_of

        return finding_of(self.name, evidence, source)


def _has_returned(switch: Stack, update: Update) -> bool:
    """Whether a helper made the switch. In the training's own function, it is how that is meant to run."""
    return [frame.function for frame in switch] != [frame.function for frame in update.site.stack[: len(switch)]]


def _insists(source: Workspace, call: Call) -> bool:
    """A model that says `training=True` in so many words wants its noise."""
    node = spelling.expression_of(source, call)
    given = [keyword(node, "training"), keyword(node, "train"), *node.args[2:]] if isinstance(node, ast.Call) else []
    return any(is_constant(one, True) for one in given)


def _evidence(
    reason: Reason,
    calls: list[Call],
    run: Occurrence,
    switch: Occurrence | None = None,
    scored: Occurrence | None = None,
    was_on: bool = True,
) -> WrongLayers:
    modes = list(
        {(call.mode.layer, call.site.frame, call.name): call.mode for call in reversed(calls) if call.mode}.values()
    )
    dropouts = tuple(mode.rate for mode in modes if mode.kind == "dropout")
    moved = max((mode.moved for mode in modes if mode.moved is not None), default=None)
    module = calls[0].mode.module if calls[0].mode else ""
    return WrongLayers(
        reason, run, switch, scored, dropouts, len(modes) - len(dropouts), moved, module, calls[0].name, was_on
    )


RULE = WrongMode
