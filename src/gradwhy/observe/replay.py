"""Run noted calls again, without the program's code, and leave all its state as it was.

The calls read the program's tensors and copy none. Each of torch's own operations passes through a dispatch mode, which
refuses one that would write to those tensors, leave torch, or take more memory than the program's peak has room for.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Protocol

import torch
from torch.fx.node import map_aggregate
from torch.multiprocessing import reductions
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from gradwhy.hooks import memory, state, values
from gradwhy.hooks.guard import Guard
from gradwhy.observe.tape import Entry, Excerpt, Slot
from gradwhy.trace.nan_origins import Limit

_COUNTED = 1 << 14  # bytes, from which on a tensor counts against the room
_STATISTICS = ("running_mean", "running_var")  # batch norm writes to them, though its schema does not say so
_SILENCE = ("ignore", None, Warning, re.compile(r"gradwhy\.|torch\._ops"), 0)

StorageWeakRef: Any = reductions.StorageWeakRef
Arguments = dict[str, Any]  # by the names of the schema


class Refused(Exception):
    def __init__(self, limit: Limit) -> None:
        self.limit = limit


class Observer(Protocol):
    def __call__(self, entry: Entry, operation: Any, arguments: Arguments, run: Callable[[], Any]) -> Any:
        """It calls `run` once, and returns the result."""


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [item for item in tree_leaves(value) if isinstance(item, torch.Tensor)]


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided and not tensor.is_nested else 0


@contextmanager
def silently(guard: Guard) -> Iterator[None]:
    """The program has had each warning already. `catch_warnings` would make it get its later ones again."""
    filters: Any = warnings.filters
    quiet, guard.quiet = guard.quiet, True
    filters.insert(0, _SILENCE)
    try:
        yield
    finally:
        filters.remove(_SILENCE)
        guard.quiet = quiet or not guard.active


class _Gate(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, starts: list[torch.Tensor], observer: Observer, undo: ExitStack) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._theirs, self._observer, self._undo = set(map(storage_key, starts)), observer, undo
        self._room: dict[torch.device, int] = {}
        self._taken: dict[Any, tuple[torch.device, int]] = {}
        self._saved: set[torch.Generator] = set()
        self.entry: Entry

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = operation._schema, kwargs or {}
        arguments = dict(zip((formal.name for formal in schema.arguments), args, strict=False)) | kwargs
        written = [one.name for one in schema.arguments if one.alias_info is not None and one.alias_info.is_write]
        is_theirs = not self._theirs.isdisjoint(map(storage_key, tensors_in([arguments.get(one) for one in written])))
        # cuDNN keeps the state of a recurrent layer's dropout for itself.
        if operation.namespace != "aten" or is_theirs or (arguments.get("dropout") and "rnn" in schema.name):
            raise Refused("foreign")
        for name in _STATISTICS:
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].clone()
        if torch.Tag.nondeterministic_seeded in operation.tags:
            self._prepare_to_draw(arguments)
        args, kwargs = list(arguments.values())[: len(args)], {name: arguments[name] for name in kwargs}
        if not operation.is_view and not written:
            self._check_room(operation, args, kwargs)
        result = self._observer(self.entry, operation, arguments, lambda: operation(*args, **kwargs))
        for tensor in tensors_in(result):
            if storage_key(tensor) and storage_key(tensor) not in self._theirs:
                if (size := tensor.untyped_storage().nbytes()) >= _COUNTED:
                    self._taken[StorageWeakRef(tensor.untyped_storage())] = tensor.device, size
        return result

    def _prepare_to_draw(self, arguments: Arguments) -> None:
        """Set the generators to where they stood for this call, until the replay ends."""
        known = {generator.device.type for generator in state.default_generators()}
        if not known.issuperset(device.type for device in _devices_in(arguments)):
            raise Refused("foreign")
        noted, self.entry.random = self.entry.random or [], None  # a call may draw several times
        self._undo.callback(setattr, self.entry, "random", noted)
        given = [arguments["generator"]] if arguments.get("generator") is not None else []
        fresh = [pair for pair in state.random_state(given) if pair[0] not in self._saved]
        self._saved.update(generator for generator, _ in fresh)
        self._undo.callback(state.set_random_state, fresh)
        state.set_random_state([pair for pair in noted if pair[0].device.type in known])

    def _check_room(self, operation: Any, args: list[Any], kwargs: Arguments) -> None:
        inputs = tensors_in([args, kwargs])
        sizes = [tensor.numel() * tensor.element_size() for tensor in inputs]
        if sizes and sum(sizes) < _COUNTED // 16:
            return
        wanted = _bytes_of_result(operation, args, kwargs) or max(sizes, default=0)
        device = kwargs.get("device") or (inputs[sizes.index(max(sizes))].device if inputs else torch.device("cpu"))
        self._taken = {storage: size for storage, size in self._taken.items() if not storage.expired()}
        taken = sum(size for place, size in self._taken.values() if place.type == device.type)
        if device not in self._room:
            self._room[device] = memory.room_on(device)
        if taken + wanted > self._room[device]:
            raise Refused("no-room")


def _devices_in(arguments: Arguments) -> list[torch.device]:
    return [*(tensor.device for tensor in tensors_in(arguments)), *filter(None, [arguments.get("device")])]


def _bytes_of_result(operation: Any, args: list[Any], kwargs: Arguments) -> int:
    """0 where that depends on values."""
    try:
        args, kwargs = tree_map_only(torch.Tensor, lambda one: torch.empty_like(one, device="meta"), (args, kwargs))
        places = (
            {"device": torch.device("meta")} if any(a.name == "device" for a in operation._schema.arguments) else {}
        )
        result = operation(*args, **{key: one for key, one in kwargs.items() if key != "generator"} | places)
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(result))
    except Exception:
        return 0


def replay(excerpt: Excerpt, observer: Observer, after_call: Callable[[], None]) -> list[Any]:
    """The results of an excerpt, without graphs. Raises `Refused`. Call it inside `silently`.

    A value is dropped after its last use, so that few are alive at a time.
    """
    last_use = {slot: entry for entry in excerpt.entries for slot in (*entry.made, *entry.inputs)}
    for slot in excerpt.results:
        del last_use[slot]
    with ExitStack() as undo:
        undo.enter_context(values.unseen(_disable_current_modes))
        known = {slot: one.detach() if torch.is_tensor(one) else one for slot, one in excerpt.starts.items()}
        gate = _Gate(tensors_in(list(known.values())), observer, undo)
        for entry in excerpt.entries:
            _run(entry, known, gate)
            after_call()
            for slot in (*entry.made, *entry.inputs):
                if last_use.get(slot) is entry:
                    known.pop(slot, None)
        return [known[slot] for slot in excerpt.results]


def _run(entry: Entry, known: dict[Slot, Any], gate: _Gate) -> None:
    def value_of(noted: Any) -> Any:
        return known[noted] if type(noted) is Slot else noted

    args, kwargs = map_aggregate((entry.args, entry.kwargs), value_of)
    gate.entry = entry
    try:
        with state.casting(entry.casts), gate:
            result = entry.function(*args, **kwargs)
    except Refused:
        raise
    except Exception as error:
        raise Refused("not-repeated") from error
    if isinstance(entry.results, list):
        known.update((slot, item) for slot, item in zip(entry.results, result, strict=False) if slot)
    elif entry.results is not None:
        known[entry.results] = known[entry.inputs[0]] if result is None and entry.writes else result
