"""Act once the program has imported a module, without importing it ourselves."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gradwhy.model.wrappers import unseen_by_warnings


def after_import(name: str, callback: Callable[[], None]) -> None:
    if name in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback = name, callback
        self._is_asking = False  # another hook may ask every finder in turn, as this one does. Imports take a lock.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            others = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._is_asking = False
        if spec is None or spec.loader is None or not hasattr(spec.loader, "__dict__"):
            return spec
        loader: Any = spec.loader
        execute = loader.exec_module

        @unseen_by_warnings
        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)  # another hook may have wrapped this one, and been first
            # Nearly all that an import makes stays alive, and our own imports would add a search of it all.
            collects = gc.isenabled() and "." not in name
            if collects:
                gc.disable()
            try:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    self._callback()
            finally:
                if collects:
                    gc.enable()

        loader.exec_module = exec_module
        return spec
