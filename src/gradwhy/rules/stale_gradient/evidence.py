"""The three ways in which an update gets the wrong gradients, and the story of each."""

from __future__ import annotations

from dataclasses import KW_ONLY

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import in_step, plural
from gradwhy.queries.parameters import NO_PARAMETERS, ParameterNames

NAME = "stale-gradient"


class _Recurring(Evidence):
    _: KW_ONLY
    parameters: ParameterNames = NO_PARAMETERS
    optimizer_name: str | None = None
    count: int = 0


class Reused(_Recurring):
    backward: Occurrence  # the first pass after the earlier update
    update: Occurrence
    earlier_update: Occurrence
    earlier_step: int | None  # in which the old gradients were computed
    by_hand: bool
    kind = "reused"


class Leaked(_Recurring):
    backward: Occurrence  # of this optimizer's own loss
    update: Occurrence
    leak: Occurrence  # the pass of another optimizer's loss
    leak_is_first: bool
    kind = "leaked"

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(leak=self.leak.stack)


class ClearedUnused(_Recurring):
    backward: Occurrence
    cleared: Occurrence
    update: Occurrence | None
    passes_a_step: int | None = None  # that are dropped, where the update does find others

    @property
    def kind(self) -> str:
        return "cleared" if self.passes_a_step is None else "dropped"

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


Stale = Reused | Leaked | ClearedUnused


def story_of(evidence: Stale) -> Finding:
    if isinstance(evidence, ClearedUnused):
        return _cleared(evidence)
    return _reused(evidence) if isinstance(evidence, Reused) else _leaked(evidence)


def _reused(evidence: Reused) -> Finding:
    update, before = evidence.update, evidence.earlier_update
    old = "earlier steps" if evidence.earlier_step is None else f"step {evidence.earlier_step}"
    message = f"this update uses gradients of {evidence.parameters.listing} that an earlier update has already used"
    finding = Finding(NAME, "error", message, update.frame)
    finding.labels = [
        evidence.backward.label("backward", "adds to the gradients that are still there"),
        *labelled(before if before.frame != update.frame else None, "earlier-update", "used them first"),
        update.label("update", f"uses those of {old} again{in_step(update.step)}"),
    ]
    finding.notes = ["`backward()` adds to `.grad`, and nothing cleared it between the two updates"]
    if not evidence.by_hand:
        finding.evidence["optimizer"] = evidence.optimizer_name
    return finding


def _leaked(evidence: Leaked) -> Finding:
    update, leak = evidence.update, evidence.leak
    message = f"this update mixes another optimizer's loss into the gradients of {evidence.parameters.listing}"
    finding = Finding(NAME, "warning", message, update.frame, evidence={"optimizer": evidence.optimizer_name})
    finding.labels = [
        leak.label("leak", "trains another network, but leaves gradients in this one too"),
        evidence.backward.label("backward", "this network's own loss"),
        update.label("update", "uses the sum of both"),
    ]
    return finding


def _cleared(evidence: ClearedUnused) -> Finding:
    cleared, update = evidence.cleared, evidence.update
    if evidence.passes_a_step is None:
        message = f"this clears the gradients of {evidence.parameters.listing} before the update can use them"
        finding, finds = Finding(NAME, "error", message, cleared.frame), "finds nothing to learn from"
    else:
        passes = plural(evidence.passes_a_step, "backward pass", "backward passes")
        message = f"in every step, this clears the gradients of {passes} that no update has seen"
        finding, finds = Finding(NAME, "warning", message, cleared.frame), "sees only what comes after"
    finding.labels = [evidence.backward.label("backward", "computes them"), cleared.label("cleared", "clears them")]
    if update is not None:
        finding.labels.append(update.label("update", finds))
    return finding
