"""Say what the probes could not test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradwhy.model.words import listed
from gradwhy.trace.probes import Unprobed

_TESTS = {"samples": "samples that mix", "future": "leaks of the future"}
_REASONS = {
    "untraced": "a part of it is compiled or native code",
    "unkept": "the program had dropped or changed values that a replay needs",
    "foreign": "a replay would have run code that is not torch's, or changed the program's state",
    "no-room": "a replay would have raised the peak of memory",
    "not-repeated": "its calls could not be run again",
    "rounding": "an output moved, but no more than 16-bit rounding may move it",
    "unmoved": "weights that start at zero had not been updated yet",
}
_FOR_A_TRIAL = ("untraced", "no-room")
_ADVICE = "; `gradwhy map` tests that in a trial"
_COMPILED = "compiled code was not tested for samples that mix, leaks of the future or wrong backward functions"


def blind_spots(unprobed: Sequence[Unprobed], has_compiled: bool, in_map: bool = False) -> Iterator[str]:
    lines = [_COMPILED + _ADVICE] if has_compiled else []
    for one in unprobed:
        if one.function is not None:
            line, is_for_a_trial = f"the backward of `{one.function}` was not checked", one.reason != "not-repeated"
        elif has_compiled and one.reason in ("untraced", "unkept"):
            continue
        else:
            tests = listed([words for test, words in _TESTS.items() if test in one.tests])
            line, is_for_a_trial = f"the model was not tested for {tests}", one.reason in _FOR_A_TRIAL
        lines.append(f"{line}, as {_REASONS[one.reason]}" + _ADVICE * (is_for_a_trial and not in_map))
    return iter(dict.fromkeys(lines))
