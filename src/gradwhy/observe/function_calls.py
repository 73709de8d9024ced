"""Note the calls of the user's custom `Function`s: their arguments, and which calls on the tape are their forward."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.clock import here
from gradwhy.observe.tape import Entry, Slot, Tape, is_small
from gradwhy.observe.traced_values import TracedValues
from gradwhy.operations import Gives, giving
from gradwhy.record.records import Records
from gradwhy.source.ownership import is_users
from gradwhy.trace.calls import Value
from gradwhy.trace.places import Frame, Site

_EXPORTS = giving(Gives.NUMBERS) | {"__array__", "data_ptr", "__dlpack__", "untyped_storage", "tensor", "grad"}
_PLAIN = (int, float, bool, str, type(None), torch.dtype, torch.device, torch.Size)
_MOST_CALLS = 32  # since the last pass
SAMPLE = 256  # values of a result that a replay has to give again

Place = tuple[CodeType, Frame]  # a backward, and the line that applies its `Function`
UNKEPT = object()  # in place of an argument that is neither a tensor nor a plain value


@dataclass(eq=False, repr=False)
class FunctionCall:
    cls: Any
    place: Place
    site: Site
    number: int  # of its node
    thread: int
    arguments: list[Any]  # with slots in place of tensors
    sources: list[Value]  # of the tensors, in the trace
    copies: dict[Slot, torch.Tensor]  # of the small ones, which the forward may overwrite
    start: int  # on the tape
    frame: int  # the id of that of `apply`
    entries: list[Entry] = field(default_factory=list)
    outputs: dict[int, tuple[Slot, torch.Tensor]] = field(default_factory=dict)  # by position, each with a sample
    is_opaque: bool = False  # some of the forward's values left torch

    @property
    def slots(self) -> list[Slot]:
        return [argument for argument in self.arguments if type(argument) is Slot]


def backward_of(cls: Any) -> CodeType | None:
    function = cls.vjp if cls.backward is torch.autograd.Function.backward else cls.backward
    return getattr(inspect.unwrap(function), "__code__", None)


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    return values.every_nth(tensor, max(1, tensor.numel() // SAMPLE) | 1, SAMPLE).clone()


class FunctionCalls:
    def __init__(self, tape: Tape, traced: TracedValues, records: Records) -> None:
        self._tape, self._traced, self._records = tape, traced, records
        self.is_wanted = False
        self.settled: set[Place] = set()  # these need no more probes
        self.resting: dict[Place, int] = {}  # and these none before a step
        self.running: FunctionCall | None = None
        self._calls: dict[Place, FunctionCall] = {}

    def begin(self, frame: FrameType) -> None:
        """At the frame of `apply`, whose node is being made. Its forward comes next."""
        if not self.is_wanted or (not torch.is_grad_enabled() and torch_api.inside_function()):
            return
        if (
            self.running is not None
            and self.running.frame == id(frame)
            and self.running.start == len(self._tape.entries)
        ):
            del self._calls[self.running.place]  # that was the node of a leaf among its arguments
        self._end()
        cls, given = frame.f_locals["cls"], frame.f_locals["args"]
        tensors, code = [value for value in given if isinstance(value, torch.Tensor)], backward_of(cls)
        if code is None or not is_users(code.co_filename) or not torch.is_grad_enabled() or torch_api.is_tracing():
            return
        site = self._records.sites.at(frame)
        place = code, site.frame
        if place in self.settled or place in self._calls or len(self._calls) >= _MOST_CALLS:
            return
        if self._records.ledger.step < self.resting.get(place, 0):
            return
        is_plain = all(type(one) in (torch.Tensor, torch.nn.Parameter) and values.is_readable(one) for one in tensors)
        if not is_plain or not any(one.requires_grad for one in tensors):
            return
        with values.unseen():
            small = [one for one in tensors if self._tape.keeps_large or is_small(one)]
            copies = {self._tape.slot_for(one): one.detach().clone() for one in small}
        arguments = [self._tape.slot_for(one) if torch.is_tensor(one) else _plain(one) for one in given]
        sources = list(filter(None, map(self._traced.known, tensors)))
        number, start = torch_api.next_number() - 1, len(self._tape.entries)
        self.running = FunctionCall(
            cls, place, site, number, here.line.thread, arguments, sources, copies, start, id(frame)
        )
        self._calls[place] = self.running

    def note(self, name: str, args: tuple[Any, ...]) -> None:
        """Before each call of torch, while a forward may be running."""
        if (call := self.running) is None or call.thread != here.line.thread:
            return
        if not torch_api.inside_function():
            self._end()
        elif name in _EXPORTS:
            call.is_opaque |= any(isinstance(one, torch.Tensor) and one.is_floating_point() for one in args)

    def _end(self) -> None:
        call, self.running = self.running, None
        if call is None:
            return
        call.entries = self._tape.entries[call.start :]
        for slot in (slot for entry in call.entries for slot in entry.made):
            tensor = slot.live()
            node = None if tensor is None else torch_api.quiet_grad_fn(tensor)
            if tensor is not None and torch_api.is_custom(node) and torch_api.number_of(node) == call.number:
                slot.has_graph = True
                with values.unseen():
                    if values.is_readable(tensor) and self._tape.slot_of(tensor) is slot and tensor.grad_fn is node:
                        call.outputs[tensor.output_nr] = slot, sample_of(tensor)

    def take(self) -> list[FunctionCall]:
        """Those since the last time: the first from each place."""
        if not self._calls:
            return []
        with torch_api.without_overrides():
            self._end()
        calls, self._calls = list(self._calls.values()), {}
        return calls


def _plain(value: Any) -> Any:
    is_plain = type(value) in _PLAIN or (type(value) is tuple and all(type(item) in _PLAIN for item in value))
    return value if is_plain else UNKEPT
