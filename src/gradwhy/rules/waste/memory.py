"""Graphs that are kept for nothing: held-graph and needless-retain."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import dataclass, field

from gradwhy.model.facts import Graph, Holder, Node, Pass, Probe
from gradwhy.model.findings import Finding, Label
from gradwhy.model.places import Site, Stack
from gradwhy.rules import phrases, shapes
from gradwhy.rules.waste import wording
from gradwhy.source import stores
from gradwhy.source.files import load, statement_at
from gradwhy.source.stores import Store
from gradwhy.source.syntax import call_at, last_name, loops_around

_PILE = 8  # graphs of different steps; fewer may be the last loss, the best one, or a short window
_SURE = 48  # steps after which a pile of anything else than losses is reported without waiting for the end
_NEEDLESS = 3
_WRITES = ("CopySlices", "IndexPut")  # `table[rows] = loss` chains the table to every loss


@dataclass
class _Pile:
    finding: Finding
    passes: list[Pass]
    step: int
    of_losses: bool


class Held:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._threshold = _PILE
        self._waiting: list[_Pile] = []
        self._size = 0

    @property
    def suspicious(self) -> bool:
        return 4 <= self._size < self._threshold == _PILE

    def observe(self, graph: Graph) -> list[Finding]:
        held = [fact for fact in self._probe.held() if not fact.creates_graph]
        by_site = Counter(site for site, _ in {(fact.site, fact.step) for fact in held})
        self._size = max(by_site.values(), default=0)
        if self._size >= self._threshold:
            self._threshold *= 4  # searching the heap is costly
            self._waiting += self._find(self._probe.with_holders(graph), held)
        now, ready = graph.backward.step, []
        for pile in list(self._waiting):
            if any(fact.reentered for fact in pile.passes[:-1]):
                self._waiting.remove(pile)
            elif now - pile.step >= _SURE or (pile.of_losses and not any(fact.retains for fact in pile.passes)):
                self._waiting.remove(pile)
                ready.append(pile.finding)
        return ready + (self._chains(_SURE * 2 // 3) if now % _PILE == 0 else [])

    def finish(self) -> list[Finding]:
        return [pile.finding for pile in self._waiting] + self._chains(_PILE) + self._never_entered()

    def _chains(self, ticks: int) -> list[Finding]:
        """A value that builds on itself from step to step beside the training, such as an average of the weights."""
        piles = [(site, pile) for site, pile in self._probe.piles().items() if pile.ticks >= ticks and site.stack]
        entered = {frame[:2] for site in self._probe.entered_sites() for frame in site.stack[-1:]} if piles else set()
        found = []
        for site, pile in piles:
            for store in stores.stores_at(site.frame) if site.frame[:2] not in entered else ():
                if store.accumulates and store.frame[:2] not in {p.finding.key[1:] for p in self._waiting}:
                    finding = _held(
                        store, None, f"its graph reaches back over {pile.ticks} steps, and no backward pass enters it"
                    )
                    finding.labels[0] = Label("stored", store.frame, finding.labels[0].text, None, site.stack)
                    finding.evidence |= {"graphs": pile.ticks, "nodes_per_step": round(pile.results / pile.ticks)}
                    found.append(finding)
        return found

    def _find(self, graph: Graph, held: list[Pass]) -> list[_Pile]:
        groups: dict[str, list[Holder]] = {}
        for holder in graph.holders:
            if holder.node is not None and holder.container != "bounded":
                groups.setdefault(holder.variable, []).append(holder)
        loss_sites = {node.site for node in shapes.terms(graph)}
        piles, wanted = [], set(held)
        for holders in groups.values():
            nodes = shapes.below(holder.node for holder in holders if holder.node)
            passes = sorted(
                {n.entered_by for n in nodes if n.entered_by in wanted and n.entered_by}, key=lambda p: p.tick
            )
            steps = len({fact.step for fact in passes})
            if steps < _PILE - 2:
                continue
            for store, holder in _stores(holders, nodes):
                made = holder.node.site if holder.node else None
                size = round(sum(node.leaf is None for node in nodes) / steps)
                finding = _held(
                    store, holder.variable, f"the graphs of {steps} steps were alive by step {graph.backward.step}"
                )
                finding.notes[0] += f", about {phrases.plural(size, 'node')} each"
                finding.evidence |= {
                    "graphs": steps,
                    "nodes_per_step": size,
                    "sizes": [[p.step, (at + 1) * size] for at, p in enumerate(passes)],
                }
                if made is not None:
                    finding.labels[0] = Label("stored", store.frame, finding.labels[0].text, None, made.stack)
                finding.labels.append(phrases.event_label("backward", passes[-1], "is done with each graph here"))
                piles.append(_Pile(finding, passes, graph.backward.step, store.accumulates or made in loss_sites))
        return piles

    def _never_entered(self) -> list[Finding]:
        """Results of a network, such as validation losses, that pile up and that no backward pass ever reaches."""
        piles = self._probe.piles()
        entered = {frame[:2] for site in self._probe.entered_sites() for frame in site.stack}
        found = []
        for site in piles if entered else ():
            if "module" not in site.via or not site.stack or piles[site].results < _PILE:
                continue
            call = phrases.outside_models(site.stack)
            stack = site.stack[: site.stack.index(call) + 1]
            calls = min(p.results for other, p in piles.items() if other.stack[: len(stack)] == stack and p.results > 1)
            for depth in reversed(range(len(stack)) if calls >= _PILE else ()):
                store = _collecting_store(stack, depth)
                if store is not None and stack[depth][:2] not in entered and store.frame[:2] not in entered:
                    finding = _held(
                        store, None, f"{calls} graphs were alive at once, and no backward pass went through any"
                    )
                    finding.labels.append(phrases.label("made", site, "builds a graph each time", frame=stack[depth]))
                    finding.helps.insert(0, wording.NO_GRAD)
                    finding.evidence["graphs"] = calls
                    found.append(finding)
                    break
        return found


def _collecting_store(stack: Stack, depth: int) -> Store | None:
    """A list or total that is filled in the loop around this frame."""
    file = load(stack[depth].file)
    statement = file.statement_at(stack[depth])
    if statement is None or not loops_around(file, statement):
        return None
    loop = loops_around(file, statement)[-1]
    for store in stores.stores_downstream(stack[depth : depth + 1]):
        inside = loop in file.ancestors(store.statement) or store.file.scope_of(store.statement) is not file.scope_of(
            statement
        )
        if inside and (store.appends or (store.accumulates and _only_adds(store))):
            return store
    return None


def _only_adds(store: Store) -> bool:
    """`x = x + f(x)` is a computation that moves on, not a total."""
    own = ast.unparse(store.variable)
    uses = sum(
        isinstance(part, ast.Name | ast.Attribute) and ast.unparse(part) == own for part in ast.walk(store.value)
    )
    scope = store.file.statements_in(store.file.scope_of(store.statement))
    fed_back = any(
        isinstance(call, ast.Call) and any(ast.unparse(argument) == own for argument in call.args)
        for statement in scope
        if not hasattr(statement, "body")
        and loops_around(store.file, statement) == loops_around(store.file, store.statement)
        for call in ast.walk(statement)
    )
    return uses <= isinstance(store.statement, ast.Assign) and not fed_back


def _stores(holders: list[Holder], nodes: set[Node]) -> list[tuple[Store, Holder]]:
    """A running total is blamed where it adds; a container where it is filled."""
    links = Counter(node.site for node in nodes if node.entered_by is None and node.site and node.site.stack)
    for site, count in links.most_common():
        assert site is not None
        for store in stores.stores_at(site.frame) if count >= _PILE - 2 else ():
            if store.accumulates or (store.fills and any(n.site is site and n.kind.startswith(_WRITES) for n in nodes)):
                return [(store, next((h for h in holders if h.node and h.node.site is site), holders[0]))]
    by_site = Counter(holder.node.site for holder in holders if holder.node and holder.container)
    found = []
    for made, count in by_site.items():
        holder = next(holder for holder in holders if holder.node and holder.node.site is made)
        filling = stores.store_for(holder, made.stack if made else ()) if count >= _PILE - 2 else None
        if filling is not None and filling.fills:
            found.append((filling, holder))
    return found


def _held(store: Store, holder: str | None, note: str) -> Finding:
    variable = ast.unparse(store.variable)
    finding = Finding("held-graph", "warning", wording.held_message(variable), store.frame, variable)
    finding.labels = [Label("stored", store.frame, "keeps a tensor, and its whole graph with it")]
    finding.notes = [note]
    finding.helps = [wording.store_number(store)]
    finding.evidence = {"holder": holder or variable}
    return finding


@dataclass
class _Calls:
    needless: int = 0
    needed: int = 0
    finding: Finding | None = None


@dataclass
class Retained:
    """Judges each retaining call once its graph has died."""

    probe: Probe
    _open: list[Pass] = field(default_factory=list)
    _calls: dict[tuple[str, int], _Calls] = field(default_factory=dict)

    @property
    def suspicious(self) -> bool:
        return any(calls.needless and not calls.finding for calls in self._calls.values())

    def pause(self) -> None:
        self._open.clear()

    def observe(self, graph: Graph) -> list[Finding]:
        now = graph.backward
        alive = set(self.probe.alive())
        judged = [fact for fact in self._open if fact.reentered or fact not in alive]
        self._open = [fact for fact in self._open if not fact.reentered and fact in alive]
        if now.retains and not now.creates_graph and _asks_for_it(now.site):
            self._open.append(now)
        return [finding for fact in judged if (finding := self._judge(fact))]

    def finish(self) -> list[Finding]:
        waiting, self._open = self._open, []
        return [finding for fact in waiting if (finding := self._judge(fact))]

    def _judge(self, fact: Pass) -> Finding | None:
        calls = self._calls.setdefault(fact.site.frame[:2], _Calls())
        calls.needed += fact.reentered
        calls.needless += not fact.reentered
        fresh = calls.finding is None and calls.needless >= _NEEDLESS
        if fresh:
            calls.finding = Finding("needless-retain", "warning", wording.NEEDLESS, fact.site.frame)
            calls.finding.labels = [phrases.event_label("retained", fact, "keeps the saved tensors of this graph")]
        if calls.finding is not None:
            total = calls.needless + calls.needed
            calls.finding.count = calls.needless
            calls.finding.notes = [
                f"{calls.needless} of {total} inspected calls kept a graph that was then dropped unused"
            ]
            calls.finding.helps = [wording.RETAIN_SOMETIMES if calls.needed else wording.REMOVE_RETAIN]
            calls.finding.evidence = {
                "needless_calls": calls.needless,
                "needed_calls": calls.needed,
                "nodes": fact.size,
            }
        return calls.finding if fresh else None


def _asks_for_it(site: Site) -> bool:
    """Library functions such as `jacobian` retain for reasons of their own."""
    statement = statement_at(site.frame) if site.stack else None
    if statement is None:
        return False
    call = call_at(site.frame, "backward", "grad")
    direct = call is not None and last_name(call) in ("backward", "grad") and len(call.args) + len(call.keywords) > 0
    return direct or any(getattr(part, "arg", None) == "retain_graph" for part in ast.walk(statement))
