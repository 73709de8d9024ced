"""Keep the warnings of our own work from the program."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def without_warnings(modules: re.Pattern[str] | None = None) -> Iterator[None]:
    """`catch_warnings` would make Python forget which ones it has shown, so the program would get them again."""
    filters: Any = warnings.filters
    filters.insert(0, silence := ("ignore", None, Warning, modules, 0))
    try:
        yield
    finally:
        filters.remove(silence)
