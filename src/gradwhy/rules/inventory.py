"""Keep what a page shows beside the findings: a graph for each backward call, and a table of the parameters."""

from __future__ import annotations

from gradwhy.model.facts import Graph, Leaf, Probe
from gradwhy.model.findings import Finding, ParameterRow
from gradwhy.model.places import Stack
from gradwhy.rules import phrases

_MOST_CALLS = 8
_MOST_ROWS = 500
_ROLES = ("needed", "backward", "retained")


class Inventory:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._graphs: dict[Stack, Graph] = {}
        self._reached: dict[Leaf, None] = {}

    def observe(self, graph: Graph) -> None:
        stack = graph.backward.site.stack
        has_lines = any(root.site for root in graph.roots)
        if has_lines and (stack in self._graphs or len(self._graphs) < _MOST_CALLS):
            self._graphs[stack] = graph
        new = [leaf for leaf in graph.backward.leaves if leaf not in self._reached and _is_weight(leaf)]
        if new and len(self._reached) < _MOST_ROWS:
            self._reached |= dict.fromkeys(new)
            self._probe.describe(new)

    def graph_for(self, finding: Finding) -> Graph | None:
        stacks = [label.stack for role in _ROLES for label in finding.labels if label.role == role]
        return next((self._graphs[stack] for stack in (*stacks, *self._graphs) if stack in self._graphs), None)

    def parameters(self) -> list[ParameterRow]:
        held = [leaf for optimizer in self._probe.optimizers() for leaf in optimizer.leaves]
        rows = [
            ParameterRow(
                phrases.leaf_name(leaf),
                leaf.shape,
                leaf.got_gradient or leaf in self._reached,
                (leaf.got_gradient and leaf.stepped) or leaf.last_write is not None,
                [f"{o.name} ({o.kind})" if o.name else o.kind for o in leaf.optimizers]
                or ["the program itself"] * (leaf.last_write is not None),
            )
            for leaf in dict.fromkeys([*held, *sorted(self._reached, key=phrases.leaf_name)])
        ]
        return sorted(rows, key=lambda row: row.gets_gradients and row.gets_updated)[:_MOST_ROWS]


def _is_weight(leaf: Leaf) -> bool:
    return leaf.is_parameter or bool(leaf.optimizers) or leaf.last_write is not None
