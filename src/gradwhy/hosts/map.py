"""`gradwhy map`: run the first steps in a trial, and show which loss trains which parameter."""

from __future__ import annotations

import contextlib
import shlex
import sys

from gradwhy import sandbox
from gradwhy.hosts.console import INTERRUPTED, Console, write_text
from gradwhy.launch.imports import check_torch
from gradwhy.model.gradient_map import GradientMap
from gradwhy.model.trials import Trial
from gradwhy.repair.runner import Runner
from gradwhy.repair.trial import UNWATCHED_RANKS, Request
from gradwhy.report import gradient_table
from gradwhy.report.files import ReportFiles
from gradwhy.report.terminal import Style
from gradwhy.source.workspace import Workspace

_DISTURBED = "the program does not survive an extra backward pass, so the terms were not measured apart"


def show_map(request: Request, reports: ReportFiles) -> int:
    console = Console()
    request.program.check()
    check_torch()
    console.say(f"the program runs on a private view of your files. {sandbox.limits(request.offline)}")
    try:
        with contextlib.closing(Runner(request)) as runner:
            trial, notes = runner.run(), []
            if trial.disturbed:
                request.measures_apart = False
                if (again := runner.run()).error != trial.error:
                    trial, notes = again, [_DISTURBED]
    except KeyboardInterrupt:
        console.say("interrupted")
        return INTERRUPTED
    found = trial.gradient_map or GradientMap((), (), 0, 0)
    notes += [*_how_it_ended(trial, request), *(f"trials do not allow {refusal}" for refusal in trial.refusals[:3])]
    notes += [spot for spot in trial.summary.blind_spots if trial.summary.recording_failed or spot == UNWATCHED_RANKS]
    found = found._replace(notes=(*notes, *found.notes))
    trial.summary.blind_spots = ["`gradwhy map` does not look for faults", *found.notes]
    style = Style.of(sys.stdout, gradient_table.UNWRAPPED)
    if found.terms:
        write_text(gradient_table.render(found, style))
    else:
        what = "could be measured" if found.passes or trial.summary.recording_failed else "ran in this process"
        for line in (f"no backward pass {what}, so there is no map", *(f"note: {note}" for note in found.notes)):
            console.say(line)
        if found.parameters:
            write_text("".join(f"{row}\n" for row in gradient_table.table(found, style)))
    for problem in reports.write([], trial.summary, Workspace(trial.sources), gradient_map=found):
        console.say(problem)
    return int(not found.terms)


def _how_it_ended(trial: Trial, request: Request) -> list[str]:
    if trial.ending == "timeout":
        return [f"the program was stopped after {request.timeout:g} s; --timeout gives it longer"]
    if trial.ending == "lost":
        return [f"the program's process ended abruptly{f': {trial.error}' * bool(trial.error)}"]
    if not trial.crashed:
        return []
    command = shlex.join(["gradwhy", "run", *request.program.words])
    return [f"the program failed with {trial.error}", f"nothing after that was seen; `{command}` shows where"]
