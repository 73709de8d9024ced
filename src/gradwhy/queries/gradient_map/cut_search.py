"""Find the cut between a loss and something that it does not reach: follow the loss back through the source."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

from gradwhy.model.gradient_map import Cause
from gradwhy.operations import Gives, giving
from gradwhy.queries.cuts import Suspect, cut_at, may_be_unseen, suspect_at, suspects_behind
from gradwhy.queries.gradient_map.places import Places
from gradwhy.source.files import Function
from gradwhy.source.resolver import Origin, origin_at, origins_at, origins_of
from gradwhy.source.syntax import last_name, loops_around
from gradwhy.trace.facts import Cut, Leaf
from gradwhy.trace.places import Frame, Site, Stack

_MOST_EXPRESSIONS = 6000
_DETACHES = giving(Gives.DETACHED)


class CutSearch:
    def __init__(self, places: Places, losses: Iterable[Stack], cuts: Sequence[Cut]) -> None:
        """`losses` are the places of the backward calls and of their terms."""
        self._places, self._source = places, places.source
        self._losses, self._cuts = list(dict.fromkeys(losses)), cuts
        self._carried: dict[Site, list[tuple[Suspect, Cut]]] = {}

    def _behind(self, starts: Iterable[Origin]) -> Iterator[tuple[Origin, Suspect]]:
        """Every expression that feeds these through a suspect, with the last suspect on the way to it."""
        queue: deque[tuple[Origin, Suspect | None]] = deque((start, None) for start in starts)
        seen: set[object] = set()
        while queue and len(seen) < _MOST_EXPRESSIONS:
            value, last = queue.popleft()
            if (key := (value.node, value.position, last and last.node)) in seen:
                continue
            seen.add(key)
            suspect = suspect_at(value, self._cuts)
            if suspect and suspect.kind != "constant" and (suspect.observed or may_be_unseen(suspect)):
                last = suspect
            if last is not None:
                yield value, last
            queue += ((origin, last) for origin in origins_of(value))
            if isinstance(value.node, ast.Subscript):
                queue.append((value.back(value.node.slice), last))

    @cached_property
    def _cut_off(self) -> dict[ast.expr, Suspect]:
        found: dict[ast.expr, Suspect] = {}
        for value, suspect in self._behind(
            start for stack in self._losses for start in origins_at(self._source, stack)
        ):
            found.setdefault(value.node, suspect)
        return found

    @cached_property
    def _observed(self) -> list[tuple[Suspect, Cut]]:
        return self._with_cuts(self._cut_off.values())

    def _with_cuts(self, suspects: Iterable[Suspect]) -> list[tuple[Suspect, Cut]]:
        unique = {suspect.node: suspect for suspect in suspects if suspect.observed}.values()
        return [(suspect, cut) for suspect in unique for cut in self._cuts if cut_at([cut], suspect.file, suspect.node)]

    def before(self, leaves: Collection[Leaf], made: Site | None) -> Cause | None:
        """The cut that keeps the losses from a value, which is computed from these leaves at this site."""
        for suspect, cut in self._observed:
            if leaves and cut.leaves.issuperset(leaves):
                return self.cause(suspect)
        nodes = self._source.file(made.frame.file).expressions_at(made.frame) if made else []
        return next((self.cause(self._cut_off[node]) for node in reversed(nodes) if node in self._cut_off), None)

    def before_variable(self, name: str) -> Cause | None:
        """The same for a parameter that the user's own code reads, by its attribute."""
        *owners, own = name.split(".")
        for node, suspect in self._cut_off.items():
            is_it = isinstance(node, ast.Attribute if owners else ast.Name) and last_name(node) == own
            holder = getattr(node, "value", None)
            if is_it and not suspect.observed and (not isinstance(holder, ast.Attribute) or holder.attr == owners[-1]):
                return self.cause(suspect)
        return None

    def only_one_of(self, leaf: Leaf, called: Site | None) -> Cause | None:
        """Where the source could not be followed: the only cut of a leaf in a model, or of its module's own result."""
        own = [cut for cut in self._cuts if leaf in cut.leaves]
        inside = [cut for cut in own if "module" in cut.site.via]
        direct = [
            c for c in own if called and c.made_at and c.made_at.stack == called.stack and c.operation in _DETACHES
        ]
        found = {cut.site.frame: cut for cut in inside or direct}
        return self._of_cut(*found.values()) if len(found) == 1 else None

    def of_address(self, address: int) -> Cause | None:
        """The detach that last gave a tensor with these values."""
        found = [cut for cut in self._cuts if address and cut.address == address and cut.operation in _DETACHES]
        return self._of_cut(found[0]) if len(found) == 1 else None

    def _of_cut(self, cut: Cut) -> Cause:
        operation = cut.operation.strip("_")
        return self._places.cause(cut.site.frame, f"{self._places.operation(cut.site, operation)} on {{line}}")

    def between_uses(self, leaf: Leaf, site: Site) -> tuple[Cause, frozenset[Leaf]] | None:
        """A detach of what a leaf computed that feeds the line which uses it, and the leaves behind that detach."""
        if not any(leaf in cut.leaves and cut.operation in _DETACHES for cut in self._cuts):
            return None
        if site not in self._carried:
            self._carried[site] = self._with_cuts(
                suspect for _, suspect in self._behind(origins_at(self._source, site.stack))
            )
        found = ((s, cut) for s, cut in self._carried[site] if leaf in cut.leaves and cut.operation in _DETACHES)
        return next(((self.cause(suspect), cut.leaves) for suspect, cut in found), None)

    def behind_expression(self, stack: Stack, frame: Frame) -> Cause | None:
        """What took the graph from an expression that has none."""
        file = self._source.file(frame.file)
        node = file.node_at(frame)
        start = Origin(file, node, ()) if node else None
        if node and stack and (stack[-1].file, stack[-1].function) == (frame.file, frame.function):
            start = origin_at(self._source, stack, node)
        suspects = suspects_behind(start, self._cuts) if start else []
        found = [s for s in suspects if s.observed or s.kind == "no_grad"]
        return self.cause(found[0]) if found else None

    def behind_argument(self, stack: Stack, node: ast.expr) -> Cause | None:
        """The same, unless a loop or a caller may have given its variables other values each time."""
        file = self._source.file(stack[-1].file)
        varying: list[ast.AST] = [outer.args for outer in file.ancestors(node) if isinstance(outer, Function)]
        varying += [loop.target for loop in loops_around(file, node) if isinstance(loop, ast.For)]
        names = {getattr(part, "arg", None) or last_name(part) for group in varying for part in ast.walk(group)}
        is_fixed = isinstance(node, ast.Name) and node.id not in names
        return self.behind_expression(stack, file.frame_of(node)) if is_fixed else None

    def cause(self, suspect: Suspect) -> Cause:
        doubt = "" if suspect.observed or suspect.kind == "no_grad" else ", as far as the source shows"
        return self._places.cause(
            suspect.frame, f"{self._places.spelled(suspect.frame, suspect.node)} on {{line}}{doubt}"
        )
