"""Tell the errors that a NaN or an infinity causes, far from where it was born."""

from __future__ import annotations

import ast
import re
import traceback

from gradwhy.monitor.finite.hindsight import Hindsight
from gradwhy.record.records import Records
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash
from gradwhy.trace.places import Site

# Only the words of a library's error tell its kind. Whether a value was bad, and why, never comes from them.
_COMPLAINTS = re.compile(
    r"probability tensor contains|invalid multinomial distribution|is non-finite"
    r"|found invalid values|elements of (input|target) should be between 0 and 1|elements of std >= 0"
    r"|p_in >= 0 && p_in <= 1|non-finite values|cannot convert float (NaN|infinity)|contains (NaN|infinity|invalid)"
    r"|probabilities contain NaN|is not finite"
)
_CHECKS = ("isnan", "isinf", "isfinite")


def crash_on_values(records: Records, hindsight: Hindsight, source: Workspace, error: BaseException) -> Crash | None:
    """None unless the error is about values, and one that is not finite was found."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    site, step = records.sites.of_traceback(error.__traceback__), records.ledger.step + records.ledger.updated
    trouble = hindsight.behind_crash(frames[-1], step) if frames and _complains_of_values(error, site, source) else None
    return Crash("non-finite", str(error), site, step, records.history(), trouble=trouble) if trouble else None


def _complains_of_values(error: BaseException, site: Site, source: Workspace) -> bool:
    """Whether a library refused values, or the program stopped itself after a check such as `isfinite`."""
    if isinstance(error, RuntimeError | ValueError | OverflowError) and not _is_own(site, source):
        return bool(_COMPLAINTS.search(str(error)))
    file = source.file(site.frame.file) if site.stack and site.library is None else None
    statement = file.statement_at(site.frame) if file else None
    if file is None or statement is None or not (_is_own(site, source) or isinstance(error, SystemExit)):
        return False
    tests = [outer.test for outer in (statement, *file.ancestors(statement)) if isinstance(outer, ast.If | ast.Assert)]
    return any(isinstance(node, ast.Call) and last_name(node) in _CHECKS for test in tests for node in ast.walk(test))


def _is_own(site: Site, source: Workspace) -> bool:
    """Whether the program raised it itself, in words of its own."""
    is_users = bool(site.stack) and site.library is None
    return is_users and isinstance(source.statement_at(site.frame), ast.Raise | ast.Assert)
