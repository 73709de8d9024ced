"""Turn a bad loss, or a hook that has tripped, into the origin of a NaN, with its line in the user's program."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import isfinite
from types import FrameType
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite.autopsy import Autopsy, origin_of_custom
from gradwhy.monitor.finite.calls import Watched
from gradwhy.monitor.finite.tripwires import Trip
from gradwhy.observe import heap, naming
from gradwhy.observe.walks import Walk
from gradwhy.operations.slopes import MASKING, stem_of
from gradwhy.record.records import Records
from gradwhy.source.ownership import is_users
from gradwhy.trace.facts import Node
from gradwhy.trace.nan_origins import Named, NanOrigin
from gradwhy.trace.places import Site

_ITEMS_SEARCHED = 16
_MOST_VARIABLES = 2000
_NEAR = 32  # nodes, among which a mask or a neighbour with a line is sought


class Makers(NamedTuple):
    """Which node of the forward pass made which new ones, in a pass with `create_graph=True`."""

    ends: list[int]  # counted from the first new node
    makers: list[Node]
    nodes: int


class Locator:
    def __init__(self, records: Records, saved: SavedTensors) -> None:
        self._records, self._saved = records, saved
        self._derivatives: dict[Site, Makers] = {}

    def walk(self, roots: Iterable[object]) -> Walk:
        """A copy of a graph, with a line for each node that can be given one."""
        walk = Walk(self._records.leaves)
        for root in roots:
            walk.add_root(root)
        self._records.stamps.recall(list(walk.facts.values()))
        return walk

    def note_derivatives(self, watched: Watched, made: Sequence[tuple[int, AutogradNode]]) -> None:
        backward, walk, row = watched.backward, self.walk(watched.roots), self._records.ledger.own_latest
        assert row is not None
        count = row.end_sequence - backward.sequence
        first = row.end_number - count if watched.first_number is None else watched.first_number
        ends = [end - first for end, _ in made]
        makers = [replace(walk.facts[live], inputs=[]) for _, live in made]
        self._derivatives[backward.site] = Makers(ends, makers, count)

    def in_forward(self, value: torch.Tensor, frame: FrameType | None) -> tuple[NanOrigin, list[Node]]:
        """Also the nodes that it could not see into. With a frame, variables are searched too, which is costly."""
        walk = self.walk([value])
        root = walk.add_root(value)
        assert root is not None
        with values.unseen():
            autopsy = Autopsy(walk, self._saved, lambda: list(self.variables(frame)))
            nan_origin, node = autopsy.nan_origin(root, value)
        return self._placed(nan_origin, node, walk), autopsy.opaque

    def variables(self, frame: FrameType | None) -> Iterator[tuple[Named, torch.Tensor]]:
        found = 0
        for link in heap.search(frame, _ITEMS_SEARCHED, self._records.namespace) if frame else ():
            if issubclass(type(link.value), torch.Tensor) and not torch.nn.parameter.is_lazy(link.value):
                links = link.chain()
                if naming.can_be_typed(links) and (found := found + 1) <= _MOST_VARIABLES:
                    last = next(part for part in reversed(links) if part.kind in ("local", "closure", "attribute"))
                    yield Named(heap.spell(links), last.key, last.scope), link.value

    def tensors_near(self, frame: FrameType) -> list[torch.Tensor]:
        """Those of the program, and those in the frames of the library that it has called."""
        found = [tensor for _, tensor in self.variables(frame)]
        inner: FrameType | None = frame
        while inner is not None and not is_users(inner.f_code.co_filename):
            found += [value for value in inner.f_locals.values() if issubclass(type(value), torch.Tensor)]
            inner = inner.f_back
        return found

    def in_backward(self, walk: Walk, trip: Trip) -> NanOrigin:
        node, got = walk.add(trip.node), trip.got
        if trip.came_in:
            return self._placed(NanOrigin("unseen", True, node.kind, gave=trip.gave), node, walk)
        origin = origin_of_custom(node.kind) if torch_api.is_custom(trip.node) else "operation"
        above = _nearest(node, _users(walk))
        mask = next((user.site for user in above if stem_of(user.kind) in MASKING), None)
        is_hidden = trip.was_unwanted or (got is not None and (not isfinite(got.value) or not got.value))
        nan_origin = NanOrigin(origin, True, node.kind, gave=trip.gave, slope=trip.slope)
        nan_origin = replace(nan_origin, got=None if origin == "region" else got, mask=mask if is_hidden else None)
        return self._placed(nan_origin, node, walk)

    def _placed(self, nan_origin: NanOrigin, node: Node, walk: Walk) -> NanOrigin:
        if node.leaf is not None:
            return nan_origin
        if (maker := self._maker_of(node)) is not None:
            origin = "operation" if nan_origin.origin == "first-seen" else nan_origin.origin
            return replace(
                nan_origin,
                origin=origin,
                kind=maker.kind,
                site=maker.site,
                mask=None,
                is_derived=True,
                is_recalled=True,
            )
        if node.site is None or node.guessed:
            nan_origin = replace(nan_origin, unplaced=replace(node, inputs=[]))
        if node.site is not None:
            return replace(nan_origin, site=node.site, is_recalled=node.recalled)
        inputs = {other: list(filter(None, other.inputs)) for other in walk.facts.values()}
        since = next((other.site for other in _nearest(node, inputs) if other.site), None)
        until = next((other.site for other in _nearest(node, _users(walk)) if other.site), None)
        return replace(nan_origin, since=nan_origin.since or since, until=until)

    def _maker_of(self, node: Node) -> Node | None:
        """The operation of whose derivative a node is a part, if a pass that made as many was followed."""
        for row in reversed(self._records.ledger.of_this_thread()):
            event = row.event
            if event.sequence <= node.sequence:
                known = self._derivatives.get(event.site)
                if known is None or known.nodes != row.end_sequence - event.sequence:
                    return None
                at = bisect_right(known.ends, node.sequence - event.sequence)
                return known.makers[at] if at < len(known.ends) and known.makers[at].site else None
        return None


def _users(walk: Walk) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {}
    for node in walk.facts.values():
        for child in filter(None, node.inputs):
            users.setdefault(child, []).append(node)
    return users


def _nearest(start: Node, neighbours: dict[Node, list[Node]]) -> list[Node]:
    found: list[Node] = []
    pending = deque([start])
    while pending and len(found) < _NEAR:
        fresh = [other for other in neighbours.get(pending.popleft(), ()) if other not in found]
        found += fresh
        pending += fresh
    return found
