"""A backward pass between its start and its end. It holds live nodes, and so must not outlive the call."""

from __future__ import annotations

from typing import Any

import torch

from gradwhy.observe.probes import Probe
from gradwhy.observe.walks import Walk
from gradwhy.record.leaves import Leaves
from gradwhy.record.ledger import LedgerRow
from gradwhy.trace.calls import Trace
from gradwhy.trace.events import Event, Graph
from gradwhy.trace.leaves import Leaf, Pass


class RunningPass:
    __slots__ = (
        "backward",
        "during",
        "graph",
        "inputs",
        "nested_leaves",
        "plan",
        "probe",
        "roots",
        "row",
        "trace",
        "walk",
    )

    def __init__(self, backward: Pass, row: LedgerRow, roots: Any, inputs: Any) -> None:
        self.backward, self.row, self.roots, self.inputs = backward, row, tuple(roots), tuple(inputs or ())
        self.walk: Walk | None = None
        self.graph: Graph | None = None
        self.trace: Trace | None = None
        self.probe: Probe | None = None
        self.plan: Any = None  # of the probes that follow it
        self.nested_leaves: set[Leaf] = set()
        self.during: list[Event] = []

    def copy_graph(self, leaves: Leaves, limit: int | None) -> tuple[Walk, Graph]:
        """The graph that the pass runs, and the walk that copied it. Raises `TooLarge` beyond `limit` nodes."""
        walk = Walk(leaves, limit)
        roots = tuple(node for root in self.roots if (node := walk.add_root(root)))
        nodes = tuple(walk.needed(self.inputs))
        reached = frozenset(node.leaf for node in nodes if node.leaf)
        reentered = frozenset(node.entered_by for node in nodes if node.entered_by is not None and node.saves)
        scalar = all(isinstance(root, torch.Tensor) and root.numel() == 1 for root in self.roots)
        return walk, Graph(self.backward, roots, nodes, reached, reentered, scalar, trace=self.trace)
