"""Fold a graph to the user's lines, and set the events of a finding between them."""

from __future__ import annotations

import sys
from collections.abc import Collection

from gradwhy.model.evidence import Figure
from gradwhy.model.findings import PASS_ROLES, UPDATE_ROLES, Finding, Label
from gradwhy.model.pictures import Arrow, Card, CardKind, Picture
from gradwhy.queries import graphs
from gradwhy.source.resolver import stores_at
from gradwhy.source.stacks import outside_models
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Frame, Stack, cell_of

_SETUP = -1  # the column before the first step

_MOST_PLAIN = 4  # cards a column, beside those that the finding speaks of

_IN_GRAPH = ("made", "source", "saved", "used", "stored")


def draw(
    finding: Finding, figure: Figure, graph: Graph | None, source: Workspace, hidden: Collection[Frame] = ()
) -> Picture:
    """`hidden` are the calls inside which a framework runs the loop. They get no card."""
    return _Drawing(finding, figure, graph, source, hidden).picture()


class _Drawing:
    def __init__(
        self, finding: Finding, figure: Figure, graph: Graph | None, source: Workspace, hidden: Collection[Frame]
    ) -> None:
        self.hidden = hidden
        self.finding, self.figure, self.graph, self.source = finding, figure, graph, source
        self.labels = [label for label in finding.labels if not label.role.endswith("-caller")]
        self.across = figure.across_steps
        self.now = max((label.step or 1 for label in self.labels), default=1) if self.across else 1
        self.cards: dict[tuple[int, str, int, str], Card] = {}
        self.stacks: dict[Card, Stack] = {}
        self.of_node: dict[Node, Card] = {}
        self.by_role: dict[str, Card] = {}

    def picture(self) -> Picture:
        if self.graph is not None:
            self._fold(self.graph)
        for label in self.labels:
            self._add(label)
        if self.graph is not None:
            self._add_the_pass(self.graph)
        columns, kept = self._columns()
        pairs = {
            (kept[self.of_node[child]], kept[card]): None
            for node, card in self.of_node.items()
            for child in node.inputs
            if child in self.of_node
        }
        if "loss" in self.by_role and "pass" in self.by_role:
            pairs[self.by_role["loss"], self.by_role["pass"]] = None
        faults = self._faults([pair for pair in pairs if pair[0] is not pair[1]])
        plain = [Arrow(*pair) for pair in pairs if pair[0] is not pair[1] and pair not in faults]
        return Picture(columns, plain + [Arrow(*pair, text) for pair, text in faults.items()])

    def _card(self, column: int, frame: Frame, kind: CardKind, stack: Stack) -> Card:
        statement = self.source.statement_at(frame)
        key = column, frame.file, statement.lineno if statement else frame.line, kind
        if key not in self.cards:
            names = [
                brief(store.variable, 24) for store in stores_at(self.source, frame) if brief(store.variable) != "_"
            ]
            title = {"backward": "backward pass", "update": "update"}.get(kind) or ", ".join(names)
            title = title or ("(unnamed)" if frame.function.startswith("<") else f"in {frame.function}()")
            card = self.cards[key] = Card(kind, frame, title)
            depth = next((at for at, outer in enumerate(stack) if outer[:2] == frame[:2]), len(stack) - 1)
            self.stacks[card] = (*stack[: max(depth, 0)], frame)
        return self.cards[key]

    def _column(self, step: int | None) -> int:
        """The column of a step. The last two steps have one each; all earlier ones share one."""
        return self.now if not self.across or step is None else min(max(step, self.now - 2), self.now)

    def _fold(self, graph: Graph) -> None:
        told = {label.frame[:2] for label in self.labels if label.role in (*_IN_GRAPH, "write")}
        made = next((label.stack for label in self.labels if label.role == "made"), None)
        once = set()
        if self.figure.made_beforehand:
            once = graphs.below(node for node in graph.nodes if node.site and node.site.stack == made)
        known: dict[tuple[object, int], Card] = {}
        for node in graph.nodes:
            if node.site is None or not node.site.stack or node.site.frame in self.hidden:
                continue
            column = _SETUP if node in once else self._column(node.step)
            if (node.site, column) not in known:
                stack = node.site.stack
                frame = next((f for f in reversed(stack) if f[:2] in told), None) or self._outer(stack)
                known[node.site, column] = self._card(column, frame, "tensor", stack)
            card = self.of_node[node] = known[node.site, column]
            card.nodes += 1
            earlier = node.entered_by
            if self.finding.label("freed"):
                was_freed = earlier is not None and earlier is not graph.backward and not earlier.retains
                card.freed |= was_freed or (node.freed and column < self.now)
        if graph.roots and graph.roots[0] in self.of_node:
            loss = self.by_role["loss"] = self.of_node[graph.roots[0]]
            loss.title = "the loss" if loss.title == "(unnamed)" else loss.title

    def _outer(self, stack: Stack) -> Frame:
        return outside_models(stack, max((at + 1 for at, frame in enumerate(stack) if frame in self.hidden), default=0))

    def _add(self, label: Label) -> None:
        role, line = label.role, label.frame[:2]
        kind: CardKind = "backward" if role in PASS_ROLES else "update" if role in UPDATE_ROLES else "other"
        early = role in ("created", "optimizer")
        early |= self.figure.made_beforehand and role in ("made", "source", "stored")
        step = self.now - 1 if label.step is None and role in ("freed", "entered", "made", "stored") else label.step
        column = _SETUP if early else self._column(step)
        statement = self.source.statement_at(label.frame)
        if kind == "other" and (column, line[0], statement.lineno if statement else line[1], "tensor") in self.cards:
            kind = "tensor"
        card = self._card(column, label.frame, kind, label.stack or self._stack_near(label.frame))
        card.title = "gradients cleared" if role == "cleared" else "optimizer" if role == "optimizer" else card.title
        card.notes += [label.text] if label.text not in card.notes else []
        self.by_role.setdefault(role, card)
        if line == self.finding.cause[:2] and not any(other.at_fault for other in self.cards.values()):
            card.at_fault = True

    def _stack_near(self, frame: Frame) -> Stack:
        """The calls that lead into a function, for a label that has only its line."""
        sites = {node.site for node in self.graph.nodes if node.site} if self.graph else set()
        for stack in (*(label.stack for label in self.labels), *sorted((s.stack for s in sites), key=_order)):
            for depth, other in enumerate(stack):
                if (other.file, other.function) == (frame.file, frame.function):
                    return (*stack[:depth], frame)
        return (frame,)

    def _add_the_pass(self, graph: Graph) -> None:
        site = graph.backward.site
        if site.stack and site.frame not in self.hidden:
            self.by_role["pass"] = self._card(self.now, site.frame, "backward", site.stack)
        elif card := self.by_role.get("needed") or self.by_role.get("backward"):
            self.by_role["pass"] = card

    def _columns(self) -> tuple[list[tuple[str, list[Card]]], dict[Card, Card]]:
        """The cards in order, with runs of unimportant ones merged where a column would be too long."""
        columns, kept = [], {}
        for column in sorted({key[0] for key in self.cards}):
            cards = [card for key, card in self.cards.items() if key[0] == column]
            cards.sort(key=lambda card: (_order(self.stacks[card]), card.kind != "tensor"))
            plain = [card for card in cards if card.kind == "tensor" and card not in self.by_role.values()]
            shown: list[Card] = []
            for card in cards:
                if len(plain) > _MOST_PLAIN and card in plain and shown and shown[-1] in plain:
                    shown[-1].nodes += card.nodes
                    shown[-1].frame, shown[-1].title = card.frame, card.title
                    shown[-1].notes = ["with the lines that lead to it"]
                else:
                    shown.append(card)
                kept[card] = shown[-1]
            columns.append((self._heading(column), shown))
        return columns, kept

    def _heading(self, column: int) -> str:
        if column == _SETUP:
            return "once, beforehand"
        if not self.across:
            return "one step"
        return "earlier steps" if column < 1 or 1 < column == self.now - 2 else f"step {column}"

    def _faults(self, pairs: list[tuple[Card, Card]]) -> dict[tuple[Card, Card], str]:
        roles = self.by_role
        if self.across:
            column = {card: key[0] for key, card in self.cards.items()}
            crossing = [pair for pair in pairs if column[pair[0]] < column[pair[1]] == self.now]
            carriers = [roles[role] for role in ("stored", "made", "source") if role in roles]
            told = [(carrier, roles.get("used", roles.get("needed", carrier))) for carrier in carriers]
            chosen = [pair for pair in crossing if pair[0] in carriers] or crossing or told
            text = f"{self.finding.variable or 'it'} brings the old graph"
            return {pair: text for pair in chosen[:1] if pair[0] is not pair[1]}
        for source, target, text in self.figure.arrows:
            if source in roles and target in roles and roles[source] is not roles[target]:
                return {(roles[source], roles[target]): text}
        return {}


def _order(stack: Stack) -> tuple[tuple[int, int], ...]:
    """A key that sorts the lines of a step as they run: as in the source, but each after the calls that it makes."""
    return (*((cell_of(frame.file)[1] or 0, frame.line) for frame in stack), (sys.maxsize, 0))
