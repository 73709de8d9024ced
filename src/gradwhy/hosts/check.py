"""`gradwhy check`: find faults without running anything."""

from __future__ import annotations

import sys
from collections.abc import Callable

from gradwhy.engine.checker import Checker
from gradwhy.engine.coverage import Depth, in_a_line
from gradwhy.engine.settings import Settings
from gradwhy.hosts.console import Console, write_text
from gradwhy.model.verdicts import with_verdict
from gradwhy.model.words import plural
from gradwhy.report import terminal
from gradwhy.report.files import ReportFiles

_MOST_GAPS = 10


def check(paths: list[str], settings_for: Callable[[str], Settings], reports: ReportFiles) -> int:
    checker, console = Checker(settings_for), Console()
    reports.begin()
    checker.check(paths)
    findings, style = checker.findings, terminal.Style.of(sys.stdout)
    text = "".join(terminal.render(finding, checker.source, style) + "\n" for finding in findings)
    write_text(text)
    loops = checker.prover.coverage.loops({finding.cause.file for finding in findings if finding.severity == "error"})
    checker.summary.blind_spots += checker.prover.notes
    notes = [f"note: {spot}" for spot in checker.summary.blind_spots]
    gaps = [loop.gap for loop in loops if loop.depth is not Depth.CHECKED]
    checker.summary.blind_spots += gaps + checker.problems
    is_blind = all(loop.depth is Depth.NOT_FOLLOWED for loop in loops)
    checker.summary.unchecked = [*checker.problems, *[in_a_line(loops)] * is_blind]
    checker.problems += reports.write(
        findings, with_verdict(checker.summary, findings), checker.source, unchecked=checker.unchecked
    )
    if len(gaps) > 1 or any(loop.depth is Depth.IN_PART for loop in loops):  # the closing line tells of one
        notes += [f"note: {gap}" for gap in gaps[:_MOST_GAPS]]
        notes += [f"note: `--json` lists {plural(len(gaps) - _MOST_GAPS, 'more such loop')}"] * (len(gaps) > _MOST_GAPS)
    for line in (*checker.problems, *notes):
        console.say(line)
    if checker.checked:
        verdict = terminal.counted(findings) or ("nothing could be checked" if is_blind else "no faults found")
        silenced = f" ({checker.summary.suppressed} silenced)" * bool(checker.summary.suppressed)
        more = "; `gradwhy run` sees more" * (not findings)
        unread = len(set(checker.unchecked.values()))
        left_out = f"; {plural(unread, 'file')} could not be checked" * bool(unread)
        console.say(f"{verdict} in {plural(checker.checked, 'file')}{silenced}{left_out}; {in_a_line(loops)}{more}")
    return 2 if checker.problems else int(bool(findings))
