"""Note the calls since the last pass, so that they can be run again. It keeps no graph alive, and little data."""

from __future__ import annotations

import re
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Number
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import state, torch_api, values
from gradwhy.queries.calls import DETACHES
from gradwhy.trace.nan_origins import Limit
from gradwhy.trace.places import Site

SMALL = 1 << 18  # bytes of a tensor that may be kept until the pass, in case the program drops it
_MOST_KEPT, _MOST_KEPT_IN_MAP = 1 << 22, 1 << 30  # bytes, in all
_MOST_ITEMS = 1024  # of a list that does not begin with a tensor
_PLAIN = frozenset(
    {int, float, complex, bool, str, slice, range, type(None), type(...), torch.Size, torch.Generator}
    | {torch.dtype, torch.device, torch.layout, torch.memory_format}
)
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_DRAWS = (
    "dropout|^rand|normal|bernoulli|multinomial|uniform|exponential|poisson|gamma$|dirichlet|rrelu"
    "|attention|lstm|gru|rnn"
)
_BRING_DATA = frozenset({"tensor", "as_tensor", "asarray", "from_numpy", "frombuffer", "new_tensor", "grad"})
# What the program has not written yet is zero in a replay.
_ZEROS: dict[str, Any] = {"empty": torch.zeros, "empty_like": torch.zeros_like, "new_empty": torch.Tensor.new_zeros}
_MOST_DRAWN = 256  # tensors


@dataclass(eq=False, frozen=True)
class Drawn:
    """A batch that a `DataLoader` has given."""

    site: Site
    size: int
    is_shuffled: bool


class Slot:
    """A tensor between two writes."""

    __slots__ = ("drawn", "dtype", "find", "has_graph", "is_result", "is_weight", "kept", "memory", "shape", "version")

    def __init__(self, tensor: torch.Tensor | None = None, is_result: bool = False) -> None:
        self.is_result = is_result  # of a noted call
        self.find = None if tensor is None else weakref.ref(tensor)
        self.version = -1 if tensor is None else torch_api.version_of(tensor)
        self.kept: torch.Tensor | None = None  # only for one that no noted call can make again
        self.shape: tuple[int, ...] = ()
        self.dtype: torch.dtype | None = None
        self.has_graph = self.is_weight = False
        self.memory: object = None  # the same for views of one tensor, and for what writes make of it
        self.drawn: tuple[Drawn, int] | None = None  # with the axis of its samples
        if tensor is not None and not tensor.is_nested:
            self.shape, self.dtype, self.has_graph = tensor.shape, tensor.dtype, tensor.requires_grad
            self.is_weight, self.memory = type(tensor) is not torch.Tensor, object()

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and (self.dtype.is_floating_point or self.dtype.is_complex)

    def live(self) -> torch.Tensor | None:
        """The program's own, if it still has these values."""
        tensor = self.find() if self.find else None
        if tensor is None or type(tensor) not in _PLAIN_TENSORS or torch_api.is_emptied(tensor):
            return None
        return torch_api.owned(tensor) if torch_api.version_of(tensor) == self.version else None


@dataclass(eq=False, repr=False, slots=True)
class Entry:
    """A call, with slots in place of its tensors."""

    function: Callable[..., Any]
    site: Site | str  # or the text of a stack
    writes: bool  # to its first input
    args: Any = ()
    kwargs: Any = None
    inputs: list[Slot] = field(default_factory=list)
    results: Slot | list[Slot | None] | None = None  # a list has one for each item of the result
    casts: state.Casts = ()
    random: state.RandomState | None = None
    has_graph: bool = False  # an input requires a gradient
    name: str = ""

    @property
    def made(self) -> list[Slot]:
        return list(filter(None, self.results if isinstance(self.results, list) else [self.results]))


class Excerpt(NamedTuple):
    """The calls that some results need, and the values that they start from. It keeps those alive."""

    entries: list[Entry]
    starts: dict[Slot, Any]
    results: list[Slot]

    @property
    def is_closed(self) -> bool:
        """Whether all of the results' graph was made by these calls."""
        return all(start.is_leaf for start in self.starts.values() if isinstance(start, torch.Tensor))


def excerpt_of(entries: Sequence[Entry], results: list[Slot], given: Callable[[Slot], Any]) -> Excerpt | None:
    """`given` has the value of a slot that cannot be computed, or None."""
    find, made, runnable = cache(given), set[Slot](), []
    for entry in entries:
        is_own = not entry.writes or (entry.inputs and entry.inputs[0] in made)
        if is_own and all(slot in made or find(slot) is not None for slot in entry.inputs):
            made.update(entry.made)
            runnable.append(entry)
    if not made.issuperset(results):
        return None
    chosen = needed_for(runnable, results)
    starts = (slot for entry in chosen for slot in entry.inputs if slot not in made)
    return Excerpt(chosen, {slot: find(slot) for slot in starts}, results)


def needed_for(entries: Sequence[Entry], results: list[Slot]) -> list[Entry]:
    """The calls that lead to some results, also by a write to another view of the same memory."""
    needed, memories, chosen = set(results), {None, *(slot.memory for slot in results)}, []
    for entry in reversed(entries):
        if (entry.writes and entry.inputs[0].memory in memories) or not needed.isdisjoint(entry.made):
            needed.update(entry.inputs)
            memories.update(slot.memory for slot in entry.inputs)
            chosen.append(entry)
    return chosen[::-1]


def is_small(tensor: torch.Tensor) -> bool:
    """Also the whole of which it may be a view."""
    return 0 < len(torch_api.storage_of(tensor) or ()) <= SMALL


def _is_laid_out_like(view: torch.Tensor, base: torch.Tensor) -> bool:
    if view.layout is not torch.strided or view.is_nested or base.is_nested:
        return False
    own, other = ((one.dtype, one.shape, one.stride(), one.storage_offset()) for one in (view, base))
    return own == other


def _is_a_small_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and value.dtype.kind in "biuf" and value.size <= _MOST_ITEMS


@cache
def _draws(name: str) -> bool:
    return re.search(_DRAWS, name) is not None


class _Opaque(Exception):
    """An argument that cannot be noted, such as a large array or a function. The call's results then count as data."""


class Tape:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._slots: dict[int, Slot] = {}
        self._kept = 0  # bytes
        self.keeps_large = False  # where the program's peak of memory does not matter
        self._drawn: dict[int, tuple[weakref.ref[torch.Tensor], Drawn, int]] = {}  # a loop may fetch a step ahead

    def clear(self) -> None:
        self.entries, self._slots, self._kept = [], {}, 0

    def begin(
        self, function: Any, name: str, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], written: Any
    ) -> Entry | None:
        """Before a call. `written` is what it changes in place, if anything."""
        if name in _BRING_DATA or ("empty" in name and name not in _ZEROS) or isinstance(written, tuple | list):
            return None
        entry = Entry(_ZEROS.get(name, function), site, written is not None, casts=state.casts(), name=name)
        try:
            if written is not None:
                self._noted(written, entry)
            entry.args = [self._noted(value, entry) for value in args]
            entry.kwargs = {key: self._noted(value, entry) for key, value in kwargs.items()}
        except _Opaque:
            return None
        if _draws(name) and not values.is_capturing():
            given = (value for value in (*args, *kwargs.values()) if type(value) is torch.Generator)
            entry.random = state.random_state(given)
        return entry

    def end(self, entry: Entry | None, result: Any, written: Any) -> None:
        if entry is None:
            for tensor in torch_api.as_tuple(written):
                self._slots.pop(id(tensor), None)
            return
        if written is not None:
            entry.results = self._bind(written)
            entry.results.memory = entry.inputs[0].memory
        elif isinstance(result, torch.Tensor):
            if self.slot_of(result) in entry.inputs:
                return  # it was handed on as it is
            entry.results = self._result(result, entry)
        elif isinstance(result, tuple | list) and any(isinstance(item, torch.Tensor) for item in result[:2]):
            entry.results = [self._result(item, entry) if isinstance(item, torch.Tensor) else None for item in result]
        else:
            return
        self.entries.append(entry)

    def _result(self, tensor: torch.Tensor, entry: Entry) -> Slot:
        before = self.slot_of(tensor)
        if before is None and (base := torch_api.base_of(tensor)) is not None:
            before = self.slot_of(base) or next(iter(entry.inputs), None)
        slot = self._bind(tensor)
        if entry.name in DETACHES and entry.inputs:
            before = entry.inputs[0]
            if before.has_graph and not before.is_result and not before.is_weight:  # as a state of the last step is
                self._keep(slot, tensor)
        slot.memory = slot.memory if before is None else before.memory
        return slot

    def slot_of(self, tensor: torch.Tensor) -> Slot | None:
        slot = self._slots.get(id(tensor))
        return slot if slot is not None and slot.find is not None and slot.find() is tensor else None

    def note_drawn(self, tensor: torch.Tensor, batch: Drawn, axis: int) -> None:
        self._drawn.pop(id(tensor), None)
        self._drawn[id(tensor)] = weakref.ref(tensor), batch, axis
        if len(self._drawn) > _MOST_DRAWN:
            del self._drawn[next(iter(self._drawn))]
        if slot := self.slot_of(tensor):
            slot.drawn = batch, axis

    def _bind(self, tensor: torch.Tensor, is_result: bool = True) -> Slot:
        slot = self._slots[id(tensor)] = Slot(tensor, is_result)
        return slot

    def _noted(self, value: Any, entry: Entry) -> Any:
        cls = type(value)
        if cls in _PLAIN:
            return value
        if cls in _PLAIN_TENSORS:
            slot = self.slot_for(value)
            entry.inputs.append(slot)
            entry.has_graph |= value.requires_grad
            return slot
        if cls in (list, tuple) and (len(value) <= _MOST_ITEMS or isinstance(value[0], torch.Tensor)):
            return cls([self._noted(item, entry) for item in value])
        if cls.__module__ == "numpy" and (isinstance(value, Number) or (entry.has_graph and _is_a_small_array(value))):
            return value.copy()
        raise _Opaque

    def slot_for(self, tensor: torch.Tensor) -> Slot:
        slot = self.slot_of(tensor)
        is_rewritten = slot is not None and slot.is_weight and slot.version != torch_api.version_of(tensor)
        return self._meet(tensor) if slot is None or is_rewritten else slot  # through a view, as a padding row is

    def _meet(self, tensor: torch.Tensor) -> Slot:
        base = torch_api.base_of(tensor)
        whole = None if base is None else self.slot_of(base)
        if whole is not None and base is not None and tensor.requires_grad and _is_laid_out_like(tensor, base):
            return whole  # what autograd makes of a tensor that a custom `Function` hands on
        slot = self._bind(tensor, is_result=False)
        slot.memory = slot.memory if whole is None else whole.memory
        if (drawn := self._drawn.get(id(tensor))) and drawn[0]() is tensor:
            slot.drawn = drawn[1:]
        if not tensor.requires_grad:
            self._keep(slot, tensor)
        return slot

    def _keep(self, slot: Slot, tensor: torch.Tensor) -> None:
        if self._kept >= (_MOST_KEPT_IN_MAP if self.keeps_large else _MOST_KEPT) or type(tensor) is not torch.Tensor:
            return
        size = len(torch_api.storage_of(tensor) or ())
        if (size or not tensor.numel()) and (size <= SMALL or self.keeps_large):  # a cache may start out empty
            slot.kept, self._kept = tensor, self._kept + size

    def excerpt(self, tensor: torch.Tensor) -> Excerpt | Limit:
        """The calls that have made a tensor, or why they cannot be run again."""
        slot = self.slot_of(tensor)
        if slot is None or slot.live() is None or not slot.is_result:
            return "untraced"
        return excerpt_of(self.entries, [slot], Slot.live) or "unkept"
