"""The usual cures for a NaN or an infinity, in the order in which to try them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from math import inf

from gradwhy.edits import guards
from gradwhy.edits.expressions import feeding
from gradwhy.edits.fused import fused
from gradwhy.edits.ideas import Ideas, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.model.words import line_of
from gradwhy.operations.slopes import NORMALISING, stem_of
from gradwhy.queries.non_finite import NonFiniteWeights, may_fail
from gradwhy.queries.operations import expression_of
from gradwhy.source import edits
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import brief
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace

_IDEA = "cure"  # they are one: each leaves the values that were finite as they are, or nearly so
_UNINITIALISED = ("torch.empty", "torch.Tensor", "torch.FloatTensor")
_ANOMALY_MODE = "turn on `torch.autograd.set_detect_anomaly(True)` shortly before that step"
_WORDS = {
    "diverged": "lower the learning rate, bring the inputs to a similar scale, or clip the gradients",
    "data": "mend or leave out such samples where the data is made",
    "parameter": "give it initial values, with `torch.zeros` or a function of `torch.nn.init`",
    "update": "look at what changes the gradients or the weights after the backward pass, and at the optimizer's `eps`",
    "another-rank": "watch every rank, as with `torchrun -m gradwhy run`, and look at what follows the backward pass",
    "empty": "leave the term out when there is nothing to average",
    "one-value": "leave out a last batch of one sample, as with `drop_last=True`, or pass `correction=0`",
    "masked-row": "leave one entry of each row unmasked, or mask with the lowest finite value",
    "custom": "write the function in a form that is finite for such values",
    "region": "run it once without `torch.compile` or the checkpoint, and gradwhy names the operation",
    "unseen": "look for a division, a logarithm, a root or an overflow on the way to that line",
}


def cures(evidence: NonFiniteWeights, source: Workspace) -> Ideas:
    masks = "; a mask after it does not protect the gradient" * (evidence.in_backward or evidence.mask is not None)
    words = _WORDS.get(evidence.origin, f"keep such values from the operation{masks}")
    if evidence.origin in ("update", "another-rank") and evidence.has_float16_weights:
        words = "keep the weights in float32 and use autocast, or give the optimizer a larger `eps`"
    elif evidence.limit == "unread":
        words = f"look at what writes to those weights after the pass, or {_ANOMALY_MODE}"
    elif evidence.limit == "unhooked" and evidence.origin == "unseen":
        words = _ANOMALY_MODE
    elif evidence.limit == "unhooked" and evidence.origin == "custom":
        words = f"{words}; to be sure first, {_ANOMALY_MODE}"
    elif evidence.origin == "data" and evidence.limit:
        words = "look at how it is computed in that step; if it is only read, mend or leave out such samples"
    elif evidence.origin != "diverged" and "CtcLoss" in evidence.kind:
        words = "leave out targets that are too long for their inputs, or pass `zero_infinity=True`"
    advice = [in_words(_IDEA, Help(words)), _suspects(evidence, source)]
    # Without a replay, nothing has shown that the samples are to blame.
    return independently(*_edits(evidence, source), *(advice[::-1] if evidence.limit else advice))


def _edits(evidence: NonFiniteWeights, source: Workspace) -> Iterator[Ideas]:
    if evidence.origin == "parameter":
        yield _initialised(evidence, source)
    born, got, gave, stem = evidence.born, evidence.got, evidence.gave, stem_of(evidence.kind)
    node = expression_of(source, born.frame, evidence.kind) if born else None
    if born is None or node is None or evidence.origin not in ("operation", "first-seen", "empty", "masked-row"):
        return
    file = source.file(born.frame.file)
    if evidence.origin == "empty":
        yield spelled(_IDEA, guards.summed_and_counted(file, node), "every other batch keeps its value")
        return
    yield spelled(_IDEA, fused(file, node), "it is the same function, computed without the step that overflows")
    if evidence.in_backward and stem != "Div":
        yield spelled(_IDEA, guards.masked_before(file, node, evidence), "the values that count stay the same")
    yield spelled(
        _IDEA, guards.guarded(file, node, evidence), "values away from that point stay the same, or very nearly"
    )
    if stem in (*NORMALISING, "Logsumexp", "Logaddexp", "Mul") and (got is None or got.value in (-inf, 0, 1)):
        yield spelled(_IDEA, guards.finite_fill(file, node, evidence), "its `exp` is still 0")
    if gave is not None and gave.precision == "float16" and not evidence.in_backward:
        yield spelled(_IDEA, guards.in_float32(file, node), "float32 reaches 3e38")


def _initialised(evidence: NonFiniteWeights, source: Workspace) -> Ideas:
    file = source.file(evidence.cause.frame.file)
    statement = file.statement_at(evidence.cause.frame)
    calls = (node for node in walk(statement) if isinstance(node, ast.Call)) if statement else ()
    for call in (call for call in calls if library_name(file, call) in _UNINITIALISED):
        is_bias = evidence.gave is not None and len(evidence.gave.at) < 2
        name, imports = edits.torch_name(file, "zeros" if is_bias else "randn")
        changes = [
            *imports,
            edits.replace(file, call.func, name),
            *edits.surround(file, call, "", " * 0.02" * (not is_bias)),
        ]
        title = f"start it at {'zero' if is_bias else 'small random values'} on line {call.lineno}"
        yield Candidate(
            _IDEA, title, "", changes, on_request=not is_bias, when="" if is_bias else "if that scale suits it"
        )


def _suspects(evidence: NonFiniteWeights, source: Workspace) -> Ideas:
    """For data, the nearest expression in the source that can make such a value."""
    place = evidence.data
    node = source.file(place.frame.file).node_at(place.frame) if place else None
    for origin in feeding(source, place.stack, node) if place and node and place.stack else ():
        value = origin.node
        if may_fail(value):
            line = line_of(origin.file.frame_of(value), evidence.cause.frame)
            yield from in_words("look", Help(f"look at `{brief(value)}` on {line}, from which the source computes it"))
            return
