"""Run the cells of a notebook in this process, from top to bottom, stopping at the first error."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import inspect
import linecache
import os
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from gradwhy.model.errors import UsageError
from gradwhy.source import notebooks, ownership
from gradwhy.source.kernel import KernelCells
from gradwhy.source.magics import Cell
from gradwhy.source.workspace import Workspace

_SHELL_MAGICS = "bash sh shell script system sx ! cmd perl ruby python python2 python3 pypy".split()


def read(path: str) -> dict[str, str]:
    try:
        with open(path, "rb") as stream:
            cells = notebooks.cells(os.path.abspath(path), stream.read())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot run {path}: {error}") from None
    if any(Cell(text).needs_ipython for text in cells.values()) and importlib.util.find_spec("IPython") is None:
        raise UsageError(f"cannot run {path}: its magics or shell lines need IPython; run `pip install ipython`")
    return cells


def run(path: str, source: Workspace, main: ModuleType, contained: bool) -> None:
    cells = read(path)
    os.chdir(os.path.dirname(os.path.abspath(path)))  # as Jupyter does
    for name, text in cells.items():
        source.include(name, text)
    shell, started = None, KernelCells(source)
    if importlib.util.find_spec("IPython"):
        shell = _shell(main, contained)
        ownership.locate_cells(started)  # for the code that magics compile themselves
    for name in cells:
        text = source.file(name).text
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
        started.add(source.file(name))
        cell = Cell(text)
        with contextlib.ExitStack() as captures:
            for arguments in cell.captures:
                captures.enter_context(_capturing(arguments.split(), main))
            _execute(cell, name, shell, main)


def _execute(cell: Cell, name: str, shell: Any, main: ModuleType) -> None:
    python = cell.script
    if shell is not None and python.strip():
        blank = python[: len(python) - len(python.lstrip())].count("\n")
        python = "\n" * blank + shell.transform_cell(python)  # which drops leading blank lines
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree = cell.placed(compile(python, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True))
    code = compile(tree, name, "exec", flags, dont_inherit=True)
    result = eval(code, vars(main))
    if code.co_flags & inspect.CO_COROUTINE:
        import asyncio

        asyncio.run(result)


@contextlib.contextmanager
def _capturing(words: list[str], main: ModuleType) -> Iterator[None]:
    """`%%capture`. IPython's own would run the body as a cell without a name, and swallow its errors."""
    from IPython.utils.capture import capture_output

    wanted = (f"--no-{kind}" not in words for kind in ("stdout", "stderr", "display"))
    with capture_output(*wanted) as captured:
        yield
    vars(main).update((word, captured) for word in words if word.isidentifier())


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
    shell.register_magic_function(lambda line, body: shell.run_cell_magic("bash", "", body), "cell", "shell")  # Colab's
    if contained:
        from IPython.utils.text import SList

        def skip(*arguments: Any, **options: Any) -> Any:
            return SList()

        shell.system = shell.system_raw = shell.system_piped = shell.getoutput = skip
        for name in _SHELL_MAGICS:
            shell.register_magic_function(skip, "cell", name)
    sys.modules["__main__"] = main
    return shell
