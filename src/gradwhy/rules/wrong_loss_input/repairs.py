"""Drop, swap or turn the normalisation, or choose the loss that fits the values."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from gradwhy.edits.expressions import applied
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.operations.losses import WANTS
from gradwhy.rules.wrong_loss_input.rule import WrongInput
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name, origin_at, origins_behind
from gradwhy.source.syntax import block_of, keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame, Stack

_LAYERS = {"softmax": "Softmax", "log_softmax": "LogSoftmax", "sigmoid": "Sigmoid"}
_FOR_PROBABILITIES = {"binary_cross_entropy_with_logits": "binary_cross_entropy", "BCEWithLogitsLoss": "BCELoss"}
_FOR_LOGITS = {"nll_loss": "cross_entropy", "NLLLoss": "CrossEntropyLoss"}
_MOST_ORIGINS = 12


def candidates(evidence: WrongInput, source: Workspace) -> Ideas:
    got, wants_logits = evidence.got, WANTS.get(evidence.loss, "logits") == "logits"
    if got == "probabilities" and wants_logits:
        swapped = _other_loss(evidence, source, _FOR_PROBABILITIES) if not evidence.autocast else iter(())
        return independently(
            spelled("loss", swapped, "the model goes on returning probabilities"),
            spelled("input", _dropped(evidence, source), "whatever else reads that result gets logits too"),
            in_words("input", Help(f"give the loss the values from before the {evidence.maker or 'softmax'}")),
        )
    if got == "other-axis":
        ways, advice = _turned(evidence, source), f"normalise along axis {evidence.axis}, where the classes are"
    elif got == "target-axis":
        ways = _called_on(evidence.arguments, source, f"movedim({evidence.axis}, 1)")
        advice = "move the classes to axis 1, in the scores and in the targets"
    elif got == "target-logs":
        ways, advice = _called_on(evidence.arguments[1:], source, "exp()"), "pass `log_target=True`"
    elif got == "target-probabilities":
        ways, advice = _called_on(evidence.arguments[1:], source, "log()"), "leave out `log_target=True`"
    elif got == "probabilities":
        ways, advice = _as_logarithms(evidence, source), "give the loss the result of `log_softmax`"
    else:
        axis = -1 if evidence.axis is None else evidence.axis
        normalised = _called_on(evidence.arguments[:1], source, f"log_softmax({axis})")
        ways = chain(_other_loss(evidence, source, _FOR_LOGITS), normalised)
        advice = "apply `log_softmax` along the classes before the loss"
    return independently(spelled("input", ways, "the loss then gets what it expects"), in_words("input", Help(advice)))


def _torchs(source: Workspace, stack: Stack, frame: Frame, *names: str) -> tuple[SourceFile, ast.Call] | None:
    """The call of one of torch's functions at a place, or that which made the layer that is called there."""
    file = source.file(frame.file)
    node = file.node_at(frame)
    if not isinstance(node, ast.Call):
        return None
    if applied(file, node, *names):
        return file, node
    for origin in origins_behind([origin_at(source, stack, node.func)], _MOST_ORIGINS):
        call = origin.node
        if isinstance(call, ast.Call) and (library_name(origin.file, call) or "").startswith("torch."):
            call = call.args[-1] if last_name(call) == "Sequential" and call.args else call
            return (origin.file, call) if isinstance(call, ast.Call) and last_name(call) in names else None
    return None


def _maker(evidence: WrongInput, source: Workspace) -> tuple[SourceFile, ast.Call] | None:
    made, name = evidence.made, evidence.maker
    return _torchs(source, made.stack, made.frame, name, _LAYERS[name]) if made and name in _LAYERS else None


def _renamed(file: SourceFile, call: ast.Call, name: str) -> Iterator[Spelling]:
    if isinstance(call.func, ast.Attribute):
        title = f"use `{name}` for `{call.func.attr}` on line {call.func.end_lineno}"
        yield Spelling(title, [edits.rename_attribute(file, call.func, name)])


def _dropped(evidence: WrongInput, source: Workspace) -> Iterator[Spelling]:
    if (found := _maker(evidence, source)) is None:
        return
    file, call = found
    is_returned = isinstance(file.parents[call], ast.Return)
    title = f"{'return' if is_returned else 'keep'} the logits on line {call.lineno}"
    parts, statement = applied(file, call, evidence.maker), file.parents[call]
    if parts and isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == ast.unparse(parts.operand):
        if len(block_of(file, statement)) > 1:
            yield Spelling(f"remove line {statement.lineno}", [edits.remove(file, statement)])
        elif evidence.maker == "softmax":  # they are logits too
            yield from _renamed(file, call, "log_softmax")
    elif parts:
        is_method = isinstance(call.func, ast.Attribute) and parts.operand is call.func.value
        yield Spelling(
            title,
            [edits.drop_tail(file, call, parts.operand)] if is_method else edits.unwrap(file, call, parts.operand),
        )
    else:
        name, imports = edits.torch_name(file, "nn.Identity")
        yield Spelling(
            f"use `{name}()` for `{last_name(call)}` on line {call.lineno}",
            [*imports, edits.replace(file, call, f"{name}()")],
        )


def _other_loss(evidence: WrongInput, source: Workspace, others: dict[str, str]) -> Iterator[Spelling]:
    found = _torchs(source, evidence.used.stack, evidence.used.frame, *others)
    if found is not None and keyword(found[1], "pos_weight") is None:
        yield from _renamed(*found, others[last_name(found[1])])


def _as_logarithms(evidence: WrongInput, source: Workspace) -> Iterator[Spelling]:
    """Where the softmax stands in the loss's own function, nothing else is likely to want the probabilities."""
    found = _maker(evidence, source) if evidence.maker == "softmax" else None
    if found is not None and evidence.made and evidence.made.frame.function == evidence.used.frame.function:
        yield from _renamed(*found, "log_softmax" if last_name(found[1]) == "softmax" else "LogSoftmax")
    yield from _called_on(evidence.arguments[:1], source, "clamp_min(1e-12).log()")


def _turned(evidence: WrongInput, source: Workspace) -> Iterator[Spelling]:
    if (found := _maker(evidence, source)) is not None:
        file, call = found
        parts = applied(file, call, evidence.maker)
        given = [one for one in (parts.rest if parts else call.args) if isinstance(one, ast.expr)]
        edit = (
            edits.replace(file, given[0], str(evidence.axis))
            if given
            else edits.set_keyword(file, call, "dim", str(evidence.axis))
        )
        yield Spelling(f"normalise along axis {evidence.axis} on line {call.lineno}", [edit])


def _called_on(arguments: tuple[Frame, ...], source: Workspace, call: str) -> Iterator[Spelling]:
    if arguments:
        file = source.file(arguments[0].file)
        changes = [
            edit for frame in arguments if (node := file.node_at(frame)) for edit in edits.call_on(file, node, call)
        ]
        which = "both arguments" if len(arguments) > 1 else "the argument"
        yield Spelling(f"call `.{call}` on {which} on line {arguments[0].line}", changes)
