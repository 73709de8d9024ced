"""Parameters that get gradients, and that nothing updates."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.queries.idle_parameters import UNTRAINED_STEPS, IdleInPass
from gradwhy.queries.parameters import (
    ParameterNames,
    creation_of,
    grouped,
    making_of,
    making_statement,
    names_of,
    real_optimizer,
)
from gradwhy.queries.prospects import may_be_updated_later
from gradwhy.queries.reuse import occurrence_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event, Review
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need

Reason = Literal["never-stepped", "unregistered", "late", "left-out", "replaced"]
_ORDER = 3  # after the findings on starved and on fixed parameters, which are more specific


class Untrained(Evidence):
    parameters: ParameterNames
    reason: Reason
    cause: Frame
    steps: int
    created: Occurrence | None
    has_optimizer: bool  # there is one that would be expected to hold them
    optimizer: Occurrence | None
    optimizer_name: str | None
    backward: Occurrence
    holds_only_frozen: bool = False  # the optimizer

    @property
    def not_learning(self) -> frozenset[int]:
        return self.parameters.serials

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


class MadeInForward(Evidence):
    created: Occurrence
    steps: int
    backward: Occurrence

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True, changes_values=True)


class UntrainedParameter(Rule[Untrained | MadeInForward]):
    name = "untrained-parameter"
    needs = frozenset({Need.IDLE_PARAMETERS})
    updates_needed, reports_early = UNTRAINED_STEPS, True
    figure = Figure((("created", "optimizer", "never updated"), ("created", "backward", "never updated")))

    def observe(self, event: Event, run: Queries) -> Observed[Untrained | MadeInForward]:
        if not isinstance(event, End | Review):
            return
        for site, steps, backward in run.idle.remade:
            yield MadeInForward(Occurrence.at(site), steps, occurrence_of(backward), order=_ORDER)
        passes = {leaf: idle for idle in run.idle.in_passes for leaf in idle.forgotten}
        for group in grouped(passes, lambda leaf: _why_left_out(run.source, leaf, passes[leaf])[1]):
            found = _untrained(run.source, group, passes[group[0]])
            is_held = bool(group[0].optimizers)
            if isinstance(event, Review) and may_be_updated_later(run.source, is_held, run.idle.optimizers):
                found = replace(found, standing="open")
            yield found

    def describe(self, evidence: Untrained | MadeInForward, source: Workspace) -> Finding:
        if isinstance(evidence, MadeInForward):
            return self._describe_remade(evidence)
        parameters = evidence.parameters
        them = "it" if len(parameters.each) == 1 else "them"
        message = f"{parameters.listing} {parameters.get} gradients, but nothing ever updates {them}"
        finding = Finding(self.name, "warning", message, evidence.cause, parameters.common, evidence.steps)
        holds = f"holds {them}, but its `step()` is never called"
        finding.labels = [
            *labelled(evidence.created, "created", "made here"),
            *labelled(
                evidence.optimizer,
                "optimizer",
                holds if evidence.reason == "never-stepped" else f"does not hold {them}",
            ),
            evidence.backward.label("backward", "computes those gradients"),
        ]
        if evidence.reason == "replaced":
            finding.notes = [f"the optimizer was made before {them}, and its updates find none of these gradients"]
        if evidence.holds_only_frozen:
            finding.notes.append("the optimizer holds only frozen weights, so its updates change nothing")
        finding.evidence = {
            "parameters": list(parameters.each),
            "reason": evidence.reason,
            "optimizer": evidence.optimizer_name,
        }
        return finding

    def _describe_remade(self, evidence: MadeInForward) -> Finding:
        steps = "every step" if evidence.is_static else f"each of {evidence.steps} inspected steps"
        message = "this makes new parameters in every forward pass, so they are never trained"
        finding = Finding(self.name, "warning", message, evidence.created.frame, count=evidence.steps)
        finding.labels = [
            evidence.created.label("created", f"made anew in {steps}"),
            evidence.backward.label("backward", "computes gradients that no update uses"),
        ]
        finding.evidence = {"reason": "remade"}
        return finding


def _untrained(source: Workspace, leaves: list[Leaf], idle: IdleInPass) -> Untrained:
    first, record = leaves[0], idle.forgotten[leaves[0]]
    backward = occurrence_of(record.outcome.backward)
    reason, _ = _why_left_out(source, first, idle)
    optimizer, made = _trainer_of(first, idle), creation_of(source, first)
    by_hand = next((leaf.last_write.site for leaf in idle.trained if leaf.last_write), None)
    holder = optimizer.site if optimizer else by_hand
    blamed = (holder or made if reason in ("never-stepped", "left-out") else made or holder) or backward
    return Untrained(
        names_of(leaves),
        reason,
        blamed.frame,
        record.steps,
        made,
        optimizer is not None,
        making_of(optimizer),
        optimizer.name if optimizer else None,
        backward,
        optimizer is not None and not any(leaf.requires_grad for leaf in optimizer.leaves),
        order=_ORDER,
    )


def _trainer_of(leaf: Leaf, idle: IdleInPass) -> Optimizer | None:
    """The optimizer that would be expected to hold a leaf."""
    if leaf.optimizers:
        return real_optimizer(leaf)
    ranked = sorted(
        (other for other in idle.trained if other.optimizers),
        key=lambda other: (other.network != leaf.network, other.name or ""),
    )
    return real_optimizer(ranked[0]) if ranked else idle.record.passed_over_by


def _why_left_out(source: Workspace, leaf: Leaf, idle: IdleInPass) -> tuple[Reason, object]:
    """Why no update reaches a leaf, and what its fellows in that have in common."""
    optimizer, trained = _trainer_of(leaf, idle), idle.trained
    if leaf.optimizers:
        return "never-stepped", optimizer
    if not trained:
        return "left-out" if optimizer and leaf.serial < optimizer.serial else "replaced", optimizer
    name = leaf.name or ""
    owners = {other.network for other in trained if other.network and other.network != leaf.network}
    if any(name.startswith((f"{owner}.", f"{owner}[")) for owner in owners) or (leaf.is_parameter and not leaf.name):
        return "unregistered", name.rsplit("[", 1)[0] if "[" in name and leaf.network else making_statement(
            source, leaf
        )
    if optimizer is None or optimizer.site is None or (leaf.site is not None and "module" in leaf.site.via):
        return "late", making_statement(source, leaf)
    return "left-out", optimizer


RULE = UntrainedParameter
