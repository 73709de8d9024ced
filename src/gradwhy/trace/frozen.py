"""Frozen dataclasses that cost nothing until they are used.

`@dataclass` takes about a millisecond a class, at every start, and a healthy run makes no evidence at all.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**options):  # it speaks only to type checkers, and Python 3.10 lacks it
        return lambda cls: cls


@dataclass_transform(frozen_default=True)
class Frozen:
    """A subclass becomes a `@dataclass(frozen=True)` when its first instance is made."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        if "__dataclass_fields__" not in vars(cls):
            for base in reversed(cls.__mro__):
                if Frozen in base.__mro__[1:] and "__dataclass_fields__" not in vars(base):
                    dataclass(frozen=True)(base)
        return super().__new__(cls)
