"""Blame what a census has found: graphs that were made between windows, or that were alive when memory ran out."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from gradwhy.model.evidence import Occurrence
from gradwhy.queries.losses import feeds_a_loss
from gradwhy.rules.held_graph.piles import PILE, Held
from gradwhy.source.resolver import store_for
from gradwhy.source.stacks import outside_models
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import RetainedGraphs
from gradwhy.trace.places import Site


def between_windows(
    source: Workspace, retained_graphs: Iterable[RetainedGraphs], entered: Collection[Site]
) -> Iterator[Held]:
    """Those that have outlived passes with their saved tensors. A pass went through the results of `entered`."""
    retained_graphs = (retained for retained in retained_graphs if retained.made not in entered)
    lasting = (
        retained
        for retained in retained_graphs
        if retained.graphs >= PILE and retained.ticks > 1 and not retained.entered
    )
    return _blamed(
        source, (retained for retained in lasting if retained.size and retained.holders[0].container != "bounded")
    )


def at_the_limit(source: Workspace, retained_graphs: Iterable[RetainedGraphs]) -> Iterator[Held]:
    """The heaviest one, if it is a pile. Two graphs are enough."""
    retained_graphs = list(retained_graphs)
    for held in _blamed(
        source, (retained for retained in retained_graphs[:1] if retained.graphs > 1 and retained.size)
    ):
        yield replace(held, alive=tuple(retained_graphs))


def _blamed(source: Workspace, retained_graphs: Iterable[RetainedGraphs]) -> Iterator[Held]:
    for retained in retained_graphs:
        stack = retained.made.stack if retained.made else ()
        store = store_for(source, retained.holders[0], stack)
        if store is not None and (store.fills or store.accumulates) and not feeds_a_loss(source, store.value):
            yield Held(
                Occurrence(store.frame, stack),
                ast.unparse(store.variable),
                retained.graphs,
                round(retained.nodes / retained.graphs),
                Occurrence(outside_models(stack), stack) if stack else None,
                retained.variable,
                entries=retained.holders[:1],
                is_counted=True,
            ).weighed([retained])
