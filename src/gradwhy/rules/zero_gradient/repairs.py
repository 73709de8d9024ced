"""Let the gradient through: straight past a rounding, from a real copy, or from a start that is not zero."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from gradwhy.edits.expressions import applied, can_be_repeated, feeding, in_place_of
from gradwhy.edits.fused import fused
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Candidate
from gradwhy.queries.operations import expression_of
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace

_IDEA = "slope"
_WORDS = {
    "flat": "use a straight-through estimator: `x + (x.round() - x).detach()`",
    "bounded": "start the values inside the bound, or use a function that has a slope everywhere, such as `softplus`",
    "saturated": "bring its input nearer to 0, or use the loss that takes logits",
    "normalised": "normalise over the axis that has the alternatives",
    "product": "start one of the factors at small random values",
    "same": "compare with a copy that keeps its values: `.detach().clone()`",
    "straight": "use a smooth activation, such as `tanh` or `silu`",
    "dead": "lower the rate, or use an activation that keeps a slope, such as `leaky_relu` or `softplus`",
    "noise": "normalise before you pick the one value, or pick at least two",
    "norm": "remove that norm, or move it before the layer that has only one output",
    "zero-factor": "print the other factor, such as an advantage, a mask or a weight of the loss, and see why it is 0",
    "all-zero": "see whether the loss can fall at all for this data, and whether it depends on the model's output",
}


def candidates(evidence: Flatness, source: Workspace) -> Ideas:
    file = source.file(evidence.made.frame.file)
    node = expression_of(source, evidence.made.frame, evidence.kind)
    ways = [] if node is None else list(_edits(evidence, file, node))
    if evidence.reason == "product":
        ways.append(_random_start(evidence, source))
    return independently(*ways, in_words(_IDEA, Help(_WORDS[evidence.reason])))


def _edits(evidence: Flatness, file: SourceFile, node: ast.expr) -> Iterator[Ideas]:
    if evidence.reason == "flat":
        effect = "the values stay, and the gradient passes as if nothing were rounded"
        yield spelled(_IDEA, _straight_through(file, node), effect)
    elif evidence.reason == "same":
        yield spelled(
            _IDEA, islice(_copies(evidence, file, node), 3), "the copy keeps its values as the weights move on"
        )
    elif evidence.reason == "saturated":
        yield spelled(_IDEA, fused(file, node), "it is the same function, and its slope does not round to 0")
    elif evidence.reason == "bounded":
        yield _with_a_slope(file, node)


def _straight_through(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    call = applied(file, node, "round", "floor", "ceil", "trunc", "sign")
    if call is not None and can_be_repeated(call.operand):
        soft = edits.atom(file, call.operand)
        text = in_place_of(file, node, f"{soft} + ({edits.text_of(file, node)} - {soft}).detach()")
        yield Spelling(f"pass the gradient straight through on line {node.lineno}", [edits.replace(file, node, text)])


def _copies(evidence: Flatness, file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    for origin in feeding(file.workspace, evidence.made.stack, node):
        alias, around = origin.node, origin.file.parents[origin.node]
        is_alias = last_name(alias) == ("detach" if isinstance(alias, ast.Call) else "data")
        if is_alias and not isinstance(alias, ast.Name) and last_name(around) != "clone":
            yield Spelling(f"take a real copy on line {alias.lineno}", edits.call_on(origin.file, alias, "clone()"))


def _with_a_slope(file: SourceFile, node: ast.expr) -> Ideas:
    if call := applied(file, node, "relu"):
        name, imports = edits.torch_name(file, "nn.functional.softplus")
        change = edits.replace(file, node, f"{name}({edits.text_of(file, call.operand)})")
        title, effect = f"use `softplus` on line {node.lineno}", "it is positive too, and has a slope everywhere"
        yield Candidate(_IDEA, title, effect, [*imports, change], "if the model may change", on_request=True)


def _random_start(evidence: Flatness, source: Workspace) -> Ideas:
    for name, place in sorted(evidence.zero_starts, key=lambda pair: pair[1].frame[:2])[:1]:
        file = source.file(place.frame.file)
        statement = file.statement_at(place.frame)
        for call in ast.walk(statement) if statement else ():
            if isinstance(call, ast.Call) and library_name(file, call) == "torch.zeros":
                randn, imports = edits.torch_name(file, "randn")
                changes = [*imports, edits.replace(file, call.func, randn), *edits.surround(file, call, "", " * 0.1")]
                title, effect = f"start `{name}` at random values", "the product is still 0 at first"
                yield Candidate(_IDEA, title, effect, changes, "if that scale suits it", on_request=True)
