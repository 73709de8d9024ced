"""Where a value lost its graph, by the calls of a traced step.

The source is asked one thing: which Python number or array is computed from which, as no call of torch shows that.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges
from gradwhy.operations import Gives, giving
from gradwhy.queries import calls, spelling
from gradwhy.queries.parameters import names_of
from gradwhy.source.resolver import Origin, origins_at, origins_behind
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.facts import CutKind
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame

_MOST_EXPRESSIONS = 400
_MOST_RIVALS = 3
_COPIES = giving(Gives.COPY) | {"as_tensor", "asarray"}


class Cut(NamedTuple):
    value: Value  # the first without a graph
    rebuilt: Frame | None = None  # a later line that makes a new tensor of the values
    only_decides: bool = False  # it is used through a hard decision, which no gradient would pass anyway

    @property
    def call(self) -> Call:
        assert self.value.call is not None
        return self.value.call

    @property
    def kind(self) -> CutKind:
        call = self.call
        if call.name == "grad":
            return "grad"
        if call.name in calls.DETACHES or self.value.shape is None:
            return "detach"
        if call.in_function and "checkpoint" in call.site.via:
            return "checkpoint"
        is_a_draw = call.switch is not None and call.switch.stack == call.site.stack  # as in `Normal.sample()`
        if not call.grad_enabled and not is_a_draw and not self.value.is_discrete:
            return "no_grad"
        return "rebuild" if call.name in _COPIES and not self.value.is_discrete else "discrete"

    @property
    def stops_gradients(self) -> bool:
        """Whether that can be its only purpose, unlike `item()` or `argmax()`."""
        return self.kind == "no_grad" or (calls.is_detach(self.value) and self.call.site.library is None)


class BlamedCut(NamedTuple):
    """A cut, as evidence keeps it."""

    kind: CutKind
    frame: Frame
    observed: bool
    parameters: tuple[str, ...] | None = None  # those with a name that the graph led to, where it was seen
    rebuilt: Frame | None = None
    rivals: tuple[Frame, ...] = ()  # other cuts of the same loss from trained weights; any one may be meant

    @property
    def allowed_changes(self) -> AllowedChanges:
        """No hard decision can be undone and leave the loss its value."""
        return AllowedChanges(adds_gradients=True, changes_values=self.kind == "discrete")


class Cuts:
    """Those of one traced step."""

    def __init__(self, source: Workspace, trace: Trace) -> None:
        self.source, self.trace = source, trace
        self._leaves = calls.Leaves()

    def leaves_of(self, cut: Cut) -> frozenset[Leaf]:
        """What the graph that was cut led to."""
        return self._leaves.of(cut.value.inputs)

    def is_new(self, cut: Cut) -> bool:
        """Whether it cuts what this step has computed, and not a state or a loss of the step before."""
        made = (one.call if one.has_graph else cut.call for one in cut.value.inputs if one.is_attached)
        return any(call is not None and call.tick >= self.trace.since for call in made)

    def behind(self, values: Iterable[Value], through: bool = False) -> Iterator[Cut]:
        """The cuts that these values come from: the nearest on each path, or with `through` all.

        Those that only decide come later, and last those to which only the source leads.
        """
        return self._walk([Cut(value) for value in values], through)

    def behind_expression(self, start: Origin) -> Iterator[Cut]:
        """The same for a Python number."""
        return self._walk(self._linked([start]), False)

    def _walk(self, pending: list[Cut], through: bool) -> Iterator[Cut]:
        deciding: list[Cut] = []
        entries: list[Call] = []  # at which numbers, or tensors that were made unseen, come in
        seen: set[Value] = set()
        opened: set[Call] = set()
        pending.reverse()
        while pending or deciding or entries:
            if not pending:
                pending, deciding, entries = (
                    (deciding[::-1], [], entries) if deciding else (self._into(entries), [], [])
                )
                continue
            value, rebuilt, decides = found = pending.pop()
            if value in seen or (call := value.call) is None:
                continue
            seen.add(value)
            if is_cut := calls.is_cut(value):
                yield found
            if call in opened or (is_cut and not through):
                continue
            opened.add(call)
            if call.takes_numbers or any(one.call is None and not _is_weight(one) for one in call.inputs):
                entries.append(call)
            if call.name in _COPIES:
                rebuilt = spelling.frame_of(self.source, call)
            later = [Cut(one, rebuilt, decides or value.is_discrete) for one in call.inputs[::-1]]
            (deciding if value.is_discrete and not decides else pending).extend(later)

    @cached_property
    def _loose(self) -> set[Value]:
        """This step's results that have lost a graph, and that no traced call went on to use."""
        unused = (value for value in self.trace.results if not value.is_used and not value.has_graph)
        return {value for value in unused if any(map(self._is_a_new_cut, calls.behind([value], _has_none)))}

    def _is_a_new_cut(self, value: Value) -> bool:
        return calls.is_cut(value) and self.is_new(Cut(value))

    @cached_property
    def _made_by(self) -> dict[ast.expr, list[Value]]:
        found: dict[ast.expr, list[Value]] = {}
        for value in self.trace.results:
            if node := value.call and spelling.expression_of(self.source, value.call):
                found.setdefault(node, []).append(value)
        return found

    def results_behind(self, starts: Sequence[Origin], skipped: Collection[ast.expr] = ()) -> Iterator[Cut]:
        """The traced results from which Python computes these expressions, each with the tensor made of it."""
        rebuilt = None
        for origin in origins_behind(
            starts, _MOST_EXPRESSIONS, lambda o: o.node not in self._made_by or o.node in skipped
        ):
            if origin.node not in skipped:
                yield from (Cut(value, rebuilt) for value in self._made_by.get(origin.node, ()))
            if isinstance(origin.node, ast.Call) and last_name(origin.node) in _COPIES:
                rebuilt = origin.file.frame_of(origin.node)

    def _linked(self, starts: Sequence[Origin], skipped: Collection[ast.expr] = ()) -> list[Cut]:
        return [one for one in self.results_behind(starts, skipped) if one.value in self._loose] if self._loose else []

    def _into(self, entries: list[Call]) -> list[Cut]:
        sites = dict.fromkeys(call.site for call in entries) if self._loose else {}
        starts = [origin for site in sites for origin in origins_at(self.source, site.stack)]
        return self._linked(starts, {origin.node for origin in starts})[::-1]

    def frame_of(self, cut: Cut) -> Frame:
        """The expression to blame: the call, or what switched gradients off for it."""
        switch = cut.kind == "no_grad" and spelling.switch_over(self.source, cut.call.site.stack, cut.call.switch)
        if cut.kind == "checkpoint" and cut.call.site.stack:
            return cut.call.site.stack[cut.call.site.checkpointed_at]
        return switch or spelling.frame_of(self.source, cut.call)

    def blame(self, cut: Cut, among: Iterable[Cut] = ()) -> BlamedCut:
        frame, leaves = self.frame_of(cut), self.leaves_of(cut)
        others = (one for one in among if one.call.name == "detach" and one.stops_gradients and not one.only_decides)
        trained = (one for one in others if self.is_new(one) and any(leaf.optimizers for leaf in self.leaves_of(one)))
        rivals = [other for other in dict.fromkeys(map(self.frame_of, trained)) if other != frame]
        parameters = names_of([leaf for leaf in leaves if leaf.name]).each
        rebuilt = cut.rebuilt if cut.rebuilt and cut.rebuilt[:2] != frame[:2] else None
        return BlamedCut(cut.kind, frame, True, parameters, rebuilt, tuple(rivals[:_MOST_RIVALS]))

    def of_the_loss(self) -> BlamedCut | None:
        """Why the loss has no path to the weights."""
        found = list(self.behind(self.trace.losses))

        def doubts(cut: Cut) -> tuple[bool, ...]:
            return not self.is_new(cut), cut.only_decides, not any(leaf.optimizers for leaf in self.leaves_of(cut))

        return self.blame(min(found, key=doubts), found) if found else None

    def before(self, leaves: Collection[Leaf]) -> dict[Leaf, Cut]:
        """For those of these leaves that the losses are computed from, the cut that is least likely to be meant."""
        found: dict[Leaf, Cut] = {}
        for cut in self.behind(self.trace.losses, through=True):
            for leaf in self.leaves_of(cut).intersection(leaves):
                if leaf not in found or self._signs_of_purpose(cut) < self._signs_of_purpose(found[leaf]):
                    found[leaf] = cut
        return found

    @cached_property
    def _users(self) -> dict[Value, list[Value]]:
        users: dict[Value, list[Value]] = {}
        for value in {one.call: one for one in calls.behind(self.trace.losses)}.values():
            for operand in value.inputs:
                users.setdefault(operand, []).append(value)
        return users

    def _signs_of_purpose(self, cut: Cut) -> tuple[bool, bool, bool, int]:
        """A cut that meets a graph is a stop-gradient, the more so if straight-through. Else the last counts."""
        meets_a_graph = any(user.has_graph for user in self._users.get(cut.value, ()))
        return cut.only_decides, self.is_straight_through(cut), meets_a_graph, -cut.call.number

    def is_straight_through(self, cut: Cut) -> bool:
        """Whether its sum adds a tensor and takes it off again: `x + (y - x).detach()`, or the same term by term."""
        sums = _results_of(self._users.get(cut.value, ()), "add", "sub")
        sums += [outer for one in sums for outer in _results_of(self._users.get(one, ()), "add", "sub")]
        near = [*cut.value.inputs, *sums, *(operand for one in sums for operand in one.inputs)]
        added = {one for total in _results_of(near, "add") for one in total.inputs}
        added |= {one.inputs[0] for one in _results_of(near, "sub")}
        taken_off = (one.inputs[-1] for one in _results_of(near, "sub") if len(one.inputs) > 1)
        return any((one.inputs[0] if calls.is_detach(one) else one) in added for one in taken_off)

    def makes_a_target(self, cut: Cut) -> bool:
        """Whether its result is what a loss compares a trained result with."""
        pending, seen = [cut.value], {cut.value}
        for value in pending:
            for user in self._users.get(value, ()):
                if user.has_graph and user.call is not None and _compares(user.call, value):
                    return True
                if not user.has_graph and user not in seen:
                    seen.add(user)
                    pending.append(user)
        return False


def _compares(call: Call, target: Value) -> bool:
    """A loss function takes the prediction first."""
    name = call.site.library.function if call.site.library else call.name
    return name == "sub" or (name in giving(Gives.LOSS) | {"cosine_similarity"} and target is not call.inputs[0])


def _results_of(values: Iterable[Value], *names: str) -> list[Value]:
    return [one for one in values if one.call is not None and one.call.name in names]


def _has_none(value: Value) -> bool:
    return not value.has_graph and not calls.is_cut(value)


def _is_weight(value: Value) -> bool:
    return value.leaf is not None and value.leaf.is_weight
