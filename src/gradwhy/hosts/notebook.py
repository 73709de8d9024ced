"""`%load_ext gradwhy`: watch every cell, and show findings when it ends."""

from __future__ import annotations

import ast
import os
import sys
from functools import partial, wraps
from typing import Any

from gradwhy.engine.session import Session, innermost_session, live_tally
from gradwhy.engine.settings import settings_for
from gradwhy.hosts.console import Console
from gradwhy.hosts.history import CellHistory, is_in_a_cell
from gradwhy.hosts.why import look_afresh, why
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.findings import Finding
from gradwhy.model.imports import after_import
from gradwhy.report import terminal
from gradwhy.source import ownership
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace

_TRAINING = 8  # passes in one cell; after fewer, its graphs and gradients may be meant for the next cell
_loaded: dict[int, Extension] = {}


def load(shell: Any) -> None:
    shell.register_magic_function(wraps(_magic)(partial(_magic, shell)), "line", "gradwhy")
    if id(shell) not in _loaded and not getattr(shell, "runs_under_gradwhy", False):
        check_torch()
        _loaded[id(shell)] = Extension(shell)


def unload(shell: Any) -> None:
    if extension := _loaded.pop(id(shell), None):
        extension.remove()


def _magic(shell: Any, line: str) -> None:
    """`%gradwhy map` shows which loss trains which parameter, and `%gradwhy why EXPR` asks about one."""
    from IPython.core.error import UsageError

    verb, _, expression = (word.strip() for word in line.strip().partition(" "))
    session = innermost_session()
    if verb not in ("map", "why") or bool(expression) != (verb == "why"):
        raise UsageError("write `%gradwhy map`, or `%gradwhy why` and a parameter, a tensor or a module")
    if session is None and id(shell) not in _loaded:
        raise UsageError("gradwhy is not watching; run `%load_ext gradwhy`, and then a backward pass")
    if session is None or (verb == "map" and not session.with_passes.passes):
        raise UsageError("no backward pass has run since `%load_ext gradwhy`; run one, and ask again")
    if verb == "map":
        _show_map(shell, session.with_passes)
        return
    try:
        subject, name = eval(expression, shell.user_ns), brief(ast.parse(expression))
    except Exception as error:
        raise UsageError(f"cannot evaluate `{expression}`: {type(error).__name__}: {error}") from None
    try:
        print(why(subject, sys._getframe(), name))
    except (RuntimeError, TypeError) as error:
        raise UsageError(str(error)) from None


def _show_map(shell: Any, session: Session) -> None:
    from gradwhy.report import gradient_table, page

    if found := session.ask(lambda mapping: mapping.now(sys._getframe())):
        text = gradient_table.render(found, terminal.Style(gradient_table.UNWRAPPED))
        shell.display_pub.publish({"text/plain": text, "text/html": page.map_fragment(found, session.source)})


class Extension:
    def __init__(self, shell: Any) -> None:
        self._shell, self._console = shell, Console()
        self._waiting: list[Finding] = []
        self._session = Session(
            settings_for(os.getcwd()),
            Workspace(),
            self._waiting.append,
            self._console.say,
            pictures=True,
            tally=live_tally,
        )
        self._session.search_also(shell.user_ns)
        self._passes = 0
        self._last_error = id(getattr(sys, "last_value", None))
        self._explained: list[Finding] = []
        self._removed = False
        self._history = CellHistory(shell, self._session.source)
        ownership.locate_cells(self._history.cells)
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)
        after_import("torch", self._start)

    def _start(self) -> None:
        if not self._removed:
            self._session.start()
            if (error := getattr(sys, "last_value", None)) is not None:
                self._session.explain_afterwards(error)

    def remove(self) -> None:
        self._removed = True
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._session.stop()
        ownership.locate_cells(None)

    def _before_cell(self, info: Any) -> None:
        if info.store_history:
            self._history.begin(info.raw_cell)

    def _after_cell(self, result: Any) -> None:
        session, error = self._session, getattr(result, "error_in_exec", None)
        shown = getattr(sys, "last_value", None)
        if error is None and id(shown) != self._last_error:  # `%%time` before IPython 9 shows an error and swallows it
            error = shown
        self._last_error = id(shown)
        if error is not None:
            self._explained += [finding for finding in session.explain(error) if finding not in self._explained]
        if is_in_a_cell(self._shell):  # the outer one goes on, and may be capturing all that is shown
            return
        self._history.end()
        explained, self._explained = self._explained, []
        if session.passes - self._passes >= _TRAINING:
            session.conclude(error is not None)
        if session.passes > self._passes:
            look_afresh(session)
        self._passes = session.passes
        session.carry_on()
        fresh = [*explained, *(finding for finding in self._waiting if finding not in explained)]
        self._waiting.clear()
        for finding in fresh:
            self._show(finding)

    def _show(self, finding: Finding) -> None:
        from gradwhy.report import page

        text = terminal.render(finding, self._session.source, terminal.Style(100))
        self._shell.display_pub.publish({"text/plain": text, "text/html": page.fragment(finding, self._session.source)})
