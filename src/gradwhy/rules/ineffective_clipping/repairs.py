"""Clip the update's own gradients, just before it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.ineffective_clipping.rule import IdleClip
from gradwhy.source import edits
from gradwhy.source.resolver import origin_at, origins_behind
from gradwhy.source.stacks import call_at, meeting
from gradwhy.source.syntax import beside, calls_in, last_name, outwards
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace

_IN_BETWEEN = "clip between the backward pass and the update; under Lightning, give the `Trainer` a `gradient_clip_val`"
_WORDS = {
    "nothing": "keep the parameters in a list, or call `parameters()` anew for each clipping",
    "before-backward": _IN_BETWEEN,
    "after-update": _IN_BETWEEN,
    "other": "clip the parameters that the optimizer holds",
    "scaled": "call the scaler's `unscale_(optimizer)` before the clipping",
}
_MOST_ORIGINS = 12


def candidates(evidence: IdleClip, source: Workspace) -> Ideas:
    spell = {"nothing": _as_a_list, "scaled": _unscaled, "other": lambda *_: iter(())}.get(evidence.reason, _moved)
    ways = spelled("clip", spell(evidence, source), "the limit then holds for what the update uses")
    return independently(ways, in_words("clip", Help(_WORDS[evidence.reason])))


def _as_a_list(evidence: IdleClip, source: Workspace) -> Iterator[Spelling]:
    call = call_at(source, evidence.clip.frame, "clip_grad_norm_", "clip_grad_value_")
    start = [origin_at(source, evidence.clip.stack, given) for given in (call.args[:1] if call else ())]
    for file, node, *_ in origins_behind(
        start, _MOST_ORIGINS, lambda one: isinstance(one.node, ast.Name | ast.Attribute)
    ):
        is_lazy = isinstance(node, ast.Call) and last_name(node) in ("filter", "map", "chain", "parameters")
        if (is_lazy or isinstance(node, ast.GeneratorExp)) and isinstance(file.parents[node], ast.Assign):
            text = edits.text_of(file, node)
            edit = edits.replace(file, node, f"list({text})" if is_lazy else f"[{text[1:-1]}]")
            yield Spelling(f"make a list of the parameters on line {node.lineno}", [edit])


def _unscaled(evidence: IdleClip, source: Workspace) -> Iterator[Spelling]:
    if found := meeting(source, evidence.clip.stack, evidence.update.stack):
        file, clip, update = found
        for call in calls_in(update, "step"):
            if isinstance(call.func, ast.Attribute) and call.args:
                line = f"{edits.text_of(file, call.func.value)}.unscale_({edits.text_of(file, call.args[0])})"
                target = beside(file, clip, update)  # once for each update
                changes = [edits.insert_before(file, target or clip, [line])]
                yield Spelling(f"call `{line}` before line {(target or clip).lineno}", changes, target is None)


def _moved(evidence: IdleClip, source: Workspace) -> Iterator[Spelling]:
    if (found := meeting(source, evidence.clip.stack, evidence.update.stack)) is None:
        return
    file, clip, update = found
    whole = next(filter(None, (beside(file, clip, outer) for outer in outwards(file, update))), None)
    if whole is None or update in walk(whole) or not calls_in(update, "step"):
        return
    # A helper or a block that does more than clip cannot move, and a `GradScaler` has to unscale first.
    calls = [node for node in walk(whole) if isinstance(node, ast.Call) and isinstance(file.parents[node], ast.stmt)]
    is_plain = all(last_name(call).startswith(("clip", "clamp")) for call in calls)
    is_guess = not is_plain or any(call.args for call in calls_in(update, "step"))
    title = f"move line {whole.lineno} before the update on line {update.lineno}"
    yield Spelling(title, edits.move(file, [whole], update), is_guess)
