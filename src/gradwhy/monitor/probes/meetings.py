"""Find the first call in which two samples meet, and tell a mistake from a design.

Two lanes alter complementary halves of the batch. A value that changes in both depends on more than one sample.
Samples often meet on purpose, so only a few ways count as mistakes. What any other has mixed is set back, and the
search goes on behind it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from operator import mul
from typing import NamedTuple

import torch

from gradwhy.hooks import values
from gradwhy.monitor.probes.batches import Layout, is_a_scatter, site_of
from gradwhy.monitor.probes.flow import CASTS, MOVING, REGROUPING, Flow, size_of
from gradwhy.monitor.probes.lanes import REDUCING, Lanes, changed
from gradwhy.observe.replay import Known
from gradwhy.observe.tape import Entry, Slot
from gradwhy.operations import RECURRENT, Gives, Trait, giving, having
from gradwhy.operations.losses import LOSSES
from gradwhy.trace.probes import MixKind, Shape

SOFTMAXES = frozenset({"softmax", "log_softmax"})
_NORMS = frozenset({"norm", "linalg_vector_norm", "linalg_norm", "frobenius_norm"})
_REPEATS = frozenset({"repeat", "tile", "repeat_interleave"})
_REORDERS = frozenset(
    {"roll", "flip", "index_select", "gather", "take_along_dim", "sort", "__getitem__", "__setitem__"}
)
_ELEMENTWISE = having(Trait.ELEMENTWISE) | {"dropout"}
_NEARBY = 4  # calls


class Blame(NamedTuple):
    kind: MixKind
    entry: Entry
    given: Slot
    axis: int | None  # of the samples in it
    meeting: Entry | None = None


def is_in_attention(entry: Entry) -> bool:
    """Whether `nn.MultiheadAttention` made the call."""
    site = site_of(entry)
    is_in_its_file = site.library is not None and site.library.file.endswith("activation.py")
    return "attention" in site.via or (entry.name == "transpose" and is_in_its_file)  # for `batch_first`


def may_mix(entry: Entry) -> bool:
    """Whether it could be blamed. A step without such a call needs no replay."""
    if entry.name in REGROUPING:
        return entry.inputs[0].shape[:1] != entry.made[0].shape[:1] or len(entry.made[0].shape) > 2
    if entry.name == "mean":
        return size_of(entry.made[0]) == 1
    return entry.name in RECURRENT | SOFTMAXES | _NORMS | _REPEATS or is_in_attention(entry)


class Meetings:
    """A watch for two altered lanes."""

    def __init__(self, lanes: Lanes, layout: Layout, is_sure: bool, is_ambiguous: bool) -> None:
        """`is_sure`: the data's origin shows the axis. `is_ambiguous`: the targets have another that may be it."""
        self._flow: Flow = lanes.step.flow
        self._lanes, self._layout, self._is_sure, self._is_ambiguous = lanes, layout, is_sure, is_ambiguous
        self._entries = lanes.excerpt.entries
        self._suspects: dict[Slot, Blame] = {}  # for each tensor, the call that has put its samples out of line
        self._axes: dict[Slot, int] = {}  # of the samples, in what attention is given
        self._is_reordered = any(map(self._reorders, self._entries))
        self.blame: Blame | None = None
        self.by_design: list[Entry] = []

    def __call__(self, entry: Entry, first: Known, others: Sequence[Known]) -> None:
        if self.blame is not None:
            return
        inherited = next((self._suspects[slot] for slot in entry.inputs if slot in self._suspects), None)
        if is_in_attention(entry) and entry.inputs and not self._is_inside_attention(entry.inputs[0]):
            self._axes[entry.inputs[0]] = next(iter(_axes_of(entry.inputs[0], first, others)), -1)
        operands = {slot for slot in entry.inputs if not slot.is_weight}
        if entry.name in REGROUPING:
            inherited = self._after_regrouping(entry, inherited, first, others)
        elif entry.name in _REPEATS:
            inherited = inherited or self._after_repeating(entry, first, others)
        elif entry.name not in MOVING | CASTS and (len(operands) > 1 or entry.name not in _ELEMENTWISE):
            self._look_for_a_meeting(entry, inherited, first, others)
        if inherited is not None:
            self._suspects.update(dict.fromkeys(entry.made, inherited))

    def _look_for_a_meeting(self, entry: Entry, suspect: Blame | None, first: Known, others: Sequence[Known]) -> None:
        for slot in (slot for slot in entry.made if slot.is_float and values.is_readable(first[slot])):
            one, other = (changed(first[slot], known[slot]) for known in others)
            if not (mixed := one.logical_and_(other)).any():
                continue
            self.blame = self._judge(entry, suspect, first, others)
            if self.blame is not None:
                return
            self.by_design.append(entry)
            for known in others:
                restored = torch.where(mixed, first[slot], known[slot])
                known[slot] = known[slot].copy_(restored) if entry.writes else restored

    def _after_regrouping(
        self, entry: Entry, suspect: Blame | None, first: Known, others: Sequence[Known]
    ) -> Blame | None:
        given, made = entry.inputs[0], entry.made[0]
        before, after = _axes_of(given, first, others), _axes_of(made, first, others)
        if len(before) != 1:
            return suspect if len(after) > 1 else None
        axis = before[0]
        is_whole = given.shape[axis] == self._layout.size
        if _scrambles(given.shape, made.shape, axis, after) if is_whole else len(after) > 1:
            return Blame("reshape", entry, given, axis)
        if len(after) == 1 and is_whole and made.shape[after[0]] > given.shape[axis] and not self._is_reordered:
            return Blame("order", entry, given, axis)
        return None if len(after) == 1 and made.shape[after[0]] == self._layout.size else suspect

    def _after_repeating(self, entry: Entry, first: Known, others: Sequence[Known]) -> Blame | None:
        given, made, size = entry.inputs[0], entry.made[0], self._layout.size
        axes = _axes_of(given, first, others)
        if len(axes) != 1 or len(given.shape) != len(made.shape) or self._is_reordered:
            return None
        makes_pairs = made.shape[axes[0]] in (given.shape[axes[0]], size * size)
        return None if makes_pairs else Blame("repeat", entry, given, axes[0])

    def _judge(self, entry: Entry, suspect: Blame | None, first: Known, others: Sequence[Known]) -> Blame | None:
        """None where the samples meet by design."""
        if is_a_scatter(entry):
            return None
        if suspect is not None and suspect.kind == "reshape":
            return suspect._replace(meeting=entry)
        if not self._is_sure and (self._is_ambiguous or self._is_a_set()):
            return None
        if repeated := self._repeat_behind(entry, first, others):
            return repeated._replace(meeting=entry)
        given = self._input_of_layer(entry)
        axes = [self._axes[given]] if given in self._axes else _axes_of(given, first, others) if given in first else []
        if len(axes) != 1 or axes[0] < 0 or given.shape[axes[0]] != self._layout.size:
            return None
        kind = self._kind_of(entry, given, axes[0])
        return kind and Blame(kind, entry, given, axes[0])

    def _kind_of(self, entry: Entry, given: Slot, axis: int) -> MixKind | None:
        if entry.name in RECURRENT or is_in_attention(entry):
            # With nothing beside it, the batch was made into a sequence on purpose; but a shuffled one has no order.
            is_alone = len(given.shape) < 3 or 1 in given.shape[:2]
            is_shuffled = entry.name in RECURRENT and self._layout.source == "loader" and self._layout.draw
            return "sequence" if is_shuffled or (not is_alone and (self._is_sure or axis == 0)) else None
        is_a_librarys = "framework" in site_of(entry).via
        if not entry.has_graph or size_of(given) == self._layout.size or is_a_librarys:
            return None
        if entry.name in SOFTMAXES:
            return None if self._is_scored(entry.made[0]) or self._is_summed_over_samples(entry) else "softmax"
        maker = self._flow.maker.get(given)
        is_a_size = maker is not None and (
            maker.name in ("abs", "pow", "square") or len(maker.inputs) > len(set(maker.inputs))
        )
        if entry.name == "mean" and size_of(entry.made[0]) == 1 and not is_a_size:
            return "mean"
        is_centred = any(other.name == "mean" for other in self.by_design)  # as in a batch norm by hand
        return "norm" if entry.name in _NORMS and not is_centred else None

    def _repeat_behind(self, entry: Entry, first: Known, others: Sequence[Known]) -> Blame | None:
        """Where copies of the rows are paired with another tensor, whose rows are in another order."""
        joined = self._flow.maker.get(entry.inputs[0]) if entry.name == "linear" else None
        pairing = joined if joined is not None and joined.name in giving(Gives.JOINED) else entry
        if pairing is entry and entry.name not in _ELEMENTWISE:
            return None
        suspects = (self._suspects.get(slot) for slot in pairing.inputs)
        return next((one for one in suspects if one is not None and one.kind == "repeat"), None)

    def _is_a_set(self) -> bool:
        """Whether the entries of the axis act on each other, as the nodes of a graph do. They are then no samples."""
        return any(map(is_a_scatter, self._entries)) or any(entry.name not in REDUCING for entry in self.by_design)

    def _input_of_layer(self, entry: Entry) -> Slot:
        slot = entry.inputs[entry.name == "baddbmm"]  # whose first operand is the mask
        while is_in_attention(entry) and self._is_inside_attention(slot):
            maker = self._flow.maker[slot]
            slot = maker.inputs[maker.name == "baddbmm"]
        return slot

    def _is_inside_attention(self, slot: Slot) -> bool:
        maker = self._flow.maker.get(slot)
        return maker is not None and bool(maker.inputs) and is_in_attention(maker)

    def _is_scored(self, slot: Slot) -> bool:
        """A softmax that goes straight into the loss is a mistake of another kind."""
        scored = self._flow.maker.get(self._lanes.scoring.prediction)
        last = scored.inputs[0] if scored and scored.name == "gather" else self._lanes.scoring.prediction
        return slot in self._flow.forms_of(last)

    def _is_summed_over_samples(self, softmax: Entry) -> bool:
        """As when attention pools over them."""
        size = self._layout.size
        for entry in self._following(softmax):
            most = max(slot.shape.count(size) for slot in entry.inputs)
            if entry.name not in MOVING and entry.made[0].shape.count(size) < most:
                return True
        return False

    def _following(self, start: Entry) -> Iterator[Entry]:
        distance = dict.fromkeys(start.made, 0)
        for entry in self._entries[self._entries.index(start) + 1 :]:
            near = min((distance[slot] for slot in entry.inputs if slot in distance), default=_NEARBY)
            if near < _NEARBY and not any(slot.is_weight for slot in entry.inputs):
                distance.update(dict.fromkeys(entry.made, near + (entry.name not in MOVING)))
                yield entry

    def _reorders(self, entry: Entry) -> bool:
        """Whether the program itself may put the samples in another order here."""
        if entry.name not in _REORDERS or entry.inputs[0].is_weight or not self._flow.is_learnt(entry.made[0]):
            return False
        return len(entry.inputs) > 1 or not entry.name.endswith("item__")

    def at_the_end(self) -> Blame | None:
        """Where no samples met, and yet an output is held against another sample's target."""
        if self.blame is not None or self.by_design:
            return self.blame
        suspect = self._suspects.get(self._lanes.scoring.prediction)
        return suspect if suspect is not None and suspect.kind != "repeat" else self._left_out_of_order()

    def _left_out_of_order(self) -> Blame | None:
        """Beside another scoring, the outputs for other samples would be negative examples."""
        layout, scoring = self._layout, self._lanes.scoring
        is_paired = layout.source == "index" or layout.target.drawn is not None
        if not is_paired or scoring.entry.name not in LOSSES or not self._flow.is_only_use_of_weights(scoring.entry):
            return None
        for entry in filter(self._reorders, reversed(self._entries)):
            given, *indices = entry.inputs
            if given.shape == entry.made[0].shape and [one.shape for one in indices] == [(layout.size,)]:
                return Blame("index", entry, given, None)
        return None


def _scrambles(given: Shape, made: Shape, axis: int, after: list[int]) -> bool:
    """Whether a reshape cuts through the samples of an axis. `after` has the axes along which they then change."""
    old, new = ({1, *accumulate(shape, mul)} for shape in (given, made))
    start, end = prod(given[:axis]), prod(given[: axis + 1])
    if new >= {start, end}:
        return False
    is_permuted = sorted(made) == sorted(given)
    is_grouped = all(start < border < end and border % start == end % border == 0 for border in new - old)
    if start in new and is_grouped and not is_permuted:  # into rows of whole samples, as for a ghost batch norm
        return False
    if len(after) != 1:
        return len(after) > 1
    # Where one size divides another, scrambled samples still line up: along an axis that is not meant for them.
    return not new <= old and (is_permuted or given[axis] in made[: after[0]])


def _axes_of(slot: Slot, first: Known, others: Sequence[Known]) -> list[int]:
    """Those along which a tensor has values of different samples."""
    if not values.is_readable(first[slot]):
        return []
    one, other = (changed(first[slot], known[slot]) for known in others)
    return [axis for axis, size in enumerate(slot.shape) if size > 1 and (one.any(axis) & other.any(axis)).any()]
