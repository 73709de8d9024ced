"""The 16-bit copies that autocast keeps of the weights, where one block of it spans several updates."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.queries.parameters import ParameterNames, names_of
from gradwhy.queries.run import Queries
from gradwhy.source.files import Function
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Frame, Stack

_STEPS = 2  # after that of the cast


class CachedCast(Evidence):
    block: Frame | None
    made: Occurrence
    backward: Occurrence
    parameters: ParameterNames

    @property
    def not_learning(self) -> frozenset[int]:
        return self.parameters.serials

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(changes_values=True)


def cached_casts(graph: Graph, run: Queries) -> CachedCast | None:
    """Such a node saves nothing, so PyTorch lets every pass go through it."""
    old = [node for node in graph.nodes if node.entered_by is not None and _is_stale(node, graph.backward.step)]
    if not old or (site := old[-1].site) is None or not site.stack:
        return None
    leaves = [node.inputs[0].leaf for node in old if node.inputs[0] and node.inputs[0].leaf]
    run.recording.find_names(leaves)
    backward = Occurrence.at(graph.backward.site, graph.backward.step)
    return CachedCast(
        _outermost_block(run.source, site.stack), Occurrence.at(site, old[-1].step), backward, names_of(leaves)
    )


def _is_stale(node: Node, step: int) -> bool:
    call, below = node.call, node.inputs[0] if node.kind.startswith("ToCopy") else None
    if below is None or below.leaf is None or call is None or not call.autocast or len(call.inputs) < 2:
        return False
    updates = (below.leaf.last_write, *(optimizer.last_update for optimizer in below.leaf.optimizers))
    return (node.step or step) + _STEPS <= step and any(update and update.tick > node.tick for update in updates)


def _outermost_block(source: Workspace, stack: Stack) -> Frame | None:
    """The cache lasts until that one ends."""
    found = None
    for file, statement in statements_on(source, stack):
        for outer in file.ancestors(statement):
            items = [item.context_expr for item in outer.items] if isinstance(outer, ast.With) else []
            for mode in outer.decorator_list if isinstance(outer, Function) else items:
                found = file.frame_of(mode) if last_name(mode) == "autocast" else found
    return found


def finding_of(rule: str, evidence: CachedCast) -> Finding:
    made, step = evidence.made, evidence.made.step
    message = f"autocast keeps its copy of the weights from step {step}, so no update reaches the forward pass"
    finding = Finding(rule, "error", message, evidence.block or made.frame)
    if evidence.block is not None:
        finding.labels = [Occurrence(evidence.block).label("source", "its cache lasts for this whole block")]
    finding.labels += [
        made.label("made", f"casts the weights in step {step}"),
        evidence.backward.label("needed", f"goes through the same casts in step {evidence.backward.step}"),
    ]
    finding.notes = [f"the updates change {evidence.parameters.listing}, but the model computes with the old values"]
    finding.evidence = {"source_is_trained": True, "parameters": list(evidence.parameters.each)}
    return finding
