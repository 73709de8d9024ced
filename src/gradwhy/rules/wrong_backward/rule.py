"""A custom `Function`'s backward is by mistake not the derivative of its forward."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence
from gradwhy.model.findings import Finding, Label
from gradwhy.model.words import number
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Event
from gradwhy.trace.places import Frame
from gradwhy.trace.probes import Misderived
from gradwhy.trace.recording import Need
from gradwhy.wording.operations import percent

# The headline's end, and a note.
_PATTERNS = {
    None: ("is not the derivative of its forward", ""),
    "ignores-incoming": ("ignores the incoming gradient", "it is right only where that is 1"),
    "swapped": ("returns the gradient for `{other}` in the place of `{argument}`", "they go in the forward's order"),
    "transposed": ("returns the gradient for `{argument}` transposed", ""),
    "ignores-factor": ("leaves out the factor `{other}`", "it is right only while that is 1"),
    "extra-component": (
        "is not the derivative of its forward",
        "the excess points in a direction that the forward cancels, as when a mean or a norm is taken for a constant",
    ),
    "no-curvature": (
        "gives a second derivative of zero",
        "what the forward has computed has no graph, so a backward that returns it cannot be differentiated",
    ),
    "curvature": (
        "gives a wrong second derivative",
        "of what the forward saves, only its inputs and outputs have a graph; all else counts as a constant",
    ),
}
_METHODS = {"autograd": "autograd through the forward's own operations", "differences": "finite differences"}


class WrongDerivative(Evidence):
    fault: Misderived

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, adds_gradients=True, keeps_first_loss=True, test="derivatives")


def definition_at(file: SourceFile, first: Frame) -> Function | None:
    """The function whose code begins on a line, which is that of its first decorator."""
    functions = (node for node in file.definitions if isinstance(node, Function))
    return next((one for one in functions if first.line in (part.lineno for part in (one, *one.decorator_list))), None)


def returned_for(file: SourceFile, backward: Function, position: int) -> ast.expr | None:
    """The gradient for an argument, where the backward has one `return`."""
    returns = [one.value for one in file.statements_in(backward) if isinstance(one, ast.Return)]
    if len(returns) != 1 or not isinstance(value := returns[0], ast.Tuple):
        return returns[0] if len(returns) == 1 and position == 0 else None
    is_plain = position < len(value.elts) and not any(
        isinstance(one, ast.Starred) for one in value.elts[: position + 1]
    )
    return value.elts[position] if is_plain else None


def _is_one_formula(file: SourceFile, backward: Function) -> bool:
    """Whether all but its `return` only unpacks what the forward has saved."""
    others = (one for one in file.statements_in(backward) if not isinstance(one, ast.Return))
    return all(isinstance(one, ast.Assign) and isinstance(one.value, ast.Attribute) for one in others)


class WrongBackward(Rule[WrongDerivative]):
    name = "wrong-backward"
    needs = frozenset({Need.DERIVATIVES})
    figure = Figure((("source", "made", "wrong gradient"),))

    def observe(self, event: Event, run: Queries) -> Observed[WrongDerivative]:
        if isinstance(event, Misderived):
            yield WrongDerivative(event)

    def describe(self, evidence: WrongDerivative, source: Workspace) -> Finding:
        fault, file = evidence.fault, source.file(evidence.fault.backward.file)
        backward = definition_at(file, fault.backward)
        returned = backward and returned_for(file, backward, fault.positions[0])
        first = fault.backward._replace(line=backward.lineno) if backward else fault.backward
        shown = file.frame_of(returned) if returned else first
        cause = shown if backward and _is_one_formula(file, backward) else first  # any of its lines may be wrong
        headline, remark = (text.format_map(fault._asdict()) for text in _PATTERNS[fault.pattern])
        finding = Finding(self.name, "error", f"the backward of `{fault.function}` {headline}", cause, fault.argument)
        what = "the gradient" if fault.derived is None else "the derivative of the gradient"
        size = (
            f"{percent(fault.error)} of the true one" if fault.error < 10 else f"{fault.error:,.0f} times the true one"
        )
        finding.labels = [Label("source", shown, f"{what} for `{fault.argument}` is off by {size}")]
        if cause != shown:
            finding.labels.insert(0, Label("source", cause, ""))
        for site, role, text in (
            (fault.call, "made", "it is applied here"),
            (fault.derived, "used", "a later pass goes through this derivative"),
        ):
            if site is not None and site.stack:
                finding.labels.append(Occurrence.at(site).label(role, text))
        if fault.pattern == "ignores-incoming" and fault.incoming is not None:
            remark += f", and here it is {number(fault.incoming)}"
        finding.notes = [
            *filter(None, [remark]),
            f"it was compared with {_METHODS[fault.method]}, on the step's own inputs and incoming gradient;"
            f" in {fault.dtype}, {percent(fault.tolerance)} would pass",
        ]
        finding.evidence = {"input": fault.argument, "error": round(fault.error, 4), "pattern": fault.pattern}
        return finding


RULE = WrongBackward
