"""The one verdict on a run. Every closing line, report and exit status takes it from here."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gradwhy.model.findings import Finding, Summary, Verdict
from gradwhy.model.words import listed, plural

_MOST_NAMED = 4  # rules


def concluded(summary: Summary, findings: Sequence[Finding]) -> Summary:
    """The summary of a run that is over, with its verdict and all that kept it from being checked."""
    return with_verdict(replace(summary, unchecked=list(_shortfalls(summary))), findings)


def with_verdict(summary: Summary, findings: Sequence[Finding]) -> Summary:
    verdict: Verdict = "faults" if findings else "unchecked" if summary.unchecked else "clean"
    return replace(summary, verdict=verdict)


def _shortfalls(summary: Summary) -> Iterator[str]:
    """The first is the cause, and the others may follow from it."""
    yield from summary.unchecked
    error = summary.exception
    if error is not None and error.type != "KeyboardInterrupt":  # that ends a run as `--steps` does
        yield f"the program ended with {error.type}" + (f" at {error.place}" if error.place else "")
    if not summary.passes:
        yield "no backward pass ran in this process"
    elif not summary.updates:
        yield f"no update followed its {plural(summary.passes, 'backward pass', 'backward passes')}"
    elif too_few := _too_few(summary):
        yield too_few
    elif summary.learns_nothing and not summary.suppressed:
        yield "no weight was seen to learn"


def _too_few(summary: Summary) -> str:
    seen = min(summary.updates, summary.steps)  # two optimizers do not show each other's parameters more often
    waiting = sorted((needed, rule) for rule, needed in summary.updates_needed.items() if needed > seen)
    if not waiting:
        return ""
    rules = listed([f"{rule} (needs {needed})" for needed, rule in waiting])
    if len(waiting) > _MOST_NAMED:
        rules = f"{len(waiting)} of the rules, which need up to {waiting[-1][0]}"
    count = plural(seen, "update" if seen == summary.updates else "step")
    return f"{count} {'is' if seen == 1 else 'are'} too few for {rules}"
