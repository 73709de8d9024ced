"""Find the axis of the samples, from where the data came from."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from gradwhy.monitor.probes.flow import MOVING, Flow, Scoring
from gradwhy.observe.tape import Entry, Slot
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Batch, Source

_MOST_READINGS = 4
_SCATTERS = ("scatter", "index_add", "index_reduce", "segment_", "spmm", "_sparse")


class Layout(NamedTuple):
    """One reading of which entries of the inputs and of the targets belong to a sample."""

    inputs: dict[Slot, int]  # with the axis of the samples
    target: Slot  # a form of the scoring's
    target_axis: int
    source: Source
    site: Site | None = None
    draw: object = None  # the `Drawn` or the index, if the samples were drawn at random

    @property
    def size(self) -> int:
        return self.target.shape[self.target_axis]

    @property
    def batch(self) -> Batch:
        slot, axis = next(iter(self.inputs.items()))
        return Batch(tuple(slot.shape), axis, self.source, self.site)


def site_of(entry: Entry) -> Site:
    assert isinstance(entry.site, Site), "only a compiled region's calls have a text instead"
    return entry.site


def layouts_of(flow: Flow, scoring: Scoring) -> list[Layout]:
    """One that is sure; or else all that the sizes allow, the likeliest first."""
    inputs, targets = flow.inputs_of(scoring.prediction), list(flow.forms_of(scoring.target))
    if (
        sure := _from_a_loader(inputs, targets)
        or _from_an_index(flow, inputs, targets)
        or _from_pooling(flow, scoring, targets[-1])
    ):
        return [sure] if sure.size > 1 else []
    return list(_from_the_targets(flow, inputs, targets))[:_MOST_READINGS]


def _from_a_loader(inputs: list[Slot], targets: list[Slot]) -> Layout | None:
    marked = {slot: slot.drawn for slot in inputs if slot.drawn}
    if not marked:
        return None
    batch, axis = targets[-1].drawn or (next(iter(marked.values()))[0], 0)
    own = {slot: drawn[1] for slot, drawn in marked.items() if drawn[0] is batch}
    if not own or targets[-1].shape[axis : axis + 1] != (batch.size,):
        return None
    # A target that is no part of the batch, such as drawn noise, has its samples first only if the inputs have.
    if not targets[-1].drawn and (any(own.values()) or batch.size in targets[-1].shape[1:2]):
        return None
    return Layout(own, targets[-1], axis, "loader", batch.site, batch if batch.is_shuffled else None)


def _from_an_index(flow: Flow, inputs: list[Slot], targets: list[Slot]) -> Layout | None:
    """As in `x[chosen]` and `y[chosen]`."""
    for target in targets:
        if (index := _index_of(flow, target)) is not None:
            if own := {slot: 0 for slot in inputs if _index_of(flow, slot) is index}:
                return Layout(own, target, 0, "index", site_of(flow.maker[next(iter(own))]), index)
    return None


def _index_of(flow: Flow, slot: Slot) -> Slot | None:
    entry = flow.maker.get(slot)
    if entry is None or entry.name != "__getitem__" or type(index := entry.args[1]) is not Slot:
        return None
    is_a_part = len(index.shape) == 1 and slot.shape[:1] == index.shape < entry.inputs[0].shape[:1]
    return index if is_a_part else None


def _from_pooling(flow: Flow, scoring: Scoring, target: Slot) -> Layout | None:
    """Packed graphs become samples where their nodes, which have passed messages, are summed into a row for each."""
    scatters = [one for one in flow.before(scoring.prediction) if is_a_scatter(one) and one.has_graph]
    if len(scatters) < 2 or not (pooled := scatters[-1].made[0]).shape or pooled.shape[:1] != target.shape[:1]:
        return None
    nodes = scatters[-1].inputs[-1].shape[:1]
    has_messages = nodes > pooled.shape[:1] and any(one.made[0].shape[:1] == nodes for one in scatters)
    return Layout({pooled: 0}, target, 0, "pooling", site_of(scatters[-1])) if has_messages else None


def is_a_scatter(entry: Entry) -> bool:
    return any(word in entry.name for word in _SCATTERS)


def _from_the_targets(flow: Flow, inputs: list[Slot], targets: list[Slot]) -> Iterator[Layout]:
    """The targets' own axes, as they were before any was joined to another, and after the batch was picked."""
    target = targets[0]
    for earlier in targets[1:]:
        if flow.maker[target].name in MOVING and earlier.shape[:1] != target.shape[:1] and _picks(target, earlier):
            break
        target = earlier
    for target_axis, size in enumerate(target.shape[:2]):
        having = {slot for slot in inputs if size in slot.shape[:2] and size > 1}
        for slot in (slot for slot in inputs if slot in having):
            if (maker := flow.maker.get(slot)) is None or having.isdisjoint(maker.inputs):
                site = site_of(maker) if maker else None
                axes = sorted(range(len(slot.shape[:2])), key=lambda axis: axis != target_axis)
                yield from (
                    Layout({slot: at}, target, target_axis, "targets", site) for at in axes if slot.shape[at] == size
                )
        if size == 1 or not having:
            return


def _picks(part: Slot, whole: Slot) -> bool:
    return prod(part.shape) < prod(whole.shape)
