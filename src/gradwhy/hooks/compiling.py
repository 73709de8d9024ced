"""Stay out of the way of `torch.compile`. Like `torch_api`, this uses private API that the tests check."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch
import torch._guards

from gradwhy.hooks.patches import Patches
from gradwhy.model.imports import after_import

_frames: Any = torch._C._dynamo.eval_frame
set_eval_frame = _frames.set_eval_frame  # with None, dynamo sees no frame of this thread
is_traced = torch.compiler.is_dynamo_compiling  # constant True in code that dynamo inlines, else False
_RECORDER = ("gradwhy.hooks", "gradwhy.record", "gradwhy.observe", "gradwhy.monitor")
_is_switched_off = False
_CALLS_THE_PROGRAM = (
    "run",
    "make_parameter",
    "swap_tensors",
    "before_pass",
    "_run_extra_passes",
    "call_user_compiler",
    "noted_call",
)


def is_compiling() -> bool:
    """Whether the compiler is at work. It runs forward and backward passes of its own, on fake tensors."""
    return torch._guards.TracingContext.try_get() is not None


def until_compiling(patches: Patches, install: Callable[[Patches], None]) -> None:
    """Install patches that the compiler would trace into. They go for good as it starts, for it guards what it saw."""
    if was_asked_for():
        return
    shy, context = Patches(), torch._guards.TracingContext
    begin = context.__init__

    def __init__(*arguments: Any, **options: Any) -> None:
        shy.undo()
        begin(*arguments, **options)

    install(shy)
    patches.attribute(context, "__init__", __init__)
    patches.include(shy)


def while_compiling(patches: Patches, begin: Callable[[], Callable[[], None]]) -> None:
    """Call `begin` whenever dynamo starts on a frame, and its result when dynamo is done."""
    context = torch._guards.TracingContext
    ends: list[Callable[[], None]] = []
    make = context.__init__

    def __init__(*arguments: Any, **options: Any) -> None:
        if not ends and _is_converting(sys._getframe(1)):
            callbacks = sys.modules["torch._dynamo.callback"].callback_handler.end_callbacks
            callbacks += [end] * (end not in callbacks)  # `torch.compiler.reset()` drops it
            ends.append(begin())
        make(*arguments, **options)

    def end(*arguments: Any) -> None:
        while ends:
            ends.pop()()

    patches.attribute(context, "__init__", __init__)


def around_compiled_calls(begin: Callable[[], Callable[[], None]]) -> None:
    """From now on, call `begin` before each call of a compiled function, and its result afterwards."""

    def hook() -> Callable[[], None]:
        return (lambda: None) if _is_switched_off else begin()

    def hooks_of(context: object) -> list[Any]:
        hooks: list[Any] = vars(context)["enter_exit_hooks"]
        hooks += [hook] * (hook not in hooks)
        return hooks

    def install() -> None:
        # A property also reaches the functions that were compiled before.
        context = sys.modules["torch._dynamo.eval_frame"]._TorchDynamoContext
        context.enter_exit_hooks = property(hooks_of, lambda own, hooks: vars(own).update(enter_exit_hooks=hooks))

    after_import("torch._dynamo.eval_frame", install)


def around_graphs(patches: Patches, wrap: Callable[[torch.fx.Graph], Callable[[Any], Any]]) -> None:
    """Show `wrap` each graph before a backend gets it. Its result may then replace the function that was compiled."""

    def install() -> None:
        if not patches:  # the recording has ended
            return
        output = sys.modules["torch._dynamo.output_graph"].OutputGraph
        compile_graph = output.call_user_compiler

        def call_user_compiler(own: Any, module: Any, *arguments: Any) -> Any:
            is_stored = own.export or getattr(own, "package", None) is not None or compiles_autograd()
            replace = None if is_stored else wrap(module.graph)
            compiled = compile_graph(own, module, *arguments)
            return replace(compiled) if replace and type(compiled) is FunctionType else compiled

        patches.attribute(output, "call_user_compiler", call_user_compiler)

    after_import("torch._dynamo.output_graph", install)


def _is_converting(frame: FrameType | None) -> bool:
    """Others trace too, such as `torch.export`, and call nobody at their end."""
    converter = getattr(sys.modules.get("torch._dynamo.convert_frame"), "__dict__", None)
    while frame is not None and not (frame.f_globals is converter and frame.f_code.co_name == "_compile"):
        frame = frame.f_back
    return frame is not None


def was_used() -> bool:
    utilities = sys.modules.get("torch._dynamo.utils")
    return utilities is not None and bool(utilities.counters.get("stats", {}).get("unique_graphs"))


def was_asked_for() -> bool:
    """Whether `torch.compile` has been called. What it returned may not have run yet."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return any(backend is not None for backend in list(getattr(frames, "cached_backends", {}).values()))


def compiles_autograd() -> bool:
    """Whether backward passes are traced, and their hooks with them."""
    return bool(getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False))


def switch_off() -> None:
    """Make compiled functions run as plain Python, once dynamo has been imported. For trials only."""
    global _is_switched_off
    _is_switched_off = True
    if hasattr(torch.compiler, "set_stance"):
        sys.modules["torch._dynamo.decorators"].set_stance("force_eager")
    else:
        sys.modules["torch._dynamo.config"].disable = True  # type: ignore[attr-defined]


def hide_the_recorder() -> None:
    """Between two graphs dynamo compiles every frame that starts, and would compile our hooks."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_RECORDER):
            for code in _codes_of(module):
                hide(code)


def hide(code: CodeType) -> None:
    if hasattr(_frames, "set_code_exec_strategy"):
        action = _frames._FrameAction
        inner = action.DEFAULT if code.co_name in _CALLS_THE_PROGRAM else action.SKIP
        _frames.set_code_exec_strategy(code, _frames._FrameExecStrategy(action.SKIP, inner))
    else:
        _frames.skip_code(code)


def _codes_of(module: ModuleType) -> Iterator[CodeType]:
    own = [value for value in vars(module).values() if getattr(value, "__module__", None) == module.__name__]
    members = [member for value in own for member in (vars(value).values() if isinstance(value, type) else [value])]
    pending = [member.__code__ for member in members if isinstance(member, FunctionType)]
    for code in pending:
        if code.co_filename == module.__file__:
            yield code
            pending += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
