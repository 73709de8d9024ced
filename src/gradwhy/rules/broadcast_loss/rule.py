"""Two tensors with a value for each sample are broadcast into all pairs, on the way to the loss."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.operations.losses import spoken
from gradwhy.queries import spelling
from gradwhy.queries.calls import FirstTraces
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call
from gradwhy.trace.events import Event
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need

if TYPE_CHECKING:
    from gradwhy.rules.broadcast_loss.pairs import AllPairs

_MOST_PLACES = 6


class Broadcast(Evidence):
    made: Occurrence
    widened: Occurrence | None  # where the operand with more axes is computed
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # the one with more axes first
    operands: tuple[Frame, Frame] | None  # in the same order
    result: tuple[int, ...]
    loss: str | None  # torch's function that broadcasts them
    keeps_axis: bool
    others: tuple[Broadcast, ...] = ()  # in the same loss

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True)


class BroadcastLoss(Rule[Broadcast]):
    name = "broadcast-loss"
    needs = frozenset({Need.SHAPES})
    figure = Figure((("source", "made", "has an axis more"),))

    def __init__(self) -> None:
        self._traces = FirstTraces()

    def observe(self, event: Event, run: Queries) -> Observed[Broadcast]:
        if (trace := self._traces.of(event)) is None:
            return
        from gradwhy.rules.broadcast_loss.pairs import all_pairs

        by_place = {one.call.site.frame: one for one in all_pairs(trace) if one.call.site.stack}
        if found := [_evidence(pairs, run.source) for pairs in islice(by_place.values(), _MOST_PLACES)]:
            yield replace(found[0], others=tuple(found[1:]))  # as a rule, one tensor's shape is the cause of all

    def describe(self, evidence: Broadcast, source: Workspace) -> Finding:
        (wide, narrow), samples = map(list, evidence.shapes), evidence.result[0]
        nodes = [source.file(frame.file).node_at(frame) for frame in evidence.operands or ()]
        names = [f"`{brief(node, 32)}`" for node in nodes if node is not None]
        actor = f"`{evidence.loss}`" if evidence.loss else "the loss"
        message = (
            f"{actor} pairs every sample with every other: {wide} and {narrow} broadcast to {list(evidence.result)}"
        )
        finding = Finding(self.name, "error", message, evidence.made.frame)
        finding.variable = next((ast.unparse(node) for node in nodes[:1] if isinstance(node, ast.Name)), None)
        label = (
            f"{names[0]} has shape {wide}, and {names[1]} {narrow}" if len(names) == 2 else f"gets {wide} and {narrow}"
        )
        finding.labels = [
            evidence.made.label("made", label),
            *labelled(evidence.widened, "source", f"gives the shape {wide}"),
            *(other.made.label("used", "the same happens here") for other in evidence.others),
        ]
        finding.notes = [
            f"the loss goes over {samples**2:,} pairs of samples, of which {samples:,} belong together",
            "so each prediction is judged by the whole batch, and not by its own sample",
        ]
        finding.evidence = {"shapes": [wide, narrow], "result": list(evidence.result), "pairs": samples**2}
        return finding


def _evidence(pairs: AllPairs, source: Workspace) -> Broadcast:
    call, origin, operands = pairs.call, pairs.wide.call, _operands(source, pairs.call)
    made = Occurrence.at(call.site, frame=spelling.frame_of(source, call))
    is_elsewhere = origin is not None and origin.site.stack and origin.site.frame[:2] != made.frame[:2]
    return Broadcast(
        made,
        Occurrence.at(origin.site) if origin and is_elsewhere else None,
        (tuple(pairs.wide.shape or ()), tuple(pairs.narrow.shape or ())),
        (operands[call.inputs.index(pairs.wide)], operands[call.inputs.index(pairs.narrow)]) if operands else None,
        pairs.shape,
        spoken(pairs.loss.name) if pairs.loss and call.name == "broadcast_tensors" else None,
        pairs.keeps_axis,
    )


def _operands(source: Workspace, call: Call) -> list[Frame]:
    """How the source spells the call's two tensors, if it does."""
    nodes: list[ast.expr] = []
    if call.site.library is None:
        nodes = spelling.operands_of(source, call)
    elif call.name == "broadcast_tensors":
        nodes = spelling.arguments_of_loss(source, call)
    file = source.file(call.site.frame.file)
    return [file.frame_of(node) for node in nodes] if len(nodes) == len(call.inputs) == 2 else []


RULE = BroadcastLoss
