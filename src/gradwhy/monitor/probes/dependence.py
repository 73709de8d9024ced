"""Test what the outputs of one scoring depend on: other samples, a state of another batch, or their own targets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from gradwhy.monitor.probes.batches import Layout, site_of
from gradwhy.monitor.probes.flow import size_of
from gradwhy.monitor.probes.future import LookingAhead, Sequences
from gradwhy.monitor.probes.lanes import REDUCING, Change, Lanes, along, root_mean_square
from gradwhy.monitor.probes.meetings import Blame, Meetings
from gradwhy.monitor.probes.shifts import Shift
from gradwhy.observe.replay import Refused
from gradwhy.observe.tape import Entry, Slot
from gradwhy.trace.places import Site
from gradwhy.trace.probes import Deliberate, Dependence, Leaked, Mixed, Operation, Test
from gradwhy.trace.recording import Need

_MATRIX = 8  # samples
_LEAST_CUTS = 3
_COARSE = 1e-4  # a noise that only 16-bit types have
_LEAST_LEAK = 1e-5 / 4  # that one altered element has to cause


def _half_of(size: int) -> torch.Tensor:
    """Those whose number has an odd count of ones. No stride or block that a reshape makes keeps to that pattern."""
    if size < 4:  # one that has another after it, as a recurrence only carries forward
        return torch.arange(size) == max(0, size - 2)
    return torch.tensor([number.bit_count() % 2 == 1 for number in range(size)])


@dataclass(eq=False, repr=False)
class Probe:
    """Its methods raise `Refused`. Call them inside `silently` and `unseen_but_by_replays`."""

    lanes: Lanes
    needs: Collection[Need]
    tape: Sequence[Entry]
    layer_of: Callable[[Entry], Site | None]
    passed: set[Test] = field(default_factory=set)
    deliberate: Deliberate | None = None
    doubts: set[Test] = field(default_factory=set)  # something moved, but no more than rounding may
    hides_the_future: bool = False  # samples meet by design, so a move may come from another one

    def run(self, layouts: list[Layout], shift: Shift | None) -> Iterator[Mixed | Leaked]:
        if shift is None:
            yield from self._samples(layouts)
            return
        sequences = Sequences(self.lanes, shift)
        half = _half_of(sequences.size)
        samples = half.nonzero().flatten().tolist()
        cuts = sequences.cuts(samples, 0)
        moves = self.lanes.moves(sequences.change(cuts))  # one lane serves both tests
        if shift.batch_axis is not None and sequences.size > 1:
            layout = self._layout_of(shift, layouts)
            if not self._are_apart(moves, sequences.samples, half):
                held = len(self.lanes.held)
                yield from (found := list(self._mixing(layout, sequences.samples, is_ambiguous=False)))
                if found:
                    return
                if len(self.lanes.held) > held:
                    moves = self.lanes.moves(sequences.change(cuts))
                if not self._are_apart(moves, sequences.samples, half):
                    self.hides_the_future = True
                    return
        if Need.FUTURE in self.needs:
            yield from self._future(sequences, samples, cuts, moves)

    def _layout_of(self, shift: Shift, layouts: list[Layout]) -> Layout:
        """An earlier form of the input may show a reshape that has scrambled it."""
        given, axis = shift.pair.given, shift.batch_axis or 0
        if layouts and layouts[0].source != "targets" and layouts[0].inputs.get(given) == axis:
            return layouts[0]._replace(inputs={given: axis})
        maker = self.lanes.step.flow.maker.get(given)
        return Layout({given: axis}, given, axis, "shift", site_of(maker) if maker else None)

    def _samples(self, layouts: list[Layout]) -> Iterator[Mixed]:
        first: tuple[Layout, torch.Tensor] | None = None
        layouts = [layout for layout in map(self._at_hand, layouts) if layout.inputs]
        for layout in layouts:
            samples, half = self._samples_of(layout), _half_of(layout.size)
            if not (moves := self.lanes.moves(_change(layout, half))).any():
                continue  # as when the input is an index, which picks the same rows in both lanes
            if self._are_apart(moves, samples, half):
                if first is not None and first[0].inputs.keys() != layout.inputs.keys():
                    self.passed.discard("samples")  # the other input may be a table, or may be mixed
                return
            first = first or (layout, samples)
        if first is not None:
            yield from self._mixing(*first, any(one.target_axis for one in layouts))

    def _at_hand(self, layout: Layout) -> Layout:
        """The inputs that can be altered. One that the program has dropped may live on as a copy on a device."""
        step, inputs = self.lanes.step, dict(layout.inputs)
        for entry in step.flow.entries:
            given = next(iter(entry.inputs), None)
            if given in inputs and given not in step and entry.made[0].shape == given.shape:
                inputs[entry.made[0]] = inputs[given]
        inputs = {slot: axis for slot, axis in inputs.items() if slot in step and slot.dtype is not torch.bool}
        if not inputs and any(slot.dtype is not torch.bool for slot in layout.inputs):
            raise Refused("unkept")
        whole = [slot for slot in inputs if not slot.is_float]
        if len(inputs) > 1 and whole:  # of zeros and ones, which mark the padding
            masks = [slot for slot, values in zip(whole, step.values(whole), strict=True) if values.amax() <= 1]
            inputs = {slot: axis for slot, axis in inputs.items() if slot not in masks} or inputs
        return layout._replace(inputs=inputs)

    def _samples_of(self, layout: Layout) -> torch.Tensor:
        numbers = along(torch.arange(layout.size, dtype=torch.int32), layout.target_axis, layout.target)
        return self.lanes.step.labelled(self.lanes.scoring.target, layout.target, numbers.expand(layout.target.shape))

    def _are_apart(self, moves: torch.Tensor, samples: torch.Tensor, half: torch.Tensor) -> bool:
        """Whether altering one half of the samples has left the outputs for the other as they were."""
        own, others = _own_and_others(moves, samples, half)
        if others > 0 and (self.lanes.noise > _COARSE or others > self.lanes.noise):
            return False
        if own > self.lanes.noise:
            self.passed.add("samples")
        return True

    def _mixing(self, layout: Layout, samples: torch.Tensor, is_ambiguous: bool) -> Iterator[Mixed]:
        lanes, half = self.lanes, _half_of(layout.size)
        meetings = Meetings(lanes, layout, layout.source != "targets", is_ambiguous)
        first, other, _ = lanes.run([_change(layout, half), _change(layout, ~half)], meetings)
        own, others = _own_and_others(lanes.moves_between(first, other), samples, half)
        del first, other, _
        lanes.held.update(entry for entry in meetings.by_design if entry.name in REDUCING)
        if (blame := meetings.at_the_end()) is None or not others:
            entry = next(iter(meetings.by_design), lanes.scoring.entry)
            self.deliberate = Deliberate("samples", entry.name, site_of(entry))
        elif others <= lanes.noise:
            self.doubts.add("samples")
        elif Need.SAMPLES in self.needs:
            yield self._mixed(blame, layout, others / own if own else float("inf"), samples)

    def _mixed(self, blame: Blame, layout: Layout, share: float, samples: torch.Tensor) -> Mixed:
        entry, loss = blame.entry, site_of(self.lanes.scoring.entry)
        operation = Operation(entry.name, site_of(entry), tuple(blame.given.shape), tuple(entry.made[0].shape))
        operation = operation._replace(layer=self.layer_of(entry) if blame.kind == "sequence" else None)
        matrix = self._dependence(layout, samples) if Need.MATRICES in self.needs else None
        meeting = site_of(blame.meeting) if blame.meeting else None
        return Mixed(blame.kind, operation, blame.axis, layout.batch, meeting, loss, share, matrix)

    def _dependence(self, layout: Layout, samples: torch.Tensor) -> Dependence:
        numbers, columns = range(min(_MATRIX, layout.size)), []
        for column in numbers:
            moves = self.lanes.moves(_change(layout, torch.arange(layout.size) == column))
            columns.append([root_mean_square(moves, samples == row) for row in numbers])
        largest = max(map(max, columns)) or 1.0
        return Dependence("sample", tuple(tuple(column[row] / largest for column in columns) for row in numbers))

    def state(self, layout: Layout, state: Slot, made: Site) -> Iterator[Mixed]:
        """A state of the batch before is a fault if each of its rows acts on one sample. A memory acts on all."""
        samples, half = self._samples_of(layout), _half_of(layout.size)
        for axis in (axis for axis, size in enumerate(state.shape) if size == layout.size < size_of(state)):
            own, others = _own_and_others(self.lanes.moves({state: along(half, axis, state)}), samples, half)
            if own > max(self.lanes.noise, 1e-3) and others < 1e-3 * own:
                operation = Operation("detach", made, tuple(state.shape))
                yield Mixed("state", operation, axis, layout.batch, None, site_of(self.lanes.scoring.entry), own)
                return
        self.passed.add("samples")

    def _future(
        self, sequences: Sequences, samples: list[int], cuts: torch.Tensor, moves: torch.Tensor
    ) -> Iterator[Leaked]:
        lanes, suspects, moved = self.lanes, dict[int, float](), False
        for turn in range(-(-_LEAST_CUTS // len(samples))):
            if turn:
                moves = lanes.moves(sequences.change(cuts := sequences.cuts(samples, turn)))
            suspects |= {int(cuts[sample]): move for sample, move in sequences.leaks(moves, cuts).items() if move}
            moved |= bool(moves.amax() > lanes.noise)
        if not suspects or max(suspects.values()) <= lanes.noise:
            if suspects and lanes.noise > _COARSE:
                self.doubts.add("future")
            elif moved:
                self.passed.add("future")
            return
        # Only one position of each sample now, so that nothing but the target itself can be the cause.
        cut, everyone = max(suspects, key=suspects.__getitem__), range(sequences.size)
        cuts = sequences.cuts(everyone, 0)
        cuts[int(sequences.samples[sequences.is_scored & (sequences.positions == cut)][0])] = cut
        moves = lanes.moves(sequences.change(cuts, cuts + 1))
        leaks = sequences.leaks(moves, cuts)
        leaking = {int(cuts[sample]) for sample, move in leaks.items() if move > _LEAST_LEAK}
        if not leaking:
            self.deliberate = Deliberate("future", lanes.scoring.entry.name, site_of(lanes.scoring.entry))
            return
        shift, cut = sequences.shift, cut if cut in leaking else min(leaking)
        watch, starts = LookingAhead(lanes, shift.length, cut), torch.full((sequences.size,), cut)
        lanes.run([sequences.change(starts), sequences.change(starts * 0)], watch)
        entry, mask = watch.found(self.tape) or (lanes.scoring.entry, None)
        shapes = (tuple(slots[0].shape) if slots else () for slots in (entry.inputs, entry.made))
        yield Leaked(
            Operation(entry.name, site_of(entry), next(shapes), next(shapes), self.layer_of(entry)),
            mask,
            shift.by,
            shift.length,
            sequences.farthest(moves.where(moves > _LEAST_LEAK, 0.0), cuts),
            len(leaking),
            len({int(cuts[sample]) for sample in leaks}),
            site_of(lanes.scoring.entry),
            sequences.dependence(cut) if Need.MATRICES in self.needs else None,
        )


def _change(layout: Layout, samples: torch.Tensor) -> Change:
    return {slot: along(samples, axis, slot) for slot, axis in layout.inputs.items()}


def _own_and_others(moves: torch.Tensor, samples: torch.Tensor, half: torch.Tensor) -> tuple[float, float]:
    is_own = half[samples]
    return root_mean_square(moves, is_own), root_mean_square(moves, ~is_own)
