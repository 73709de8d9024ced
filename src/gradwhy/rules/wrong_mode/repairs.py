"""Switch the mode where it is needed, or pass it on."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.wrong_mode.rule import WrongLayers
from gradwhy.rules.wrong_mode.wording import model_call
from gradwhy.source import edits
from gradwhy.source.files import Function
from gradwhy.source.resolver import is_visible, own_parameter
from gradwhy.source.stacks import call_at, innermost, meeting
from gradwhy.source.syntax import beside, block_of, keyword, last_name, outwards, receivers_in
from gradwhy.source.torch_syntax import runs_backward, switches_grad_off
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace

_WORDS = {
    "left-in-eval": "call `train()` on the model when the evaluation is over",
    "never-switched": "call `eval()` on the model before the evaluation, and `train()` after it",
    "argument": "pass `training=self.training`, or use a layer such as `nn.Dropout`",
    "unregistered": "make the layer in `__init__`, and keep it in an attribute or an `nn.ModuleList`",
    "recurrent": "call `train()` on the recurrent layer before a forward pass that is differentiated",
}


def candidates(evidence: WrongLayers, source: Workspace) -> Ideas:
    spell = {"left-in-eval": _switched_back, "never-switched": _switched, "argument": _passed_on}.get(evidence.reason)
    effect = "the layers then are in training mode for updates, and only for those"
    ways = spelled("mode", spell(evidence, source) if spell else (), effect)
    return independently(ways, in_words("mode", Help(_WORDS[evidence.reason])))


def _switched_back(evidence: WrongLayers, source: Workspace) -> Iterator[Spelling]:
    place = innermost(source, evidence.switch.stack) if evidence.switch else None
    models = receivers_in(place[1], "eval") if place else []
    if place is None or evidence.switch is None or len(models) != 1:
        return
    (file, switch), line, is_guess = place, f"{models[0]}.train()", not evidence.was_on  # it would undo a freeze
    block = block_of(file, switch)
    rest = block[block.index(switch) :]
    found = meeting(source, evidence.switch.stack, evidence.run.stack)
    is_apart = not any(isinstance(node, ast.Return) or runs_backward(node) for one in rest for node in walk(one))
    if is_apart and not (found and found[1] is switch and beside(file, found[2], switch)):
        yield Spelling(
            f"call `{line}` after line {rest[-1].end_lineno}", [edits.insert_after(file, rest[-1], [line])], is_guess
        )
    if found and is_visible(found[0], found[2], models[0]):
        file, evaluation, training = found
        if evaluation is not switch:
            title = f"call `{line}` after line {evaluation.end_lineno}"
            yield Spelling(title, [edits.insert_after(file, evaluation, [line])], is_guess)
        yield Spelling(
            f"call `{line}` before line {training.lineno}", [edits.insert_before(file, training, [line])], is_guess
        )


def _switched(evidence: WrongLayers, source: Workspace) -> Iterator[Spelling]:
    frame = model_call(evidence.run).frame
    file, call = source.file(frame.file), call_at(source, frame)
    if call is None or not isinstance(call.func, ast.Name | ast.Attribute) or last_name(call) == "forward":
        return
    model, around = edits.text_of(file, call.func), outwards(file, file.statement_of(call))
    blocks = [
        one for one in around if isinstance(one, ast.With) and any(switches_grad_off(i.context_expr) for i in one.items)
    ]
    block = blocks[-1] if blocks else around[-1]
    if not any(isinstance(node, ast.Return) or runs_backward(node) for node in walk(block)) and is_visible(
        file, block, model
    ):
        changes = [
            edits.insert_before(file, block, [f"{model}.eval()"]),
            edits.insert_after(file, block, [f"{model}.train()"]),
        ]
        yield Spelling(f"put `{model}` in eval mode for line {block.lineno}", changes, frame.span is None)


def _passed_on(evidence: WrongLayers, source: Workspace) -> Iterator[Spelling]:
    file = source.file(evidence.run.frame.file)
    call = file.node_at(evidence.run.frame)
    method = file.scope_of(call) if call else None
    own = own_parameter(file, method) if isinstance(method, Function) else None
    if not isinstance(call, ast.Call) or own is None:
        return
    mode, where = f"{own.arg}.training", f"on line {call.lineno}"
    if "dropout" in last_name(call) and len(call.args) < 3:
        yield Spelling(f"pass `training={mode}` {where}", [edits.set_keyword(file, call, "training", mode)])
    elif rate := keyword(call, "dropout_p") or next(iter(call.args[4:]), None):
        text = (
            f"{edits.atom(file, rate) if isinstance(rate, ast.IfExp) else edits.text_of(file, rate)} if {mode} else 0.0"
        )
        yield Spelling(f"give the rate only in training mode {where}", [edits.replace(file, rate, text)])
