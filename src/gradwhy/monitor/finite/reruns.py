"""Single out the operation behind a NaN by computing again: a whole step, a compiled region, or one slope."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from types import FrameType

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.readings import has_plain_values, sample_of
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite import births, poles
from gradwhy.monitor.finite.calls import Watched
from gradwhy.monitor.finite.locating import Locator
from gradwhy.monitor.finite.tripwires import Trip
from gradwhy.observe.replay import Refused, silently
from gradwhy.observe.tape import Excerpt
from gradwhy.observe.walks import Walk
from gradwhy.operations.slopes import BLOCKING, stem_of
from gradwhy.record.records import Records
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.nan_origins import Limit, NanOrigin


class Reruns:
    def __init__(self, records: Records, guard: Guard, saved: SavedTensors, locator: Locator) -> None:
        self._records, self._guard, self._saved, self._locator = records, guard, saved, locator

    def in_forward(self, vague: NanOrigin, excerpts: Sequence[Excerpt | Limit], frame: FrameType) -> NanOrigin:
        """The origin that a replay shows; or else the vague one, with the reason."""
        for excerpt in excerpts:
            try:
                if isinstance(excerpt, str):
                    raise Refused(excerpt)
                with silently(self._guard):
                    found = births.birth_in(self._records, excerpt)
            except Refused as refused:
                vague = replace(vague, limit=refused.limit)
                continue
            if found.origin != "data":
                return found
            return replace(vague, limit=found.limit) if vague.origin == "data" else self._named(found, frame)
        return vague

    def _named(self, data: NanOrigin, frame: FrameType) -> NanOrigin:
        """A cast or a copy of it has as many bad values."""
        with values.unseen():
            plain = [pair for pair in self._locator.variables(frame) if not pair[1].requires_grad]
            samples = [(named, sample_of(tensor)) for named, tensor in plain if has_plain_values(tensor)]
        like = (named for named, own in samples if own and data.gave and own[:2] == data.gave[:2])
        return replace(data, variables=tuple(like))

    def at_a_trip(self, watched: Watched, walk: Walk, trip: Trip) -> NanOrigin:
        found = self._locator.in_backward(walk, trip)
        if found.origin != "region":
            return found
        try:
            return self._in_a_region(watched, trip.node) or found
        except Refused as refused:
            return replace(found, limit=refused.limit)

    def _in_a_region(self, watched: Watched, live: AutogradNode) -> NanOrigin | None:
        call = next((call for call in watched.regions if torch_api.number_of(live) in call.nodes), None)
        if call is None:
            return None
        if (excerpt := call.excerpt()) is None:
            raise Refused("unkept")
        if self._saved.are_being_packed():
            raise Refused("foreign")
        try:
            with silently(self._guard):
                return births.pole_in(self._records, excerpt)
        finally:
            self._records.ledger.skip_our_nodes()

    def at_a_pole(self, watched: Watched, walk: Walk, spoiled: Collection[Leaf]) -> NanOrigin:
        """After a pass without hooks: the first operation above these leaves whose slope was not finite."""
        kept, above = watched.held.kept() if watched.held else {}, _above(walk, spoiled)
        doubtful = []
        for live in sorted((one for one in kept if walk.facts[one] in above), key=torch_api.number_of, reverse=True):
            trip = Trip(live)
            try:
                if (pole := self._pole_of(live, kept[live])) is None:
                    continue
                trip = Trip(live, pole.got, slope=pole.slope, was_unwanted=pole.is_result_bad)
                if not all(stem_of(child.kind) in BLOCKING for child in filter(None, walk.facts[live].inputs)):
                    return self._locator.in_backward(walk, trip)
            except poles.Unknown:
                with suppress(Refused):
                    if found := self._in_a_region(watched, live):
                        return found
            doubtful.append(trip)
        if len(doubtful) == 1:  # with a pole, the `clamp` beneath it has not stopped the gradient after all
            found = self._locator.in_backward(walk, doubtful[0])
            return found if doubtful[0].slope else replace(found, limit="unhooked")
        return NanOrigin("unseen", True, limit="unhooked")

    def _pole_of(self, live: AutogradNode, kept: dict[str, torch.Tensor]) -> poles.Pole | None:
        if self._saved.are_being_packed():  # a node of ours would run the program's hooks
            raise poles.Unknown
        try:
            with silently(self._guard), values.unseen():
                return poles.pole_of(live, kept)
        finally:
            self._records.ledger.skip_our_nodes()


def _above(walk: Walk, leaves: Collection[Leaf]) -> set[Node]:
    found: set[Node] = set()
    for node in sorted(walk.facts.values(), key=lambda node: node.sequence):
        if node.leaf in leaves or node.runs_a_pass or not found.isdisjoint(node.inputs):
            found.add(node)
    return found
