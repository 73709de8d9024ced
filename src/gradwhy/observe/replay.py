"""Run noted calls again, without the program's code, and leave all its state as it was.

The calls read the program's tensors and copy none. Each of torch's own operations passes through a dispatch mode, which
refuses one that would write to those tensors, leave torch, or take more memory than the program's peak has room for.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from math import prod
from typing import Any, NamedTuple, Protocol

import torch
from torch.fx.node import map_aggregate
from torch.multiprocessing import reductions
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from gradwhy.hooks import memory, state, torch_api, values
from gradwhy.hooks.guard import Guard
from gradwhy.model.quiet import without_warnings
from gradwhy.observe.tape import Entry, Excerpt, Slot
from gradwhy.trace.nan_origins import Limit

_COUNTED = 1 << 14  # bytes, from which on a tensor counts against the room
_STATISTICS = ("running_mean", "running_var")  # batch norm writes to them, though its schema does not say so
_REPLAYING = re.compile(r"gradwhy\.|torch\._ops")  # the modules that a replayed call warns in

StorageWeakRef: Any = reductions.StorageWeakRef
Arguments = dict[str, Any]  # by the names of the schema
Known = dict[Slot, Any]


class Refused(Exception):
    def __init__(self, limit: Limit) -> None:
        self.limit = limit


class Observer(Protocol):
    def __call__(self, entry: Entry, operation: Any, arguments: Arguments, run: Callable[[], Any]) -> Any:
        """It calls `run` once, and returns the result."""


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return [tensor for item in items for tensor in tensors_in(item)]


def storage_key(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout is torch.strided and not tensor.is_nested else 0


@contextmanager
def silently(guard: Guard) -> Iterator[None]:
    """The program has had each warning already."""
    quiet, guard.quiet = guard.quiet, True
    try:
        with without_warnings(_REPLAYING):
            yield
    finally:
        guard.quiet = quiet or not guard.active


def unseen_but_by_replays() -> values.unseen:
    return values.unseen(_disable_current_modes)


class _Schema(NamedTuple):
    names: tuple[str, ...]
    written: tuple[str, ...]
    is_foreign: bool
    is_recurrent: bool
    draws: bool
    allocates: bool


@cache
def _schema_of(operation: Any) -> _Schema:
    formals = operation._schema.arguments
    written = tuple(one.name for one in formals if one.alias_info is not None and one.alias_info.is_write)
    return _Schema(
        tuple(one.name for one in formals),
        written,
        operation.namespace != "aten",
        "rnn" in operation._schema.name,
        torch.Tag.nondeterministic_seeded in operation.tags,
        not operation.is_view and not written,
    )


class _Gate(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __init__(self, starts: list[torch.Tensor], observer: Observer | None, undo: ExitStack, is_free: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._theirs, self._observer, self._undo = set(map(storage_key, starts)), observer, undo
        self._is_free = is_free
        self._room: dict[torch.device, int] = {}
        self._taken: dict[Any, tuple[torch.device, int]] = {}
        self._saved: set[torch.Generator] = set()
        self.entry: Entry
        self.has_drawn = False  # in the present call, which may draw several times

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """A replay runs where the compiler sees no frame anyway, and torch's wrapper would slow each operation."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = _schema_of(operation), kwargs or {}
        arguments = dict(zip(schema.names, args, strict=False)) | kwargs
        written = tensors_in([arguments.get(name) for name in schema.written]) if schema.written else ()
        is_theirs = not self._theirs.isdisjoint(map(storage_key, written))
        # cuDNN keeps the state of a recurrent layer's dropout for itself.
        if schema.is_foreign or is_theirs or (schema.is_recurrent and arguments.get("dropout")):
            raise Refused("foreign")
        for name in _STATISTICS:
            if arguments.get(name) is not None:
                arguments[name] = arguments[name].clone()
        if schema.draws and not self.has_drawn:
            self._prepare_to_draw(arguments)
        args, kwargs = list(arguments.values())[: len(args)], {name: arguments[name] for name in kwargs}
        if is_counted := schema.allocates and not self._is_free:
            self._check_room(operation, args, kwargs)
        if self._observer is None:
            result = operation(*args, **kwargs)
        else:
            result = self._observer(self.entry, operation, arguments, lambda: operation(*args, **kwargs))
        for tensor in tensors_in(result) if is_counted else ():
            self.count(tensor)
        return result

    def count(self, tensor: torch.Tensor) -> None:
        if storage_key(tensor) and (size := (storage := tensor.untyped_storage()).nbytes()) >= _COUNTED:
            if storage_key(tensor) not in self._theirs:
                self._taken[StorageWeakRef(storage)] = tensor.device, size

    def _prepare_to_draw(self, arguments: Arguments) -> None:
        """Set the generators to where they stood for this call, until the replay ends."""
        known = {generator.device.type for generator in state.default_generators()}
        if not known.issuperset(device.type for device in _devices_in(arguments)):
            raise Refused("foreign")
        present = state.random_state([arguments["generator"]] if arguments.get("generator") is not None else [])
        self.has_drawn, self.entry.random = True, self.entry.random or present  # so that each replay draws the same
        fresh = [pair for pair in present if pair[0] not in self._saved]
        self._saved.update(generator for generator, _ in fresh)
        self._undo.callback(state.set_random_state, fresh)
        state.set_random_state([pair for pair in self.entry.random if pair[0].device.type in known])

    def _check_room(self, operation: Any, args: list[Any], kwargs: Arguments) -> None:
        inputs = tensors_in([args, kwargs])
        sizes = [tensor.numel() * tensor.element_size() for tensor in inputs]
        if sizes and sum(sizes) < _COUNTED // 16:
            return
        noted = sum(prod(slot.shape) * slot.dtype.itemsize for slot in self.entry.made if slot.dtype is not None)
        if operation is torch.ops.aten.bmm.default:  # the scores inside a call of attention can dwarf its result
            noted = prod(args[0].shape[:2]) * args[1].shape[2] * args[0].element_size()
        wanted = noted or _bytes_of_result(operation, args, kwargs) or max(sizes, default=0)
        device = kwargs.get("device") or (inputs[sizes.index(max(sizes))].device if inputs else torch.device("cpu"))
        self.reserve(device, wanted)

    def reserve(self, device: torch.device, wanted: int) -> None:
        if self._is_free:
            return
        self._taken = {storage: size for storage, size in self._taken.items() if not storage.expired()}
        wanted += sum(size for place, size in self._taken.values() if place.type == device.type)
        if device not in self._room:
            self._room[device] = memory.room_on(device)
        if wanted > self._room[device]:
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


class Replay:
    """Runs the calls of an excerpt one by one, on as many sets of values as the caller keeps. Raises `Refused`.

    Enter it inside `silently`. With `is_free` it may take any amount of memory, as in a trial.
    """

    def __init__(self, excerpt: Excerpt, observer: Observer | None = None, is_free: bool = False) -> None:
        self._excerpt, self._undo = excerpt, ExitStack()
        self._last_use = {slot: entry for entry in excerpt.entries for slot in (*entry.made, *entry.inputs)}
        for slot in excerpt.results:
            self._last_use.pop(slot, None)
        self._gate = _Gate(tensors_in(excerpt.starts), observer, self._undo, is_free)

    def __enter__(self) -> Replay:
        assert not torch_api.ignores_dispatch_modes(), "the gate would see nothing"
        self._undo.enter_context(unseen_but_by_replays())
        self._undo.enter_context(state.casting(()))
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    def starts(self) -> Known:
        return {slot: one.detach() if torch.is_tensor(one) else one for slot, one in self._excerpt.starts.items()}

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        self._gate.reserve(tensor.device, tensor.numel() * tensor.element_size())
        self._gate.count(copy := tensor.clone())
        return copy

    def run(self, entry: Entry, known: Known, given: Known | None = None, function: Any = None) -> None:
        """Add the results of a call to `known`. `given` has other inputs for it, and `function` stands in for it."""
        inputs = known if given is None else {slot: known[slot] for slot in entry.inputs} | given
        args = [_filled(noted, inputs) for noted in entry.args]
        kwargs = {name: _filled(noted, inputs) for name, noted in entry.kwargs.items()}
        self._gate.entry, self._gate.has_drawn = entry, False
        try:
            with state.casting(entry.casts) if entry.casts else nullcontext(), self._gate:
                result = (function or entry.function)(*args, **kwargs)
        except Refused:
            raise
        except Exception as error:
            raise Refused("not-repeated") from error
        if isinstance(entry.results, list):
            known.update((slot, item) for slot, item in zip(entry.results, result, strict=False) if slot)
        elif entry.results is not None:
            known[entry.results] = known[entry.inputs[0]] if result is None and entry.writes else result

    def results(self, after_call: Callable[[], None] = lambda: None) -> list[Any]:
        """Of all the calls, as they were."""
        known = self.starts()
        for entry in self._excerpt.entries:
            self.run(entry, known)
            after_call()
            self.release(entry, known)
        return [known[slot] for slot in self._excerpt.results]

    def release(self, entry: Entry, *sets: Known) -> None:
        """Drop the values whose last use this call was, so that few are alive at a time."""
        for slot in (*entry.made, *entry.inputs):
            if self._last_use.get(slot) is entry:
                for known in sets:
                    known.pop(slot, None)


def as_it_is(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Stands in for a call that is to be left out."""
    return tensor


def _filled(noted: Any, known: Known) -> Any:
    if type(noted) is Slot:
        return known[noted]
    if isinstance(noted, list | tuple | dict | slice) and type(noted) is not torch.Size:
        return map_aggregate(noted, lambda item: _filled(item, known))
    return noted


def replay(excerpt: Excerpt, observer: Observer, after_call: Callable[[], None]) -> list[Any]:
    """The results of an excerpt, without graphs. Raises `Refused`. Call it inside `silently`."""
    with Replay(excerpt, observer) as running:
        return running.results(after_call)
