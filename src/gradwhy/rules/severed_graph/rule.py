"""A loss, or a term of one, without a path to the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding, Label
from gradwhy.model.proofs import Exported, GradientsOff, Proof
from gradwhy.model.words import in_step, quoted
from gradwhy.queries.cuts import BlamedCut
from gradwhy.queries.empty_losses import EMPTY_UPDATES
from gradwhy.queries.exports import conversion_at, is_needed_by_a_loss, is_on_the_only_way
from gradwhy.queries.proven import frame_at, occurrence_at
from gradwhy.queries.run import Queries
from gradwhy.queries.spelling import loss_of
from gradwhy.queries.unreached_inputs import cut_before_an_input
from gradwhy.queries.untraced_cuts import cut_of_loss
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.severed_graph.switches import Switch, SwitchedOff, all_frozen, switched_off
from gradwhy.rules.severed_graph.terms import SeveredTerm, severed_terms
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.facts import CutKind
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.recording import Need
from gradwhy.wording.cuts import describe_cut

_TERM_CHECKS = 8  # graphs of different sizes, for each backward call
_SWITCHES: dict[Switch, tuple[str, str]] = {
    "left-off": ("gradients are still switched off", "switches gradients off"),
    "paused": ("gradients are off, as they are while this generator is paused", "stays in force at each `yield`"),
    "around": ("gradients are switched off around it", "nothing computed under this has a graph"),
    "framework": ("gradients are off while the framework runs `{}`", "runs with gradients off"),
    "frozen": ("every parameter that the optimizer holds is frozen", "switches gradients off"),
    "made-frozen": ("no parameter is left to train", "the newest parameters are made here, and they are frozen"),
    "adapter": (
        "the adapter is loaded for inference, and all else is frozen",
        "loads it frozen, unless told otherwise",
    ),
}


class SeveredLoss(Evidence):
    cut: BlamedCut
    needed: Occurrence
    variable: str | None
    shown_by: Literal["no-graph", "unreached", "exported", "silence"]

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.cut.allowed_changes


class Untraced(Evidence):
    """A loss that reaches no parameter, and whose cut was not found."""

    needed: Occurrence
    begins: Occurrence | None
    variable: str | None
    updates: int

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


Severed = SeveredLoss | SeveredTerm | SwitchedOff | Untraced


class SeveredGraph(Rule[Severed]):
    name = "severed-graph"
    needs = frozenset({Need.LINES, Need.CALLS, Need.GRADIENTS})
    explains = frozenset({"no-graph", "unreached", "exported", "hooked"})
    supersedes = frozenset({"starved-parameter"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    updates_needed = EMPTY_UPDATES
    figure = Figure((("cut", "used", "no graph gets through"), ("cut", "needed", "no graph gets through")))

    def __init__(self) -> None:
        self._sizes_checked: dict[Site, set[int]] = {}

    def observe(self, event: Event, run: Queries) -> Observed[Severed]:
        if isinstance(event, Crash) and (evidence := _cause_of(run.source, event)):
            yield evidence
        for site, cut in run.empty_losses:
            yield SeveredLoss(cut, Occurrence.at(site), _loss_variable(run.source, site), "silence")
        for site, begins, updates, frozen in run.untraced_losses:
            if frozen and (switch := all_frozen(run.source, frozen, Occurrence.at(site))):
                yield replace(switch, updates=updates)
                continue
            start = Occurrence.at(begins) if begins else None
            yield Untraced(Occurrence.at(site), start, _loss_variable(run.source, site), updates)
        for outcome in run.outcomes:
            graph, checked = outcome.graph, self._sizes_checked.setdefault(outcome.backward.site, set())
            if graph.trace and graph.size not in checked and len(checked) < _TERM_CHECKS and outcome.trained:
                checked.add(graph.size)
                yield from islice(severed_terms(run.source, graph, outcome.trained), 1)

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Severed]:
        if isinstance(proof, GradientsOff):
            needed, switch = occurrence_at(source, proof.now), frame_at(source, proof.switch)
            how: Switch = "left-off" if isinstance(source.statement_at(switch), ast.Expr) else "around"
            call = None if proof.is_frozen else _call_under(switch, needed)
            yield SwitchedOff("frozen" if proof.is_frozen else how, (switch,), needed, call)
        elif isinstance(proof, Exported) and not proof.is_spent and is_on_the_only_way(source, proof.conversion.node):
            at = occurrence_at(source, proof.conversion)
            kind: CutKind = "detach" if last_name(proof.conversion.node) == "numpy" else "rebuild"
            yield SeveredLoss(BlamedCut(kind, at.frame, True, None, None), at, None, "exported")

    def describe(self, evidence: Severed, source: Workspace) -> Finding:
        needed = evidence.needed
        if isinstance(evidence, SwitchedOff):
            return self._describe_switch(evidence)
        if isinstance(evidence, Untraced):
            return self._describe_untraced(evidence)
        if isinstance(evidence, SeveredTerm):
            finding = describe_cut(
                self.name, evidence.cut, source, f"the term `{evidence.term}`" if evidence.term else "a term"
            )
            finding.labels.append(evidence.used.label("used", "added to the loss as a constant"))
            finding.labels.append(needed.label("needed", "gets no gradient from that term"))
            finding.notes.append("the term changes the value of the loss, but not what is learnt")
        elif evidence.shown_by == "exported":
            finding = describe_cut(self.name, evidence.cut, source, "the loss")
            finding.message = finding.message.replace("` cuts the loss", "` would cut the loss")
            finding.labels[0] = needed.label("cut", "NumPy cannot take the graph along, and a loss needs it")
            finding.notes.append(
                "`.detach()`, which PyTorch advises, would end the error, and leave that term no gradient"
            )
        elif evidence.shown_by == "unreached":
            finding = describe_cut(self.name, evidence.cut, source, "the output", "an input of `grad()`")
            finding.labels.append(needed.label("needed", "found no path to that input"))
        else:
            finding = describe_cut(self.name, evidence.cut, source, quoted(evidence.variable, "the loss"))
            if evidence.shown_by == "silence":
                finding.labels.append(needed.label("needed", "reaches no parameter"))
                finding.notes.append(
                    "the loss was given `requires_grad=True` again, so PyTorch does not complain, but nothing learns"
                )
            else:
                _add_the_error(finding, needed)
        return finding

    def _describe_untraced(self, evidence: Untraced) -> Finding:
        message = f"{quoted(evidence.variable, 'the loss')} has no path to any weight; gradwhy could not find the cut"
        finding = Finding(self.name, "error", message, (evidence.begins or evidence.needed).frame, evidence.variable)
        finding.evidence = {"cut": "unknown", "observed": False, "updates": evidence.updates}
        finding.labels = [
            *labelled(evidence.begins, "cut", "its graph begins here, from values with no history"),
            evidence.needed.label("needed", "reaches no parameter"),
        ]
        finding.notes = [
            f"none of {evidence.updates:,} updates found a gradient",
            "this line is where the fault shows, which need not be where the mistake is",
        ]
        return finding

    def _describe_switch(self, evidence: SwitchedOff) -> Finding:
        reason, text = _SWITCHES[evidence.how]
        reason = reason.format(evidence.switches[0].function)
        finding = Finding(self.name, "error", f"the loss has no graph, because {reason}", evidence.switches[0])
        finding.evidence = {"cut": "switch"}
        finding.labels = [Label("cut", frame, text) for frame in evidence.switches]
        if evidence.call is not None and evidence.call not in (evidence.needed.frame, *evidence.switches):
            finding.labels.append(Label("cut-caller", evidence.call, "called from here, under it"))
        if evidence.updates:
            finding.message = f"the loss has no path to any weight, because {reason}"
            finding.labels.append(evidence.needed.label("needed", "reaches no parameter"))
            finding.notes.append(f"none of {evidence.updates:,} updates found a gradient")
        else:
            _add_the_error(finding, evidence.needed)
        return finding


def _call_under(switch: Frame, needed: Occurrence) -> Frame | None:
    beside = (frame for frame in needed.stack if (frame.file, frame.function) == (switch.file, switch.function))
    return next((frame for frame in beside if frame.line >= switch.line), None)


def _add_the_error(finding: Finding, needed: Occurrence) -> None:
    finding.labels.append(needed.label("needed", f"found no graph to go through{in_step(needed.step)}"))
    finding.notes.append("setting `requires_grad=True` on the loss would end the error, but nothing would learn")


def _cause_of(source: Workspace, crash: Crash) -> SeveredLoss | SwitchedOff | None:
    """Why the loss does not require a gradient, or does not depend on an input of `grad()`."""
    needed = Occurrence.at(crash.site, crash.step)
    if crash.kind == "unreached":
        cut = cut_before_an_input(source, crash)
        return cut and SeveredLoss(cut, needed, None, "unreached")
    if crash.kind == "exported":
        found = conversion_at(source, crash) if is_needed_by_a_loss(source, crash) else None
        kind: CutKind = "detach" if found and last_name(found[1]) == "numpy" else "rebuild"
        return found and SeveredLoss(BlamedCut(kind, found[0].frame_of(found[1]), True), needed, None, "exported")
    if (switch := switched_off(source, crash)) or crash.kind == "hooked":
        return switch
    cut = cut_of_loss(source, crash.site, crash.graph.trace if crash.graph else None, crash.traced_sites)
    return cut and SeveredLoss(cut, needed, _loss_variable(source, crash.site), "no-graph")


def _loss_variable(source: Workspace, site: Site) -> str | None:
    loss = loss_of(source, site)
    return ast.unparse(loss) if isinstance(loss, ast.Name | ast.Attribute) else None


RULE = SeveredGraph
