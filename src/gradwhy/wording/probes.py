"""Say what the probes have tested, and what they could not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from gradwhy.model.findings import Summary
from gradwhy.model.words import listed
from gradwhy.trace.probes import Deliberate, Unprobed

_TESTS = {"samples": "mixed samples", "future": "leaks of the future", "derivatives": "wrong backward functions"}
_REASONS = {
    "untraced": "a part of it is compiled or native code",
    "unkept": "the program had dropped or changed values that a replay needs",
    "foreign": "a replay would have run code that is not torch's, or changed the program's state",
    "no-room": "a replay would have raised the peak of memory",
    "not-repeated": "a replay did not repeat the step",
    "rounding": "an output moved, but no more than 16-bit rounding may move it",
    "unmoved": "the probe was still waiting for weights that start at zero to move",
    "meeting": "its outputs also depend on other samples",
}
_FOR_A_TRIAL = ("untraced", "unkept", "no-room")
_ADVICE = "; `gradwhy map` tries that in a trial"
_COMPILED = f"compiled code was not tested for {listed(list(_TESTS.values()))}"
_NOT_TESTED = ("compiled code was not tested", "the model was not tested", "the backward of")


def blind_spots(unprobed: Iterable[Unprobed], has_compiled: bool, in_map: bool) -> Iterator[str]:
    lines = [_COMPILED + _ADVICE * (not in_map)] if has_compiled else []
    for one in unprobed:
        if one.function is not None:
            line, is_for_a_trial = f"the backward of `{one.function}` was not checked", one.reason != "not-repeated"
        elif has_compiled and one.reason in ("untraced", "unkept"):
            continue
        else:
            line, is_for_a_trial = f"the model was not tested for {_named(one.tests)}", one.reason in _FOR_A_TRIAL
        lines.append(f"{line}, as {_REASONS[one.reason]}" + _ADVICE * (is_for_a_trial and not in_map))
    return iter(dict.fromkeys(lines))


def remark_on(found: Deliberate, where: str) -> str:
    if found.test == "samples":
        return f"the outputs for a sample depend on other samples, from `{found.name}`{where} on; that may be meant"
    if found.test == "future":
        return f"the outputs that are scored{where} depend on later elements, though none was seen to read its target"
    return f"the backward of `{found.name}`{where} was not shown to be its derivative; it may be a surrogate"


def outcome_of(summary: Summary) -> list[str]:
    """For a run in which only the probes look for faults."""
    passed = [test for test, outcome in summary.probes.items() if outcome == "passed"]
    lines = [f"the model was tested for {_named(passed)}, and passed"] if passed else []
    return [*lines, *(f"note: {note}" for note in (*summary.notes, *unprobed_in(summary)))]


def unprobed_in(summary: Summary) -> list[str]:
    return [spot for spot in summary.blind_spots if spot.startswith(_NOT_TESTED)]


def _named(tests: Collection[str]) -> str:
    return listed([words for test, words in _TESTS.items() if test in tests])
