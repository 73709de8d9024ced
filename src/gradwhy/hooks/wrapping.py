"""See what a function is given and what it returns, where an interceptor's look at the caller is not enough."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from types import FrameType, FunctionType
from typing import Any, cast

from gradwhy.hooks.compiling import hide, is_traced
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.model.wrappers import unseen_by_warnings

Returned = Callable[[Any, tuple[Any, ...], dict[str, Any], FrameType], None]


def after_each_call(
    patches: Patches,
    guard: Guard,
    owners: Sequence[object],
    name: str,
    note: Returned,
    is_wanted: Callable[[], bool] = lambda: True,
) -> None:
    """`owners` are all that have the function, as pickle looks for it in the module that defines it."""
    real = vars(owners[0])[name]

    @wraps(real)
    @unseen_by_warnings
    def noted_call(*arguments: Any, **options: Any) -> Any:
        if is_traced():
            return real(*arguments, **options)
        try:
            result = real(*arguments, **options)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        # A module's `state_dict` calls that of each layer in it.
        if not guard.quiet and is_wanted() and options.get("destination") is None:
            guard.note(note, result, arguments, options, sys._getframe(1))
        return result

    hide(cast(FunctionType, noted_call).__code__)  # it is a copy of the module's own
    for owner in owners:
        if vars(owner).get(name) is real:
            patches.attribute(owner, name, noted_call)
