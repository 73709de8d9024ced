"""Show a run's findings as they come, and its last word, alone or together with the other processes of its job."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gradwhy.hosts.console import Console
from gradwhy.model.findings import Finding, Summary
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles

if TYPE_CHECKING:
    from gradwhy.hosts.job import Job


@dataclass
class Reporter:
    reports: ReportFiles
    fix_command: str
    job: Job | None = None
    console: Console = field(default_factory=Console)

    def announce(self, finding: Finding, findings: list[Finding], summary: Summary) -> None:
        """Report files are written now too, since the job may be killed before it ends."""
        job = self.job
        if job is None:
            self._show(finding)
            self.reports.write(findings, summary)
            return
        from gradwhy.hosts.job import RankReport

        with job.locked():
            if all(other.key != finding.key for other in job.merged()[0]):
                self._show(replace(finding, ranks=[job.rank]))
            job.post(RankReport(job.rank, findings=findings, summary=summary))
            if job.is_open:
                self.reports.write(*job.merged())

    def _show(self, finding: Finding) -> None:
        self.console.write("\n" + terminal.render(finding, self.console.style, self.fix_command) + "\n")

    def check_out(self, findings: list[Finding], summary: Summary, died: bool) -> None:
        from gradwhy.hosts.job import RankReport

        assert self.job is not None
        self.job.post(RankReport(self.job.rank, findings=findings, summary=summary, done=True))
        if died:
            self.job.wait_for_the_others()

    def close(self, findings: list[Finding], summary: Summary, died: bool) -> None:
        """In a job, the last process to finish speaks for all, or the first to die."""
        job = self.job
        if job is None:
            self._last_word(findings, summary, died)
            return
        self.check_out(findings, summary, died)
        with job.locked():
            if job.is_open and (died or job.all_done()):
                self._last_word(*job.merged(), died)
                job.close()

    def _last_word(self, findings: list[Finding], summary: Summary, died: bool) -> None:
        self.console.write(terminal.closing(findings, summary, self.console.style, died))
        for problem in self.reports.write(findings, summary):
            self.console.say(problem)


def temporary_folder() -> str:
    """Not by `tempfile.gettempdir`, whose first call would fix the answer before the program can set `TMPDIR`."""
    candidates = (*(os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")), "/tmp")
    return os.path.abspath(next((folder for folder in candidates if os.path.isdir(folder)), os.curdir))
