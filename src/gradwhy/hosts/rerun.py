"""Watch a rank that the program starts by running itself again. Its arguments and environment stay as they were."""

from __future__ import annotations

import json
import sys

from gradwhy.engine.launchers import Seat
from gradwhy.engine.settings import Settings
from gradwhy.hosts.console import Console
from gradwhy.hosts.run import Run
from gradwhy.launch.program import Program
from gradwhy.model.errors import UsageError
from gradwhy.report.files import ReportFiles


def main() -> int:
    options, is_module = json.loads(sys.argv[1]), sys.argv[2] == "-m"
    target, *arguments = sys.argv[2 + is_module :]
    select = None if options["select"] is None else frozenset(options["select"])
    # Not strict: Lightning kills the job of a rank that fails, so the first rank gives that status.
    settings, reports = Settings(select, frozenset(options["ignore"])), ReportFiles(options["reports"])
    console = Console()
    try:
        run = Run(Program(target, tuple(arguments), is_module), settings, reports, options["steps"])
        return run.main_of_rerun(options["folder"], Seat(*options["seat"]))
    except UsageError as error:
        console.say(str(error))
        return 2
