"""Find where a backward pass crosses into an older graph, and which kind of fault that is."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass, field

from gradwhy.model.facts import Graph, History, Holder, Node, Pass, Update
from gradwhy.model.places import Frame, Site, Stack
from gradwhy.rules import shapes
from gradwhy.rules.phrases import divergence, outside_models
from gradwhy.source import stores
from gradwhy.source.files import Function, load, statement_at
from gradwhy.source.stores import Store
from gradwhy.source.syntax import last_name, running_loops


@dataclass(frozen=True)
class Spoiled:
    """What happened to a node before this pass reached it."""

    earlier: Pass | None = None  # the pass that went through it
    update: Update | None = None  # the update that changed weights it saved
    certain: bool = True  # False: several passes went unobserved, and `earlier` is one of them

    @property
    def tick(self) -> int:
        event = self.earlier or self.update
        return event.tick if event else 0


@dataclass
class Crossing:
    """An edge from the present into the past. `user` is None where the loss itself is old."""

    old: Node
    user: Node | None
    culprit: Node
    spoiled: Spoiled
    others: list[Node] = field(default_factory=list)  # made at the same place
    rule: str = ""
    holder: Holder | None = None
    store: Store | None = None
    source: Frame | None = None  # for a value computed in several statements, the one where its graph begins

    @property
    def made(self) -> Stack:
        return self.old.site.stack if self.old.site else ()

    @property
    def variable(self) -> str | None:
        if self.store:
            return ast.unparse(self.store.variable)
        return self.holder.variable if self.holder else None

    def blamed(self, fallback: Frame) -> Frame:
        if self.source or self.store:
            return self.source or self.store.frame  # type: ignore[union-attr]
        if self.made:
            return outside_models(self.made) if self.rule == "stale-precompute" else self.made[-1]
        return self.user.site.frame if self.user and self.user.site else fallback


def earlier_pass(node: Node, now: Pass, unobserved: list[Pass], freeing: bool) -> Spoiled | None:
    """The pass that went through a node before `now`; with `freeing`, one that did not retain it."""
    marked = node.entered_by
    if marked is not None and marked is not now and not (freeing and marked.retains):
        return Spoiled(marked)
    possible = [
        other
        for other in unobserved
        if other.tick > node.tick and other.root_sequence >= node.sequence and not (freeing and other.retains)
    ]
    if not possible:
        return None
    return Spoiled(next((other for other in possible if other.site is now.site), possible[0]), None, len(possible) == 1)


def crossings(graph: Graph, history: History, culprits: dict[Node, Spoiled]) -> list[Crossing]:
    """One classified crossing for each place where an old tensor was made, newest first."""
    now = graph.backward
    users = shapes.users_of(graph.nodes)
    tainted = shapes.above(sorted(culprits, key=lambda node: -culprits[node].tick), users)
    boundary = max(spoiled.tick for spoiled in culprits.values())
    tails: dict[Site | None, bool] = {None: False}

    def is_old(node: Node) -> bool:
        if node.tick >= boundary and node.site is not None and node.site not in tails:
            tails[node.site] = _follows_in_loop(node.site.stack, now.site.stack)
        return node.tick < boundary or tails[node.site]

    found: dict[object, Crossing] = {}
    for node in graph.nodes:
        young = [user for user in users.get(node, ()) if not is_old(user)] if node in tainted else []
        if node in tainted and is_old(node) and (young or node in graph.roots):
            culprit = tainted[node]
            user = min(young, key=lambda user: user.sequence, default=None)
            key = node.site.stack if node.site else node.kind
            found.setdefault(key, Crossing(node, user, culprit, culprits[culprit])).others.append(node)
    terms = shapes.terms(graph)
    for crossing in found.values():
        crossing.holder, crossing.store = _carrier(crossing, graph)
        crossing.rule = _classify(crossing, graph, history, terms)
        if crossing.rule == "accumulated-loss":
            crossing.store = _adding_store(crossing) or crossing.store
        elif crossing.rule == "stale-precompute" and crossing.made:
            crossing.store = _computing_store(crossing)
            crossing.source = _graph_source(crossing)
    return list(found.values())


def _follows_in_loop(stack: Stack, call: Stack) -> bool:
    """Whether code stands after a call in a loop around both, so that it ran in the round before."""
    depth = divergence(stack, call)
    if depth >= min(len(stack), len(call)) or stack[depth].file != call[depth].file:
        return False
    shared = [loop for prefix, loop in running_loops(call) if len(prefix) == depth]
    later = stack[depth].line > call[depth].line
    statement = load(call[depth].file).statement_at
    around = any(loop in shared for _, loop in running_loops(stack))
    return later and around and statement(stack[depth]) is not statement(call[depth])


def _carrier(crossing: Crossing, graph: Graph) -> tuple[Holder | None, Store | None]:
    """The variable that carried the tensor. If it has been assigned anew, it holds the tensor's twin."""
    made, old = crossing.made, set(crossing.others)
    candidates: dict[tuple[str, Frame | None], Holder] = {}
    sizes: Counter[str] = Counter()
    for holder in graph.holders:
        node = holder.node
        if node is not None and (node in old or (made and node.site is not None and node.site.stack == made)):
            key = holder.variable, holder.scope
            sizes[holder.variable] += 1
            if key not in candidates or (node in old and candidates[key].node not in old):
                candidates[key] = holder
    used_in = crossing.user.site.stack if crossing.user and crossing.user.site else ()
    pairs = [(holder, stores.store_for(holder, made)) for holder in list(candidates.values())[:32]]

    def rank(pair: tuple[Holder, Store | None]) -> tuple[object, ...]:
        holder, store = pair
        survives = store is not None and (holder.kind != "local" or store.fills or stores.is_loop_carried(store))
        direct = holder.node in old
        return survives, direct, bool(store), _mentioned(holder.name, used_in), sizes[holder.variable]

    if pairs:
        holder, store = max(pairs, key=rank)
        if holder.node in old or rank((holder, store))[0]:
            return holder, store
    lasting = (store for store in stores.stores_downstream(made) if store.lasting or stores.is_loop_carried(store))
    return None, next(lasting, None)


def _mentioned(name: str, stack: Stack) -> bool:
    for frame in stack:
        statement = load(frame.file).statement_at(frame)
        if statement is not None and any(last_name(part) == name for part in ast.walk(statement)):
            return True
    return False


def _adding_store(crossing: Crossing) -> Store | None:
    """The `total += term` that uses the old tensor, if that was the total too."""
    if crossing.user is None or crossing.user.site is None or not crossing.made:
        return None
    adding = stores.stores_at(crossing.user.site.frame)
    depth = min(len(crossing.user.site.stack), len(crossing.made)) - 1
    earlier = stores.stores_at(crossing.made[depth])
    if depth < len(crossing.made) - 1:  # the term that this very statement is computing is no earlier total
        earlier = [store for store in earlier if store not in adding]
    names = {last_name(store.variable) for store in earlier}
    return next((store for store in adding if store.accumulates and last_name(store.variable) in names), None)


def _computing_store(crossing: Crossing) -> Store | None:
    """The store, if it is part of the computation and not a later handing-on."""
    store = crossing.store
    on_stack = [load(frame.file).statement_at(frame) for frame in crossing.made]
    if store is not None and (store.statement in on_stack or stores.is_cache(store)):
        return store
    return None


def _graph_source(crossing: Crossing) -> Frame | None:
    last = crossing.blamed(crossing.made[-1])
    depth = next((at for at, frame in enumerate(crossing.made) if statement_at(frame) is statement_at(last)), None)
    if depth is None or _is_memoised(crossing):
        return _cached_frame(crossing)
    nodes = sorted(shapes.below([crossing.old]), key=lambda node: -node.sequence)
    weighted = (node.site.stack for node in nodes if node.site and any(child and child.leaf for child in node.inputs))
    stack = next(weighted, ())
    if (
        stack[:depth] != crossing.made[:depth]
        or len(stack) <= depth
        or statement_at(stack[depth]) is statement_at(last)
    ):
        return None
    return stack[depth]


def _cached_frame(crossing: Crossing) -> Frame | None:
    for frame in crossing.made:
        file = load(frame.file)
        statement = file.statement_at(frame)
        scope = file.scope_of(statement) if statement else None
        if isinstance(scope, Function) and any("cache" in last_name(item) for item in scope.decorator_list):
            return frame
    return None


def _is_memoised(crossing: Crossing) -> bool:
    return _cached_frame(crossing) is not None or (crossing.store is not None and stores.is_cache(crossing.store))


def _classify(crossing: Crossing, graph: Graph, history: History, terms: set[Node]) -> str:
    now, old, spoiled = graph.backward, crossing.old, crossing.spoiled
    earlier = spoiled.earlier
    same_call = earlier is not None and earlier.site is now.site
    call_loops, made_loops = running_loops(now.site.stack), running_loops(crossing.made)
    twins = [node for node in (*graph.nodes, *(holder.node for holder in graph.holders)) if node is not None]
    remade = old.site is not None and (
        history.last_run.get(old.site, -1) >= max(spoiled.tick, old.tick + 1)
        or any(node.site is old.site and node.sequence > old.sequence and node.tick >= spoiled.tick for node in twins)
    )
    each_round = same_call and bool(call_loops) and call_loops[-1] in made_loops and not now.in_closure
    if old.site is None and crossing.store is not None and (same_call or old.step != now.step):
        each_round = crossing.store.lasting or stores.is_loop_carried(crossing.store)
    recurring = (remade or each_round) and not _is_memoised(crossing)
    recurring &= not (same_call and earlier is not None and _for_another_network(earlier, now))
    summed = old in terms and crossing.user is not None and shapes.adds_up(crossing.user)
    if summed and earlier and (recurring or _adding_store(crossing)):
        return "accumulated-loss"
    if recurring:
        return "carried-state"
    updates = history.updates(after=earlier.tick if earlier else old.tick)
    made_once = bool(call_loops) and not any(loop in made_loops for loop in call_loops)
    if earlier is not None and _each_round_uses_it(crossing, graph, updates, same_call, made_once):
        return "stale-precompute"
    return "step-before-backward" if spoiled.update else "shared-graph"


def _each_round_uses_it(crossing: Crossing, graph: Graph, updates: list[Update], same_call: bool, once: bool) -> bool:
    """Tell the rounds of a training loop from a loop over the losses of one round."""
    now, earlier = graph.backward, crossing.spoiled.earlier
    assert earlier is not None
    if crossing.user is None and earlier.root_sequence != now.root_sequence:
        return False  # all the losses were computed first
    new_forward = any(
        child and child.leaf for node in graph.nodes if node.tick >= earlier.tick for child in node.inputs
    )
    if once:
        return bool(updates) or now.in_closure or new_forward
    cached = _is_memoised(crossing)
    return cached or (same_call and not _for_another_network(earlier, now) and (bool(updates) or now.in_closure))


def _for_another_network(earlier: Pass, now: Pass) -> bool:
    """A loop over networks, each with its own optimizer, is one round however often it calls `backward()`."""
    return None not in (earlier.cleared_by, now.cleared_by) and earlier.cleared_by is not now.cleared_by
