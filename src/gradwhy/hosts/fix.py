"""`gradwhy fix`: diagnose, try repairs, print the verified diff, and write only if asked."""

from __future__ import annotations

import contextlib

from gradwhy import sandbox
from gradwhy.hosts.console import INTERRUPTED, Console, write_output
from gradwhy.launch.imports import check_torch
from gradwhy.model.errors import UsageError
from gradwhy.model.repairs import Candidate, Repairs
from gradwhy.model.trials import Trial
from gradwhy.repair import patches
from gradwhy.repair.runner import Runner
from gradwhy.repair.search import Search
from gradwhy.repair.trial import Request
from gradwhy.report import repairs as shown
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles
from gradwhy.report.text import short_path
from gradwhy.source.workspace import Workspace


class Fix:
    def __init__(self, request: Request, reports: ReportFiles, apply: bool, pick: int | None) -> None:
        self._request, self._reports, self._apply, self._pick = request, reports, apply, pick
        self._console = Console()

    def main(self) -> int:
        self._request.program.check()
        check_torch()
        self._console.say(f"trials work on a private view of your files. {sandbox.limits(self._request.offline)}")
        try:
            with contextlib.closing(Runner(self._request)) as self._runner:
                self._console.say("running the program as it is")
                original = self._runner.run()
                source = Workspace(original.sources)
                self._diagnose(original, source)
                search = Search(self._runner, original, self._trying)
                repairs = search.run() if original.findings else Repairs()
        except KeyboardInterrupt:
            self._console.say("interrupted; nothing was changed")
            return INTERRUPTED
        try:
            return self._offer(repairs, search.originals) if original.findings else self._nothing_found(original)
        finally:
            for problem in self._reports.write(original.findings, original.summary, source, repairs):
                self._console.say(problem)

    def _diagnose(self, original: Trial, source: Workspace) -> None:
        for finding in original.findings:
            self._console.write("\n" + terminal.render(finding, source, self._console.style) + "\n")
        for refusal in original.refusals[:3]:
            self._console.say(f"note: trials do not allow {refusal}")

    def _trying(self, repair: Candidate) -> None:
        self._console.say(f"trial {self._runner.count}: {repair.title}")

    def _nothing_found(self, original: Trial) -> int:
        console, summary = self._console, original.summary
        if original.ending in ("failed", "lost"):
            cause = original.error or "its process ended abruptly"
            console.say(f"the program stopped before any autograd fault was found, so nothing was changed: {cause}")
            return 1
        console.write(terminal.closing([], summary, console.style))
        if original.ending != "finished":
            console.say(f"it was stopped after {summary.updates:,} updates; --steps and --timeout set how far it runs")
        console.say("nothing to repair")
        return int(not summary.passes or summary.recording_failed)  # unchecked is not sound

    def _offer(self, repairs: Repairs, originals: dict[str, str]) -> int:
        console, proposals = self._console, repairs.proposals
        pending = [patches.changes(originals, proposal.edited) for proposal in proposals]
        for proposal, changes in zip(proposals, pending, strict=True):
            proposal.diff = patches.diff(changes).decode("utf-8", "replace")
        number = self._pick or int(bool(proposals) and not proposals[0].on_request)
        repairs.chosen = proposals[number - 1] if 0 < number <= len(proposals) else None
        console.write("\n" + shown.render(repairs, console.style) + "\n")
        for problem in repairs.problems:
            console.say(problem)
        if proposals and number > len(proposals):
            raise UsageError(f"--pick {number} names no repair; choose from 1 to {len(proposals)}")
        if repairs.chosen is None:
            console.say(
                "choose with --pick; nothing was changed" if proposals else "no edit was verified; nothing was changed"
            )
            return 1
        changes = pending[number - 1]
        if self._apply:
            patches.write(changes)
            repairs.applied = True
        write_output(patches.diff(changes))
        names = ", ".join(short_path(change.path) for change in changes)
        console.say(f"changed {names}" if self._apply else "nothing was changed; --apply writes this diff")
        return int(bool(repairs.chosen.remaining))
