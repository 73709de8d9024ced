"""See a method being used, without standing between the caller and the call.

An interceptor is a descriptor: it takes its note when the attribute is looked up, and hands out the original.
So tracebacks and warnings show none of our frames, and `torch.Tensor.add_` is still torch's own object.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from gradwhy.record.compiling import is_compiling, set_eval_frame
from gradwhy.record.guard import Guard
from gradwhy.record.patches import Patches
from gradwhy.record.torch_api import overrides_functions, without_overrides

Note = Callable[[Any, str, FrameType], None]


def intercept(
    patches: Patches, guard: Guard, owner: type, name: str, on_get: Note | None, on_set: Note | None = None
) -> None:
    original: Any = next((vars(cls)[name] for cls in owner.__mro__ if name in vars(cls)), None)
    if original is None:
        return
    bind = original.__get__

    def take(note: Note, subject: Any, label: str, frame: FrameType) -> None:
        dynamo = set_eval_frame(None)
        try:
            if is_compiling():
                pass
            elif overrides_functions(subject):
                with without_overrides():
                    note(subject, label, frame)
            else:
                note(subject, label, frame)
        except Exception as error:
            guard.fail(error)
        finally:
            set_eval_frame(dynamo)

    class Method:
        __doc__ = original.__doc__

        def __get__(self, subject: Any, cls: type | None = None) -> Any:
            if not guard.quiet and subject is not None and on_get:
                take(on_get, subject, name, sys._getframe(1))
            return bind(subject, cls)

    class Property(Method):
        def __set__(self, subject: Any, value: Any) -> None:
            original.__set__(subject, value)
            if on_set and not guard.quiet:
                take(on_set, subject, "None" if value is None else name, sys._getframe(1))

        def __delete__(self, subject: Any) -> None:
            original.__delete__(subject)

    patches.attribute(owner, name, Property() if hasattr(original, "__set__") else Method())
