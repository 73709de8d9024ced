"""A loss gets probabilities for logits, the reverse, or values that are normalised along the wrong axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.queries import spelling
from gradwhy.queries.calls import FirstTraces
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call, Spread
from gradwhy.trace.events import Event
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.rules.wrong_loss_input.mismatches import Got, Mismatch


class WrongInput(Evidence):
    got: Got
    loss: str
    used: Occurrence
    arguments: tuple[Frame, ...]  # the prediction and the target, where the source shows them
    maker: str
    made: Occurrence | None
    spread: Spread | None
    shape: tuple[int, ...]
    classes: int
    axis: int | None  # of the classes
    normalised: int | None  # the axis of the maker
    autocast: bool

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, adds_gradients=True)


class WrongLossInput(Rule[WrongInput]):
    name = "wrong-loss-input"
    needs = frozenset({Need.LOSS_INPUTS})
    figure = Figure((("made", "used", "the wrong kind of value"),))

    def __init__(self) -> None:
        self._traces = FirstTraces()

    def observe(self, event: Event, run: Queries) -> Observed[WrongInput]:
        if (trace := self._traces.of(event)) is not None:
            from gradwhy.rules.wrong_loss_input.mismatches import mismatches

            yield from (_evidence(one, run.source) for one in mismatches(trace) if _is_the_users(one.loss, one.maker))

    def describe(self, evidence: WrongInput, source: Workspace) -> Finding:
        from gradwhy.rules.wrong_loss_input.wording import finding_of

        return finding_of(self.name, evidence, source)


def _is_the_users(loss: Call, maker: Call | None) -> bool:
    """What one call of a library does from end to end is that library's design."""
    is_inside = maker is not None and "framework" in maker.site.via and maker.site.stack == loss.site.stack
    return bool(loss.site.stack) and not (is_inside and "framework" in loss.site.via)


def _evidence(found: Mismatch, source: Workspace) -> WrongInput:
    loss, maker = found.loss, found.maker if found.maker and found.maker.site.stack else None
    file = source.file(loss.site.frame.file)
    return WrongInput(
        found.got,
        loss.name,
        Occurrence.at(loss.site, frame=spelling.frame_of(source, loss)),
        tuple(map(file.frame_of, spelling.arguments_of_loss(source, loss))),
        maker.name.rstrip("_") if maker else "",
        Occurrence.at(maker.site, frame=spelling.frame_of(source, maker)) if maker else None,
        found.spread,
        found.shape,
        found.classes,
        found.axis,
        maker.axis if maker else None,
        loss.autocast,
    )


RULE = WrongLossInput
