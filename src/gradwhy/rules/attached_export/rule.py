"""A tensor that goes to NumPy with its graph, though no loss needs that graph there."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import Exported, Proof
from gradwhy.model.words import quoted
from gradwhy.queries import graphs
from gradwhy.queries.exports import conversion_at, is_needed_by_a_loss, is_on_the_only_way
from gradwhy.queries.losses import feeds_a_loss
from gradwhy.queries.offenders import computing_of, held_by, store_of
from gradwhy.queries.proven import occurrence_at, stored_at
from gradwhy.queries.reuse import entries_of
from gradwhy.queries.run import Queries
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.resolver import operands, store_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.facts import Holder, Node
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need


class Export(Evidence):
    conversion: Occurrence
    expression: Frame | None
    holder: Holder | None  # of the tensor, or of what it is computed from; without its node
    entries: tuple[Holder, ...]
    made: Occurrence | None
    stored: Occurrence | None  # where the container that holds it is filled
    is_only_kept: bool  # no loss reads that container

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(keeps_learning=True)


class AttachedExport(Rule[Export]):
    name = "attached-export"
    needs = frozenset({Need.LINES})
    explains = frozenset({"exported"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("stored", "export", "the graph comes along"), ("made", "export", "the graph comes along")))

    def observe(self, event: Event, run: Queries) -> Observed[Export]:
        if isinstance(event, Crash) and not is_needed_by_a_loss(run.source, event):
            yield _export(run.source, event)

    def proved(self, proof: Proof, source: Workspace) -> Iterator[Export]:
        if isinstance(proof, Exported) and (proof.is_spent or not is_on_the_only_way(source, proof.conversion.node)):
            at, made, carrier = (
                occurrence_at(source, proof.conversion),
                occurrence_at(source, proof.made),
                proof.carrier,
            )
            stored = stored_at(source, carrier) if carrier and carrier.fills else None
            store = stored and store_at(source, stored.frame)
            yield Export(
                at,
                at.frame,
                carrier and carrier.holder,
                carrier.entries if carrier else (),
                made if made.frame[:2] != at.frame[:2] else None,
                stored,
                store is not None and not feeds_a_loss(source, store.value),
            )

    def describe(self, evidence: Export, source: Workspace) -> Finding:
        at, variable = evidence.conversion, evidence.holder.variable if evidence.holder else None
        finding = Finding(self.name, "error", f"{quoted(variable)} goes to NumPy with its graph", at.frame, variable)
        finding.labels = [
            *labelled(evidence.made, "made", "computed here, with a graph"),
            *labelled(evidence.stored, "stored", "kept here, with that graph"),
            at.label("export", "converted here"),
        ]
        finding.notes = ["no term of a loss was found that needs a gradient through this conversion"]
        return finding


def _export(source: Workspace, crash: Crash) -> Export:
    at, found = Occurrence.at(crash.site, crash.step), conversion_at(source, crash)
    node = crash.offenders[0].node if crash.offenders else None
    uses = operands(found[0], ast.Tuple(_given_to(found[1]), ast.Load())) if found else []
    named = [holder for use in uses for holder in held_by(crash.holders, at.frame, use)]
    behind = graphs.below([node] if node else [])
    exact = [holder for holder in (*named, *crash.holders) if node and holder.node is node]
    holder = next(iter(exact or [one for one in named if node is None or one.node in behind]), None)
    store = store_of(source, holder) if holder and holder.container else None
    return Export(
        at,
        found and found[0].frame_of(found[1]),
        holder and replace(holder, node=None),
        entries_of(crash.holders, holder),
        computing_of(_on_another_line(node or (holder.node if holder else None), at.frame)),
        Occurrence(store.frame) if store and store.fills else None,
        store is not None and not feeds_a_loss(source, store.value),
    )


def _given_to(conversion: ast.expr) -> list[ast.expr]:
    if not isinstance(conversion, ast.Call):
        return [conversion]
    receiver = [conversion.func.value] if isinstance(conversion.func, ast.Attribute) else []
    given = [*receiver, *conversion.args, *(item.value for item in conversion.keywords)]
    return given + [loop.iter for one in given for loop in getattr(one, "generators", ())]


def _on_another_line(node: Node | None, frame: Frame) -> Node | None:
    while node is not None and node.site is not None and node.site.frame[:2] == frame[:2]:
        node = next(filter(None, node.inputs), None)
    return node


RULE = AttachedExport
