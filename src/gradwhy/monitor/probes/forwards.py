"""Two ways to compute a custom `Function`'s forward again: from the tape, or by calling it."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from gradwhy.hooks import state
from gradwhy.monitor.probes.purity import self_contained
from gradwhy.observe.function_calls import UNKEPT, FunctionCall, sample_of
from gradwhy.observe.replay import Refused, Replay
from gradwhy.observe.tape import Entry, Excerpt, Slot, excerpt_of
from gradwhy.operations import Gives, Trait, giving, having

Inputs = dict[Slot, torch.Tensor]
Forward = Callable[[Inputs], list[torch.Tensor]]  # its results, for the outputs that got a gradient

_FLAT = having(Trait.FLAT) | {"sgn", "fix", "heaviside", "bernoulli", "floor_divide"}
_PARTING = giving(Gives.PIECES) | {"__getitem__", "select", "narrow"}
_KINKS = re.compile("clamp|clip|elu|max|min|hard|shrink|threshold|abs|median|quantile|nan_to_num")
_LOOP = 4  # calls from one place


def constants_of(call: FunctionCall) -> Inputs | None:
    """The other tensors that its forward reads. None if one may be what native code has made of the arguments."""
    made = {*call.slots, *(slot for entry in call.entries for slot in entry.made)}
    others = {slot for entry in call.entries for slot in entry.inputs} - made
    is_older = (slot.is_weight or slot.is_result or not slot.is_float or not slot.shape for slot in others)
    if call.is_opaque or not all(is_older):
        return None
    return {slot: tensor for slot in others if (tensor := slot.live()) is not None}


class Taped:
    def __init__(self, call: FunctionCall, outputs: Sequence[int], constants: Inputs, is_free: bool) -> None:
        if not call.outputs.keys() >= set(outputs):
            raise Refused("untraced")
        self._call, self._constants, self.is_free = call, constants, is_free
        self._outputs = [call.outputs[at] for at in outputs]

    def excerpt(self, inputs: Inputs) -> Excerpt:
        given, results = self._constants | inputs, [slot for slot, _ in self._outputs]
        copies = [Entry(torch.clone, self._call.site, False, [one], {}, [one], one) for one in self._written(inputs)]
        found = excerpt_of([*copies, *self._call.entries], results, given.get)
        if found is None:
            raise Refused("untraced")
        return found._replace(starts=given)

    def _written(self, inputs: Inputs) -> list[Slot]:
        memories = {entry.inputs[0].memory for entry in self._call.entries if entry.writes}
        return [slot for slot in inputs if slot.memory in memories]

    def __call__(self, inputs: Inputs) -> list[torch.Tensor]:
        excerpt = self.excerpt(inputs)
        with Replay(excerpt, is_free=self.is_free) as replay:
            return replay.results()

    def check(self, results: Sequence[torch.Tensor]) -> None:
        """Code that is not on the tape, such as a collective call, may have changed a tensor."""
        for (_, real), result in zip(self._outputs, results, strict=True):
            if not torch.allclose(sample_of(result.detach()), real, 1e-2, 1e-5, equal_nan=True):
                raise Refused("untraced")

    def _of_the_inputs(self, entries: Sequence[Entry]) -> list[Entry]:
        reached, found = {slot for slot in self._call.slots if slot.has_graph}, []
        for entry in entries:
            if not reached.isdisjoint(entry.inputs):
                reached.update(entry.made)
                found.append(entry)
        return found

    def rounds(self, inputs: Inputs) -> bool:
        """Whether an output has gone through a step function, whose slope a backward may stand in for."""
        for entry in self._of_the_inputs(self.excerpt(inputs).entries):
            is_cast = len(entry.inputs) == 1 or entry.name in having(Trait.RECEIVER_ONLY)
            if entry.name.rstrip("_") in _FLAT or (is_cast and entry.made[0].is_float > entry.inputs[0].is_float):
                return True
        return False

    def has_kinks(self) -> bool:
        """Whether the inputs' own values may decide where it is flat."""
        entries = self._of_the_inputs(self._call.entries)
        return any(_KINKS.search(entry.name) or not all(slot.is_float for slot in entry.made) for entry in entries)

    def coarseness(self) -> float:
        """The error that a backward may have which works on small copies, or at the end of an iteration."""
        entries = self._of_the_inputs(self._call.entries)
        made = [slot for entry in entries for slot in entry.made if slot.dtype not in (None, torch.bool)]
        counts = Counter((entry.site, entry.name) for entry in entries)
        looped = [entry for entry in entries if counts[entry.site, entry.name] >= _LOOP]
        # A scan takes another part of its input in each round, and has an exact backward.
        parts = {
            slot
            for entry in entries
            if entry.name in _PARTING
            for slot in entry.made
            if entry.inputs[0] in self._call.slots
        }
        iterates = bool(looped) and len({slot for entry in looped for slot in entry.inputs} & parts) < _LOOP
        smallest = min((slot.dtype.itemsize for slot in made if slot.dtype), default=4)
        return 0.5 if iterates or smallest == 1 else 0.05 if smallest == 2 else 0.0


class _Context(torch.autograd.function.FunctionCtx):
    needs_input_grad: tuple[bool, ...]


class Called:
    """Outside a trial, only a forward that can leave no trace is called."""

    def __init__(self, call: FunctionCall, outputs: Sequence[int], is_free: bool) -> None:
        self._call, self._outputs, self._is_free = call, outputs, is_free
        forward = call.cls.forward
        if getattr(forward, "__globals__", {}).get("__name__", "").startswith("torch."):  # `custom_fwd`
            forward = inspect.unwrap(forward)
        self._forward: Any = self_contained(forward) or (forward if is_free else None)
        if self._forward is None or any(argument is UNKEPT for argument in call.arguments):
            raise Refused("foreign")
        if not call.copies.keys() >= set(call.slots):
            raise Refused("no-room")

    def __call__(self, inputs: Inputs) -> list[torch.Tensor]:
        given = [inputs[one].clone() if type(one) is Slot else one for one in self._call.arguments]
        if not takes_no_context(self._call.cls):
            given.insert(0, context := _Context())
            context.needs_input_grad = tuple(type(one) is Slot and one.has_graph for one in self._call.arguments)
        with ExitStack() as undo:
            undo.callback(state.set_random_state, state.random_state())
            try:
                result = self._forward(*given)
                return [(result if isinstance(result, tuple) else (result,))[at] for at in self._outputs]
            except Exception as error:
                raise Refused("not-repeated") from error


def takes_no_context(cls: Any) -> bool:
    return cls.setup_context is not torch.autograd.Function.setup_context
