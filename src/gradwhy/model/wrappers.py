"""Keep our wrappers out of the count of frames by which a warning finds its line."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def unseen_by_warnings(function: Function) -> Function:
    """`stacklevel` skips the frames of the import system, and knows them by these two words in their file's name."""
    code = function.__code__
    function.__code__ = code.replace(co_filename=f"{code.co_filename} (skipped, like importlib._bootstrap)")
    return function
