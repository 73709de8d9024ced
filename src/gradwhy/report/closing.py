"""The last word of a run: its verdict, what was seen, and what could not be."""

from __future__ import annotations

from gradwhy.model.findings import Finding, Summary
from gradwhy.model.words import amounts, number, plural
from gradwhy.report.terminal import counted, on_ranks
from gradwhy.report.text import place

UNFINISHED = "unfinished: the run is still going, or it was killed"


def closing(findings: list[Finding], summary: Summary) -> list[str]:
    """The closing line, and the notes that follow it."""
    silenced = f" ({summary.suppressed} silenced)" * bool(summary.suppressed)
    ranks = [f"{f.rule} at {place(f.cause)}: {on_ranks(f)}" for f in findings if f.ranks]
    said = summary.unchecked[: summary.verdict == "unchecked"]
    notes = [f"note: {note}" for note in (*summary.blind_spots, *summary.notes) if note not in said]
    return [_verdict(findings, summary) + silenced, *ranks, *notes]


def withdrawal(finding: Finding) -> str:
    return f"the {finding.rule} at {place(finding.cause)} is withdrawn: later steps have shown otherwise"


def _verdict(findings: list[Finding], summary: Summary) -> str:
    if summary.verdict == "unfinished":
        return UNFINISHED + f"; {counted(findings)} so far" * bool(findings)
    has_trained = bool(summary.updates) and not summary.recording_failed
    steps = f"{plural(summary.steps, 'step')} ({summary.inspected_steps:,} inspected)"
    if findings:
        return counted(findings) + f" in {steps}: {_seen(summary)}" * (has_trained and summary.exception is None)
    if summary.verdict == "unchecked":
        return f"could not be checked: {summary.unchecked[0]}" + f"; in {steps}, {_seen(summary)}" * has_trained
    is_harmed = summary.learns_nothing or summary.parameters_not_finite
    found = "no rule that is on had a finding" if is_harmed else "no faults found"
    return f"{'incomplete check; ' * bool(summary.blind_spots)}{found} in {steps}: {_seen(summary)}"


def _seen(summary: Summary) -> str:
    loss = summary.loss
    if loss is None:
        return _weights(summary)
    which = f"the loss at {loss.place}" if loss.place else "the loss"
    until = f" by step {loss.last_step:,}" * (loss.last_step < summary.steps)
    plan = f"went from {number(loss.first)} to {number(loss.last)}{until}"
    if number(loss.first) == number(loss.last):
        plan = f"was {number(loss.first)}" + " at the start and at the end" * (loss.last_step > 1)
    return f"{which} {plan}, and {_weights(summary)}"


def _weights(summary: Summary) -> str:
    if summary.parameters_not_finite:
        return f"the training left NaN or infinity in {plural(summary.parameters_not_finite, 'parameter')}"
    learning, whole = amounts(summary.weights_learning, summary.weights)
    trainable = summary.weights - summary.weights_frozen
    by_decay = summary.weights_learning + summary.weights_stopped < summary.weights_changed
    is_a_bound = by_decay and summary.inspected_steps < summary.steps
    about = ""
    if 0 < summary.weights_learning < trainable:
        about = "at least " if is_a_bound else "about " * summary.weights_estimated
        if summary.weights_estimated and 100 * summary.weights_learning < trainable:
            about, learning = "", "some" if is_a_bound else "under 1%"  # too few for a sample to count
    verb = f"had learned by step {summary.weights_compared_in:,}" if summary.weights_compared_in else "learn"
    parts = [f"{about}{learning} of {whole} weights {verb}"] * bool(summary.weights)
    if summary.weights_frozen:
        parts.append(f"{amounts(summary.weights_frozen)[0]} {'is' if summary.weights_frozen == 1 else 'are'} frozen")
    if summary.weights_unread or not summary.weights:
        parts.append("the values of the others could not be read" if parts else "the weights could not be read")
    if summary.weights_idle and is_a_bound and summary.weights_learning:
        parts.append("`gradwhy map` shows which")
    elif summary.weights_idle:
        parts.append(f"`gradwhy map` shows why {'the rest' if summary.weights_learning else 'they'} do not")
    return "; ".join(parts)
