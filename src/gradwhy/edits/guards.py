"""Edits that keep an operation away from the values at which it fails. None of them hides a NaN afterwards."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from math import isfinite

from gradwhy.edits.expressions import applied, can_be_repeated, feeding, in_place_of
from gradwhy.edits.ideas import Spelling
from gradwhy.model.repairs import Edit
from gradwhy.operations.slopes import stem_of
from gradwhy.queries.non_finite import NonFiniteWeights
from gradwhy.queries.operations import is_spelled_out
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import binds, following, library_name, reads
from gradwhy.source.syntax import brief, is_simple, keyword, last_name
from gradwhy.source.trees import walk

_ABOVE_ZERO = ("Sqrt", "Rsqrt", "Pow", "Log", "Log2", "Log10")
_WITHIN_ONE = ("Acos", "Asin", "Atanh")
_NEVER_NEGATIVE = ("sum", "norm", "std", "sqrt", "abs")  # as a rule, where a program divides by them
_MINUS_INFINITY = ("-torch.inf", "-math.inf", "-numpy.inf")


def _precision(evidence: NonFiniteWeights) -> str:
    sample = evidence.got or evidence.gave
    return sample.precision if sample else "float32"


def operands_of(file: SourceFile, node: ast.expr, stem: str) -> list[ast.expr]:
    """Those that may be at fault, the likeliest first."""
    if isinstance(node, ast.BinOp):
        return {"Pow": [node.left], "Mul": [node.right, node.left]}.get(stem, [node.right])
    if (call := applied(file, node, last_name(node))) is None:
        return []
    second = [other for other in call.rest[:1] if isinstance(other, ast.expr)]
    return second if stem == "Div" else [*second, call.operand] if stem.endswith(("Loss", "Mul")) else [call.operand]


def guarded(file: SourceFile, node: ast.expr, evidence: NonFiniteWeights) -> Iterator[Spelling]:
    """The argument, held away from the point at which the operation or its slope is infinite."""
    stem, precision, got, line = stem_of(evidence.kind), _precision(evidence), evidence.got, node.end_lineno
    operands = (
        operands_of(file, node, stem) if is_spelled_out(file.workspace, file.frame_of(node), evidence.kind) else []
    )
    if not operands or (got is not None and not isfinite(got.value) and stem != "Sqrt"):
        return
    operand, tiny = operands[0], "1e-4" if precision == "float16" else "1e-12"
    if stem in ("Div", "Reciprocal"):
        may_be_a_number = got is not None and got.total == 1 and precision in ("float64", "int64")
        title = f"keep the divisor away from 0 on line {line}"
        if isinstance(operand, ast.Name):
            yield Spelling(title, edits.call_on(file, operand, f"masked_fill({operand.id} == 0, 1)"), may_be_a_number)
        is_unsure = may_be_a_number or last_name(operand) not in _NEVER_NEGATIVE
        yield Spelling(title, edits.call_on(file, operand, f"clamp_min({tiny})"), is_unsure)
    elif stem in _ABOVE_ZERO:
        yield Spelling(
            f"keep the argument away from 0 on line {line}", edits.call_on(file, operand, f"clamp_min({tiny})")
        )
    elif stem in _WITHIN_ONE:
        margin = {"float16": "1e-3", "bfloat16": "1e-2"}.get(precision, "1e-6")
        title, clamp = f"keep the argument away from -1 and 1 on line {line}", f"clamp(-1 + {margin}, 1 - {margin})"
        yield Spelling(title, edits.call_on(file, operand, clamp))
    elif (norm := applied(file, node, "norm", "vector_norm")) and _is_euclidean(norm.rest):
        text = f"({edits.atom(file, operand)}.square().sum({norm.arguments(file)}) + 1e-9).sqrt()"
        yield Spelling(f"keep the length away from 0 on line {line}", [edits.replace(file, node, text)])
    elif spread := applied(file, node, "std"):
        text = f"({edits.atom(file, operand)}.var({spread.arguments(file)}) + 1e-12).sqrt()"
        yield Spelling(f"keep the variance away from 0 on line {line}", [edits.replace(file, node, text)])


def _is_euclidean(arguments: list[ast.expr | ast.keyword]) -> bool:
    return all(isinstance(argument, ast.keyword) and argument.arg in ("dim", "keepdim") for argument in arguments)


def masked_before(file: SourceFile, node: ast.expr, evidence: NonFiniteWeights) -> Iterator[Spelling]:
    """A harmless operand in the places that a later mask hides anyway."""
    mask, stem = evidence.mask, stem_of(evidence.kind)
    on_its_line = file.expressions_at(mask.frame) if mask and mask.frame.file == file.path else []
    masks = [one for one in on_its_line if _kept_by(file, one, node)]
    hiding = masks[0] if len(masks) == 1 else None
    if hiding is None or file.scope_of(hiding) is not file.scope_of(node):
        return
    if (kept := _kept_by(file, hiding, node)) is None or not can_be_repeated(kept[0]):
        return
    first, last = file.statement_of(node), file.statement_of(hiding)
    between = (s for s in file.statements_in(file.scope_of(node)) if first.lineno <= s.lineno < last.lineno)
    if any(binds(file, statement) & reads(file, kept[0]) for statement in between if is_simple(statement)):
        return
    where, imports = edits.torch_name(file, "where")
    condition, harmless = edits.text_of(file, kept[0]), "1.0" if stem in (*_ABOVE_ZERO, "Div", "Reciprocal") else "0.0"
    before, after = (f"{condition}, ", f", {harmless}") if kept[1] else (f"{condition}, {harmless}, ", "")
    operands = operands_of(file, node, stem)
    for operand in operands:
        title = f"give it a harmless `{brief(operand, 30)}` where line {hiding.lineno} hides the result"
        is_guess = len(operands) > 1 or isinstance(hiding, ast.Subscript)
        yield Spelling(title, [*imports, *edits.surround(file, operand, f"{where}({before}", f"{after})")], is_guess)


def _kept_by(file: SourceFile, hiding: ast.expr, node: ast.expr) -> tuple[ast.expr, bool] | None:
    """The condition of a mask, and whether the result of `node` is kept where it holds."""
    if isinstance(hiding, ast.Subscript):
        return None if isinstance(hiding.slice, ast.Tuple | ast.Slice) else (hiding.slice, True)
    if isinstance(hiding, ast.Call) and library_name(file, hiding) == "torch.where" and len(hiding.args) == 3:
        first = file.statement_of(node)
        later = [s for s in file.statements_in(file.scope_of(node)) if first.lineno < s.lineno < hiding.lineno]
        carriers = (
            set() if node in walk(hiding) else set().union(*(binds(file, s) for s in following(file, first, later)))
        )
        holds = [node in walk(branch) or bool(reads(file, branch) & carriers) for branch in hiding.args[1:]]
        return (hiding.args[0], holds[0]) if holds[0] != holds[1] else None
    call = applied(file, hiding, "masked_fill", "masked_select")
    if call and call.rest and isinstance(call.rest[0], ast.expr):
        return call.rest[0], last_name(hiding) == "masked_select"
    return None


def summed_and_counted(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    """A mean that is 0 for no values."""
    title = f"let the mean of nothing be 0 on line {node.lineno}"
    if (mean := applied(file, node, "mean")) and not mean.rest and can_be_repeated(mean.operand):
        values = edits.atom(file, mean.operand)
        text = f"{values}.sum() / max({values}.numel(), 1)"
        yield Spelling(title, [edits.replace(file, node, in_place_of(file, node, text))])
    if not isinstance(node, ast.Call) or not (library_name(file, node) or "").startswith("torch.nn.functional."):
        return
    if len(node.args) != 2 or not can_be_repeated(node.args[1]) or keyword(node, "weight"):
        return
    target, ignored = edits.atom(file, node.args[1]), keyword(node, "ignore_index")
    count = f"max({target}.numel(), 1)"
    if last_name(node) in ("cross_entropy", "nll_loss"):
        count = f"({target} != {edits.text_of(file, ignored) if ignored else -100}).sum().clamp_min(1)"
    if summed := edits.rewritten(file, node, [edits.set_keyword(file, node, "reduction", '"sum"')]):
        yield Spelling(title, [edits.replace(file, node, in_place_of(file, node, f"{summed} / {count}"))])


def finite_fill(file: SourceFile, node: ast.expr, evidence: NonFiniteWeights) -> Iterator[Spelling]:
    """The lowest finite value, in the place of a -inf that feeds an operation."""
    stack = evidence.born.stack if evidence.born else ()
    for origin in feeding(file.workspace, stack, node) if stack else ():
        its_file, value = origin.file, origin.node
        if _is_minus_infinity(its_file, value):
            lowest = "-1e4" if _precision(evidence) == "float16" else "-1e9"
            imports: list[Edit] = []
            fill = applied(its_file, its_file.parents[value], "masked_fill", "masked_fill_")
            if fill and isinstance(fill.operand, ast.Name) and evidence.origin == "masked-row":
                finfo, imports = edits.torch_name(its_file, "finfo")
                lowest = f"{finfo}({fill.operand.id}.dtype).min"
            title = f"mask with a finite value on line {value.lineno}"
            yield Spelling(title, [*imports, edits.replace(its_file, value, lowest)])


def _is_minus_infinity(file: SourceFile, node: ast.expr) -> bool:
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    inner = node.operand if isinstance(node, ast.UnaryOp) and is_negated else node
    if isinstance(inner, ast.Call) and last_name(inner) == "float" and isinstance(inner.func, ast.Name):
        texts = [str(argument.value).lower() for argument in inner.args if isinstance(argument, ast.Constant)]
        return texts in (["inf"], ["infinity"]) if is_negated else texts in (["-inf"], ["-infinity"])
    return is_negated and f"-{library_name(file, inner)}" in _MINUS_INFINITY


def in_float32(file: SourceFile, node: ast.expr) -> Iterator[Spelling]:
    """A product outside autocast."""
    product = applied(file, node, "matmul", "bmm", "mm")
    factors = (
        [node.left, node.right] if isinstance(node, ast.BinOp) else [product.operand, *product.rest] if product else []
    )
    statement = file.statement_of(node)
    names = [part.id for factor in factors[:1] for part in walk(factor) if isinstance(part, ast.Name)]
    if len(factors) != 2 or not names or not is_simple(statement) or statement.lineno != statement.end_lineno:
        return
    casts = [
        edit for factor in factors if isinstance(factor, ast.expr) for edit in edits.call_on(file, factor, "float()")
    ]
    autocast, imports = edits.torch_name(file, "autocast")
    header = f"with {autocast}({names[0]}.device.type, enabled=False):"
    indent = edits.surround(file, statement, edits.one_level(file), "")
    changes = [*imports, edits.insert_before(file, statement, [header], comments=False), *indent, *casts]
    yield Spelling(f"compute line {node.lineno} in float32", changes)
