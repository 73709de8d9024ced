"""Show a run's findings as they come, and its last word."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gradwhy.hosts.console import Console
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.streams import Descriptor
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.engine.ranks import Job

_STANDARD = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


def _descriptor_behind(path: str) -> Descriptor | None:
    found = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", _STANDARD.get(path, path))
    return Descriptor(int(found[1])) if found else None


@dataclass(eq=False, repr=False)
class Reporter:
    reports: ReportFiles
    source: Workspace
    fix_command: str
    job: Job | None = None
    console: Console = field(default_factory=Console)

    def __post_init__(self) -> None:
        self._descriptors = {path: _descriptor_behind(path) for path in self.reports.paths.values()}

    def announce(self, finding: Finding, findings: list[Finding], summary: Summary) -> None:
        """Show a finding. Report files are written now too, since the job may be killed before it ends."""
        if self.job is None:
            self._show(finding)
            self._write(findings, summary)
        elif not self.job.announce(finding, findings, summary, self._show, self._write) and self.reports.paths:
            self.console.say(f"note: the job's report was closed before rank {self.job.seat.rank} found this")

    def close(self, findings: list[Finding], summary: Summary, died: bool, fails: bool) -> list[Finding]:
        """Returns the findings with those of the other ranks. `fails` says that the exit status will not be 0."""

        def last_word(findings: list[Finding], summary: Summary) -> None:
            self.console.write(terminal.closing(findings, summary, self.console.style, died))
            problems = self._write(findings, summary)
            for reports in self.job.reports_of_others() if self.job else ():
                problems += reports.write(findings, summary, self.source)
            for problem in problems:
                self.console.say(problem)

        if self.job is not None:
            return self.job.finish(findings, summary, fails, self._write_files, last_word)
        last_word(findings, summary)
        return findings

    def _show(self, finding: Finding) -> None:
        self.console.write("\n" + terminal.render(finding, self.source, self.console.style, self.fix_command) + "\n")

    def _write(self, findings: list[Finding], summary: Summary) -> list[str]:
        paths, problems = {}, []
        for kind, path in self.reports.paths.items():
            descriptor = self._descriptors[path]
            if descriptor is None or descriptor.is_intact:
                paths[kind] = path
            else:  # its number may stand for a file of the program's by now
                problems.append(f"cannot write the --{kind} report to {path}: that descriptor was closed")
        return problems + ReportFiles(paths).write(findings, summary, self.source)

    def _write_files(self, findings: list[Finding], summary: Summary) -> None:
        """Write the reports that a later one can replace."""
        from gradwhy.engine.meeting import is_file

        paths = {kind: path for kind, path in self.reports.paths.items() if is_file(path)}
        ReportFiles(paths).write(findings, summary, self.source)
