"""Trace the program's calls of torch, in the first steps of a window."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import function_mode, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.observe.call_details import CallDetails
from gradwhy.observe.function_calls import FunctionCalls
from gradwhy.observe.gradient_uses import GradientUses
from gradwhy.observe.sizes import mean_of
from gradwhy.observe.tape import Tape
from gradwhy.observe.traced_values import TracedValues
from gradwhy.operations import Gives, Trait, giving, having, is_write_name
from gradwhy.record.records import Records
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.places import Site
from gradwhy.trace.recording import PROBES, Need

_MOST_CALLS = 50_000  # in a step; and in a window, before the links to earlier steps are dropped
_MOST_IDLE_CALLS = 10_000  # in a row that make no graph, as in a validation; the next node ends the rest
_ITEMS = 64  # of a list that does not begin with a tensor
_FACTS = giving(Gives.FACT) | {"is_leaf", "grad_fn", "is_sparse", "is_nested", "layout", "stride", "is_contiguous"}
_EXPORTS = giving(Gives.NUMBERS) | {"__array__"}
_PLAIN = frozenset({int, bool, str, slice, type(None), type(...), torch.dtype, torch.device, torch.Size})
_Tensor, _is_grad_enabled = torch.Tensor, torch.is_grad_enabled

Wrote = Callable[[torch.Tensor, str, FrameType], None]


class _Function(NamedTuple):
    function: Any
    name: str
    operands: slice  # the arguments whose values it reads
    writes: bool  # to its first argument
    is_method: bool


def _describe(function: Any) -> _Function | None:
    """None for one that only tells a fact about a tensor."""
    name = getattr(function, "__name__", "")
    if is_property := name in ("__get__", "__set__"):
        name = "set_" * (name == "__set__") + getattr(function.__self__, "__name__", "")
    name = name.partition(".")[0]  # `torch.ops` adds the overload
    if name in _FACTS:
        return None
    operands = slice(None)
    if name.endswith("_like") or name == "new" or name.startswith("new_"):
        operands = slice(1, None)
    elif name in having(Trait.RECEIVER_ONLY):
        operands = slice(1)
    writes = is_write_name(name) or name in ("__setitem__", "detach_")
    is_method = is_property or getattr(function, "__objclass__", None) is not None
    return _Function(function, name, operands, writes, is_method)


class Tracer:
    def __init__(self, records: Records, guard: Guard, wrote: Wrote) -> None:
        """`wrote` hears of the writes that are no method calls, and that so no interceptor sees."""
        self._records, self._guard, self._wrote = records, guard, wrote
        self.values, self.gradient_uses = TracedValues(records, guard), GradientUses()
        self.details = CallDetails(records, self.values, self.gradient_uses)
        self.tape, self._has_tape = Tape(), not records.needs.isdisjoint({Need.FINITE, *PROBES})
        self.functions = FunctionCalls(self.tape, self.values, records)
        self._reads_terms = Need.SIZES in records.needs
        self.is_taping = False  # between windows too, where nothing else is noted
        self._is_wanted = False
        self._modes: weakref.WeakSet[function_mode.Mode] = weakref.WeakSet()
        self._functions: dict[Any, _Function | None] = {}
        self._results: dict[Site, Value] = {}
        # For each thread: where gradients were switched off, and where before an `enable_grad` block.
        self._switches: dict[function_mode.Mode, tuple[Site | None, Site | None]] = {}
        self._order = count()
        self._step = self._since = self._last_pass = 0
        self._calls = self._linked = self._idle = self.calls_before_pass = 0
        self.has_rested = False  # in a traced step, which had too many calls
        self.sites: frozenset[Site] = frozenset()  # of the last traced step

    def attend(self, wanted: bool) -> None:
        """Start or stop tracing. Before the first pass it waits for `follow`, so that loading data is not traced."""
        if wanted and self._records.ledger.passes:
            self._is_wanted = True
            self.follow()
        elif self._is_wanted and not wanted:
            self._rest()
            self._forget()
        self._is_wanted = wanted

    def keep_taping(self, wanted: bool) -> None:
        """After a pass: whether the calls up to the next one go on the tape, though no window asks for them."""
        was_taping, self.is_taping = self.is_taping, wanted
        if not self._is_wanted and (wanted or was_taping):
            self._forget()
            self.follow() if wanted else self._rest()

    def stop(self) -> None:
        self.keep_taping(False)
        self.attend(False)

    def follow(self) -> None:
        """Trace this thread, which has shown that it trains."""
        self._idle, mode = 0, function_mode.here.mode
        if mode.listener is not self and (self._is_wanted or self.is_taping) and self._calls < _MOST_CALLS:
            self._modes.add(mode)
            if _is_grad_enabled():
                self._switches.pop(mode, None)
            mode.listen(self)

    def rest_here(self) -> None:
        """Until the next `follow`. An optimizer's own calls tell nothing."""
        function_mode.here.mode.listen(None)

    def _rest(self) -> None:
        for mode in list(self._modes):
            if mode.listener in (self, None):
                mode.listener = None
                mode.forget()
        function_mode.here.mode.settle()

    def _forget(self) -> None:
        self.values.forget()
        self.tape.clear()
        self.functions.take()
        self._results.clear()
        self.details.modes.take_runs()
        self._switches.clear()
        self._calls = self._linked = 0

    @property
    def switch(self) -> Site | None:
        """Where this thread was seen to switch gradients off."""
        return self._switches.get(function_mode.here.mode, (None, None))[0]

    def before(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
        try:
            try:
                known = self._functions[function]
            except KeyError:
                known = _describe(function)
                self._functions |= {function: known} if len(self._functions) < _MOST_CALLS else {}
            if self._guard.quiet or torch_api.is_tracing():
                return None
            if self.functions.running is not None:
                with torch_api.without_overrides():
                    self.functions.note(getattr(function, "__name__", ""), args)
            if known is None:
                return None
            self._calls += 1
            self._idle += 1
            if self._calls > _MOST_CALLS or self._idle > _MOST_IDLE_CALLS:
                function_mode.here.mode.listener, self.has_rested = None, self.has_rested or self._is_wanted
                self._switches.pop(function_mode.here.mode, None)  # its end would not be seen
                return None
            if frame.f_code is torch_api.ZERO_GRAD:  # two calls a weight, whose clearing the monitor sees anyway
                return None
            with torch_api.without_overrides():
                return self._begin(known, args, kwargs, frame)
        except Exception as error:
            self._guard.fail(error)
            return None

    def _begin(self, known: _Function, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
        records, name = self._records, known.name
        if name == "_set_grad_enabled":
            return self._note_switch(args[0], frame) if self._is_wanted else None
        site, written = records.sites.at(frame), args[0] if known.writes and args else None
        if kwargs:
            written = kwargs.get("out", kwargs.get("input") if known.writes and not args else written)
        entry = self.tape.begin(known.function, name, site, args, kwargs, written) if self._has_tape else None
        if not self._is_wanted:
            return None, (), entry, written
        call = Call(name, site, (), records.ledger.tick, next(self._order))
        if len(args) == 2 and type(args[1]) in (int, float):
            call.constant = args[1]
        call.autocast = torch_api.is_autocast()
        if not _is_grad_enabled():
            call.grad_enabled, call.switch, call.in_function = False, self.switch, torch_api.inside_function()
        inputs: list[Value] = []
        self._gather(args[known.operands], call, inputs)
        if kwargs:
            self._gather([value for key, value in kwargs.items() if key != "out"], call, inputs)
        call.inputs = tuple(inputs)
        if note := self.details.notes.get(name):
            self._guard.note(note, call, args, kwargs, frame)
        if written is None:
            return call, (), entry, None
        targets = [one for one in torch_api.as_tuple(written) if isinstance(one, _Tensor)]
        for tensor in targets if not known.is_method else ():
            self._guard.note(self._wrote, tensor, name, frame)
        return call, [(tensor, self.values.of(tensor, call)) for tensor in targets], entry, written

    def _note_switch(self, enabled: bool, frame: FrameType) -> None:
        mode = function_mode.here.mode
        present, earlier = self._switches.get(mode, (None, None))
        if enabled:
            self._switches[mode] = None, present or earlier
        elif _is_grad_enabled():
            ends_a_block = frame.f_code.co_name == "__exit__"  # of `enable_grad`
            self._switches[mode] = earlier if ends_a_block else self._records.sites.at(frame), None

    def _gather(self, items: Iterable[Any], call: Call, inputs: list[Value], depth: int = 2) -> None:
        for item in items:
            cls = type(item)
            if issubclass(cls, _Tensor):
                value = self.values.of(item, call)
                value.is_used = True
                inputs.append(value)
            elif cls is list or cls is tuple:
                if item and depth:
                    self._gather(item if isinstance(item[0], _Tensor) else item[:_ITEMS], call, inputs, depth - 1)
            elif cls is float and (number := self.values.known(item)):
                number.is_used = True
                inputs.append(number)
            elif cls not in _PLAIN:
                call.takes_numbers = True

    def after(self, noted: Any, result: Any) -> None:
        try:
            call, values, entry, written = noted
            with torch_api.without_overrides():
                self.tape.end(entry, result, written)
                if call is not None:
                    self._end(call, values, result)
        except Exception as error:
            self._guard.fail(error)

    def _end(self, call: Call, written: Sequence[tuple[Any, Value]], result: Any) -> None:
        made: list[Value] = []
        if call.mode is not None:
            self.details.modes.after(call)
        if written:
            self._rewrite(call, written)
        elif call.name == "grad":
            if isinstance(result, _Tensor):
                self.gradient_uses.note_read(self.values.add(result, None), call.site, call.inputs[0].leaf)
            return
        elif isinstance(result, _Tensor):
            made = self._made(result, call)
            if self._reads_terms and result.requires_grad and result.dim() < 2:
                call.mean = mean_of(result)
        elif call.name in _EXPORTS and call.inputs:
            made = [Value(call, None, "float" if not call.inputs[0].is_discrete else "int")]
            self._results[call.site] = made[0]
            if type(result) is float:
                self.values.add_number(result, made[0])
        elif isinstance(result, tuple | list):
            made = [value for item in result if isinstance(item, _Tensor) for value in self._made(item, call)]
            if any(value.has_graph for value in made):  # then, as in `broadcast_tensors`, the others have lost none
                apart = replace(call, inputs=tuple(value for value in call.inputs if not value.is_attached))
                for value in made:
                    value.call = call if value.has_graph or value.is_discrete else apart
        if self.gradient_uses.sources:
            self.gradient_uses.note_call(call, [value for _, value in written], made)

    def _made(self, tensor: torch.Tensor, call: Call) -> list[Value]:
        if self.values.known(tensor) in call.inputs:  # it was handed on as it is
            return []
        value = self._results[call.site] = self.values.add(tensor, call)
        return [value]

    def _rewrite(self, call: Call, written: Sequence[tuple[torch.Tensor, Value]]) -> None:
        for tensor, before in written:
            if before.leaf is None:  # a weight stays the same leaf
                value = self._results[call.site] = self.values.add(tensor, call, is_fresh=False)
                base = torch_api.base_of(tensor)
                if base is not None and (whole := self.values.of(base, call)).leaf is None:
                    joined = Call("copy_", call.site, (whole, value), call.tick, call.number, call.grad_enabled)
                    self.values.add(base, joined, is_fresh=False)

    def trace_of(self, roots: Iterable[object], site: Site) -> Trace | None:
        """Before a pass. None unless some of its forward pass was traced."""
        ledger = self._records.ledger
        if ledger.step != self._step:
            self._step, self._since = ledger.step, self._last_pass
        self._last_pass = ledger.tick
        results = {at: one for at, one in self._results.copy().items() if one.call and one.call.tick >= self._since}
        self._results, is_whole = results, self._calls <= _MOST_CALLS
        self.calls_before_pass, self._linked, self._calls = self._calls, self._linked + self._calls, 0
        layers, sweeps = self.details.modes.take_runs(), self._records.sweeps_since(ledger.tick - 1)
        if not self._is_wanted or not is_whole or not results:
            return None
        call = Call("backward", site, (), ledger.tick, next(self._order))
        self.sites = frozenset(results)
        losses = tuple(self.values.of(root, call) for root in roots if isinstance(root, _Tensor))
        return Trace(losses, tuple(results.values()), self._since, self.calls_before_pass, layers, sweeps)

    def last_calls(self) -> Trace:
        results = tuple(self._results.copy().values())
        sweeps = self._records.sweeps_since(self._records.ledger.tick)
        return Trace((), results, self._last_pass, self._calls, tuple(self.details.modes.runs), sweeps)

    def after_pass(self, trace: Trace, site: Site, gradients: Any) -> None:
        """`gradients` are the results of `grad()`, which the engine has made unseen."""
        call = Call("grad", site, trace.losses, self._records.ledger.tick, next(self._order))
        for gradient in filter(torch.is_tensor, gradients or ()):
            self._made(gradient, call)
        self.values.forget_numbers()
        if self._linked > _MOST_CALLS and not gradients:
            self._forget()
