"""Take the mean or the sum."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from gradwhy.edits.expressions import definition
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.rules.non_scalar_loss.rule import SeveralValues
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import is_shared, library_name
from gradwhy.source.stacks import call_at, statements_on
from gradwhy.source.syntax import brief, keyword, last_name
from gradwhy.source.torch_syntax import BACKWARD_CALLS, LOSS_METHODS
from gradwhy.source.workspace import Workspace

_AS_TORCH = "torch's own losses take the mean"


def candidates(evidence: SeveralValues, source: Workspace) -> Ideas:
    if evidence.of_inputs:
        effect = "each value then counts once, as with `grad_outputs=torch.ones_like(...)`"
        ways = _at_the_call(source, evidence, "sum")
        return independently(
            spelled("sum", ways, effect), in_words("sum", Help("differentiate its `.sum()`", effect=effect))
        )
    if _is_normalised(source, evidence):
        grounds = "the line already divides by a sum or a count"
        added = spelled("sum", _reduced(source, evidence, "sum"), "", grounds=grounds)
        return independently(added, in_words("sum", Help("take the `.sum()` of the loss", effect=grounds)))
    if evidence.is_a_term:  # a divergence or a penalty is summed as often as it is averaged
        ways_for = {"mean": "if each value is one sample's", "sum": "if the values are meant to add up"}
        each = (spelled(how, _in_the_term(source, evidence, how), "", when) for how, when in ways_for.items())
        return independently(*each, in_words("mean", Help("take the `.mean()` or the `.sum()` of that term")))
    effect = "the gradients are then larger by the number of values"
    sums = spelled("sum", _reduced(source, evidence, "sum"), effect, "if the values are meant to add up")
    return independently(
        spelled("mean", _reduced(source, evidence, "mean"), "", grounds=_AS_TORCH),
        in_words("mean", Help("take the `.mean()` of the loss", effect=_AS_TORCH)),
        (replace(one, on_request=True) for one in sums),
    )


def _is_normalised(source: Workspace, evidence: SeveralValues) -> bool:
    frame = evidence.made.frame if evidence.made else evidence.call.frame
    quotients = (node for node in source.file(frame.file).expressions_at(frame) if isinstance(node, ast.BinOp))
    divisors = (part for node in quotients if isinstance(node.op, ast.Div) for part in ast.walk(node.right))
    return any(isinstance(part, ast.Call) and last_name(part) in ("sum", "len", "numel", "size") for part in divisors)


def _reduced(source: Workspace, evidence: SeveralValues, how: str) -> Iterator[Spelling]:
    """Ways to reduce the loss. Where a later line takes it for one number, the variable itself must be one."""
    file, loss = _loss_at(source, evidence)
    if loss is not None and not _is_taken_for_a_number(file, loss):
        yield from _at_the_call(source, evidence, how)
    elif loss is not None and (value := definition(file, loss)) is not loss:
        yield _spelling(file, value, how)
    for other, statement in statements_on(source, calls_to(evidence.made)):
        scope = other.scope_of(statement)
        if loss is None and getattr(scope, "name", "") in LOSS_METHODS:
            if isinstance(returned := getattr(statement, "value", None), ast.Call | ast.BinOp | ast.UnaryOp):
                yield _spelling(other, returned, how)
    yield from _in_the_term(source, evidence, how)
    yield from (way._replace(is_guess=True) for way in _at_the_call(source, evidence, how))


def _in_the_term(source: Workspace, evidence: SeveralValues, how: str) -> Iterator[Spelling]:
    for file, statement in list(statements_on(source, calls_to(evidence.made)))[:1]:
        node = file.expression_at(evidence.made.frame) if evidence.made else None
        if (node := node or getattr(statement, "value", None)) is not None:
            yield _spelling(file, node, how)._replace(is_guess=is_shared(file, statement))


def _at_the_call(source: Workspace, evidence: SeveralValues, how: str) -> Iterator[Spelling]:
    file, loss = _loss_at(source, evidence)
    if loss is not None and not isinstance(loss, ast.List | ast.Tuple):
        yield _spelling(file, loss, how)


def _loss_at(source: Workspace, evidence: SeveralValues) -> tuple[SourceFile, ast.expr | None]:
    file, call = source.file(evidence.call.frame.file), call_at(source, evidence.call.frame, *BACKWARD_CALLS)
    if call is None or last_name(call) not in BACKWARD_CALLS:
        return file, None
    given = call.args[0] if call.args else keyword(call, "outputs") or keyword(call, "tensors")
    return file, given or (None if library_name(file, call) else getattr(call.func, "value", None))


def _is_taken_for_a_number(file: SourceFile, loss: ast.expr) -> bool:
    """Whether another line reads the variable, and does not plainly work on its several values."""
    uses = (node for node in ast.walk(file.scope_of(loss)) if isinstance(node, ast.Name) and node is not loss)
    later = [
        use for use in uses if use.id == last_name(loss) and isinstance(use.ctx, ast.Load) and use.lineno >= loss.lineno
    ]
    users = [last_name(file.parents[use]) for use in later]
    return isinstance(loss, ast.Name) and any(user not in ("mean", "sum", "detach", "tolist", "cpu") for user in users)


def _spelling(file: SourceFile, node: ast.expr, how: str) -> Spelling:
    return Spelling(
        f"take the {how} of `{brief(node, 40)}` on line {node.lineno}", edits.call_on(file, node, f"{how}()")
    )
