"""`gradwhy.why(x)`: ask the session that is watching."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

from gradwhy.engine.session import innermost_session

if TYPE_CHECKING:
    from gradwhy.engine.session import Session
    from gradwhy.report.answer import Answer

_HOW_TO_CALL = """\
gradwhy.why() can only tell of backward passes that gradwhy has watched. Call it after one, inside the block:

    with gradwhy.watch():
        loss = ...
        loss.backward()
        print(gradwhy.why(model))

It works too in a test under `pytest --gradwhy`, and in a notebook after `%load_ext gradwhy`. \
For a whole script, run `gradwhy map train.py`."""


def look_afresh(session: Session) -> None:
    """Inspect the passes that come next, and have the answers tell of those."""
    if session.recorder and session.tally:
        session.tally.begin_anew()
        session.recorder.look_closely()


def why(subject: object, frame: FrameType | None, spelled: str | None = None) -> Answer:
    session = innermost_session()
    if session is None or session.tally is None:
        raise RuntimeError(_HOW_TO_CALL)
    from gradwhy.observe.subjects import is_subject

    if not is_subject(subject):
        hint = ", as a `.grad` is before it has a value; pass the parameter itself" * (subject is None)
        raise TypeError(f"gradwhy.why() takes a parameter, a tensor or a module, not {type(subject).__name__}{hint}")
    answer = session.with_passes.ask(lambda mapping: mapping.about(subject, frame, spelled))
    if answer is None or isinstance(answer, str):
        raise RuntimeError(f"gradwhy.why() has no answer: {answer or 'recording has stopped, after a bug in gradwhy'}")
    return answer
