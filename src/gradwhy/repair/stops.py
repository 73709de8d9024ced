"""Say why a trial did not get to its end, where that is not the program's own doing."""

from __future__ import annotations

import os

from gradwhy.model.trials import LOOKUP, Refusal, Trial
from gradwhy.model.words import plural

_MORE_TIME = "--timeout gives it longer"
_MOST_REFUSALS = 3


def out_of_time(seconds: float, passes: int, updates: int, idle: float = 0.0, place: str = "") -> str:
    """`idle` is the time since the last backward pass, and `place` where the program was."""
    where = f" at {place}" * bool(place)
    if not passes:
        return f"its start-up ran out of time{where}, with no backward pass in {seconds:g} s; {_MORE_TIME}"
    if idle > seconds / 2:
        return f"it hung{where} after {plural(updates, 'update')}, with no backward pass for {idle:.0f} s; {_MORE_TIME}"
    return f"it ran out of time after {plural(updates, 'update')}; {_MORE_TIME}"


def full_disk(scratch: str) -> str:
    folder = os.path.dirname(scratch)
    return f"the trial's scratch folder has filled the disk of {folder}; set TMPDIR to a larger one"


def stopped_by(refusal: Refusal) -> str:
    return f"the trial stopped the program, as it does not allow {refusal.words}"


def notes_on_refusals(trial: Trial) -> list[str]:
    """Those that are not known to have stopped the program."""
    is_a_riddle = trial.ending in ("failed", "lost", "timeout") and not (trial.is_explained or trial.was_refused)
    others = [one for one in trial.refusals[trial.was_refused :] if is_a_riddle or one.action != LOOKUP]
    return [
        f"trials do not allow {refusal.words}" + ". That may be why the program stopped" * (is_a_riddle and not at)
        for at, refusal in enumerate(others[:_MOST_REFUSALS])
    ]
