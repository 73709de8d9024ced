"""Read off the tape which tensors are data, and where the model's outputs meet their targets. Nothing is run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from gradwhy.observe.tape import Entry, Slot, needed_for
from gradwhy.operations import Gives, Trait, giving, having
from gradwhy.operations.losses import LOSSES, REARRANGING

REGROUPING = frozenset("view view_as reshape reshape_as flatten unflatten ravel".split())
CASTS = giving(Gives.CONVERTED) | {"long", "int", "clone", "contiguous", "detach", "data"}
# These put their first operand's values in other places, and compute none.
MOVING = (REARRANGING | giving(Gives.VIEW, Gives.PIECES) | {"__getitem__", "index_select"}) - CASTS
_KEEPING_PLACES = CASTS | having(Trait.ELEMENTWISE)
_COMPARING = (LOSSES - {"ctc_loss"}) | {"sub", "gather"}
_BY_CLASS = ("cross_entropy_loss", "nll_loss_nd")


class Scoring(NamedTuple):
    """A call that holds outputs against targets. Each value of the target is an item."""

    entry: Entry
    prediction: Slot
    target: Slot

    @property
    def has_classes(self) -> bool:
        """Along axis 1 of the prediction, which the target lacks."""
        return len(self.prediction.shape) > len(self.target.shape)


def size_of(slot: Slot) -> int:
    return prod(slot.shape)


class Flow:
    """The calls that have led to a loss."""

    def __init__(self, entries: Sequence[Entry], loss: Slot) -> None:
        weights = {slot.memory for entry in entries for slot in entry.inputs if slot.is_weight}
        kept = [one for one in entries if not (one.writes and one.inputs[0].memory in weights)]  # no update, no init
        self.loss, self.entries = loss, needed_for(kept, [loss])
        self.maker = {slot: entry for entry in self.entries for slot in entry.made}
        self.order: dict[Slot, int] = {}  # of their first use
        self._learnt: set[Slot] = set()
        self._constant: set[Slot] = set()
        for entry in self.entries:
            for slot in entry.inputs:
                self.order.setdefault(slot, len(self.order))
                if slot.is_weight or (slot.has_graph and slot not in self.maker):
                    self._learnt.add(slot)
            read = [] if entry.name.endswith("_like") or entry.name.startswith("new_") else entry.inputs
            read = read[:1] if entry.name in having(Trait.RECEIVER_ONLY) else read
            if not self._learnt.isdisjoint(read):
                self._learnt.update(entry.made)
            elif entry.random is None and self._constant.issuperset(read):
                self._constant.update(entry.made)

    def is_learnt(self, slot: Slot) -> bool:
        """Whether it is a weight, or computed from one."""
        return slot in self._learnt

    def is_data(self, slot: Slot) -> bool:
        return slot not in self._learnt and slot not in self._constant

    def is_constant(self, slot: Slot) -> bool:
        return slot in self._constant

    def before(self, slot: Slot) -> list[Entry]:
        return needed_for(self.entries, [slot])

    def is_only_use_of_weights(self, entry: Entry) -> bool:
        """Whether the loss has no other term with a graph."""
        later = set(self.entries).difference(self.before(entry.made[0]))
        return all(sum(slot.has_graph for slot in other.inputs) < 2 for other in later)

    def scorings(self) -> list[Scoring]:
        """Those behind which no layer comes, the largest of each line."""
        found: dict[object, Scoring] = {}
        pending, seen = [self.loss], {self.loss}
        for slot in pending:
            entry = self.maker.get(slot)
            if entry is None or any(one.is_weight and len(one.shape) > 1 for one in entry.inputs):
                continue
            if scoring := self._scoring(entry):
                known = found.setdefault(entry.site, scoring)
                found[entry.site] = max(known, scoring, key=lambda one: size_of(one.target))
                continue
            pending += (one for one in dict.fromkeys(entry.inputs) if one.has_graph and one not in seen)
            seen.update(entry.inputs)
        return sorted(found.values(), key=lambda one: -size_of(one.prediction))

    def _scoring(self, entry: Entry) -> Scoring | None:
        if entry.name not in _COMPARING or len(entry.inputs) < 2 or entry.writes:
            return None
        prediction, target = sorted(map(self._before_broadcast, entry.inputs[:2]), key=lambda one: not one.has_graph)
        prediction = entry.made[0] if entry.name == "gather" else prediction
        if not prediction.has_graph or target.has_graph or self.is_constant(target) or size_of(target) < 2:
            return None
        by_class = (prediction.shape[0], *prediction.shape[2:]) if entry.name in _BY_CLASS else None
        return Scoring(entry, prediction, target) if tuple(target.shape) in (prediction.shape, by_class) else None

    def _before_broadcast(self, slot: Slot) -> Slot:
        entry = self.maker.get(slot)
        if entry is None or entry.name != "broadcast_tensors":
            return slot
        given = entry.inputs[entry.made.index(slot)]
        return given if given.shape == slot.shape else slot

    def forms_of(self, slot: Slot) -> Iterator[Slot]:
        """A tensor, and the earlier ones whose values it has in other places, or has changed one by one."""
        while True:
            slot = self._before_broadcast(slot)
            yield slot
            entry = self.maker.get(slot)
            if entry is None or not entry.inputs or slot.drawn:
                return
            first, *others = entry.inputs
            is_alone = first.shape == slot.shape and all(size_of(one) == 1 or one is first for one in others)
            if entry.name not in MOVING | CASTS and not (entry.name in _KEEPING_PLACES and is_alone):
                return
            slot = first

    def inputs_of(self, prediction: Slot) -> list[Slot]:
        """The data that a prediction is computed from, with all its earlier forms, in the order of use."""
        used = {slot for entry in self.before(prediction) for slot in entry.inputs}
        return sorted(filter(self.is_data, used), key=self.order.__getitem__)
