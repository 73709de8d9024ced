"""Mend the mask, ask for a causal one, or pad a convolution on the left."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.expressions import applied
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.edits.layers import layer_made_at
from gradwhy.model.findings import Help
from gradwhy.operations import RECURRENT
from gradwhy.rules.future_leak.rule import Leak
from gradwhy.source import edits
from gradwhy.source.files import SourceFile, own_expressions
from gradwhy.source.syntax import is_constant, keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.probes import Leaked, Mask
from gradwhy.wording.operations import is_attention

_MASK_ADVICE = {
    "added": "make the mask boolean, or give it `-inf` where a position is hidden",
    "open": "set the scores above the diagonal to `-inf`, before the softmax; in a boolean mask, `True` hides for"
    " torch's layers, and shows for `scaled_dot_product_attention`",
    "unused": "assign the result of `masked_fill`",
}
_MASK_ARGUMENTS = {"MultiheadAttention": "attn_mask", "TransformerEncoderLayer": "src_mask"}


def candidates(evidence: Leak, source: Workspace) -> Ideas:
    leaked, file = evidence.leaked, source.file(evidence.made.frame.file)
    node, name = file.node_at(evidence.made.frame), leaked.operation.name
    if leaked.mask is not None:
        ways, advice = _with_another_mask(leaked.mask, source, file, node), _MASK_ADVICE[leaked.mask.flaw]
    elif is_attention(leaked.operation):
        ways, advice = _with_a_mask(leaked, source, file, node), "give the attention a causal mask"
    elif name.startswith("conv"):
        ways, advice = _padded_on_the_left(leaked, source, file, node), "pad the convolution on the left only"
    elif name in RECURRENT:
        ways, advice = iter(()), "run the layer in one direction only"
    else:
        ways, advice = iter(()), "compute the value at each position from that position and the earlier ones"
    effect = "that call then no longer looks ahead"
    return independently(spelled("causal", ways, effect), in_words("causal", Help(advice)))


def _with_another_mask(mask: Mask, source: Workspace, file: SourceFile, use: ast.expr | None) -> Iterator[Spelling]:
    if mask.flaw == "unused" and (parts := applied(file, use, "masked_fill")) and use is not None:
        if isinstance(file.parents[use], ast.Expr):
            assignment = edits.surround(file, use, f"{edits.text_of(file, parts.operand)} = ", "")
            yield Spelling(f"assign the result on line {use.lineno}", assignment)
        return
    if mask.made is None or not mask.made.stack or mask.made.library is not None:
        return
    file = source.file(mask.made.frame.file)
    statement = file.statement_at(mask.made.frame)
    for call in own_expressions(statement) if statement else ():
        if (parts := applied(file, call, "triu", "tril")) is None or not isinstance(call, ast.Call):
            continue
        name, where = last_name(call), f"on line {call.lineno}"
        if mask.flaw == "added":
            yield Spelling(
                f"make the mask boolean {where}", edits.call_on(file, call, "bool()"), mask.used.name == "add"
            )
        right, given = (
            int(name == "triu"),
            next((getattr(one, "value", one) if isinstance(one, ast.keyword) else one for one in parts.rest), None),
        )
        if given is not None and not is_constant(given, right):
            yield Spelling(f"use `diagonal={right}` {where}", [edits.replace(file, given, str(right))])
        elif mask.flaw == "open":
            other, diagonal = ("tril", "") if right else ("triu", "1")
            turned = f"{edits.atom(file, parts.operand)}.{other}({diagonal})"
            yield Spelling(f"use `{other}({diagonal})` for `{name}` {where}", [edits.replace(file, call, turned)], True)


def _with_a_mask(leaked: Leaked, source: Workspace, file: SourceFile, call: ast.expr | None) -> Iterator[Spelling]:
    if not isinstance(call, ast.Call):
        return
    if last_name(call) == "scaled_dot_product_attention":
        yield Spelling(
            f"pass `is_causal=True` on line {call.lineno}", [edits.set_keyword(file, call, "is_causal", "True")]
        )
        return
    layer = leaked.operation.layer
    found = layer_made_at(source, layer, *_MASK_ARGUMENTS, "TransformerEncoder")
    if found is None or layer is None or not call.args or not isinstance(given := call.args[0], ast.Name):
        return
    is_a_stack = "copy" in layer.via
    name = "mask" if is_a_stack else _MASK_ARGUMENTS.get(last_name(found[1]))
    axis = int(is_constant(keyword(found[1], "batch_first"), True))
    maker, imports = edits.torch_name(file, "nn.Transformer.generate_square_subsequent_mask")
    if name is not None:
        change = edits.set_keyword(file, call, name, f"{maker}({given.id}.shape[{axis}], device={given.id}.device)")
        yield Spelling(f"pass a causal `{name}` on line {call.lineno}", [*imports, change])


def _padded_on_the_left(
    leaked: Leaked, source: Workspace, file: SourceFile, call: ast.expr | None
) -> Iterator[Spelling]:
    """With twice the padding and the end cut off, each window ends at its own position."""
    found, operation = layer_made_at(source, leaked.operation.layer, "Conv1d"), leaked.operation
    if found is None or not isinstance(call, ast.Call) or operation.given[-1:] != operation.made[-1:]:
        return
    padding = keyword(found[1], "padding")
    if isinstance(padding, ast.Constant) and type(padding.value) is int and "layer" not in operation.site.via:
        wider = 2 * padding.value
        changes = [edits.replace(found[0], padding, str(wider)), *edits.surround(file, call, "", f"[..., :-{wider}]")]
        yield Spelling(f"pad by {wider} on line {padding.lineno}, and cut off the end on line {call.lineno}", changes)
