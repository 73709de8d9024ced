"""Compare what a custom `Function`'s backward returned in the real pass with the derivative of its forward."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import torch

from gradwhy.hooks import memory, state, torch_api, values
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.probes import surrogates
from gradwhy.monitor.probes.curvature import gradients_at_borders
from gradwhy.monitor.probes.differences import Differences, uneven
from gradwhy.monitor.probes.forwards import Called, Taped, constants_of, takes_no_context
from gradwhy.monitor.probes.graphs import with_graph
from gradwhy.monitor.probes.surrogates import Gradients, distance
from gradwhy.observe.function_calls import FunctionCall
from gradwhy.observe.replay import Refused, Replay
from gradwhy.observe.tape import Entry, Slot, excerpt_of
from gradwhy.trace.nan_origins import Limit
from gradwhy.trace.places import Frame
from gradwhy.trace.probes import Misderived, Pattern

_TOLERANCE, _COARSE = 0.01, 0.05  # for 32 bits and more; for 16 bits, and for finite differences
_ROUNDING = 100  # times less than the tolerance, which is what rounding alone leaves
_ELEMENTS = 8  # of an input, whose slopes are taken one by one
_COPIES = 6  # of a gradient's size, that the comparison has at a time


class Check:
    """One call, from before the pass that runs its backward until after it."""

    def __init__(
        self, call: FunctionCall, node: AutogradNode, tape: Sequence[Entry], frame: Frame, is_free: bool
    ) -> None:
        self.call, self._node, self._frame, self._is_free = call, node, frame, is_free
        self._constants = constants_of(call)
        large = {slot: slot.live() for slot in call.slots if slot not in call.copies}
        self._inputs = call.copies | {slot: tensor.detach() for slot, tensor in large.items() if tensor is not None}
        self._earlier = excerpt_of(tape[: call.start], [slot for slot in large if slot not in self._inputs], Slot.live)
        self._incoming: dict[int, torch.Tensor] = {}
        self._given: dict[Slot, torch.Tensor] = {}
        self._with_graphs: dict[Slot, torch.Tensor] | None = None
        self._made = range(0)  # the numbers of the nodes that its backward made
        self._draws = False
        self._limit: Limit | None = None
        self.is_final = False  # or else these values could not have shown every mistake
        self.has_run = False  # on a gradient other than zero
        self.agrees = False  # with the derivative
        self.second: Misderived | None = None  # a fault, if the program goes on to take a second derivative

    def before(self, incoming: Sequence[torch.Tensor | None]) -> None:
        """A hook. The backward may overwrite what it gets."""
        self._incoming = self._copies(dict(enumerate(incoming)))
        self._random, self._made = state.random_state(), range(torch_api.next_number())

    def after(self, given: Sequence[torch.Tensor | None], incoming: object) -> None:
        self._made = range(self._made.stop, torch_api.next_number())
        with values.unseen():
            pairs = zip(self._random, state.random_state(), strict=False)
            self._draws = not all(torch.equal(before[1], after[1]) for before, after in pairs)
        if len(set(self.call.slots)) == len(given):  # else one tensor was passed twice
            self._given = self._copies(own := dict(zip(self.call.slots, given, strict=True)))
            if torch.is_grad_enabled():
                self._with_graphs = {slot: one for slot, one in own.items() if one is not None}

    def _copies(self, gradients: dict[Any, torch.Tensor | None]) -> dict[Any, torch.Tensor]:
        found = {key: one for key, one in gradients.items() if one is not None}
        with values.unseen():
            if not all(values.is_readable(one) and one.is_floating_point() for one in found.values()):
                self._limit = "foreign"
            elif found and not self._is_free:
                largest = max(found.values(), key=torch.numel)
                self._limit = self._limit if memory.has_room(largest, _COPIES * largest.numel()) else "no-room"
            return {} if self._limit else {key: one.detach().clone() for key, one in found.items()}

    def run(self) -> Misderived | None:
        """After the pass, inside `silently` and `unseen_but_by_replays`. Raises `Refused`."""
        if self._limit is not None:
            raise Refused(self._limit)
        incoming = self._incoming = {at: one for at, one in self._incoming.items() if one.any()}
        if not incoming or not all(one.isfinite().all() for one in (*incoming.values(), *self._given.values())):
            return None
        self.has_run = self.is_final = True
        self._given = {slot: one for slot, one in self._given.items() if slot.has_graph}
        if self._draws or not self._given or not (self.call.entries or self.call.is_opaque or self._is_new):
            return None  # noise is no accident, and a forward that does nothing is there for its backward
        if self._earlier is None:
            raise Refused("unkept")
        with Replay(self._earlier, is_free=self._is_free) as replay:
            self._inputs |= dict(zip(self._earlier.results, replay.results(), strict=True))
        # A factor that is 1 throughout, as a norm's weight at first, hides a backward that forgets it.
        self.is_final = not any(slot.is_weight and one.amin() == one.amax() for slot, one in self._inputs.items())
        if self._constants is not None:
            try:
                return self._by_autograd(Taped(self.call, list(incoming), self._constants, self._is_free))
            except Refused as refused:
                if refused.limit == "no-room":
                    raise
        return self._by_differences()

    @property
    def _is_new(self) -> bool:
        """Whether an output has a shape that no input has. Native code may have made it, unseen."""
        shapes = {slot.shape for slot in self.call.slots}
        return any(one.shape not in shapes for one in self._incoming.values())

    def _by_autograd(self, forward: Taped) -> Misderived | None:
        slots, incoming, excerpt = list(self._given), list(self._incoming.values()), forward.excerpt(self._inputs)
        used = {slot for entry in excerpt.entries for slot in entry.inputs}
        if forward.rounds(self._inputs) or any(slot.is_float and slot not in used for slot in self.call.slots):
            return None  # a tensor that only the backward uses shapes the gradient on purpose
        tolerance = max(self._tolerance(), forward.coarseness())
        with with_graph(excerpt, slots, self._is_free, ignores_cuts=True) as (leaves, results):
            forward.check(results)
            if not all(result.requires_grad for result in results):
                return None
            true = torch_api.gradients_by(results, incoming, leaves, self._with_graphs is not None)
            error = max(distance(self._given[slot], one.detach()) for slot, one in zip(slots, true, strict=True))
            if error <= self._tolerance():
                self.is_final &= error <= self._tolerance() / _ROUNDING  # it may grow as the weights leave their start
                self.agrees, self.second = True, self._second_derivative(leaves, results, true, tolerance)
                return None
            for_ones = torch_api.gradients_by(results, list(map(torch.ones_like, incoming)), leaves)
            size = sum(
                float((result.detach().float() * one).norm()) for result, one in zip(results, incoming, strict=True)
            )
        found = {
            slot: self._gradients(self._given[slot], own.detach(), ones, slot)
            for slot, own, ones in zip(slots, true, for_ones, strict=True)
        }
        del leaves, results, true, for_ones
        wrong = self._mistakes(found, tolerance, forward.has_kinks())
        wrong = {slot: wrong[slot] for slot in wrong if self._is_confirmed(forward, slot, found[slot], size)}
        return self._report(wrong, found, tolerance, "autograd")

    def _is_confirmed(self, forward: Taped, slot: Slot, own: Gradients, size: float) -> bool:
        """By finite differences. Autograd is itself wrong about a search, such as a bisection."""
        error, value = own.given - own.true, self._inputs[slot]
        rounding = max(1e-4, 4 * torch.finfo(value.dtype).eps) * size / (float(value.abs().mean()) or 1.0)
        if error.norm() <= rounding:
            return False
        slope = Differences(forward, self._inputs, list(self._incoming.values())).along(slot, error)
        return abs(slope.value - float((own.true * error).sum())) < 0.3 * float(error.square().sum())

    def _by_differences(self) -> Misderived | None:
        forward = Called(self.call, list(self._incoming), self._is_free)
        differences = Differences(forward, self._inputs, list(self._incoming.values()))
        if not all(map(torch.equal, forward(self._inputs), forward(self._inputs))):
            return None  # it draws
        found = {}
        for slot, given in self._given.items():
            slope = differences.along(slot, direction := uneven(given))
            if abs(slope.value - float((given * direction).sum())) <= _TOLERANCE * float(given.norm()):
                continue
            largest = given.flatten().abs().topk(min(_ELEMENTS // 2, given.numel())).indices.tolist()
            spread = (int(given.numel() * (0.618 * at % 1)) for at in range(1, _ELEMENTS // 2 + 1))
            places = list(dict.fromkeys([*largest, *spread]))
            slopes = [differences.along(slot, _unit(given, at)) for at in places]
            bound = _COARSE * max(abs(slope.value) for slope in slopes)
            sure = {at: slope for at, slope in zip(places, slopes, strict=True) if slope.doubt <= bound}
            if 2 * len(sure) <= len(places):
                return None  # it has steps or kinks all over, or is too coarse for this
            true, for_ones, _ = torch.tensor(list(sure.values()), device=given.device).unbind(1)
            found[slot] = self._gradients(given.flatten()[list(sure)], true, for_ones, slot, list(sure))
        self.agrees = all(one.error <= _COARSE for one in found.values())
        return self._report(self._mistakes(found, _COARSE, has_kinks=True), found, _COARSE, "differences")

    def _gradients(
        self, given: torch.Tensor, true: torch.Tensor, for_ones: torch.Tensor, slot: Slot, at: list[int] | None = None
    ) -> Gradients:
        incoming, *others = self._incoming.values()
        own = None if others or incoming.shape != slot.shape else incoming if at is None else incoming.flatten()[at]
        return Gradients(given.float(), true.float(), for_ones.float(), None if own is None else own.float())

    def _tolerance(self) -> float:
        tensors = (*self._given.values(), *self._incoming.values())
        is_coarse = any(one.element_size() < 4 for one in tensors) or any(entry.casts for entry in self.call.entries)
        return _COARSE if is_coarse else _TOLERANCE

    def _mistakes(
        self, found: dict[Slot, Gradients], tolerance: float, has_kinks: bool
    ) -> dict[Slot, tuple[Pattern | None, str | None]]:
        if any(not one.true.isfinite().all() or (one.given.any() and not one.true.any()) for one in found.values()):
            return {}  # it is flat or has no slope for some input, so the whole backward is a stand-in
        wrong: dict[Slot, tuple[Pattern | None, str | None]] = {}
        exact = min(tolerance, _COARSE)
        for slot, own in found.items():
            if own.error > exact and surrogates.ignores_incoming(own, exact):
                wrong[slot] = "ignores-incoming", None
            elif own.error > tolerance and not surrogates.is_meant(own, self._inputs[slot].float(), exact, has_kinks):
                others = {self._name_of(other): one for other, one in found.items() if other is not slot}
                factors = {self._name_of(other): one for other, one in self._inputs.items() if other is not slot}
                wrong[slot] = surrogates.pattern_of(own, others, factors, exact)
        return wrong

    def _report(
        self,
        wrong: dict[Slot, tuple[Pattern | None, str | None]],
        found: dict[Slot, Gradients],
        tolerance: float,
        method: Literal["autograd", "differences"],
    ) -> Misderived | None:
        if not wrong:
            return None
        slot, (pattern, other) = next(iter(wrong.items()))
        (incoming, *more), alike = self._incoming.values(), (one for one in wrong if wrong[one][0] == pattern)
        return self._fault(slot, found[slot].error, tolerance, method)._replace(
            pattern=pattern,
            other=other,
            is_elementwise=found[slot].incoming is not None,
            incoming=float(incoming) if incoming.numel() == 1 and not more else None,
            positions=tuple(map(self.call.arguments.index, alike)),
        )

    def _fault(
        self, slot: Slot, error: float, tolerance: float, method: Literal["autograd", "differences"]
    ) -> Misderived:
        call, dtype = self.call, str(slot.dtype).removeprefix("torch.")
        positions = (call.arguments.index(slot),)
        name = self._name_of(slot)
        return Misderived(call.cls.__name__, self._frame, call.site, positions, name, error, tolerance, dtype, method)

    def _name_of(self, slot: Slot) -> str:
        code, at = getattr(inspect.unwrap(self.call.cls.forward), "__code__", None), self.call.arguments.index(slot)
        names = code.co_varnames[not takes_no_context(self.call.cls) : code.co_argcount] if code else ()
        return names[at] if at < len(names) else f"args[{at - len(names)}]"

    def _second_derivative(
        self, leaves: list[torch.Tensor], results: list[torch.Tensor], first: list[torch.Tensor], tolerance: float
    ) -> Misderived | None:
        """Of the first, weighted, by the inputs. The incoming gradient is held fixed."""
        if self._with_graphs is None:
            return None
        weights = [uneven(one).to(one.dtype) for one in first]
        borders = gradients_at_borders([self._with_graphs[slot] for slot in self._given], weights, self._made)
        if borders is None:
            return None
        with suppress(RuntimeError):  # torch has no second derivative of some operation
            true = torch_api.gradients_by(first, weights, leaves)
            outputs = zip(self._incoming, results, strict=True)
            at_outputs = [borders.get((self._node, at), torch.zeros_like(result)) for at, result in outputs]
            through_outputs = torch_api.gradients_by(results, at_outputs, leaves)
            edges = dict(zip(self.call.slots, self._node.next_functions, strict=True))
            for slot, own, right, slope in zip(self._given, through_outputs, true, first, strict=True):
                given = (own + borders.get(edges[slot], 0.0)).detach()
                counts = right.norm() * self._inputs[slot].abs().mean() > 1e-3 * slope.norm()
                if counts and (error := distance(given, right)) > max(tolerance, _COARSE):
                    pattern: Pattern = "curvature" if given.any() else "no-curvature"
                    return self._fault(slot, error, max(tolerance, _COARSE), "autograd")._replace(pattern=pattern)
        return None


def _unit(like: torch.Tensor, at: int) -> torch.Tensor:
    return (torch.arange(like.numel(), device=like.device) == at).view(like.shape).float()
