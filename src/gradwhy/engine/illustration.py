"""What a page shows beside the findings: a picture of each, and a table of the parameters."""

from __future__ import annotations

from gradwhy.model.evidence import Figure
from gradwhy.model.findings import Finding, ParameterRow
from gradwhy.queries.parameters import leaf_name
from gradwhy.queries.picture import draw
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf, Optimizer
from gradwhy.trace.places import Frame, Stack
from gradwhy.trace.recording import Recording

_MOST_CALLS = 8

_MOST_ROWS = 500

_ROLES = ("needed", "backward", "retained")


class Illustration:
    def __init__(self, source: Workspace) -> None:
        self._source = source
        self._graphs: dict[Stack, Graph] = {}
        self._reached: dict[Leaf, None] = {}

    def observe(self, graph: Graph, recording: Recording) -> None:
        stack = graph.backward.site.stack
        has_lines = any(root.site for root in graph.roots)
        if has_lines and (stack in self._graphs or len(self._graphs) < _MOST_CALLS):
            self._graphs[stack] = graph
        new = [leaf for leaf in graph.leaves if leaf not in self._reached and leaf.is_weight]
        if new and len(self._reached) < _MOST_ROWS:
            self._reached |= dict.fromkeys(new)
            recording.find_names(new)

    def graph_for(self, finding: Finding) -> Graph | None:
        """A recent graph of the backward call that a silent finding speaks of."""
        stacks = [label.stack for role in _ROLES for label in finding.labels if label.role == role]
        return next((self._graphs[stack] for stack in (*stacks, *self._graphs) if stack in self._graphs), None)

    def draw(self, finding: Finding, figure: Figure, graph: Graph | None, hidden: frozenset[Frame]) -> None:
        finding.picture = draw(finding, figure, graph, self._source, hidden)

    def parameters(self, optimizers: list[Optimizer]) -> list[ParameterRow]:
        held = [leaf for optimizer in optimizers for leaf in optimizer.leaves]
        rows = [
            ParameterRow(
                leaf_name(leaf),
                leaf.shape,
                leaf.got_gradient or leaf in self._reached,
                (leaf.got_gradient and leaf.stepped) or leaf.last_write is not None,
                [f"{o.name} ({o.kind})" if o.name else o.kind for o in leaf.optimizers]
                or ["the program itself"] * (leaf.last_write is not None),
            )
            for leaf in dict.fromkeys([*held, *sorted(self._reached, key=leaf_name)])
        ]
        return sorted(rows, key=lambda row: row.gets_gradients and row.gets_updated)[:_MOST_ROWS]
