"""Watch a rank that the program starts by running itself again. Its arguments and environment stay as they were."""

from __future__ import annotations

import json
import os
import sys

from gradwhy.engine.launchers import Seat
from gradwhy.engine.settings import Settings
from gradwhy.hosts.console import Console
from gradwhy.launch.program import Program
from gradwhy.model.errors import UsageError
from gradwhy.report.files import ReportFiles

# With `-m`, a `queue.py` or `random.py` of the user's in the working folder would stand in for the library's.
_START = (
    "import sys; path = sys.path[:]; sys.path[:] = [{!r}, *filter(None, path)]; import gradwhy; del sys.path[0]; "
    "import gradwhy.hosts.run, gradwhy.hosts.rerun, gradwhy.engine.ranks; sys.path[:] = path; "
    "sys.exit(gradwhy.hosts.rerun.main())"
)


def watched(
    command: list[str], settings: Settings, reports: ReportFiles, steps: int | None, folder: str, seat: Seat
) -> list[str]:
    """The command that runs `python SCRIPT ...` or `python -m MODULE ...` as a watched rank."""
    options = {
        "select": None if settings.select is None else sorted(settings.select),
        "ignore": sorted(settings.ignore),
        "reports": reports.paths,
        "steps": steps,
        "folder": folder,
        "seat": seat._replace(shared=()),
    }
    root = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
    return [command[0], "-c", _START.format(root), json.dumps(options), *command[1:]]


def main() -> int:
    from gradwhy.hosts.run import Run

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
