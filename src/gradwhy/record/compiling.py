"""Stay out of the way of `torch.compile`. Like `torch_api`, this uses private API that the tests check."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
import torch._guards

_frames: Any = torch._C._dynamo.eval_frame
set_eval_frame = _frames.set_eval_frame  # with None, dynamo sees no frame of this thread
is_traced = torch.compiler.is_dynamo_compiling  # constant True in code that dynamo inlines, else False
_CALLS_THE_PROGRAM = ("run", "make_parameter", "swap_tensors")


def is_compiling() -> bool:
    """Whether the compiler is at work. It runs forward and backward passes of its own, on fake tensors."""
    return torch._guards.TracingContext.try_get() is not None


def was_used() -> bool:
    utilities = sys.modules.get("torch._dynamo.utils")
    return utilities is not None and bool(utilities.counters.get("stats", {}).get("unique_graphs"))


def hide_the_recorder() -> None:
    """Between two graphs dynamo compiles every frame that starts, and would compile our hooks."""
    package = __name__.rpartition(".")[0]
    for name, module in list(sys.modules.items()):
        if name.startswith(package):
            for code in _codes_of(module):
                _hide(code)


def _hide(code: CodeType) -> None:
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
