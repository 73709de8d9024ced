"""Run a script or module as the interpreter would. Knows nothing of autograd."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import pkgutil
import re
import runpy
import shlex
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gradwhy.model.errors import UsageError
from gradwhy.source import notebooks, ownership
from gradwhy.source.text import CodingError, decode
from gradwhy.source.workspace import Workspace

_SHORTEST_SECRET = 6  # characters; masking `1` or `cpu` would only garble a message
_INNER_SECRET = re.compile(r"[=:]([^=:@&,;/\s]+)")  # as in `db://me:secret@host` or `?key=secret&page=2`


@dataclass(frozen=True)
class Program:
    target: str
    arguments: tuple[str, ...] = ()
    is_module: bool = False

    @property
    def words(self) -> list[str]:
        return [*(["-m"] if self.is_module else []), self.target, *self.arguments]

    def command(self, verb: str) -> str:
        """How to give it to another command of ours. Its arguments are left out, as one may be a secret."""
        return shlex.join(["gradwhy", verb, *replace(self, arguments=()).words]) + " ..." * bool(self.arguments)

    def masked(self, text: str) -> str:
        """Words of the program's own, such as an error's, without the values of its arguments."""
        values = {}
        for number, word in enumerate(self.arguments, 1):
            bare = "" if word.startswith("--") else word[2:] if word.startswith("-") else word
            for value in (bare, word.partition("=")[2], *_INNER_SECRET.findall(word)):
                if len(value) >= _SHORTEST_SECRET:
                    values[value] = values[repr(value)[1:-1]] = f"<argument {number}>"
        if not values:
            return text
        return re.sub("|".join(map(re.escape, sorted(values, key=len, reverse=True))), lambda it: values[it[0]], text)

    @property
    def folder(self) -> str:
        return os.getcwd() if self.is_module else os.path.dirname(os.path.abspath(self.target))

    @property
    def is_notebook(self) -> bool:
        return not self.is_module and notebooks.is_notebook(self.target)

    def check(self) -> None:
        """Refuse what cannot run, before anything does."""
        if self.is_module:
            top = self.target.partition(".")[0]
            if not top or not (
                top in sys.modules
                or importlib.machinery.PathFinder.find_spec(top, [os.getcwd(), *sys.path])
                or _findable(top)
            ):
                raise UsageError(f"no module named `{self.target}`")
        elif not os.path.exists(self.target):
            raise UsageError(f"cannot run {self.target}: no such file")
        elif not os.access(self.target, os.R_OK):
            raise UsageError(f"cannot run {self.target}: permission denied")
        elif self.is_notebook:
            from gradwhy.launch import notebook

            notebook.read(self.target)

    def run(self, source: Workspace, share: Callable[[dict[str, Any]], None], contained: bool = False) -> None:
        """Execute it in a real `__main__`, which stays in place for exit handlers and pickles."""
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.orig_argv[1:] = self.words
        if self.is_module:
            _set_first_path(os.getcwd())
            sys.argv[:] = ["-m", *self.arguments]
            self._run_module(main, self.target)
        elif self.is_notebook:
            from gradwhy.launch import notebook

            _set_first_path(os.path.dirname(os.path.realpath(self.target)))
            sys.argv[:] = [self.target, *self.arguments]
            share(vars(main))
            notebook.run(self.target, source, main, contained)
        elif pkgutil.get_importer(self.target) is not None:  # a folder or a zip file with a `__main__.py`
            _set_first_path(os.path.abspath(self.target), always=True)
            sys.argv[:] = [self.target, *self.arguments]
            del sys.modules["__main__"]
            self._run_module(main, "__main__")
        else:
            _set_first_path(os.path.dirname(os.path.realpath(self.target)))
            sys.argv[:] = [self.target, *self.arguments]
            path = os.path.join(os.getcwd(), self.target)
            ownership.claim(path)
            source.include(path)
            with open(path, "rb") as stream:
                data = stream.read()
            _check_coding(data)
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(data, path, "exec", dont_inherit=True), vars(main))

    def _run_module(self, main: types.ModuleType, name: str) -> None:
        # The public `run_module` puts the old `__main__` back when it returns.
        try:
            _, spec, code = runpy._get_module_details(name, _NotRunnable)  # type: ignore[attr-defined]
        except _NotRunnable as error:
            raise UsageError(f"cannot run {self.target}: {error}") from None
        finally:
            sys.modules["__main__"] = main
        if self.is_module:
            sys.argv[0] = spec.origin
        if spec.origin and ownership.is_installed(spec.origin) and self.is_module:
            ownership.claim(os.path.dirname(spec.origin) if spec.parent else spec.origin)
        vars(main).update(
            __file__=spec.origin, __cached__=spec.cached, __loader__=spec.loader, __package__=spec.parent, __spec__=spec
        )
        exec(code, vars(main))


class _NotRunnable(Exception):
    pass


def _check_coding(data: bytes) -> None:
    """Fail with a `SyntaxError`, as the interpreter does for a script. `compile` lets the codec's own error through."""
    try:
        decode(data)
    except CodingError as error:
        raise SyntaxError(f"encoding problem: {error.encoding}") from None
    except (SyntaxError, ValueError):
        pass  # `compile` names the line


def _findable(name: str) -> bool:
    import importlib.util

    return importlib.util.find_spec(name) is not None


def _set_first_path(folder: str, always: bool = False) -> None:
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def without_launcher(traceback: types.TracebackType | None) -> types.TracebackType | None:
    """A traceback as plain Python would show it, without the frames that started the program."""
    package = os.path.dirname(os.path.dirname(__file__))
    kept = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(package):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):  # Python 3.10 also leaves our wrapper of the engine in the middle
        entry.tb_next, traceback = traceback, entry
    return traceback
