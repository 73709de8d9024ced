"""`pytest --gradwhy`: each test is a run of its own."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Generator
from types import TracebackType
from typing import Any

import pytest

from gradwhy.engine.session import Session, live_tally
from gradwhy.engine.settings import settings_for
from gradwhy.hosts.why import look_afresh
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.errors import UsageError
from gradwhy.model.findings import Finding
from gradwhy.model.imports import after_import
from gradwhy.model.verdicts import concluded
from gradwhy.model.words import plural
from gradwhy.report import terminal
from gradwhy.report.document import finding_document
from gradwhy.source.workspace import Workspace

_PROPERTY, _VERDICT = "gradwhy", "gradwhy_verdict"
_VERDICTS = {"faults": "with faults", "clean": "clean", "unchecked": "not fully checked, with no fault so far"}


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
        self._shown: set[tuple[str, str, int]] = set()  # under a subtest
        self._has_ended, self._passes = False, 0
        self._verdicts: dict[str, str] = {}  # by test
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
        item.user_properties[:] = [pair for pair in item.user_properties if pair[0] != _PROPERTY]  # of an earlier try
        if item.get_closest_marker("no_gradwhy") is None:
            self._warnings, self._shown, self._has_ended, self._passes = [], set(), False, 0
            self._session = Session(self._settings, self._source, warn=self._warnings.append, tally=live_tally)
            self._start()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        """Each subtest is reported as a call too, but before the test has ended."""
        yield
        self._has_ended = True

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        session = self._session
        if session is None or (report.when == "setup" and report.passed):
            return
        causes = session.explain(call.excinfo.value) if call.excinfo else []
        failure = call.excinfo if not causes and report.failed else None
        is_subtest = report.when == "call" and not self._has_ended
        if not is_subtest:
            session.conclude(call.excinfo is not None)
        starved = _starved(session, failure.tb) if failure else ""
        if is_subtest:
            self._end_subtest(report, session, causes)
        else:
            self._end_test(item, report, session, causes)
        if starved:
            _add_section(report, "gradwhy: parameters without a gradient", starved)

    def _end_subtest(self, report: pytest.TestReport, session: Session, causes: list[Finding]) -> None:
        """The run goes on, as subtests may share a model. Each is inspected from its start, as a test is."""
        if causes and report.failed:
            _show(report, causes, session.source)
            self._shown.update(cause.key for cause in causes)
        if session.passes > self._passes:
            self._passes = session.passes
            look_afresh(session)

    def _end_test(self, item: pytest.Item, report: pytest.TestReport, session: Session, causes: list[Finding]) -> None:
        self._stop()
        summary = concluded(session.summary(), session.findings)
        if (summary.passes or summary.recording_failed) and not report.skipped:
            setattr(report, _VERDICT, summary.verdict)  # such an attribute crosses xdist
        for text in self._warnings if not report.skipped else ():  # a test that went unwatched must not pass
            _fail(report, f"gradwhy could not check this test: {text}")
        if not session.findings or report.skipped:
            return
        documents = json.dumps([finding_document(finding, session.source) for finding in session.findings])
        for holder in (report, item):  # JUnit's XML has the properties of the teardown, which are copied from the item
            holder.user_properties.append((_PROPERTY, documents))
        shown = self._shown - {cause.key for cause in causes}
        if rest := [finding for finding in session.findings if finding.key not in shown]:
            _show(report, rest, session.source)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if verdict := getattr(report, _VERDICT, None):
            self._verdicts[report.nodeid] = verdict

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        counts = Counter(self._verdicts.values())
        parts = [
            f"{plural(counts[verdict], 'test')} {words}" for verdict, words in _VERDICTS.items() if counts[verdict]
        ]
        terminalreporter.write_line(
            f"gradwhy: {'; '.join(parts) or 'no test ran a backward pass, so nothing was checked'}"
        )

    def pytest_unconfigure(self) -> None:
        self._stop()


def _show(report: pytest.TestReport, findings: list[Finding], source: Workspace) -> None:
    _fail(report, "\n".join(terminal.render(finding, source, terminal.Style(100)) for finding in findings))


def _fail(report: pytest.TestReport, text: str) -> None:
    if report.passed:
        report.outcome, report.longrepr = "failed", text
    else:
        _add_section(report, "gradwhy", text)


def _add_section(report: pytest.TestReport, title: str, text: str) -> None:
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, text)  # type: ignore[union-attr]
    elif isinstance(report.longrepr, str):  # the report's own sections reach no XML
        report.longrepr += f"\n\n{title}\n{text}"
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
