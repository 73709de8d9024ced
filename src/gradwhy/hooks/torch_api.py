"""Every use of torch's private API. `tests/test_torch_assumptions.py` checks each one."""

from __future__ import annotations

import importlib
import inspect
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.fx.traceback
from torch.utils.hooks import RemovableHandle

from gradwhy.hooks.compiling import is_traced
from gradwhy.hooks.patches import Patches
from gradwhy.operations import SEQUENCE_NODES
from gradwhy.operations.slopes import NORMALISING, stem_of

AutogradNode = Any

# The number that this thread's next node will get. It dates every node for free.
next_number: Callable[[], int] = torch.autograd._get_sequence_nr  # type: ignore[attr-defined]
# Subclasses and modes must not see our own look at a tensor.
overrides_functions = torch._C._has_torch_function_unary
without_overrides = torch._C.DisableTorchFunction
without_dispatch = torch._C._DisableTorchDispatch
count_dispatch_modes = torch._C._len_torch_dispatch_stack
set_grad_enabled = torch._C._set_grad_enabled
is_autocast = torch._C._is_any_autocast_enabled
is_profiled = torch._C._autograd._profiler_enabled
current_node: Callable[[], AutogradNode] = torch._C._current_autograd_node
current_task = torch._C._current_graph_task_id
_in_transform = torch._C._are_functorch_transforms_active
_optimizers = importlib.import_module("torch.optim.optimizer")  # `torch.optim` deletes the attribute
_PLAIN_DISPATCH = torch.Tensor.__torch_dispatch__
_grad: Callable[[torch.Tensor], torch.Tensor | None] = torch._C.TensorBase.grad.__get__  # type: ignore[union-attr]

ZERO_GRAD = inspect.unwrap(torch.optim.Optimizer.zero_grad).__code__
APPLY = vars(torch.autograd.Function)["apply"].__func__.__code__  # its frame has `cls` and `args`
_OURS = os.path.dirname(__file__)
STAMP_KEY = "traceback_"
EDGES_KEY = "gradwhy-edges"
FIRST_RATE = "_initial_step"  # what every scheduler calls as it is made
PLATEAU_START = "_init_is_better"  # and what `ReduceLROnPlateau` calls instead
SYNC_BUFFERS = "_sync_buffers"  # of DistributedDataParallel
REDUCER_START = "_ddp_init_helper"  # which it calls as it is made
LOADER_ITERATOR = torch.utils.data.dataloader._BaseDataLoaderIter


def inside_backward() -> bool:
    return current_task() != -1


def inside_transform() -> bool:
    """Whether `torch.func` is running, whose graphs are its own."""
    return _in_transform()


def inside_function() -> bool:
    """With gradients off, whether that is because the `forward` of a custom `Function` is running."""
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def is_tracing() -> bool:
    """Whether what we did with a tensor would become part of a trace or a transform."""
    return _in_transform() or torch._C._is_tracing()


def ignores_dispatch_modes() -> bool:
    """As inside `without_dispatch`."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def number_of(node: AutogradNode) -> int:
    return node._sequence_nr()  # type: ignore[no-any-return]


def free_without_recursion(node: AutogradNode, edges: object) -> None:
    """In torch 2.13 and 2.14, nodes that Python has seen free one another recursively, which can overflow the stack.

    Python frees nested tuples without deep recursion. The node owns these edges anyway, so nothing lives longer.
    """
    node.metadata[EDGES_KEY] = edges


def version_of(tensor: torch.Tensor) -> int:
    try:
        return tensor._version
    except RuntimeError:  # an inference tensor has none
        return 0


def read_grad(tensor: torch.Tensor) -> torch.Tensor | None:
    """Without our own interceptor, and without torch's warning."""
    return _grad(tensor) if tensor.is_leaf or tensor.retains_grad else None


def gradients_of(leaves: Iterable[AutogradNode]) -> list[torch.Tensor | None]:
    """Of the tensors behind `AccumulateGrad` nodes, without a Python call for each."""
    return list(map(_grad, map(attrgetter("variable"), leaves)))


def address_of(tensor: torch.Tensor) -> int:
    """Where a tensor's values start; 0 for one without plain storage."""
    try:
        return tensor.data_ptr() if type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH else 0
    except RuntimeError:
        return 0


def storage_of(tensor: torch.Tensor) -> range | None:
    if not address_of(tensor):
        return None
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def is_emptied(tensor: torch.Tensor) -> bool:
    """Whether its storage has been shrunk away beneath it, as FSDP does. To compute with it can crash the process."""
    is_plain = type(tensor).__torch_dispatch__ is _PLAIN_DISPATCH and tensor.layout is torch.strided
    return is_plain and not tensor.is_nested and bool(tensor.numel()) and not storage_of(tensor)


def owned(tensor: torch.Tensor) -> torch.Tensor:
    """For one out of a weak reference. An older torch would empty it as soon as the graph that holds it is freed."""
    torch._C.TensorBase._fix_weakref(tensor)  # type: ignore[attr-defined]
    return tensor


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values fill one stretch of memory, in whatever order."""
    if tensor.is_contiguous():
        return True
    filled = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != filled:
            return False
        filled *= size
    return True


def share_storage(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Even while that is empty."""
    return torch._C._is_alias_of(one, other)  # type: ignore[attr-defined, no-any-return]


def quiet_grad_fn(tensor: torch.Tensor) -> AutogradNode:
    """`grad_fn`, or its base's for a written view, where reading it would make a node."""
    return tensor._base.grad_fn if is_written_view(tensor) else tensor.grad_fn  # type: ignore[union-attr]


def unbatched(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that has the graph, inside the wrappers of `torch.func`."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def is_written_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None and bool(tensor._version)


def is_symbolic_zero(tensor: torch.Tensor) -> bool:
    """Whether a gradient is one of the zeros without storage that some derivatives return."""
    return tensor._is_zerotensor()


def norms_of(tensors: list[torch.Tensor], order: float) -> torch.Tensor:
    """That of each, in a fixed number of operations."""
    return torch.stack(torch._foreach_norm(tensors, order))


def scale_of(scaler: torch.amp.GradScaler) -> torch.Tensor | None:
    return scaler._scale


def has_hooks(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return bool(tensor._backward_hooks)


def is_custom(node: AutogradNode) -> bool:
    return isinstance(node, torch.autograd.function.BackwardCFunction)


def has_no_gradient_of_its_own(tensor: torch.Tensor) -> bool:
    """Whether torch warns when its `.grad` is read."""
    return not tensor.is_leaf and not tensor.retains_grad


# The functions of torch that refuse a tensor, and the variable in which each has it then.
_REFUSING = {
    "_make_grads": "out",
    "add_param_group": "param",
    "__deepcopy__": "self",
    "__array__": "self",
    "reduce_tensor": "tensor",
    "grad_and_value_impl": "output",
}


def refused_in(frame: FrameType) -> torch.Tensor | None:
    name = _REFUSING.get(frame.f_code.co_name)
    value = frame.f_locals.get(name) if name else None
    return value if isinstance(value, torch.Tensor) else None


def asked_about(frame: FrameType) -> list[torch.Tensor]:
    """The inputs of the `grad()` call that has called this frame."""
    caller = frame.f_back
    given = caller.f_locals.get("inputs") if caller and caller.f_code is torch.autograd.grad.__code__ else ()
    return [item for item in as_tuple(given) if isinstance(item, torch.Tensor)]


def context_in(frame: FrameType) -> AutogradNode:
    """The node of the custom `Function` that torch runs in this frame, if any."""
    value = frame.f_locals.get("self") if frame.f_code.co_name in ("apply", "apply_boxed") else None
    return value if is_custom(value) else None


def result_shape_of(node: AutogradNode) -> tuple[int, ...] | None:
    try:
        return tuple(node._input_metadata[0].shape)
    except (AttributeError, IndexError, RuntimeError):  # an older torch, or a nested tensor
        return None


def result_dtype_of(node: AutogradNode) -> torch.dtype | None:
    try:
        return node._input_metadata[0].dtype  # type: ignore[no-any-return]
    except (AttributeError, IndexError, RuntimeError):  # an older torch
        return None


def shapes_taken_by(node: AutogradNode) -> list[Any] | None:
    """Those of the gradients that it expects. None on an older torch."""
    return [one.shape for one in node._input_metadata] if hasattr(node, "_input_metadata") else None


def gradients_by(
    outputs: Sequence[torch.Tensor], given: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], again: bool = False
) -> list[torch.Tensor]:
    """As `autograd.grad` on a graph of our own, past our wrapper of the engine. `again` is `create_graph`."""
    pairs = [pair for pair in zip(outputs, given, strict=True) if pair[0].requires_grad]
    found: Any = [None] * len(inputs)
    if pairs:
        engine: Any = torch.autograd.Variable._execution_engine
        found = engine.run_backward(*zip(*pairs, strict=True), True, again, tuple(inputs), True, accumulate_grad=False)
    return [torch.zeros_like(own) if one is None else one for one, own in zip(found, inputs, strict=True)]


def node_class_of(function: Any) -> type:
    """Of a custom `Function`."""
    return function._backward_cls  # type: ignore[no-any-return]


@contextmanager
def without_anomaly_mode() -> Iterator[None]:
    """Ours or the program's. It would raise and print about a graph of our own."""
    before = torch._C.is_anomaly_enabled(), torch._C.is_anomaly_check_nan_enabled()
    torch._C.set_anomaly_enabled(False, False)
    try:
        yield
    finally:
        torch._C.set_anomaly_enabled(*before)


def sampler_of(batches: Any) -> Any:
    """Of a `DataLoader`'s iterator. It gives lists of indices, if the loader makes the batches."""
    return batches._index_sampler if batches._auto_collation else None


def collates_by_default(batches: Any) -> bool:
    return batches._collate_fn is torch.utils.data.default_collate


def input_shape_of(reduction: AutogradNode) -> tuple[int, ...]:
    return reduction._saved_self_sym_sizes  # type: ignore[no-any-return]


_hidden = threading.local()


@contextmanager
def without_profiler() -> Iterator[None]:
    """Keep operations out of the profile of this thread. torch has a switch for that, but does not tell its state."""
    was_hidden, _hidden.now = getattr(_hidden, "now", False), True
    torch._C._autograd._enable_record_function(False)
    try:
        yield
    finally:
        _hidden.now = was_hidden
        torch._C._autograd._enable_record_function(not was_hidden)


def saved_number(node: AutogradNode, name: str) -> Any:
    """An argument that a node keeps and that is no tensor, such as an exponent; None if it has no such one."""
    return getattr(node, f"_saved_{name}", None)


def saved_numbers(node: AutogradNode) -> dict[str, Any]:
    """All the arguments that a node keeps and that are no tensors, by the names of the operation's schema."""
    names = {name.removeprefix("_saved_") for name in dir(type(node)) if name.startswith("_saved_")}
    return {name: _signed(saved_number(node, name)) for name in names.difference(type_of(node).saved)}


def _signed(value: Any) -> Any:
    """A negative axis is handed out unsigned."""
    if type(value) is tuple:
        return tuple(map(_signed, value))
    return value - (1 << 64) if type(value) is int and value >= 1 << 63 else value


def axis_of(softmax: AutogradNode) -> int:
    return int(_signed(softmax._saved_dim))


def overloads_of(name: str) -> list[Any]:
    """Of one of aten's operations."""
    packet = getattr(torch.ops.aten, name, None)
    return [getattr(packet, overload) for overload in packet.overloads()] if packet else []


def children_of(module: torch.nn.Module) -> dict[str, Any]:
    return vars(module).get("_modules", {})  # type: ignore[no-any-return]


def modules_in(root: torch.nn.Module) -> list[torch.nn.Module]:
    """As `modules()`, which the program may have overridden."""
    found, seen = [root], {id(root)}
    for module in found:
        new = {
            id(child): child for child in children_of(module).values() if child is not None and id(child) not in seen
        }
        seen.update(new)
        found += new.values()
    return found


def parameters_of(module: torch.nn.Module) -> dict[str, Any]:
    return vars(module).get("_parameters", {})  # type: ignore[no-any-return]


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    return vars(module).get("_buffers", {})  # type: ignore[no-any-return]


MODULE_TABLES = ("_modules", "_parameters", "_buffers")


def wrap_engine(patches: Patches, wrap: Callable[[Any], Any]) -> None:
    """`backward()` and `grad()` both end in this function, however they were imported."""
    patches.attribute(torch.autograd, "_engine_run_backward", wrap(torch.autograd._engine_run_backward))  # type: ignore[attr-defined]


def hook_updates(patches: Patches, before: Callable[..., None], after: Callable[..., None]) -> None:
    """Not by `register_*`: that uses up handle numbers, which end up in pickled modules."""
    patches.entry(_optimizers._global_optimizer_pre_hooks, before)
    patches.entry(_optimizers._global_optimizer_post_hooks, after)


class NodeHooks:
    """Hooks on live nodes. Their handles use up none of the program's numbers, which end up in pickled modules."""

    _numbers = itertools.count(1 << 48, 1 << 20)
    _borrowing = threading.RLock()  # or a second thread would take our number for the program's, and put that back

    def __init__(self) -> None:
        self._handles: list[RemovableHandle] = []

    def before(self, node: AutogradNode, hook: Callable[..., Any]) -> None:
        self._add([node.register_prehook], hook)

    def after(self, node: AutogradNode, hook: Callable[..., Any]) -> None:
        self._add([node.register_hook], hook)

    def after_each(self, nodes: Iterable[AutogradNode], hook: Callable[..., Any]) -> None:
        self._add([node.register_hook for node in nodes], hook)

    def _add(self, registers: list[Callable[..., RemovableHandle]], hook: Callable[..., Any]) -> None:
        with self._borrowing:
            theirs, RemovableHandle.next_id = RemovableHandle.next_id, next(self._numbers)
            try:
                for register in registers:
                    self._handles.append(register(hook))
            finally:
                RemovableHandle.next_id = theirs

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(NodeHooks, "_borrowing", threading.RLock()))


class CreationHook:
    """Calls back for each new node, in every thread, and keeps the answer in the node's metadata.

    This is anomaly mode without its NaN check and with a cheap `format_stack`. The program keeps
    its own view of that mode: it reads what it set, and gets real stacks when it asks for them.
    """

    def __init__(self, patches: Patches, stamp: Callable[[], list[str]]) -> None:
        self._switch = torch.set_anomaly_enabled
        self._theirs = torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
        self._ours = False
        real_stack = torch.fx.traceback.format_stack

        def as_they_set_it(ask: Callable[[], bool], at: int) -> Callable[[], bool]:
            return lambda: ask() if is_traced() else self._theirs[at]  # the compiler stops at torch's own

        def format_stack() -> list[str]:
            if is_traced():
                return real_stack()
            answer = stamp() if self._ours else []
            if self._theirs[0] or not self._ours:
                lines = real_stack()
                answer[:] = [line for line in lines if _OURS not in line and ", in <traced call>" not in line]
            return answer

        def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
            self._switch(enabled, check_nan)
            self._theirs = enabled, check_nan
            self.enable(self._ours)

        patches.attribute(torch.fx.traceback, "format_stack", format_stack)
        patches.attribute(torch, "set_anomaly_enabled", set_anomaly_enabled)
        for at, name in enumerate(("is_anomaly_enabled", "is_anomaly_check_nan_enabled")):
            patches.attribute(torch, name, as_they_set_it(getattr(torch, name), at))

    def enable(self, wanted: bool) -> None:
        self._ours = wanted
        self._switch(*((True, False) if wanted and not self._theirs[0] else self._theirs))


class NodeType(NamedTuple):
    kind: str
    is_leaf: bool
    saved: tuple[str, ...]  # the names of its saved tensors
    opaque: bool  # it may save tensors that Python cannot see, as `CopySlices` does
    has_length: bool


_node_types: dict[type, NodeType] = {}


def type_of(node: AutogradNode) -> NodeType:
    cls = type(node)
    if cls not in _node_types:
        saved = tuple(name.removeprefix("_raw_saved_") for name in dir(cls) if name.startswith("_raw_saved_"))
        is_leaf = cls.__name__ == "AccumulateGrad"
        opaque = not saved and cls.__name__ in ("CopySlices", "CppFunction")
        has_length = cls.__name__.startswith(SEQUENCE_NODES) or stem_of(cls.__name__) in NORMALISING
        _node_types[cls] = NodeType(cls.__name__, is_leaf, saved, opaque, has_length)
    return _node_types[cls]


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(item for item in (value if isinstance(value, tuple | list) else (value,)) if item is not None)
