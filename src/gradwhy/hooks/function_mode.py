"""A `TorchFunctionMode` that the program cannot tell from none.

A plain mode changes much. Attention leaves its fast path, and torch's Python functions call themselves again through
the mode, which moves their warnings and loses some of their arguments. The compiler traces into it. So this one hides
from `has_torch_function`, and sees only the calls that end in C++. It makes each from a frame that looks like the
caller's, and is off while compiled code runs.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, Protocol

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode

from gradwhy.hooks import compiling, interception, torch_api
from gradwhy.hooks.compiling import is_traced

_C: Any = torch._C
_push, _pop, _depth = _C._push_on_torch_function_stack, _C._pop_torch_function_stack, _C._len_torch_function_stack
STAND_IN = "<traced call>"  # the name of the frames that look like a caller's
_CALL = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
_INTERCEPTORS = vars(interception)
_MOST_STAND_INS = 20_000
modes_on: set[int] = set()  # of all threads


class Listener(Protocol):
    def before(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> Any:
        """What `after` needs to know of a call; None to hear no more of it. Neither may raise."""

    def after(self, noted: Any, result: Any) -> None: ...


class Mode(TorchFunctionMode):
    """A thread's own. Within a call it is off torch's stack, so a change waits for the next `settle`."""

    def __init__(self) -> None:
        self.listener: Listener | None = None
        self.pauses = 0
        self.noted: Any = None  # of the call that is running
        self._is_on = self._is_calling = False
        self._stand_ins: dict[tuple[int, int], tuple[object, Callable[..., Any]]] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, frame = kwargs or {}, sys._getframe().f_back
        while frame is not None and frame.f_globals is _INTERCEPTORS:
            frame = frame.f_back
        if frame is None:
            return function(*args, **kwargs)
        listener, known = self.listener, self._stand_ins.get((id(frame.f_code), frame.f_lasti))
        call = known[1] if known else self._stand_in_for(frame)
        try:
            self._is_calling = True
            noted = self.noted = listener and listener.before(function, args, kwargs, frame)
            try:
                # A debugger would stop in the stand-in, as if the line ran again.
                is_debugged = type(frame.f_trace) in (MethodType, FunctionType)
                result = function(*args, **kwargs) if is_debugged else call(function, args, kwargs)
            except BaseException as error:
                if (own := error.__traceback__) is not None:
                    inner = own.tb_next
                    stands_in = inner is not None and is_ours(inner.tb_frame.f_code)
                    # Python 3.10 raises with `own` all the same.
                    error.__traceback__ = own.tb_next = inner.tb_next if inner and stands_in else inner
                raise
            if noted is not None and listener is not None:
                listener.after(noted, result)
            return result
        finally:
            self._is_calling, self.noted = False, None

    def _stand_in_for(self, frame: FrameType) -> Callable[..., Any]:
        """A warning from C++ takes its file, its line and its filters from the innermost frame."""
        if len(self._stand_ins) > _MOST_STAND_INS:
            self._stand_ins.clear()
        file, line = frame.f_code.co_filename, frame.f_lineno or 1
        call = FunctionType(_CALL.replace(co_filename=file, co_firstlineno=line, co_name=STAND_IN), frame.f_globals)
        self._stand_ins[id(frame.f_code), frame.f_lasti] = frame.f_code, call
        return call

    def forget(self) -> None:
        """The stand-ins keep their callers' globals alive."""
        self._stand_ins.clear()

    def listen(self, listener: Listener | None) -> None:
        self.listener = listener
        self.settle()

    def pause(self) -> Callable[[], None]:
        """Leave the stack, until the result is called."""
        self.pauses += 1
        self.settle()
        return self._resume

    def _resume(self) -> None:
        self.pauses -= 1
        self.settle()

    def settle(self) -> None:
        """Join this thread's stack of modes, beneath the program's own, or leave it."""
        wanted = self.listener is not None and not self.pauses
        if wanted is self._is_on or self._is_calling or torch_api.inside_backward():  # the engine resets the stack
            return
        modes = [_pop() for _ in range(_depth())][::-1]
        if wanted and (place := _place_among(modes)) is not None:
            _hiding.begin(self)
            modes.insert(place, self)
            self._is_on = True
        elif not wanted and self in modes:
            modes.remove(self)
            self._is_on = False
            _hiding.end(self)
        for mode in modes:
            _push(mode)


def _place_among(modes: list[object]) -> int | None:
    """The lowest, but from torch 2.5 on the mode of `set_default_device` insists on that.

    None while that mode is off the stack for a call, as it would come back above ours.
    """
    devices = torch.utils._device
    if devices.CURRENT_DEVICE is None or not hasattr(devices, "_len_torch_function_stack"):
        return 0
    # The mode of `with torch.device(...)` is of the same class, but was never entered, and pops whatever is on top.
    return 1 if modes and isinstance(modes[0], devices.DeviceContext) and "old_device" in vars(modes[0]) else None


class _Leaver:
    """It ends with its thread, and in it. A mode that torch frees later takes the GIL, which can abort the process."""

    def __init__(self, mode: Mode) -> None:
        self._leave = partial(mode.listen, None)
        self._is_home = partial(lambda ident, home: ident() == home, threading.get_ident, threading.get_ident())

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._is_home() and not is_finalizing():
            self._leave()


class _Local(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()
        self._leaver = _Leaver(self.mode)


here = _Local()


def _blind_to_ours(real: Callable[..., bool]) -> Callable[..., bool]:
    def has_torch_function(*arguments: Any) -> bool:
        if is_traced() or _depth() != 1 or type(_C._get_function_stack_at(0)) is not Mode:
            return real(*arguments)
        mode = _pop()
        try:
            return real(*arguments)
        finally:
            _push(mode)
            if mode.listener is None:
                mode.settle()

    torch.jit._builtins._register_builtin(has_torch_function, "aten::has_torch_function")
    return has_torch_function


class _Hiding:
    """Replaces torch's own tests for an override, while the mode of any thread is on."""

    def __init__(self) -> None:
        names = (f"has_torch_function{ending}" for ending in ("", "_unary", "_variadic"))
        self._tests = {name: (real := getattr(torch.overrides, name), _blind_to_ours(real)) for name in names}
        self._places: list[tuple[dict[str, Any], str]] = []
        self._modules: set[str] = set()

    def begin(self, mode: Mode) -> None:
        _leave_compiled_code_alone()
        modes_on.add(id(mode))
        self._apply()

    def end(self, mode: Mode) -> None:
        modes_on.discard(id(mode))
        self._apply()

    def _apply(self) -> None:
        if len(sys.modules) > len(self._modules):
            self._find_places()
        for names, name in self._places:
            if names[name] in self._tests[name]:
                names[name] = self._tests[name][bool(modes_on)]

    def _find_places(self) -> None:
        modules = sys.modules.copy()
        for title in modules.keys() - self._modules:
            if title.startswith("torch.") and type(modules[title]) is type(torch):
                names = vars(modules[title])
                if not names.keys().isdisjoint(self._tests):
                    self._places += [(names, name) for name, pair in self._tests.items() if names.get(name) in pair]
        self._modules.update(modules)


_hiding = _Hiding()


def is_ours(code: CodeType) -> bool:
    """Whether a frame of this code only stands between a traced call and its caller."""
    return code.co_name == STAND_IN or code is Mode.__torch_function__.__code__


def caller_of(frame: FrameType) -> FrameType:
    while frame.f_back is not None and is_ours(frame.f_code):
        frame = frame.f_back
    return frame


def pause_tracing() -> Callable[[], None]:
    """In this thread, until the result is called."""
    return here.mode.pause()


@cache
def _leave_compiled_code_alone() -> None:
    compiling.around_compiled_calls(pause_tracing)
