"""`gradwhy fix`: diagnose, try repairs, print the verified diff, and write only if asked."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from gradwhy.hosts.console import INTERRUPTED, Console, write_output
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.errors import UsageError
from gradwhy.model.repairs import Proposal, Repairs, TrialVerdict
from gradwhy.model.trials import Trial
from gradwhy.model.words import plural
from gradwhy.repair import patches, stops
from gradwhy.repair.runner import Runner
from gradwhy.repair.search import Search
from gradwhy.repair.trial import Request
from gradwhy.report import repairs as shown
from gradwhy.report import terminal
from gradwhy.report.closing import closing
from gradwhy.report.files import ReportFiles
from gradwhy.report.text import short_path
from gradwhy.source.workspace import Workspace

_NO_INPUT = "the program reads standard input, and trials get none from a terminal; pipe it in, and each gets a copy"


class Fix:
    def __init__(self, request: Request, reports: ReportFiles, apply: bool, pick: int | None) -> None:
        self._request, self._reports, self._apply, self._pick = request, reports, apply, pick
        self._console = Console()
        self._activity = "running the program as it is"

    def main(self) -> int:
        self._request.program.check()
        check_torch()
        self._reports.begin()
        try:
            with contextlib.closing(Runner(self._request, self._console.say, self._progress)) as runner:
                self._console.say(self._activity)
                original = runner.run()
                source = Workspace(original.sources)
                self._diagnose(original, source)
                self._search = Search(runner, original, self)
                repairs = self._search.run() if original.findings else Repairs()
        except KeyboardInterrupt:
            self._console.say("interrupted; nothing was changed")
            return INTERRUPTED
        try:
            return self._offer(repairs) if original.findings else self._nothing_found(original)
        finally:
            for problem in self._reports.write(original.findings, original.summary, source, repairs):
                self._console.say(problem)

    def _diagnose(self, original: Trial, source: Workspace) -> None:
        console = self._console
        for finding in original.findings:  # the trials will say more than the help could
            console.write("\n" + terminal.render(replace(finding, helps=[]), source, console.style) + "\n")
        notes = stops.notes_on_refusals(original)
        if original.findings:  # otherwise the closing line says these
            notes += [stops.stopped_by(refusal) for refusal in original.refusals[: original.was_refused]]
            notes += original.gaps
        for note in notes:
            console.say(f"note: {note}")
        if original.wanted_input:
            console.say(f"note: {_NO_INPUT}")

    def _progress(self, updates: int) -> None:
        self._console.show_status(f"{self._activity}: {plural(updates, 'update')}")

    def trying(self, title: str) -> None:
        self._activity = f"trying: {title}"
        self._console.show_status(self._activity)

    def judged(self, verdict: TrialVerdict) -> None:
        self._console.say(shown.verdict_line(verdict))

    def found(self, proposal: Proposal) -> None:
        self._console.say("this repair is verified; other ideas are tried next, in case one changes less")
        self._console.write(shown.diff_lines(self._diff_of(proposal.edited), self._console.style))

    def _diff_of(self, edited: dict[str, str]) -> str:
        return patches.diff(patches.changes(self._search.originals, edited)).decode("utf-8", "replace")

    def _nothing_found(self, original: Trial) -> int:
        console, summary = self._console, original.summary
        if original.crashed:
            console.say(f"the program stopped before any autograd fault was found: {original.error}")
        for line in closing([], summary):
            console.say(line)
        if original.ending == "enough":
            console.say(f"it was stopped after {summary.updates:,} updates; --steps and --timeout set how far it runs")
        console.say("nothing to repair" if summary.verdict == "clean" else "nothing was changed")
        return int(summary.verdict != "clean")

    def _offer(self, repairs: Repairs) -> int:
        console, proposals = self._console, repairs.proposals
        for proposal in proposals:
            proposal.diff = self._diff_of(proposal.edited)
        for attempt in repairs.attempts:
            attempt.diff = self._diff_of(attempt.edited)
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
        changes = patches.changes(self._search.originals, repairs.chosen.edited)
        if self._apply:
            patches.write(changes)
            repairs.applied = True
        write_output(patches.diff(changes))
        names = ", ".join(short_path(change.path) for change in changes)
        console.say(f"changed {names}" if self._apply else "nothing was changed; --apply writes this diff")
        if not self._apply and (command := patches.apply_command(changes)):
            console.say(f"the diff is for `{command}`")
        return int(not repairs.chosen.is_sound)
