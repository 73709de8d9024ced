"""`with gradwhy.watch() as w:` is `gradwhy run` for a part of a program."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from types import TracebackType

from gradwhy.engine.raised import described
from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import settings_for
from gradwhy.hosts.console import Console
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.findings import Finding, Raised, Summary
from gradwhy.model.streams import follow_redirections
from gradwhy.model.verdicts import concluded
from gradwhy.report import terminal
from gradwhy.report.closing import withdrawal
from gradwhy.source.workspace import Workspace


@cache
def _workspace() -> Workspace:
    """The workspace of all blocks. Code that one saw may run in the next, after its file was edited."""
    return Workspace()


class Watch:
    """The findings of a block, as they become certain. Entering it again starts afresh."""

    def __init__(self, select: Iterable[str] | None, ignore: Iterable[str], quiet: bool) -> None:
        chosen, ignored = ([rules] if isinstance(rules, str) else list(rules or ()) for rules in (select, ignore))
        self._settings, self._quiet = settings_for(os.getcwd(), chosen, ignored), quiet
        self._sessions: list[tuple[Session, Callable[[], None]]] = []
        self._latest = Session(self._settings, _workspace())
        self._leaving = False
        self._raised: Raised | None = None

    @property
    def findings(self) -> list[Finding]:
        return self._latest.findings

    @property
    def summary(self) -> Summary:
        """What was checked, and what could not be."""
        summary = replace(self._latest.summary(), exception=self._raised)
        is_open = any(session is self._latest for session, _ in self._sessions)
        return summary if is_open else concluded(summary, self.findings)

    def report(self) -> str:
        """The findings as `gradwhy run` prints them, without colour."""
        return "\n".join(terminal.render(finding, self._latest.source, terminal.Style()) for finding in self.findings)

    def __enter__(self) -> Watch:
        check_torch()
        self._console = Console()
        self._raised = None
        self._latest = Session(
            self._settings, _workspace(), self._announce, self._console.say, tally=live_tally, withdraw=self._withdraw
        )
        self._sessions.append((self._latest, follow_redirections()))
        self._latest.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        session, stop_following = self._sessions.pop()
        self._latest = session
        try:
            if error is not None:
                self._leaving = sys.version_info >= (3, 11)  # Python 3.10 shows no notes
                self._attach(error, session.explain(error))
                self._leaving = False
            is_whole = error is None or (isinstance(error, SystemExit) and not error.code)
            self._raised = None if error is None or is_whole else described(error)
            session.conclude(not is_whole)
        finally:
            session.stop()
            stop_following()

    def _attach(self, error: BaseException, found: list[Finding]) -> None:
        notes = getattr(error, "__notes__", [])
        texts = ("\n" + terminal.render(finding, self._latest.source, terminal.Style()) for finding in found)
        if fresh := [text for text in texts if text not in notes]:
            vars(error)["__notes__"] = [*notes, *fresh]

    def _withdraw(self, finding: Finding) -> None:
        if not self._quiet:
            self._console.say(withdrawal(finding))

    def _announce(self, finding: Finding) -> None:
        if not (self._quiet or self._leaving or self._latest.outer):
            self._console.write("\n" + terminal.render(finding, self._latest.source, self._console.style) + "\n")
