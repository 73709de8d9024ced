"""The output for one sample depends on the input of another, by mistake."""

from __future__ import annotations

from math import isfinite

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.words import line_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.places import Frame
from gradwhy.trace.probes import Batch, Mixed
from gradwhy.trace.recording import Need
from gradwhy.wording.operations import actor_of, occurrence_of, percent

# The headline, and the label of the call.
_WORDS = {
    "reshape": (
        "{actor} mixes the samples of a batch: it turns {given} into {made} and moves no value",
        "the {size} samples were on axis {axis}, and now lie across several",
    ),
    "order": (
        "{actor} puts the outputs in another order than their targets: it turns {given} into {made}",
        "the {size} samples are on axis {axis} here",
    ),
    "index": (
        "this index leaves the outputs in another order than their targets",
        "is the last call that moves the {size} samples",
    ),
    "repeat": (
        "{actor} pairs rows with those of other samples: it turns {given} into {made}",
        "its copies come in another order than the rows that they meet",
    ),
    "sequence": (
        "{actor} takes the {size} samples of a batch for the steps of a sequence",
        "gets {given}, with the samples on axis {axis}",
    ),
    "softmax": (
        "{actor} normalises over the {size} samples of a batch",
        "gets {given}, with the samples on axis {axis}",
    ),
    "mean": (
        "{actor} averages over all {size} samples of a batch, and each output depends on that",
        "gets {given}, and gives one number",
    ),
    "norm": (
        "{actor} takes a norm over the {size} samples of a batch",
        "gets {given}, with the samples on axis {axis}",
    ),
    "state": (
        "the state that one batch leaves is handed to the next, whose samples are others",
        "keeps a row of {given} for each sample of the batch before",
    ),
}
_SOURCES = {
    "loader": "as the `DataLoader` gave it",
    "index": "which an index has drawn",
    "pooling": "which has a row for each packed graph",
    "shift": "whose other axis is the one that the targets are shifted along",
    "targets": "which has an entry for each target",
}


class Mixing(Evidence):
    made: Occurrence
    mixed: Mixed

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, test="samples")


class MixedSamples(Rule[Mixing]):
    name = "mixed-samples"
    needs = frozenset({Need.SAMPLES})
    figure = Figure((("made", "used", "rows of other samples"),))

    def observe(self, event: Event, run: Queries) -> Observed[Mixing]:
        if isinstance(event, Mixed) and event.operation.site.stack:
            yield Mixing(occurrence_of(event.operation, run.source), event)

    def describe(self, evidence: Mixing, source: Workspace) -> Finding:
        mixed, cause = evidence.mixed, evidence.made.frame
        operation, batch = mixed.operation, mixed.batch
        shapes = {"given": list(operation.given), "made": list(operation.made)}
        words = shapes | {"actor": actor_of(operation, source), "size": batch.size, "axis": mixed.axis}
        message, label = (text.format_map(words) for text in _WORDS[mixed.kind])
        finding = Finding(self.name, "warning" if mixed.kind in ("mean", "norm") else "error", message, cause)
        finding.labels = [evidence.made.label("made", label)]
        others = [
            (operation.layer, "source", "the layer is made here"),
            (mixed.meeting, "used", "combines values of different samples"),
            (
                mixed.loss if mixed.kind in ("order", "index") else None,
                "used",
                "holds them against other samples' targets",
            ),
        ]
        for site, role, text in others:
            if site is not None and site.stack and site.frame[:2] != cause[:2]:
                finding.labels.append(Occurrence.at(site).label(role, text))
        finding.notes = [_measured(mixed), _origin(batch, cause, mixed.kind == "state")]
        if operation.site.library is not None and "framework" in operation.site.via:
            finding.notes.append(f"the call is at {line_of(operation.site.library, cause)}")
        finding.dependence = mixed.dependence
        finding.evidence = {"kind": mixed.kind, "shapes": list(shapes.values()), "axis": mixed.axis}
        return finding


def _measured(mixed: Mixed) -> str:
    if mixed.kind == "state":
        return f"in a replay, altering rows of the state moved the outputs in those rows by {percent(mixed.share)}"
    amount = f" {percent(mixed.share)} as far as their own" if isfinite(mixed.share) else ", and not their own"
    return f"in a replay, altering half of the samples moved the outputs for the others{amount}"


def _origin(batch: Batch, cause: Frame, is_drawn: bool) -> str:
    where = f" from {line_of(batch.site.frame, cause)}" if batch.site is not None and batch.site.stack else ""
    if is_drawn:
        return f"the batches{where} are drawn at random, so none continues the one before"
    return f"the samples are on axis {batch.axis} of the input {list(batch.shape)}{where}, {_SOURCES[batch.source]}"


RULE = MixedSamples
