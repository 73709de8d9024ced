"""The command that starts a rank of the program's own as a watched one, with its arguments and environment."""

from __future__ import annotations

import json
import os

from gradwhy.engine.launchers import Seat
from gradwhy.engine.settings import Settings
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
