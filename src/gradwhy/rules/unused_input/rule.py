"""A `grad()` call that asks about a tensor which its output was not computed from, or which needs no gradient."""

from __future__ import annotations

from typing import Literal

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import in_step, quoted
from gradwhy.queries import graphs
from gradwhy.queries.offenders import computing_of
from gradwhy.queries.parameters import ParameterNames, creation_of, names_of
from gradwhy.queries.run import Queries
from gradwhy.queries.unreached_inputs import cut_before_an_input, inputs_of, spelling_of
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.facts import Offender
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need

Reason = Literal["needs-none", "branches-off", "computed", "apart"]


class UnusedInputs(Evidence):
    call: Occurrence
    reason: Reason
    name: str | None
    spelled: Frame | None  # where the call names the first of them
    position: int
    count: int  # of all inputs
    parameters: ParameterNames  # those of them that are
    made: Occurrence | None
    output: Occurrence | None

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


class UnusedInput(Rule[UnusedInputs]):
    name = "unused-input"
    needs = frozenset({Need.LINES, Need.CALLS})
    explains = frozenset({"unreached"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("made", "needed", "no path from the output"), ("created", "needed", "no path from the output")))

    def observe(self, event: Event, run: Queries) -> Observed[UnusedInputs]:
        if isinstance(event, Crash) and event.offenders and not cut_before_an_input(run.source, event):
            yield _unused(run.source, event)

    def describe(self, evidence: UnusedInputs, source: Workspace) -> Finding:
        several = len(evidence.parameters.each) > 1
        name = evidence.parameters.listing or quoted(evidence.name, f"input {evidence.position}")
        message, made = {
            "needs-none": (f"{name}, which {'require' if several else 'requires'} no gradient", "made here"),
            "branches-off": (
                f"{name}, a new tensor that the output was not computed from",
                "a new tensor is made here",
            ),
            "computed": (f"{name}, to which the output has no path", "computed here"),
            "apart": (f"{name}, to which the output has no path", "made here"),
        }[evidence.reason]
        call = evidence.call._replace(frame=evidence.spelled or evidence.call.frame)
        variable = evidence.parameters.common or evidence.name
        finding = Finding(self.name, "error", f"`grad()` is asked about {message}", call.frame, variable)
        finding.labels = [
            *labelled(evidence.made, "created" if evidence.parameters.each else "made", made),
            *labelled(evidence.output, "source", "the output is computed here"),
            call.label("needed", f"asked about{in_step(call.step)}"),
        ]
        if evidence.reason == "branches-off":
            finding.notes.append("`allow_unused=True` would end the error, and give None in place of the gradient")
        finding.evidence = {"reason": evidence.reason, "input": evidence.position}
        if evidence.parameters.each:
            finding.evidence["parameters"] = list(evidence.parameters.each)
        return finding


def _unused(source: Workspace, crash: Crash) -> UnusedInputs:
    # PyTorch looks for inputs that require no gradient before it looks for paths.
    offenders = [one for one in crash.offenders if not one.requires_grad] or list(crash.offenders)
    first, file = offenders[0], source.file(crash.site.frame.file)
    spelled = spelling_of(inputs_of(source, crash.site), first, len(crash.inputs))
    parameters = [one.leaf for one in offenders if one.leaf and one.leaf.is_parameter]
    return UnusedInputs(
        Occurrence.at(crash.site, crash.step),
        _reason(crash, first),
        brief(spelled, 40) if spelled else getattr(first.leaf, "name", None),
        file.frame_of(spelled) if spelled else None,
        first.position,
        len(crash.inputs),
        names_of(parameters),
        creation_of(source, parameters[0]) if parameters else computing_of(first.node),
        computing_of(crash.graph.roots[0]) if crash.graph and crash.graph.roots else None,
    )


def _reason(crash: Crash, offender: Offender) -> Reason:
    if not offender.requires_grad:
        return "needs-none"
    reached = graphs.below(crash.graph.roots if crash.graph else ())
    node = offender.node
    while node is not None and node not in reached:
        operands = [child for child in node.inputs if child]
        node = operands[0] if len(operands) == 1 else None
    is_newer = offender.node is not None and all(offender.node.sequence > other.sequence for other in reached)
    return "branches-off" if node is not None or is_newer else "computed" if offender.node else "apart"


RULE = UnusedInput
