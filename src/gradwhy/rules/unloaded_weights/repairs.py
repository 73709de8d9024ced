"""Make the keys match, or say what is missing."""

from __future__ import annotations

from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.unloaded_weights.rule import LostCheckpoint
from gradwhy.source import edits
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace

_WORDS = {
    "keys": "rename the keys, and check the `missing_keys` that `load_state_dict` returns",
    "unapplied": "hand the checkpoint's own tensors to the model's `load_state_dict`, and check what that returns",
    "dropped": "train the model that has the loaded weights; `from_pretrained` returns a new one",
    "wiped": "initialise only the new layers, or load the checkpoint afterwards",
}


def candidates(evidence: LostCheckpoint, source: Workspace) -> Ideas:
    ways = spelled("load", _renamed(evidence, source), "the keys are then the model's own")
    return independently(ways, in_words("load", Help(_WORDS[evidence.reason])))


def _renamed(evidence: LostCheckpoint, source: Workspace) -> Iterator[Spelling]:
    file, call = source.file(evidence.cause.frame.file), call_at(source, evidence.cause.frame, "load_state_dict")
    if evidence.keys is None or call is None or last_name(call) != "load_state_dict" or not call.args:
        return
    (theirs, ours), quote = evidence.keys, '"' if file.text.count('"') >= file.text.count("'") else "'"
    extra, lacking = theirs.removesuffix(ours), ours.removesuffix(theirs)
    if not all(part.isidentifier() or part.isdigit() for part in f"{theirs}.{ours}".split(".")):
        return  # a key is the checkpoint's text, and must not become code
    if theirs.endswith(f".{ours}"):
        key, title = f"key.removeprefix({quote}{extra}{quote})", f"take `{extra}` off the keys"
    elif ours.endswith(f".{theirs}"):
        key, title = f"{quote}{lacking}{quote} + key", f"put `{lacking}` before the keys"
    else:
        return
    text = f"{{{key}: value for key, value in {edits.atom(file, call.args[0])}.items()}}"
    yield Spelling(f"{title} on line {call.lineno}", [edits.replace(file, call.args[0], text)])
