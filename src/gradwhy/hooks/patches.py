"""Changes to torch, each with its undo."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def __bool__(self) -> bool:
        return bool(self._undo)

    def attribute(self, owner: object, name: str, value: object) -> None:
        previous = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)

        def undo() -> None:
            if vars(owner).get(name) is not value:
                return  # someone has wrapped ours since, and removing it would remove theirs
            if previous is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, previous)

        self._undo.append(undo)

    def entry(self, table: MutableMapping[Any, Any], value: object) -> None:
        key = f"gradwhy-{id(self)}"
        table[key] = value
        self._undo.append(lambda: table.pop(key, None))

    def include(self, others: Patches) -> None:
        self._undo.append(others.undo)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
