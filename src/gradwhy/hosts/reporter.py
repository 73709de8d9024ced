"""Show a run's findings as they come, and its last word."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gradwhy.hosts.console import Console
from gradwhy.model.findings import Finding, Summary
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.engine.ranks import Job


@dataclass(eq=False, repr=False)
class Reporter:
    reports: ReportFiles
    source: Workspace
    fix_command: str
    job: Job | None = None
    console: Console = field(default_factory=Console)

    def announce(self, finding: Finding, findings: list[Finding], summary: Summary) -> None:
        """Show a finding. Report files are written now too, since the job may be killed before it ends."""
        if self.job is None:
            self._show(finding)
            self._write(findings, summary)
        else:
            self.job.announce(finding, findings, summary, self._show, self._write)

    def close(self, findings: list[Finding], summary: Summary, died: bool) -> None:
        def last_word(findings: list[Finding], summary: Summary) -> None:
            self.console.write(terminal.closing(findings, summary, self.console.style, died))
            for problem in self._write(findings, summary):
                self.console.say(problem)

        if self.job is None:
            last_word(findings, summary)
        else:
            self.job.finish(findings, summary, died, last_word)

    def _show(self, finding: Finding) -> None:
        self.console.write("\n" + terminal.render(finding, self.source, self.console.style, self.fix_command) + "\n")

    def _write(self, findings: list[Finding], summary: Summary) -> list[str]:
        return self.reports.write(findings, summary, self.source)
