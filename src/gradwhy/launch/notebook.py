"""Run the cells of a notebook in this process, from top to bottom, stopping at the first error."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import linecache
import os
import sys
from types import ModuleType
from typing import Any

from gradwhy.model.errors import UsageError
from gradwhy.source import magics, notebooks
from gradwhy.source.workspace import Workspace

_SHELL_MAGICS = ("bash", "sh", "script", "system", "sx", "!", "cmd", "perl", "ruby", "python", "python3", "pypy")


def read(path: str) -> dict[str, str]:
    try:
        with open(path, "rb") as stream:
            cells = notebooks.cells(os.path.abspath(path), stream.read())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot run {path}: {error}") from None
    if any(magics.as_python(text) != magics.untimed(text) for text in cells.values()):
        if importlib.util.find_spec("IPython") is None:
            raise UsageError(f"cannot run {path}: its magics or shell lines need IPython; run `pip install ipython`")
    return cells


def run(path: str, source: Workspace, main: ModuleType, contained: bool) -> None:
    cells = read(path)
    os.chdir(os.path.dirname(os.path.abspath(path)))  # as Jupyter does
    for cell, text in cells.items():
        source.include(cell, text)
    shell = _shell(main, contained) if importlib.util.find_spec("IPython") else None
    for cell in cells:
        text = source.file(cell).text
        linecache.cache[cell] = len(text), None, text.splitlines(keepends=True), cell
        python = magics.untimed(text)
        if shell is not None and python.strip():
            blank = python[: len(python) - len(python.lstrip())].count("\n")
            python = "\n" * blank + shell.transform_cell(python)  # which drops leading blank lines
        code = compile(python, cell, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        result = eval(code, vars(main))
        if code.co_flags & inspect.CO_COROUTINE:
            import asyncio

            asyncio.run(result)


def _shell(main: ModuleType, contained: bool) -> Any:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):
        runs_under_gradwhy = True

        def enable_gui(self, gui: str | None = None) -> None:
            """`%matplotlib inline` asks for an event loop, which nothing here needs."""

        def init_virtualenv(self) -> None:
            """The program runs with the interpreter that started gradwhy."""

    shell: Any = Shell.instance(user_module=main, config=Config({"HistoryManager": {"enabled": False}}))
    shell.builtin_trap.activate()
    if contained:
        from IPython.utils.text import SList

        def skip(*arguments: Any, **options: Any) -> Any:
            return SList()

        shell.system = shell.system_raw = shell.system_piped = shell.getoutput = skip
        for name in _SHELL_MAGICS:
            shell.register_magic_function(skip, "cell", name)
    sys.modules["__main__"] = main
    return shell
