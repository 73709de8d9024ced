"""See a method being used, without standing between the caller and the call.

An interceptor is a descriptor: it takes its note when the attribute is looked up, and hands out the original.
So tracebacks and warnings show none of our frames, and `torch.Tensor.add_` is still torch's own object.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from threading import get_ident
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch

from gradwhy.hooks.compiling import is_traced
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.torch_api import overrides_functions

Note = Callable[[Any, str, FrameType], None]


class _Method:
    __slots__ = ("_bind", "_guard", "_name", "_on_get", "_on_set", "_original", "_stepping")

    def __init__(self, guard: Guard, name: str, original: Any, on_get: Note | None, on_set: Note | None) -> None:
        self._guard, self._name, self._original, self._bind = guard, name, original, original.__get__
        self._on_get, self._on_set, self._stepping = on_get, on_set, guard.stepping

    def __get__(self, subject: Any, cls: type | None = None) -> Any:
        if not self._guard.quiet and get_ident() not in self._stepping and subject is not None and self._on_get:
            self._guard.note(self._on_get, subject, self._name, sys._getframe(1))
        return self._bind(subject, cls)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The compiler may take an attribute of a class without binding it."""
        return self._original(*arguments, **options)


class _Function(_Method):
    """A method written in Python. The compiler follows the look-up of those."""

    __slots__ = ()

    def __get__(self, subject: Any, cls: type | None = None) -> Any:
        if subject is None:
            return self._original
        if not is_traced() and not self._guard.quiet and get_ident() not in self._stepping and self._on_get:
            self._guard.note(self._on_get, subject, self._name, sys._getframe(1))
        return MethodType(self._original, subject)


class _Property(_Method):
    __slots__ = ()

    def __set__(self, subject: Any, value: Any) -> None:
        self._original.__set__(subject, value)
        if self._on_set and not self._guard.quiet and get_ident() not in self._stepping:
            self._guard.note(self._on_set, subject, "None" if value is None else self._name, sys._getframe(1))

    def __delete__(self, subject: Any) -> None:
        self._original.__delete__(subject)


class _Grad(_Property):
    """torch may warn as it hands this one out."""

    __slots__ = ()

    def __get__(self, subject: Any, cls: type | None = None) -> Any:
        if subject is None:
            return self._original
        if not self._guard.quiet and get_ident() not in self._stepping and self._on_get:
            self._guard.note(self._on_get, subject, self._name, sys._getframe(1))
        if overrides_functions(subject) or subject.is_leaf:  # a mode or a subclass reads it again, and has the warning
            return self._bind(subject, cls)
        return _as_if_from(sys._getframe(1), partial(self._bind, subject, cls))


_CALL = compile("action()", "", "eval")


def _as_if_from(frame: FrameType, action: Callable[[], Any]) -> Any:
    """A warning takes its file, its line and its filters from the innermost frame, so give it one like the caller's."""
    code = _CALL.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno)
    return eval(code, frame.f_globals, {"action": action})


def intercept(
    patches: Patches, guard: Guard, owner: type, name: str, on_get: Note | None, on_set: Note | None = None
) -> None:
    if (original := _found(owner, name)) is not None:
        method = _Function if isinstance(original, FunctionType) else _Method
        kind = _Property if hasattr(original, "__set__") else method
        patches.attribute(owner, name, kind(guard, name, original, on_get, on_set))


def intercept_grad(patches: Patches, guard: Guard, on_get: Note, on_set: Note | None) -> None:
    patches.attribute(torch.Tensor, "grad", _Grad(guard, "grad", _found(torch.Tensor, "grad"), on_get, on_set))


def _found(owner: type, name: str) -> Any:
    return next((vars(cls)[name] for cls in owner.__mro__ if name in vars(cls)), None)


def step_aside() -> Callable[[], None]:
    """Take the interceptors off `torch.Tensor`, until the result is called."""
    ours = {name: value for name, value in vars(torch.Tensor).items() if isinstance(value, _Method)}
    for name, interceptor in ours.items():
        delattr(torch.Tensor, name)
        if _found(torch.Tensor, name) is not interceptor._original:
            setattr(torch.Tensor, name, interceptor._original)

    def come_back() -> None:
        for name, interceptor in ours.items():
            if interceptor._guard.active:
                setattr(torch.Tensor, name, interceptor)

    return come_back
