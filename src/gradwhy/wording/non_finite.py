"""The report on a NaN or an infinity, for both passes."""

from __future__ import annotations

import ast
import os
from math import inf, isfinite, isnan

from gradwhy.model.evidence import Occurrence, labelled
from gradwhy.model.findings import Finding, Label
from gradwhy.model.words import line_of, number, plural, quoted
from gradwhy.operations.slopes import NORMALISING, stem_of
from gradwhy.queries.non_finite import AT_THE_UPDATE, NonFiniteWeights
from gradwhy.queries.operations import name_of, narrowed
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.nan_origins import Limit, Sample

_POLES = {
    **dict.fromkeys(("Sqrt", "Rsqrt", "Pow", "Log", "Log2", "Log10", "Reciprocal"), (0.0,)),
    **dict.fromkeys(("Acos", "Asin", "Atanh"), (-1.0, 1.0)),
    "Acosh": (1.0,),
    "Log1P": (-1.0,),
    "Logit": (0.0, 1.0),
}
_AT_AN_OPERATION = ("operation", "first-seen", "empty", "one-value", "masked-row", "custom", "region", "unseen")
_NO_REPLAY: dict[Limit | None, str] = {
    "untraced": "not all calls of that step were traced, so it could not be replayed",
    "unkept": "a replay needs values that were gone or overwritten by then",
    "foreign": "a replay would have run code that is not PyTorch's, or changed the program's state",
    "no-room": "a replay would have taken more memory than the program's own peak",
    "not-repeated": "a replay did not give that value again",
    "frequent": "so many losses were not finite that only some were replayed",
}


def finding_of(rule: str, evidence: NonFiniteWeights, source: Workspace) -> Finding:
    cause = evidence.cause
    name = name_of(source, evidence.born, evidence.kind)
    frame = narrowed(source, cause.frame) if cause is evidence.born else cause.frame
    stores = stores_at(source, cause.frame) if evidence.origin in _AT_AN_OPERATION and evidence.born else []
    variable = evidence.variable or next((ast.unparse(store.target) for store in stores), None)
    finding = Finding(rule, "error", _message(evidence, name), frame, variable, max(1, evidence.lost))
    finding.labels = _labels(evidence, cause._replace(frame=frame))
    why = _in_a_region(evidence, source) if evidence.origin == "region" else _why(evidence, name)
    finding.notes = [
        *filter(
            None, (why, _suspects(evidence), _unknown(evidence), _inside(evidence), _harm(evidence), _crash(evidence))
        )
    ]
    sample = evidence.got or evidence.gave or evidence.slope
    finding.evidence = {
        "origin": evidence.origin,
        "pass": "backward" if evidence.in_backward else "forward",
        "step": evidence.step,
        "node": evidence.kind or None,
        "value": number(sample.value) if sample else None,
        "index": list(sample.at) if sample else None,
        "parameters": list(evidence.spoiled.each),
    }
    return finding


def _word(sample: Sample | None) -> str:
    return number(sample.value) if sample else "a value that is not finite"


def _overflows(evidence: NonFiniteWeights) -> bool:
    gave, got = evidence.gave, evidence.got
    is_at_a_pole = got is not None and (
        not isfinite(got.value) or got.value in _POLES.get(stem_of(evidence.kind), (0,))
    )
    return gave is not None and gave.precision == "float16" and abs(gave.value) == inf and not is_at_a_pole


def _message(evidence: NonFiniteWeights, name: str) -> str:
    when, gave = f"in step {evidence.step:,}", _word(evidence.gave)
    made = _word(evidence.first_spoiled[1] if evidence.first_spoiled else None)
    match evidence.origin:
        case "unseen" if evidence.limit == "unread":
            return f"weights were {made} after step {evidence.step:,}, and no pass was seen to cause that"
        case _ if evidence.limit == "unhooked":
            suspect = "a compiled region" if evidence.kind.startswith("Compiled") else name
            suspect = "a checkpointed region" if evidence.kind.startswith("Checkpoint") else suspect
            return f"the backward pass made {gave} {when}" + f", probably in {suspect}" * bool(evidence.kind)
        case "diverged":
            return f"the training diverged: the loss grew until it overflowed {when}"
        case "data":
            return f"{quoted(evidence.variable, 'the data')} brought {gave} into the graph {when}"
        case "parameter":
            return f"{quoted(evidence.variable, 'a parameter')} held {gave} before any update"
        case "update":
            return f"the update {when} made weights {made}, though the backward pass gave finite gradients"
        case "another-rank":
            return f"the update {when} made weights {made}, and no pass on this rank was seen to cause that"
        case "empty":
            return f"{name} took the mean of no values {when}, which is NaN"
        case "one-value":
            return f"{name} got only one value {when}, which gives NaN"
        case "masked-row":
            return f"{name} got a row that was masked throughout {when}, and gave NaN"
        case "custom" if evidence.in_backward:
            return f"the `backward` of {name} returned {gave} for a finite gradient {when}"
        case "region":
            what = "compiled" if evidence.kind.startswith("Compiled") else "checkpointed"
            return f"the {_pass(evidence)} of a {what} region made {gave} {when}"
        case "unseen":
            return f"{gave} appeared in the {_pass(evidence)} {when}, {_between(evidence)}"
    if _overflows(evidence):
        return f"{'the gradient of ' * evidence.in_backward}{name} overflowed float16 {when}"
    return _in_backward(evidence, name, when) if evidence.in_backward else _in_forward(evidence, name, when)


def _pass(evidence: NonFiniteWeights) -> str:
    return "backward pass" if evidence.in_backward else "forward pass"


def _between(evidence: NonFiniteWeights) -> str:
    seen_from, near = evidence.cause.frame, evidence.born or evidence.until
    if evidence.in_backward:
        first, last = near or evidence.since, evidence.backward
    else:
        first, last = evidence.since, near or evidence.backward
    if last is None or (first is None and evidence.in_backward):
        return "in an operation that could not be seen"
    if first is None:
        return f"on {line_of(last.frame, seen_from)} or before it"
    if first.frame[:2] == last.frame[:2]:
        return f"on {line_of(last.frame, seen_from)}"
    return f"between {line_of(first.frame, seen_from)} and {line_of(last.frame, seen_from)}"


def _in_forward(evidence: NonFiniteWeights, name: str, when: str) -> str:
    got, gave, stem = evidence.got, _word(evidence.gave), stem_of(evidence.kind)
    if evidence.is_derived:
        return f"the derivative of {name}, which the loss uses, was not finite {when}"
    if stem == "Div" and got is not None and not got.value:
        return f"{name} divided by 0 {when}"
    if stem == "Mul" and evidence.gave is not None and isnan(evidence.gave.value) and not (got and isnan(got.value)):
        return f"{name} multiplied an infinity by 0 {when}, which is NaN"
    return f"{name} got {number(got.value)} {when}, and gave {gave}" if got else f"{name} gave {gave} {when}"


def _in_backward(evidence: NonFiniteWeights, name: str, when: str) -> str:
    got, gave, stem = evidence.got, _word(evidence.gave), stem_of(evidence.kind)
    if evidence.is_derived:
        return f"the second derivative of {name} was {gave if evidence.gave else 'not finite'} {when}"
    slope = evidence.slope and ("NaN" if isnan(evidence.slope.value) else "infinite")
    if got is None and slope:
        return f"the slope of {name} was {slope} {when}"
    if got is None:
        return f"the gradient of {name} was {gave} {when}"
    if stem == "Div" and not got.value:
        return f"{name} divided by 0 {when}, " + (
            f"where its slope is {slope}" if slope else f"which made its gradient {gave}"
        )
    if stem in ("Sqrt", "Rsqrt") and isnan(got.value):  # they keep only their result
        return f"{name} gave NaN {when}, which the loss hid and its gradient did not"
    if slope or got.value in _POLES.get(stem, ()):
        where = "infinite" if got.value in _POLES.get(stem, ()) else slope
        return f"{name} got {number(got.value)} {when}, where its slope is {where}"
    return f"{name} got {number(got.value)} {when}, which made its gradient {gave}"


def _share(sample: Sample, noun: str = "value") -> str:
    """`1 of 8 values was 0, at index 0`."""
    if sample.total == 1:
        return f"its {noun} was {number(sample.value)}"
    if sample.some == 1:
        return f"1 of {plural(sample.total, noun)} was {number(sample.value)}, at index {_index(sample)}"
    like = "were" if sample.value in (0, 1, -1) or not isfinite(sample.value) else "were like"
    amount = f"{sample.some:,} of" if sample.some < sample.total else "all"
    return f"{amount} {plural(sample.total, noun)} {like} {number(sample.value)}, the first at index {_index(sample)}"


def _index(sample: Sample) -> str:
    return str(sample.at[0]) if len(sample.at) == 1 else str(list(sample.at))


def _at_the_cause(evidence: NonFiniteWeights) -> str:
    got, gave = evidence.got, evidence.gave
    if evidence.origin == "masked-row" and got is not None:
        where = f", {'the first ' * (got.some > 1)}at index {_index(got)}" if got.at else ""
        return f"{got.some:,} of {plural(got.total, 'row')} had nothing left{where}"
    if evidence.origin == "empty":
        return "nothing was left to average"
    if evidence.origin == "one-value":
        return "it divides by the number of values less one"
    if evidence.limit == "unread":
        return "its gradients were not read"
    if evidence.limit == "unhooked":
        return "the only suspect" if evidence.kind else "its gradients are not finite"
    if evidence.origin in AT_THE_UPDATE:
        return "makes the optimizer" if evidence.cause is evidence.optimizer else "applies the gradients"
    if got is not None and not evidence.is_derived:
        return _share(got, "divisor" if stem_of(evidence.kind) == "Div" else "value")
    if evidence.slope is not None:
        return _share(evidence.slope, "slope")
    if gave is None:
        return "not finite by here" if evidence.origin == "unseen" else "it began here"
    if evidence.origin in ("data", "parameter"):
        return _share(gave)
    return _share(gave, "gradient" if evidence.in_backward else "result")


def _labels(evidence: NonFiniteWeights, cause: Occurrence) -> list[Label]:
    origin = evidence.origin
    role = "update" if origin in AT_THE_UPDATE else {"data": "source", "parameter": "created"}.get(origin, "made")
    labels = [cause.label("optimizer" if evidence.cause is evidence.optimizer else role, _at_the_cause(evidence))]
    if origin == "data":
        labels += labelled(evidence.born, "used", "it enters the graph here")
        labels += labelled(evidence.entry, "stored", "it comes from here")
    elif origin in ("unseen", "first-seen") and not evidence.in_backward:
        labels += labelled(evidence.since, "saved", "still finite here")
    if origin != "diverged":
        text = "masks the whole row" if origin == "masked-row" else "keeps those values from the loss"
        labels += labelled(evidence.mask, "used", text)
    if evidence.fate == "weights":
        text = "begins the last update before that" if evidence.limit == "unread" else "carries it into the weights"
        labels += labelled(_own_update(evidence), "update", text)
    elif evidence.fate != "crash":
        text = "its gradients are not finite" if evidence.in_backward else "its loss is not finite"
        labels += labelled(evidence.backward, "backward", text)
    labels += labelled(evidence.crash, "needed", "raises the error")
    return list({label.frame: label for label in reversed(labels)}.values())[::-1]


def _own_update(evidence: NonFiniteWeights) -> Occurrence | None:
    """The update, unless a framework runs it behind the same line as the pass."""
    update, backward = evidence.update, evidence.backward
    return None if update and backward and update.frame == backward.frame else update


def _why(evidence: NonFiniteWeights, name: str) -> str:
    origin = evidence.origin
    if origin == "diverged":
        return "the loss was " + ", ".join(f"{number(loss)} in step {step:,}" for step, loss in evidence.growth)
    if origin == "data" and evidence.limit:
        return "it has no graph, so it was either read that way or computed without gradients"
    if origin == "data":
        return "it has no graph, so it was read that way, or made so before it came to the model"
    if origin == "parameter":
        return "a tensor from `torch.empty` holds whatever lay in memory, until it is initialised"
    if origin in AT_THE_UPDATE and evidence.has_float16_weights:
        return "they are float16, in which an `eps` of 1e-8 and the squares of small gradients round to 0"
    if origin == "another-rank":
        return "the ranks share their gradients, so it may have been born on another"
    if origin == "first-seen" and stem_of(evidence.kind) in NORMALISING:
        return "its input is not kept; a row gives NaN if it is -inf throughout, or holds inf or NaN"
    if origin == "first-seen":
        return f"autograd does not keep what {name} got; its result is the first that was seen not to be finite"
    if origin == "unseen" and not evidence.in_backward and (evidence.born or evidence.until):
        return "the values that autograd kept do not single out the operation"
    if evidence.mask and evidence.in_backward:
        return "a mask hands back a gradient of 0 for what it hides, but 0 times an infinity or a NaN is NaN"
    return "the largest float16 is 65,504" if _overflows(evidence) else ""


def _suspects(evidence: NonFiniteWeights) -> str:
    names = " or ".join(f"`{name}`" for name in evidence.suspects)
    return f"it may have come in with {names}, which was not finite either" if names else ""


def _unknown(evidence: NonFiniteWeights) -> str:
    """Why no more is known."""
    if evidence.limit == "unread":
        return "an ordinary step reads few values, so the pass, the update or a later write may have done it"
    if evidence.limit == "unhooked" and evidence.kind:
        return "the gradients were read only after the pass; the other operations that can be steep were ruled out"
    if evidence.limit == "unhooked":
        return "the gradients were read after the pass; no one operation above them was shown to have an infinite slope"
    if evidence.kind and evidence.born is None and evidence.origin in _AT_AN_OPERATION:
        return "its line is not known, because no traced step ran the same operations"
    return _NO_REPLAY.get(evidence.limit, "")


def _in_a_region(evidence: NonFiniteWeights, source: Workspace) -> str:
    """Compiled code runs in a frame that stands at the head of its function."""
    statement = source.statement_at(evidence.cause.frame)
    where = "in what this line calls"
    if isinstance(statement, ast.FunctionDef):
        where = f"between line {statement.lineno} and line {statement.end_lineno}, or in what they call"
    return f"the region is one operation to autograd, which lies {where}"


def _inside(evidence: NonFiniteWeights) -> str:
    """Where a library other than torch's own layers did it."""
    library = evidence.library
    if library is None or evidence.origin not in _AT_AN_OPERATION or f"{os.sep}torch{os.sep}" in library.file:
        return ""
    return f"it ran in `{library.function}`, at {os.path.basename(library.file)}:{library.line}"


def _harm(evidence: NonFiniteWeights) -> str:
    loss, update, seen_from = evidence.loss, _own_update(evidence), evidence.cause.frame
    if loss is None:
        began = ""
    elif isfinite(loss):
        began = "the loss was finite" + ("" if evidence.is_scaled else f" ({number(loss)})")
    else:
        began = f"the loss was {number(loss)}"
    updated = f"the update on {line_of(update.frame, seen_from)}" if update else "the update"
    match evidence.fate:
        case "weights" if evidence.limit == "unread":
            followed = f"that step left {_spoiled(evidence)}"
        case "weights":
            followed = f"{updated} then made {_spoiled(evidence)}"
        case "loss":
            followed = f"{updated} went ahead, and the weights are still finite"
        case "skipped":
            lost = plural(evidence.lost, "backward pass", "backward passes")
            followed = f"the updates of {lost} like this one were skipped, and {evidence.applied or 'none'} went ahead"
        case "gradient":
            followed = "it reached the gradients of the weights"
        case _:
            followed = ""
    return "; ".join(filter(None, (began, followed)))


def _spoiled(evidence: NonFiniteWeights) -> str:
    if evidence.first_spoiled is None:
        return "weights that are not finite"
    spoiled, (_, bad) = evidence.spoiled, evidence.first_spoiled
    whom = spoiled.listing
    if len(spoiled.each) > 2:
        whom = plural(len(spoiled.each), "parameter") + (f" of `{spoiled.common}`" if spoiled.common else "")
        return f"{whom} {number(bad.value)}{'' if evidence.is_all_spoiled else ', wholly or in part'}"
    if evidence.is_all_spoiled:
        return f"all of {whom} {number(bad.value)}"
    some = f"{bad.some:,} of the {bad.total:,} values" if len(spoiled.each) == 1 else "values"
    return f"{some} of {whom} {number(bad.value)}"


def _crash(evidence: NonFiniteWeights) -> str:
    crash = evidence.crash
    return f"the error on {line_of(crash.frame, evidence.cause.frame)} follows from it" if crash else ""
