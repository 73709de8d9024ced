"""A loss, or a term of one, without a path to the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from gradwhy.analysis.cuts import BlamedCut, blame, likeliest, loss_of, suspects_of
from gradwhy.analysis.run import Analyses
from gradwhy.analysis.wording.cuts import describe_cut
from gradwhy.model.events import Crash, Event
from gradwhy.model.evidence import Aftermath, Evidence, Figure, Occurrence, Remit
from gradwhy.model.findings import Finding, Label
from gradwhy.model.inspections import Need, ReadHistory
from gradwhy.model.places import Frame, Site
from gradwhy.model.words import in_step, quoted
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.severed_graph.terms import SeveredTerm, constant_terms, severed_term
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.resolver import stores_in
from gradwhy.source.syntax import is_constant, last_name
from gradwhy.source.torch_syntax import switches_grad_off
from gradwhy.source.workspace import Workspace

_TERM_CHECKS = 8  # graphs of different sizes, for each backward call


class SeveredLoss(Evidence):
    cut: BlamedCut
    needed: Occurrence
    variable: str | None
    shown_by: Literal["no-graph", "unused-input", "silence"]

    @property
    def remit(self) -> Remit:
        return self.cut.remit


class SwitchedOff(Evidence):
    """Nothing can have a graph."""

    switches: tuple[Frame, ...]
    by_freezing: bool  # every parameter; else grad mode was left off
    needed: Occurrence

    @property
    def remit(self) -> Remit:
        return Remit(adds_gradients=True)


Severed = SeveredLoss | SeveredTerm | SwitchedOff


class SeveredGraph(Rule[Severed]):
    name = "severed-graph"
    needs = frozenset({Need.LINES, Need.CUTS, Need.GRADIENTS})
    explains = frozenset({"no-graph", "unused-input"})
    supersedes = frozenset({"starved-parameter"})
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("cut", "used", "no graph gets through"), ("cut", "needed", "no graph gets through")))

    def __init__(self) -> None:
        self._sizes_checked: dict[Site, set[int]] = {}

    def observe(self, event: Event, run: Analyses) -> Observed[Severed]:
        if isinstance(event, Crash) and (evidence := _cause_of(run.source, event)):
            yield evidence
        for site, cut in run.empty_losses:
            yield SeveredLoss(cut, Occurrence.at(site), _loss_variable(run.source, site), "silence")
        for outcome in run.outcomes:
            graph, checked = outcome.graph, self._sizes_checked.setdefault(outcome.backward.site, set())
            if graph.size not in checked and len(checked) < _TERM_CHECKS and (trained := outcome.trained):
                checked.add(graph.size)
                if constant_terms(graph):
                    history = yield from ReadHistory()
                    yield from severed_term(run.source, graph, trained, history.cuts)

    def describe(self, evidence: Severed, source: Workspace) -> Finding:
        needed = evidence.needed
        if isinstance(evidence, SwitchedOff):
            return self._describe_switch(evidence)
        if isinstance(evidence, SeveredTerm):
            finding = describe_cut(self.name, evidence.cut, source, f"the term `{evidence.term}`")
            finding.labels.append(evidence.used.label("used", "added to the loss as a constant"))
            finding.labels.append(needed.label("needed", "gets no gradient from that term"))
            finding.notes.append("the term changes the value of the loss, but not what is learnt")
        elif evidence.shown_by == "unused-input":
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

    def _describe_switch(self, evidence: SwitchedOff) -> Finding:
        frozen = "every parameter that the optimizer holds is frozen"
        message = (
            f"the loss has no graph, because {frozen if evidence.by_freezing else 'gradients are still switched off'}"
        )
        finding = Finding(self.name, "error", message, evidence.switches[0], evidence={"cut": "switch"})
        finding.labels = [Label("cut", frame, "switches gradients off") for frame in evidence.switches]
        _add_the_error(finding, evidence.needed)
        return finding


def _add_the_error(finding: Finding, needed: Occurrence) -> None:
    finding.labels.append(needed.label("needed", f"found no graph to go through{in_step(needed.step)}"))
    finding.notes.append("setting `requires_grad=True` on the loss would end the error, but nothing would learn")


def _cause_of(source: Workspace, crash: Crash) -> SeveredLoss | SwitchedOff | None:
    """Why the loss does not require a gradient, or does not depend on an input of `grad()`."""
    needed = Occurrence.at(crash.site, crash.step)
    if crash.kind == "no-graph" and (switches := list(islice(_switches(source, crash), 3))):
        return SwitchedOff(tuple(frame for frame, _ in switches), switches[0][1], needed)
    cuts = [cut for cut in crash.history.cuts if cut.times or cut.leaves]
    suspects = suspects_of(source, crash.site, cuts)
    if crash.kind == "unused-input":
        suspect = next((s for s in suspects if s.observed or s.kind == "no_grad"), None)
        return suspect and SeveredLoss(blame(suspect, cuts), needed, None, "unused-input")
    suspect = likeliest(suspects, crash.in_window)
    return suspect and SeveredLoss(
        blame(suspect, cuts, suspects), needed, _loss_variable(source, crash.site), "no-graph"
    )


def _loss_variable(source: Workspace, site: Site) -> str | None:
    loss = loss_of(source, site)
    return ast.unparse(loss) if isinstance(loss, ast.Name | ast.Attribute) else None


def _switches(source: Workspace, crash: Crash) -> Iterator[tuple[Frame, bool]]:
    """The statements that may have left everything without a graph, each with whether it freezes parameters."""
    for file in source.files:
        for statement in file.statements:
            if crash.all_frozen and _freezes(file, statement):
                yield file.frame_of(statement), True
            elif not crash.grad_enabled and isinstance(statement, ast.Expr) and switches_grad_off(statement.value):
                yield file.frame_of(statement), False


def _freezes(file: SourceFile, statement: ast.stmt) -> bool:
    if any(
        last_name(s.target) == "requires_grad" and not is_constant(s.value, True) for s in stores_in(file, statement)
    ):
        return True
    calls = (node for node in own_expressions(statement) if isinstance(node, ast.Call))
    return any(
        last_name(call) == "requires_grad_" and call.args and not is_constant(call.args[0], True) for call in calls
    )


RULE = SeveredGraph
