"""Find the statement that keeps the graphs of many steps alive."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.operations import ITEM_WRITE_NODES
from gradwhy.queries import graphs
from gradwhy.queries.reuse import entries_of, occurrence_of
from gradwhy.queries.terms import linear_part
from gradwhy.source.resolver import Store, reads, store_for, stores_at, stores_downstream
from gradwhy.source.stacks import outside_models
from gradwhy.source.syntax import is_simple, last_name, loops_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Holder, Node, RetainedGraphs
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Frame, Stack
from gradwhy.trace.recording import Piles

PILE = 8  # graphs of different steps; fewer may be the last loss, the best one, or a short window


class Held(Evidence):
    stored: Occurrence
    variable: str
    graphs: int
    nodes_per_step: int = 0
    made: Occurrence | None = None  # for the results of a network that no pass ever reaches
    # For graphs that a pass is done with:
    holder: str | None = None
    backward: Occurrence | None = None
    steps: tuple[int, ...] = ()  # of those passes
    by_step: int = 0
    entries: tuple[Holder, ...] = ()  # one for each kind of tensor that this store was seen to keep
    size: int | None = None  # the bytes of each graph's saved tensors, where they were weighed
    is_counted: bool = False  # it comes from a census, which does not tell whether passes went through the graphs
    is_stored_here: bool = True  # else it is computed there
    alive: tuple[RetainedGraphs, ...] = ()  # when memory ran out

    def weighed(self, retained_graphs: Iterable[RetainedGraphs]) -> Held:
        """With the size that the fullest account of its variable gives."""
        name = (self.holder or self.variable).rpartition(".")[2]
        own = [retained for retained in retained_graphs if retained.variable == self.holder] or [
            retained for retained in retained_graphs if retained.holders[0].name == name
        ]
        retained = max(own, key=lambda retained: (retained.graphs, retained.size), default=None)
        if retained is None:
            return self
        graphs = retained.graphs if self.made or self.is_counted else self.graphs
        return replace(self, size=retained.size // graphs)

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(keeps_learning=True)


class Suspicion(NamedTuple):
    """A pile that a later pass may yet enter."""

    evidence: Held
    passes: list[Pass]
    of_losses: bool


def _held_in(store: Store, stack: Stack, count: int) -> Held:
    return Held(Occurrence(store.frame, stack), ast.unparse(store.variable), count)


def held_in(store: Store | None, holder: Holder, made: Stack, count: int) -> Held:
    """Where the source shows no store, the line that computes what is kept stands for it."""
    if store is None:
        return Held(Occurrence(outside_models(made), made), holder.variable, count, is_stored_here=False)
    is_named = last_name(store.variable) == holder.name
    return Held(Occurrence(store.frame, made), ast.unparse(store.variable) if is_named else holder.variable, count)


def held_by_variables(source: Workspace, graph: Graph, held: list[Pass]) -> Iterator[Suspicion]:
    """The variables among a graph's holders that lead to the graphs of many of these passes."""
    groups: dict[str, list[Holder]] = {}
    for holder in graph.holders:
        if holder.node is not None and holder.container != "bounded":
            groups.setdefault(holder.variable, []).append(holder)
    loss_sites = {node.site for node in linear_part(graph)}
    present = set(graph.nodes)  # they were copied before this pass marked them
    for holders in groups.values():
        nodes = graphs.below(holder.node for holder in holders if holder.node)
        entered = {node.entered_by for node in nodes}
        passes = [backward for backward in held if backward in entered]
        steps = len({backward.step for backward in passes})
        for store, holder, is_a_total in _stores(source, holders, nodes - present) if steps >= PILE - 2 else ():
            made = holder.node.site if holder.node else None
            if store is None and (made is None or not made.stack):
                continue
            evidence = replace(
                held_in(store, holder, made.stack if made else (), steps),
                nodes_per_step=round(sum(node.leaf is None for node in nodes) / steps),
                holder=holder.variable,
                backward=occurrence_of(passes[-1]),
                steps=tuple(backward.step for backward in passes),
                by_step=graph.backward.step,
                entries=entries_of((other for other in holders if not store or _is_stored_by(store, other)), holder),
            )
            yield Suspicion(evidence, passes, is_a_total or made in loss_sites)


def _is_stored_by(store: Store, holder: Holder) -> bool:
    """One dict may have several lists, each filled by a line of its own."""
    keys = (repr(part.value) for part in ast.walk(store.target) if isinstance(part, ast.Constant))
    return all(key in holder.expression for key in keys)


def _stores(source: Workspace, holders: list[Holder], nodes: set[Node]) -> list[tuple[Store | None, Holder, bool]]:
    """What to blame: where a running total adds, which is marked True, or where a container is filled."""
    links = Counter(node.site for node in nodes if node.entered_by is None and node.site and node.site.stack)
    for site, count in links.most_common():
        assert site is not None
        own = [node for node in nodes if node.site is site] if count >= PILE - 2 else []
        holder = next((one for one in holders if one.node and one.node.site is site), None)
        for store in stores_at(source, site.frame) if own else ():
            if store.accumulates or (store.fills and any(node.kind.startswith(ITEM_WRITE_NODES) for node in own)):
                return [(store, holder or holders[0], store.accumulates)]
        if holder and any(child and child.site is site for node in own for child in node.inputs):
            return [(None, holder, True)]
    by_site = Counter(holder.node.site for holder in holders if holder.node and holder.container)
    found: list[tuple[Store | None, Holder, bool]] = []
    for made in (site for site, count in by_site.items() if count >= PILE - 2):
        holder = next(holder for holder in holders if holder.node and holder.node.site is made)
        filling = store_for(source, holder, made.stack if made else ())
        found.append((filling if filling and (filling.fills or filling.accumulates) else None, holder, False))
    return found


def chains(source: Workspace, piles: Piles, ticks: int) -> Iterator[Held]:
    """The values that build on themselves from step to step beside the training, such as an average of the weights."""
    long = [(site, pile) for site, pile in piles.by_site.items() if pile.ticks >= ticks and site.stack]
    entered = {frame[:2] for site in piles.entered for frame in site.stack[-1:]} if long else set()
    for site, pile in long:
        for store in stores_at(source, site.frame) if site.frame[:2] not in entered else ():
            if store.accumulates or ast.unparse(store.variable) in reads(store.file, store.value):
                yield replace(_held_in(store, site.stack, pile.ticks), nodes_per_step=round(pile.results / pile.ticks))


def never_entered(source: Workspace, piles: Piles) -> Iterator[Held]:
    """The results of a network, such as validation losses, that pile up and that no backward pass ever reaches."""
    entered = {frame[:2] for site in piles.entered for frame in site.stack}
    for site, pile in piles.by_site.items() if entered else ():
        if "module" not in site.via or not site.stack or pile.results < PILE:
            continue
        stack = site.stack[: site.stack.index(outside_models(site.stack)) + 1]
        calls = min(
            p.results for other, p in piles.by_site.items() if other.stack[: len(stack)] == stack and p.results > 1
        )
        for frame in reversed(stack if calls >= PILE else ()):
            store = _collecting_store(source, frame)
            if store is not None and frame[:2] not in entered and store.frame[:2] not in entered:
                yield replace(_held_in(store, (), calls), made=Occurrence.at(site, frame=frame))
                break


def _collecting_store(source: Workspace, frame: Frame) -> Store | None:
    """A list or total that is filled in the loop around this frame."""
    file, statement = source.file(frame.file), source.statement_at(frame)
    if statement is None or not loops_around(file, statement):
        return None
    loop, scope = loops_around(file, statement)[-1], file.scope_of(statement)
    for store in stores_downstream(source, (frame,)):
        inside = loop in file.ancestors(store.statement) or store.file.scope_of(store.statement) is not scope
        if inside and (store.appends or (store.accumulates and _only_adds(store))):
            return store
    return None


def _only_adds(store: Store) -> bool:
    """Whether a store is a total. `x = x + f(x)` is a computation that moves on."""
    own = ast.unparse(store.variable)
    uses = sum(
        isinstance(part, ast.Name | ast.Attribute) and ast.unparse(part) == own for part in ast.walk(store.value)
    )
    scope = store.file.statements_in(store.file.scope_of(store.statement))
    fed_back = any(
        isinstance(call, ast.Call) and any(ast.unparse(argument) == own for argument in call.args)
        for statement in scope
        if is_simple(statement) and loops_around(store.file, statement) == loops_around(store.file, store.statement)
        for call in ast.walk(statement)
    )
    return uses <= isinstance(store.statement, ast.Assign) and not fed_back
