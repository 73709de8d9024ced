"""Find where a backward pass crosses into an older graph."""

from __future__ import annotations

import ast

from gradwhy.queries import graphs
from gradwhy.queries.carriers import adding_store, beginning_of_graph, block_of_a_library, carrier_of, computing_store
from gradwhy.queries.classification import classify
from gradwhy.queries.crossing import Consequence, Crossing, Kind
from gradwhy.queries.spoiling import Spoiled, freed_earlier, updated_since
from gradwhy.queries.terms import linear_part
from gradwhy.source.resolver import is_self
from gradwhy.source.stacks import divergence, running_loops
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Graph, History
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Site, Stack


def crossings_of_crash(source: Workspace, crash: Crash) -> list[Crossing]:
    """Those that made a pass raise, and then those that it would have met next."""
    graph, history = crash.graph, crash.history
    if graph is None or crash.kind not in ("freed", "overwritten"):
        return []
    causes = [freed_earlier(graph, history), updated_since(graph, history)]
    present, ahead = causes if crash.kind == "freed" else causes[::-1]
    found = one_a_cause(find_crossings(source, graph, history, present, Consequence.RAISED))
    return found + one_a_cause(find_crossings(source, graph, history, ahead, Consequence.LIES_AHEAD))


def find_crossings(
    source: Workspace, graph: Graph, history: History, culprits: dict[Node, Spoiled], consequence: Consequence
) -> list[Crossing]:
    """One classified crossing for each place where a tensor above the culprits was made, newest first."""
    if not culprits:
        return []
    now, history = graph.backward, _without_other_trainings(history, graph)
    users = graphs.users_of(graph.nodes)
    tainted = graphs.above(sorted(culprits, key=lambda node: -culprits[node].tick), users)
    boundary = max(spoiled.tick for spoiled in culprits.values())
    tails: dict[Site | None, bool] = {None: False}

    def is_old(node: Node) -> bool:
        if node.tick >= boundary and node.site is not None and node.site not in tails:
            tails[node.site] = _follows_in_loop(source, node.site.stack, now.site.stack)
        return node.tick < boundary or tails[node.site]

    found: dict[object, Crossing] = {}
    for node in graph.nodes:
        young = [user for user in users.get(node, ()) if not is_old(user)] if node in tainted else []
        if node in tainted and is_old(node) and (young or node in graph.roots):
            culprit = tainted[node]
            user = min(young, key=lambda user: user.sequence, default=None)
            crossing = Crossing(graph, history, node, user, culprit, culprits[culprit], consequence)
            found.setdefault(node.site.stack if node.site else node.kind, crossing).others.append(node)
    terms = linear_part(graph)
    for crossing in found.values():
        crossing.holder, crossing.store = carrier_of(source, crossing)
        crossing.kind = classify(source, crossing, terms)
        if crossing.kind is Kind.SUMMED:
            crossing.store = adding_store(source, crossing) or crossing.store
        elif crossing.kind is Kind.MADE_ONCE and crossing.made:
            crossing.store = computing_store(source, crossing)
            crossing.begins = block_of_a_library(source, crossing) or beginning_of_graph(source, crossing)
    return list(found.values())


def _without_other_trainings(history: History, graph: Graph) -> History:
    """Another thread's update of other weights ends no round of this thread's loop."""
    foreign = {
        update.tick
        for update in history.updates()
        if update.thread != graph.backward.thread
        and graph.leaves.isdisjoint(update.optimizer.leaves if update.optimizer else update.leaves)
    }
    return history._replace(events=tuple(event for event in history.events if event.tick not in foreign))


def one_a_cause(crossings: list[Crossing]) -> list[Crossing]:
    """The crossings without the other parts of one state, and without those that a named one explains."""
    kept: dict[object, Crossing] = {}
    named = {crossing.kind for crossing in crossings if crossing.store or crossing.holder} - {Kind.MADE_ONCE}
    updated = [crossing for crossing in crossings if crossing.kind is Kind.UPDATED]
    for crossing in crossings:
        if crossing.kind is Kind.UPDATED or (crossing.kind in named and not (crossing.store or crossing.holder)):
            continue
        owner = (crossing.variable or "").rpartition(".")[0]
        if crossing.kind is Kind.SHARED:
            key: object = crossing.spoiled.earlier and crossing.spoiled.earlier.site
        elif crossing.kind is Kind.CARRIED and owner and not _is_own_attribute(crossing, owner):
            key = owner
        else:
            key = crossing.blamed[:2]
        kept.setdefault((crossing.kind, key), crossing)
    return [*kept.values(), *updated]


def _is_own_attribute(crossing: Crossing, owner: str) -> bool:
    """Whether the owner is a method's own object, whose attributes need not belong together."""
    store = crossing.store
    if store is not None and isinstance(store.variable, ast.Attribute):
        return is_self(store.file, store.variable.value)
    return owner == "self"


def _follows_in_loop(source: Workspace, stack: Stack, call: Stack) -> bool:
    """Whether code stands after a call in a loop around both, so that it ran in the round before."""
    depth = divergence(stack, call)
    if depth >= min(len(stack), len(call)) or stack[depth].file != call[depth].file:
        return False
    if stack[depth].line <= call[depth].line or source.statement_at(stack[depth]) is source.statement_at(call[depth]):
        return False
    shared = [loop for prefix, loop in running_loops(source, call) if len(prefix) == depth]
    return any(loop in shared for _, loop in running_loops(source, stack))
