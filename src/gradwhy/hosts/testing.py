"""`pytest --gradwhy`: each test is a run of its own."""

from __future__ import annotations

import json
import sys
from collections.abc import Generator
from types import TracebackType
from typing import Any

import pytest

from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import settings_for
from gradwhy.launch.imports import after_import, check_torch
from gradwhy.model.errors import UsageError
from gradwhy.report import terminal
from gradwhy.report.document import finding_document
from gradwhy.source.workspace import Workspace


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        try:
            check_torch()
            self._settings = settings_for(str(config.rootpath))
        except UsageError as error:
            raise pytest.UsageError(f"gradwhy: {error}") from None
        self._session: Session | None = None
        self._source = Workspace()
        self._warnings: list[str] = []
        after_import("torch", self._start)

    def _start(self) -> None:
        if self._session is not None and "torch" in sys.modules:
            self._session.start()

    def _stop(self) -> None:
        if self._session is not None:
            self._session.stop()
        self._session = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Start watching before the fixtures, which make the models."""
        self._stop()
        if item.get_closest_marker("no_gradwhy") is None:
            self._warnings = []
            self._session = Session(self._settings, self._source, warn=self._warnings.append, tally=live_tally)
            self._start()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        session = self._session
        if session is None or (report.when == "setup" and report.passed):
            return
        failure = call.excinfo if call.excinfo and not session.explain(call.excinfo.value) and report.failed else None
        session.conclude()
        starved = _starved(session, failure.tb) if failure else ""
        self._stop()
        report.sections += [("gradwhy", text) for text in self._warnings]
        if session.findings and not report.skipped:
            self._add_findings(report, session)
        if starved:
            _add_section(report, "gradwhy: parameters without a gradient", starved)

    @staticmethod
    def _add_findings(report: pytest.TestReport, session: Session) -> None:
        text = "\n".join(terminal.render(finding, session.source, terminal.Style(100)) for finding in session.findings)
        documents = [finding_document(finding, session.source) for finding in session.findings]
        report.user_properties.append(("gradwhy", json.dumps(documents)))
        if report.passed:
            report.outcome, report.longrepr = "failed", text
        else:
            _add_section(report, "gradwhy", text)

    def pytest_unconfigure(self) -> None:
        self._stop()


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, text)  # type: ignore[union-attr]
    else:
        report.sections.append((title, text))


def _starved(session: Session, traceback: TracebackType) -> str:
    """The parameters of a failed test that got no gradient. The frames of its traceback still have their names."""
    asked = session.with_passes
    if not asked.passes:
        return ""
    from gradwhy.report.answer import starved_report

    while traceback.tb_next is not None:
        traceback = traceback.tb_next
    frame = traceback.tb_frame
    found = asked.ask(lambda mapping: mapping.of_a_test(frame))
    return starved_report(found, asked.source) if found else ""
