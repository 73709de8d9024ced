"""`gradwhy map`: run the first steps in a trial, and show which loss trains which parameter."""

from __future__ import annotations

import contextlib
import sys

from gradwhy.hosts.console import INTERRUPTED, Console, write_text
from gradwhy.launch.torch_version import check_torch
from gradwhy.model.gradient_map import GradientMap
from gradwhy.model.trials import Trial
from gradwhy.repair import stops
from gradwhy.repair.runner import Runner
from gradwhy.repair.trial import Request
from gradwhy.report import gradient_table
from gradwhy.report.files import ReportFiles
from gradwhy.report.terminal import Style, render
from gradwhy.source.workspace import Workspace
from gradwhy.wording.probes import outcome_of, unprobed_in

_FEW_SOUGHT = "`gradwhy map` looks only for the faults that a probe of the model shows"
_DISTURBED = "the program does not survive an extra backward pass, so the terms were not measured apart"


def show_map(request: Request, reports: ReportFiles) -> int:
    console = Console()
    request.program.check()
    check_torch()
    reports.begin()
    try:
        with contextlib.closing(Runner(request, console.say)) as runner:
            trial, notes = runner.run(), []
            if trial.disturbed:
                request.measures_apart = False
                if (again := runner.run()).error != trial.error:
                    trial, notes = again, [_DISTURBED]
    except KeyboardInterrupt:
        console.say("interrupted")
        return INTERRUPTED
    found = trial.gradient_map or GradientMap((), (), 0, 0)
    notes += [*_how_it_ended(trial, request), *stops.notes_on_refusals(trial)]
    notes += [spot for spot in trial.summary.blind_spots if trial.summary.recording_failed or spot in trial.gaps]
    found = found._replace(notes=(*notes, *found.notes))
    source, probed = Workspace(trial.sources), outcome_of(trial.summary)
    trial.summary.blind_spots = list(dict.fromkeys([_FEW_SOUGHT, *found.notes, *unprobed_in(trial.summary)]))
    trial.summary.verdict, trial.summary.unchecked = "unchecked", [_FEW_SOUGHT]
    style = Style.of(sys.stdout, gradient_table.UNWRAPPED)
    if found.terms:
        write_text(gradient_table.render(found, style))
    else:
        what = "could be measured" if found.passes or trial.summary.recording_failed else "ran in this process"
        for line in (f"no backward pass {what}, so there is no map", *(f"note: {note}" for note in found.notes)):
            console.say(line)
        if found.parameters:
            write_text("".join(f"{row}\n" for row in gradient_table.table(found, style)))
    for finding in trial.findings:
        console.write("\n" + render(finding, source, console.style))
    for line in (*probed, *reports.write(trial.findings, trial.summary, source, gradient_map=found)):
        console.say(line)
    return int(not found.terms)


def _how_it_ended(trial: Trial, request: Request) -> list[str]:
    if trial.ending in ("timeout", "lost") or trial.was_refused:
        return trial.summary.unchecked[:1]
    if not trial.crashed:
        return []
    command = request.program.command("run")
    return [f"the program failed with {trial.error}", f"nothing after that was seen; `{command}` shows where"]
