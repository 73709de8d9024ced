"""An update that changes weights which a graph of the same round still needs."""

from __future__ import annotations

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, Role, labelled
from gradwhy.model.findings import Finding, Label
from gradwhy.model.words import in_step, line_of
from gradwhy.queries.crossing import Kind
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.reuse import occurrence_of, position_of
from gradwhy.queries.roles import role_of, trained_by
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.stacks import divergence, outside_models
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.recording import Need
from gradwhy.wording.reuse import RECALLED


class EarlyUpdate(Evidence):
    update: Occurrence
    by_optimizer: bool
    parameters: ParameterNames
    saved: Occurrence | None  # the forward pass
    used: Occurrence | None
    entered: Occurrence | None  # an earlier pass that retained the graph
    needed: Occurrence
    holder: str | None
    silent: bool  # PyTorch raised nothing
    recalled: bool
    role: Role  # of the forward pass that saved them, in the loss at fault
    is_training: bool  # the update uses gradients, unlike a clamp or an average

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(self.needed.stack, may_be_constant=self.role.is_compared)


class StepBeforeBackward(Rule[EarlyUpdate]):
    name = "step-before-backward"
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("update", "saved", "overwrites saved weights"),))

    def observe(self, event: Event, run: Queries) -> Observed[EarlyUpdate]:
        for crossing in run.crossings_of(Kind.UPDATED):
            (earlier, update, _), now = crossing.spoiled, crossing.graph.backward
            assert update is not None
            changed = [item for node in crossing.graph.nodes for item in node.overwritten if item.leaf]
            leaves = {item.leaf for item in changed if item.leaf}
            graph = crossing.graph
            savers = [node for node in graph.nodes if any(item.leaf for item in node.overwritten)]
            saver, user, saved = crossing.culprit, crossing.user, None
            if saver.site and saver.site.stack:
                forward = outside_models(saver.site.stack, divergence(saver.site.stack, update.site.stack))
                saved = Occurrence.at(saver.site, saver.step, forward)
            yield EarlyUpdate(
                occurrence_of(update),
                update.optimizer is not None,
                names_of(leaves & update.leaves or leaves),
                saved,
                Occurrence.at(user.site, now.step) if user and user.site else None,
                earlier and occurrence_of(earlier),
                occurrence_of(now),
                crossing.variable,
                all(item.silently for item in changed),
                saver.recalled,
                role_of(savers, graph.roots, trained_by(now, graph.leaves, crossing.history)),
                update.optimizer is not None or any(leaf.gradient_reads and not leaf.stepped for leaf in leaves),
                **position_of(crossing, run.crossings),
            )

    def describe(self, evidence: EarlyUpdate, source: Workspace) -> Finding:
        update, saved, parameters = evidence.update, evidence.saved, evidence.parameters
        cause = update.frame
        finding = Finding(self.name, "error", _message(parameters.listing), cause, parameters.common)
        finding.labels = [
            *labelled(saved, "saved", "this forward pass saved the weights"),
            *labelled(evidence.used, "used", "its result enters the loss here"),
            *labelled(evidence.entered, "entered", "kept that graph"),
            update.label("update", f"overwrote them{in_step(update.step)}"),
            *_caller_of(update, evidence.needed),
            evidence.needed.label("needed", "needed the old values"),
        ]
        if evidence.entered:
            where = line_of(evidence.entered.frame, cause)
            finding.notes.append(f"retain_graph=True on {where} keeps the graph, but not the weights that it saved")
        finding.notes += [RECALLED] * evidence.recalled
        if evidence.silent:
            how = (
                "this optimizer's update (a fused one, for instance)"
                if evidence.by_optimizer
                else "a write through `.data`"
            )
            finding.notes.append(f"PyTorch does not notice {how}, so it computed wrong gradients without an error")
        finding.evidence = {"parameters": list(parameters.each), "silent": evidence.silent}
        if evidence.holder:
            finding.evidence["holder"] = evidence.holder
        return finding


def _caller_of(update: Occurrence, backward: Occurrence) -> list[Label]:
    depth = divergence(update.stack, backward.stack)
    if depth >= len(update.stack) - 1:
        return []
    return [Label("update-caller", update.stack[depth], "the update is called from here", None, update.stack)]


def _message(weights: str) -> str:
    return f"this update changes {weights} before a backward pass that needs the old values"


RULE = StepBeforeBackward
