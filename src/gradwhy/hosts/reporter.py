"""Show a run's findings as they come, and its last word."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gradwhy.hosts.console import Console
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.verdicts import concluded
from gradwhy.report import terminal
from gradwhy.report.closing import closing, withdrawal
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

    def update(self, findings: list[Finding], summary: Summary) -> None:
        """Write the report files as unfinished, since the job may be killed before it ends."""
        if self.job is None:
            self._write(findings, summary)
        else:
            self.job.update(findings, summary, self._write)

    def announce(self, finding: Finding, findings: list[Finding], summary: Summary) -> None:
        if self.job is None:
            self._show(finding)
            self._write(findings, summary)
        elif not self.job.announce(finding, findings, summary, self._show, self._write) and self.reports.paths:
            self.console.say(f"note: the job's report was closed before rank {self.job.seat.rank} found this")

    def withdraw(self, finding: Finding, findings: list[Finding], summary: Summary) -> None:
        self.console.say(withdrawal(finding))
        self.update(findings, summary)

    def close(self, findings: list[Finding], summary: Summary, fails: bool) -> Summary | None:
        """Returns the summary with its verdict, if this process answers for its job.

        `fails` says that the exit status will not be 0.
        """
        if self.job is None:
            return self._last_word(findings, summary)
        spoken: list[Summary] = []
        whole = self.job.finish(findings, summary, fails, self._write, lambda *it: spoken.append(self._last_word(*it)))
        if not spoken and self.job.has_children:  # they have neither our status nor our standard output
            spoken.append(concluded(whole[1], whole[0]))
            replace(self.reports, paths={}).write(whole[0], spoken[0], self.source)
        return spoken[0] if spoken else None

    def _last_word(self, findings: list[Finding], summary: Summary) -> Summary:
        summary = concluded(summary, findings)
        lines = closing(findings, summary)
        for reports in (self.reports, *(self.job.reports_of_others() if self.job else ())):
            lines += reports.write(findings, summary, self.source)
        self.console.write("".join(map(self.console.style.remark, lines)))
        return summary

    def _show(self, finding: Finding) -> None:
        self.console.write("\n" + terminal.render(finding, self.source, self.console.style, self.fix_command) + "\n")

    def _write(self, findings: list[Finding], summary: Summary) -> None:
        self.reports.write(findings, summary, self.source)
