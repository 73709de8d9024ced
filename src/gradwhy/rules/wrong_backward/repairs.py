"""Put in the factor that is missing, or leave the derivative to autograd."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Edit
from gradwhy.rules.wrong_backward.rule import WrongDerivative, definition_at, returned_for
from gradwhy.source import edits
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.syntax import is_simple, last_name
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.probes import Misderived

_ADVICE = {
    "ignores-incoming": "multiply each gradient by the incoming one",
    "swapped": "return the gradients in the order of the forward's arguments",
    "no-curvature": "save the inputs, and compute the slope from them in the backward",
    "curvature": "save the inputs, and compute the slope from them in the backward",
}
_CUTS = ("detach", "data", "no_grad", "detach_")


def candidates(evidence: WrongDerivative, source: Workspace) -> Ideas:
    fault, file = evidence.fault, source.file(evidence.fault.backward.file)
    backward = definition_at(file, fault.backward)
    advice = Help(_ADVICE.get(fault.pattern or "", "correct the backward, and test it with `torch.autograd.gradcheck`"))
    if backward is None:
        return in_words("formula", advice)
    plain = _as_a_function(source, file, backward) if fault.method == "autograd" else iter(())
    formula = [spelled("formula", _corrected(fault, file, backward), "the backward then follows the chain rule")]
    by_autograd = spelled("autograd", plain, "autograd then derives the backward, and may keep more for it")
    if fault.pattern in ("ignores-incoming", "swapped", "transposed"):
        return independently(*formula, in_words("formula", advice), by_autograd)
    return independently(by_autograd, *formula, in_words("formula", advice))


def _corrected(fault: Misderived, file: SourceFile, backward: Function) -> Iterator[Spelling]:
    found = [returned_for(file, backward, position) for position in fault.positions]
    gradients = [one for one in found if one is not None]
    if len(gradients) < len(found):
        return
    where, incoming = f"on line {gradients[0].lineno}", [argument.arg for argument in backward.args.args[1:]]
    if fault.pattern == "swapped" and len(gradients) == 2:
        changes = [edits.replace(file, one, edits.text_of(file, other)) for one, other in (gradients, gradients[::-1])]
        yield Spelling(f"swap the two gradients {where}", changes)
    elif fault.pattern == "transposed":
        yield Spelling(f"transpose the gradient {where}", edits.call_on(file, gradients[0], "mT"))
    elif fault.pattern == "ignores-incoming" and len(incoming) == 1:
        changes = [edit for one in gradients for edit in _times(file, one, incoming[0])]
        yield Spelling(
            f"multiply by `{incoming[0]}` {where}", changes, fault.incoming is None and not fault.is_elementwise
        )
    elif fault.pattern == "ignores-factor" and any(getattr(node, "id", "") == fault.other for node in walk(backward)):
        yield Spelling(f"multiply by `{fault.other}` {where}", _times(file, gradients[0], fault.other or ""))


def _times(file: SourceFile, node: ast.expr, factor: str) -> list[Edit]:
    is_a_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
    return [
        edits.replace(file, node, f"{factor} * {edits.text_of(file, node) if is_a_product else edits.atom(file, node)}")
    ]


def _as_a_function(source: Workspace, file: SourceFile, backward: Function) -> Iterator[Spelling]:
    """The forward without its `ctx`, if the class is only ever applied, and in its own file."""
    cls = file.class_of(backward)
    forward = (
        next((one for one in cls.body if isinstance(one, Function) and one.name == "forward"), None) if cls else None
    )
    if cls is None or forward is None or not forward.args.args:
        return
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.name).lower()
    uses = [file.parents[node] for node in file.parents if isinstance(node, ast.Name) and node.id == cls.name]
    is_elsewhere = any(cls.name in other.text for other in source.files if other.path != file.path)
    is_taken = re.search(rf"\b{name}\b", file.text) is not None
    if is_elsewhere or any(last_name(use) != "apply" or not isinstance(use, ast.Attribute) for use in uses):
        return
    name += "_forward" * is_taken
    has_context = not any(getattr(one, "name", "") == "setup_context" for one in cls.body)
    context = forward.args.args[0].arg if has_context else None
    kept = _without_context(forward.body, context)
    if kept is None or any(last_name(node) in _CUTS for statement in kept for node in walk(statement)):
        return
    arguments = ast.unparse(forward.args).split(", ", has_context)[has_context:]
    if (code := edits.code_of(file, kept)) is not None:
        lines = [f"def {name}({''.join(arguments)}):", *(edits.one_level(file) + line if line else "" for line in code)]
        changes = [edits.rewrite(file, cls, lines), *(edits.replace(file, use, name) for use in uses)]
        yield Spelling(f"make `{cls.name}` a plain function", changes)


def _without_context(body: list[ast.stmt], context: str | None) -> list[ast.stmt] | None:
    """None if the result depends on it. What was computed only to be saved goes too."""
    kept: list[ast.stmt] = []
    for statement in reversed(body):
        names = [node for node in walk(statement) if isinstance(node, ast.Name)]
        stored = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        if any(node.id == context for node in names):
            if stored or not is_simple(statement) or isinstance(statement, ast.Return):
                return None
        elif not (stored and isinstance(statement, ast.Assign)) or any(
            getattr(node, "id", "") in stored for later in kept for node in walk(later)
        ):
            kept.insert(0, statement)
    return kept
