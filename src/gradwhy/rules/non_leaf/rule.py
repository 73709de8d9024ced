"""A computed tensor that is treated as a leaf."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding, Severity
from gradwhy.model.proofs import NotALeaf, Proof
from gradwhy.model.words import quoted
from gradwhy.queries import graphs
from gradwhy.queries.offenders import assigned_at, computing_of, held_by, seen_from, store_of
from gradwhy.queries.proven import occurrence_at, stored_at
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.non_leaf.reads import GradRead, behind_the_error, if_it_matters
from gradwhy.source.files import own_expressions
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, CrashKind, End, Event
from gradwhy.trace.facts import Holder, Node
from gradwhy.trace.recording import Need

_USES: dict[CrashKind, tuple[str, str]] = {
    "none-used": ("its `.grad` is always None", "reads that `.grad`"),
    "optimized": ("an optimizer cannot update it", "gives it to an optimizer"),
    "deep-copied": ("it cannot be deep-copied", "copies it"),
    "flag-set": ("its `requires_grad` cannot be set", "sets that flag"),
    "sent": ("it cannot be sent to another process", "sends it"),
}


class TakenForALeaf(Evidence):
    use: CrashKind
    used: Occurrence
    variable: str | None  # as it is written where it is used
    made: Occurrence | None
    stored: Occurrence | None  # in an attribute or a container
    holders: tuple[Holder, ...]  # without their nodes: all that the same use would refuse
    has_weights: bool  # behind it
    severity: Severity = "error"

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


class NonLeaf(Rule[TakenForALeaf]):
    name = "non-leaf"
    needs = frozenset({Need.LINES, Need.GRADIENTS})
    explains = frozenset(_USES)
    aftermath = frozenset({Aftermath.HIDES_OTHERS, Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("stored", "use", "not a leaf"), ("made", "use", "not a leaf")))

    def observe(self, event: Event, run: Queries) -> Observed[TakenForALeaf]:
        if isinstance(event, Crash) and event.kind == "none-used":
            yield from map(_read, islice(behind_the_error(run.source, event, run.recording.empty_reads()), 1))
        elif isinstance(event, Crash):
            yield _refused(run.source, event)
        elif isinstance(event, End) and event.completed:
            for seen in run.recording.empty_reads():
                yield from (replace(_read(read), severity="warning") for read in if_it_matters(run.source, seen))

    def proved(self, proof: Proof, source: Workspace) -> Iterator[TakenForALeaf]:
        if isinstance(proof, NotALeaf):
            carrier, used = proof.carrier, occurrence_at(source, proof.used)
            stored, holders = carrier and stored_at(source, carrier), carrier.entries if carrier else ()
            made = occurrence_at(source, proof.made)
            yield TakenForALeaf(proof.use, used, proof.variable, made, stored, holders, proof.has_weights)

    def describe(self, evidence: TakenForALeaf, source: Workspace) -> Finding:
        consequence, deed = _USES[evidence.use]
        variable = evidence.variable or assigned_at(source, evidence.made)
        message = f"{quoted(variable, 'this')} is computed from another tensor, so {consequence}"
        cause = evidence.stored or evidence.made or evidence.used
        finding = Finding(self.name, evidence.severity, message, cause.frame, variable)
        is_apart = not (evidence.made and evidence.stored) or evidence.made.frame[:2] != evidence.stored.frame[:2]
        finding.labels = [
            *labelled(evidence.made if is_apart else None, "made", "the result of this has a graph, and is no leaf"),
            *labelled(evidence.stored, "stored", "kept here, with its graph"),
            evidence.used.label("use", deed),
        ]
        if evidence.made is None:
            finding.notes.append("the line that computed it was not recorded")
        finding.evidence = {"use": "grad" if evidence.use == "none-used" else evidence.use}
        return finding


def _has_weights(node: Node | None) -> bool:
    """A `Parameter` that the tensor is merely converted from was meant to be the tensor."""
    nodes = graphs.below([node] if node else [])
    own = node.site.frame[:2] if node and node.site else None
    return any(
        (leaf.is_parameter or leaf.optimizers) and not (leaf.site and leaf.site.frame[:2] == own)
        for leaf in graphs.leaves_below(nodes)
    )


def _read(read: GradRead) -> TakenForALeaf:
    return TakenForALeaf("none-used", read.at, read.tensor, computing_of(read.node), None, (), _has_weights(read.node))


def _refused(source: Workspace, crash: Crash) -> TakenForALeaf:
    used, holders = Occurrence.at(crash.site, crash.step), _on_the_line(source, crash)
    node = crash.offenders[0].node if crash.offenders else holders[0].node if holders else None
    own = [
        one for one in (*holders, *seen_from(crash.holders, used.frame), *crash.holders) if node and one.node is node
    ]
    lasting = next((one for one in own if one.kind == "attribute" or one.container), None)
    store = store_of(source, lasting) if lasting and crash.kind in ("deep-copied", "sent") else None
    return TakenForALeaf(
        crash.kind,
        used,
        own[0].expression if own else None,
        computing_of(node),
        Occurrence(store.frame) if store else None,
        tuple(replace(one, node=None) for one in holders),
        _has_weights(node),
    )


def _on_the_line(source: Workspace, crash: Crash) -> list[Holder]:
    """The computed tensors that the failing expression is given, or whose flag the statement sets."""
    frame = crash.site.frame
    file, statement = source.file(frame.file), source.statement_at(frame)
    if crash.kind == "flag-set":
        flags = (node for node in own_expressions(statement) if isinstance(node, ast.Attribute)) if statement else ()
        given = [flag.value for flag in flags if flag.attr in ("requires_grad", "requires_grad_")]
    else:
        calls = [node for node in file.expressions_at(frame) if isinstance(node, ast.Call)]
        given = [part for call in calls for one in call.args[:1] for part in (one, *getattr(one, "elts", ()))]
    return list({one.expression: one for node in given for one in held_by(crash.holders, frame, node)}.values())


RULE = NonLeaf
