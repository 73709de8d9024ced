"""Which value of the trace each live tensor, or number taken from one, stands for."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from functools import partial
from itertools import islice

import torch

from gradwhy.hooks import compiling, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.record.records import Records
from gradwhy.record.stamps import Stamp
from gradwhy.trace.calls import Call, Value
from gradwhy.trace.leaves import CallMode, LayerCall

_MOST_NUMBERS = 4096
_MOST_NODES = 20_000  # that are searched behind a tensor which was made unseen
_Tensor = torch.Tensor


class TracedValues:
    def __init__(self, records: Records, guard: Guard) -> None:
        self._records, self._guard = records, guard
        self._dtypes: dict[torch.dtype, str] = {}
        self._tensors: dict[int, tuple[weakref.ref[torch.Tensor], Value]] = {}
        self._numbers: dict[int, tuple[float, Value]] = {}  # each is kept alive, or another would get its id

    def known(self, item: object) -> Value | None:
        """The value of a tensor or of a number, if a traced call made it or used it."""
        entry = self._tensors.get(id(item)) or self._numbers.get(id(item))
        return entry[1] if entry else None

    def of(self, tensor: torch.Tensor, user: Call) -> Value:
        entry = self._tensors.get(id(tensor))
        value = entry[1] if entry else None
        if value is None or value.requires_grad is not tensor.requires_grad:
            value = self._meet(tensor, value, user)
        elif value.call is not None and value.call.in_function and not user.in_function:
            value = self._meet(tensor, value, user)
        if value.leaf is not None and "module" in user.site.via:
            mode: CallMode = "with-grad" if value.requires_grad else "frozen"
            is_off = not (user.grad_enabled or user.in_function)
            value.leaf.calls["without-grad" if is_off else mode] = LayerCall(user.site, user.tick)
        return value

    def add(self, tensor: torch.Tensor, call: Call | None, is_fresh: bool = True) -> Value:
        """A tensor that was written to is not fresh."""
        return self._bind(tensor, self._new(tensor, call, is_fresh))

    def add_number(self, number: float, value: Value) -> None:
        if len(self._numbers) < _MOST_NUMBERS:
            self._numbers[id(number)] = number, value

    def release(self, tensor: torch.Tensor) -> None:
        """Drop our weak reference: `swap_tensors` refuses a tensor that has one."""
        self._tensors.pop(id(tensor), None)

    def forget_numbers(self) -> None:
        self._numbers.clear()

    def forget(self) -> None:
        self._tensors.clear()
        self._numbers.clear()

    def _new(self, tensor: torch.Tensor, call: Call | None, is_fresh: bool = True) -> Value:
        dtype = self._dtypes.get(tensor.dtype) or self._dtypes.setdefault(tensor.dtype, str(tensor.dtype)[6:])
        is_shapeless = tensor.is_nested or (type(tensor) is not _Tensor and torch.nn.parameter.is_lazy(tensor))
        value = Value(call, () if is_shapeless else tensor.shape, dtype)
        if call is None and not is_shapeless:
            value.address = torch_api.address_of(tensor)
        if tensor.requires_grad:
            value.requires_grad = True
            if not tensor.is_leaf if is_fresh else torch_api.quiet_grad_fn(tensor) is not None:
                value.has_graph = True
            elif call is None or call.grad_enabled or not any(one.requires_grad for one in call.inputs):
                self._guard.note(self._track, tensor, value)  # else it is a view, which keeps its base's flag
        elif call is None and (isinstance(tensor, torch.nn.Parameter) or self._records.leaves.find(tensor)):
            self._guard.note(self._track, tensor, value)
        return value

    def _track(self, tensor: torch.Tensor, value: Value) -> None:
        value.leaf = self._records.leaves.track(tensor).fact

    def _bind(self, tensor: torch.Tensor, value: Value) -> Value:
        key, values = id(tensor), self._tensors
        # A callback written in C: Ctrl-C inside a Python one would be swallowed.
        values[key] = weakref.ref(tensor, partial(values.pop, key)), value
        return value

    def _meet(self, tensor: torch.Tensor, before: Value | None, user: Call) -> Value:
        """A tensor that was made unseen, or whose flag or graph has changed unseen."""
        if type(tensor) is not _Tensor and compiling.is_compiling():
            return Value(None, ())
        value = self._new(tensor, None, is_fresh=False)
        if value.has_graph:
            node = torch_api.quiet_grad_fn(tensor)
            stamp = node.metadata.get(torch_api.STAMP_KEY)
            site, tick = (stamp.site, stamp.interval.tick) if type(stamp) is Stamp else (user.site, -1)
            inputs = (*self._behind(node, user), *_given_to_function(before))
            value.call = Call("apply", site, inputs, tick, user.number)
        elif before is not None and before.call is not None and before.call.in_function:
            value = before
        elif before is not None and before.call is not None:
            value.call = Call("requires_grad_", before.call.site, (before,), user.tick, user.number)
            before.is_used = True
        return self._bind(tensor, value)

    def _behind(self, node: torch_api.AutogradNode, user: Call) -> Iterable[Value]:
        """By autograd's graph: the leaves and the traced results from which a node was computed."""
        pending, seen = [node], {node}
        for live in islice(pending, _MOST_NODES):
            stamp = live.metadata.get(torch_api.STAMP_KEY)
            if torch_api.type_of(live).is_leaf:
                yield self.of(live.variable, user)
            elif type(stamp) is Stamp and stamp.call is not None:
                yield Value(stamp.call, (), "float", True, None, True)
            else:
                edges = live.next_functions
                torch_api.free_without_recursion(live, edges)
                # In the order of the edges: leaves are numbered as they are met, and two trials must agree.
                fresh = dict.fromkeys(child for child, _ in edges if child is not None and child not in seen)
                seen.update(fresh)
                pending += fresh


def _given_to_function(result: Value | None) -> Iterable[Value]:
    """What the `forward` of a custom `Function` has read, to make this result."""
    pending, seen = [result] if result else [], set()
    for value in pending:
        if value.call is None or not value.call.in_function:
            yield value
        elif value.call not in seen:
            seen.add(value.call)
            pending += value.inputs
