"""Note the calls of compiled regions, so that one can be run again eagerly, from the graph that dynamo captured."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import compiling, state, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.model.wrappers import unseen_by_warnings
from gradwhy.observe.tape import Entry, Excerpt, Slot, excerpt_of, is_small
from gradwhy.operations import IN_PLACE_OPERATORS, is_write_name

_MOST_CALLS = 64  # since the last pass
# The functions of these modules only compute. Any other may be the program's, or change the state of torch.
_COMPUTING = frozenset(
    """torch torch.functional torch.nn.functional torch._C._nn torch._C._linalg torch._C._special torch._C._fft
    torch._ops.aten torch._VF _operator math builtins""".split()
)


class Region(NamedTuple):
    entries: list[Entry]
    inputs: list[Slot]
    outputs: list[Slot]


class RegionCall(NamedTuple):
    region: Region
    nodes: range  # the numbers of those that it made
    casts: state.Casts
    weights: list[tuple[Slot, weakref.ref[torch.Tensor]]]
    others: list[tuple[Slot, Any]]  # a large tensor by a weak reference

    def excerpt(self) -> Excerpt | None:
        given = {slot: one() if type(one) is weakref.ref else one for slot, one in (*self.weights, *self.others)}
        entries = [replace(entry, casts=self.casts + entry.casts) for entry in self.region.entries]
        outputs = [slot for slot in self.region.outputs if slot not in given]
        return excerpt_of(entries, outputs, given.get)


def region_of(graph: torch.fx.Graph) -> Region:
    """It keeps nothing of the graph, which the backend may change."""
    region, slots = Region([], [], []), {node: Slot() for node in graph.nodes}
    slot_of: Any = slots.__getitem__
    casts: state.Casts = ()
    for node, slot in slots.items():
        name, inputs = getattr(node.target, "__name__", node.target), [slots[one] for one in node.all_input_nodes]
        if node.op == "placeholder":
            region.inputs.append(slot)
        elif node.op == "output":
            region.outputs.extend(inputs)
        elif name == "_enter_autocast":
            device, dtype, enabled = node.args[:3]
            casts = (*casts, (device, (dtype or torch.get_autocast_dtype(device)) if enabled else None))
        elif name == "_exit_autocast":
            casts = casts[:-1]
        elif node.op == "call_method" or getattr(node.target, "__module__", None) in _COMPUTING:
            function = partial(_call_method, name) if node.op == "call_method" else node.target
            writes = is_write_name(name) or name == "setitem" or f"__{name}__" in IN_PLACE_OPERATORS
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), slot_of)
            examples = (one.meta.get("example_value") for one in node.all_input_nodes)
            has_graph = any(getattr(example, "requires_grad", False) for example in examples)
            stack = node.stack_trace or ""
            region.entries.append(Entry(function, stack, writes, args, kwargs, inputs, slot, casts, None, has_graph))
    return region


def _call_method(name: str, subject: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(subject, name)(*args, **kwargs)


class Regions:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.calls: deque[RegionCall] = deque(maxlen=_MOST_CALLS)

    def install(self, patches: Patches) -> None:
        compiling.around_graphs(patches, lambda graph: partial(self._wrap, self._guard.attempt(region_of, graph)))

    def _wrap(self, region: Region | None, compiled: Callable[..., Any]) -> Callable[..., Any]:
        guard, kinds = self._guard, list[list[int]]()

        @unseen_by_warnings
        def run(*args: Any) -> Any:
            first = torch_api.next_number()
            try:
                result = compiled(*args)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if torch_api.next_number() > first:
                guard.attempt(self._note, region, range(first, torch_api.next_number()), args, kinds)
            return result

        return compiled if region is None else run

    def _note(self, region: Region, nodes: range, args: tuple[Any, ...], kinds: list[list[int]]) -> None:
        """This runs in every step, so it makes no call for a weight."""
        if len(args) != len(region.inputs):
            return
        if not kinds:
            is_weight = [isinstance(value, torch.nn.Parameter) for value in args]
            kinds += [[at for at, found in enumerate(is_weight) if found is wanted] for wanted in (True, False)]
        weights = [(region.inputs[at], weakref.ref(args[at])) for at in kinds[0]]
        others = [(region.inputs[at], _held(args[at])) for at in kinds[1]]
        self.calls.append(RegionCall(region, nodes, state.casts(), weights, others))


def _held(value: Any) -> Any:
    if type(value) is not torch.Tensor:
        return value if type(value) in (int, float, bool) else None
    if not is_small(value):
        return weakref.ref(value)
    if value.is_leaf:
        return value
    with values.unseen():
        return value.detach().requires_grad_()  # so that it is not taken for data
