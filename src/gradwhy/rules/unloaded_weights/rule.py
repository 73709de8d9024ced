"""A checkpoint is read to start from, and nearly none of it is in the model when that is used."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import amounts
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.files import own_expressions
from gradwhy.source.stacks import call_at, divergence
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import End, Event
from gradwhy.trace.procedure import Unloaded
from gradwhy.trace.recording import Need

_WORDS = {  # the message, and the label of the cause
    "keys": ("the keys of the checkpoint do not match those of the model", "passes them over without an error"),
    "unapplied": ("the checkpoint is read, but its weights are not put into the model", "loads none of them"),
    "dropped": ("the checkpoint is loaded into a model that is then dropped", "its model is never used"),
    "wiped": ("the loaded weights are initialised again before they are used", "overwrites them"),
}


class LostCheckpoint(Evidence):
    reason: str
    read: Occurrence
    cause: Occurrence
    arrived: int
    total: int
    parameters: ParameterNames
    keys: tuple[str, str] | None
    backward: Occurrence | None

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True, may_show_last=True)


class UnloadedWeights(Rule[LostCheckpoint]):
    name = "unloaded-weights"
    needs = frozenset({Need.CHECKPOINTS})
    figure = Figure((("source", "written", "is lost"), ("source", "backward", "does not arrive")))

    def __init__(self) -> None:
        self._doubtful: list[Unloaded] = []

    def observe(self, event: Event, run: Queries) -> Observed[LostCheckpoint]:
        if isinstance(event, Unloaded) and event.cause.stack and "framework" not in event.cause.via - event.read.via:
            run.recording.find_names(event.leaves)
            if event.is_sought:
                yield _evidence(event)
            elif _takes_the_weights(event, run.source):
                self._doubtful.append(event)
        elif isinstance(event, End):
            doubtful, self._doubtful = self._doubtful, []
            yield from map(_evidence, () if event.is_cut_short else doubtful)

    def describe(self, evidence: LostCheckpoint, source: Workspace) -> Finding:
        (message, label), read, cause = _WORDS[evidence.reason], evidence.read, evidence.cause
        finding = Finding(self.name, "error", message, cause.frame)
        if cause.frame == read.frame:
            finding.labels = [
                cause.label("source", "its weights go nowhere" if evidence.reason == "unapplied" else label)
            ]
        else:
            finding.labels = [cause.label("written", label), read.label("source", "reads the weights")]
        finding.labels += labelled(evidence.backward, "backward", "trains without them")
        arrived, total = amounts(evidence.arrived, evidence.total)
        share = f"{evidence.arrived / evidence.total:.0%}"
        is_left = "are left" if evidence.reason == "wiped" else "have arrived"
        have = "has" if len(evidence.parameters.each) == 1 else "have"
        finding.notes = [
            f"{arrived} of its {total} values {is_left} ({share}); {evidence.parameters.listing} {have} none of them"
        ]
        if evidence.keys:
            finding.notes.append("the checkpoint has `{}` where the model has `{}`".format(*evidence.keys))
        finding.evidence = {"reason": evidence.reason, "arrived": evidence.arrived, "values": evidence.total}
        return finding


def _evidence(event: Unloaded) -> LostCheckpoint:
    read, cause = Occurrence.at(event.read), Occurrence.at(event.cause)
    if event.reason == "wiped":  # the call that starts it, and not a line of the initialiser
        depth = min(divergence(read.stack, cause.stack), len(cause.stack) - 1)
        cause = cause._replace(frame=cause.stack[max(depth, len(cause.stack) - 2)])
    backward = Occurrence.at(event.backward) if event.backward and event.backward.stack else None
    return LostCheckpoint(
        event.reason, read, cause, event.arrived, event.total, names_of(event.leaves), event.keys, backward
    )


def _takes_the_weights(event: Unloaded, source: Workspace) -> bool:
    """Whether the reading function looks them up, or throws all away. If not, it may only want a score or a setting."""
    file, call = source.file(event.read.frame.file), call_at(source, event.read.frame, "load", "from_pretrained")
    if call is None or isinstance(file.parents[call], ast.Expr):
        return call is not None
    nodes = (node for statement in file.statements_in(file.scope_of(call)) for node in own_expressions(statement))
    lookups = (node for node in nodes if isinstance(node, ast.Subscript))
    keys = (
        node.slice
        for node in lookups
        if isinstance(node.ctx, ast.Load) and not isinstance(file.parents[node], ast.Subscript)
    )
    return any(isinstance(key, ast.Constant) and key.value == event.entry for key in keys) if event.entry else False


RULE = UnloadedWeights
