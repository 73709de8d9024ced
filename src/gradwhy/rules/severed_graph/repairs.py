"""Undo the cut, or switch gradients on again."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently
from gradwhy.edits.reconnect import reconnecting, reconnections
from gradwhy.model.evidence import calls_to
from gradwhy.model.findings import Help
from gradwhy.rules.severed_graph.rule import Severed, Untraced
from gradwhy.rules.severed_graph.switches import SwitchedOff
from gradwhy.rules.severed_graph.terms import SeveredTerm
from gradwhy.source import edits
from gradwhy.source.files import Function
from gradwhy.source.resolver import feeding
from gradwhy.source.stacks import call_at, innermost, loop_on, statements_on
from gradwhy.source.syntax import block_of, is_constant, keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame

_IN_LIGHTNING = "; in Lightning, also pass `inference_mode=False` to the `Trainer`"


def candidates(evidence: Severed, source: Workspace) -> Ideas:
    if isinstance(evidence, Untraced):
        return in_words("reconnect", Help("follow the loss back to where it leaves torch, and keep it a tensor there"))
    if not isinstance(evidence, SwitchedOff):
        entry = evidence.entry if isinstance(evidence, SeveredTerm) else None
        return reconnections(source, evidence.cut, evidence.needed, entry)
    file = source.file(evidence.switches[0].file)
    if evidence.how in ("around", "framework"):
        words = Help(
            f"compute the loss under `with torch.enable_grad():`{_IN_LIGHTNING * (evidence.how == 'framework')}"
        )
        ways = [_enabled(source, evidence)]
    elif evidence.how == "paused":
        words = Help("make it a decorator of the generator, which torch ends at each `yield`")
        ways = [_as_a_decorator(source, evidence.switches[0])]
    elif evidence.how == "adapter":
        words, ways = Help("pass `is_trainable=True`"), [_trainable(source, evidence.switches[0])]
    else:
        words = Help("switch them on again, for whatever should learn, before the forward pass")
        ways = [_confined(source, evidence.switches[0]), _on_in_each_step(source, evidence)]
    return independently(*(reconnecting(file, way, evidence.needed) for way in ways), in_words("reconnect", words))


def _as_a_decorator(source: Workspace, switch: Frame) -> Iterator[Spelling]:
    for file, block in statements_on(source, (switch,)):
        if (
            isinstance(block, ast.With)
            and len(block.items) == 1
            and isinstance(scope := file.scope_of(block), Function)
        ):
            decorator = edits.insert_before(
                file, scope, ["@" + edits.text_of(file, block.items[0].context_expr)], False
            )
            yield Spelling(f"make it a decorator of `{scope.name}`", [decorator, edits.lift_body(file, block)])


def _trainable(source: Workspace, loading: Frame) -> Iterator[Spelling]:
    if (call := call_at(source, loading)) is not None:
        change = edits.set_keyword(source.file(loading.file), call, "is_trainable", "True")
        yield Spelling(f"pass `is_trainable=True` on line {call.lineno}", [change])


def _enabled(source: Workspace, evidence: SwitchedOff) -> Iterator[Spelling]:
    """Ways to switch gradients on for just what needs them: the call under the switch, or the lines of the pass."""
    place = innermost(source, (evidence.call,)) if evidence.call else None
    if place is None:
        return
    (file, statement), mode = place, source.file(evidence.switches[0].file).node_at(evidence.switches[0])
    block, (name, imports) = block_of(file, statement), edits.torch_name(file, "enable_grad")
    is_the_pass = evidence.call == evidence.needed.frame
    first = next(one for one in feeding(file, statement) if one in block) if is_the_pass else statement
    changes = [edits.enclose(file, block[block.index(first) : block.index(statement) + 1], f"with {name}():"), *imports]
    if evidence.how == "around" and mode is not None and last_name(mode) == "inference_mode":
        changes.append(edits.replace(file, mode, f"{edits.torch_name(file, 'no_grad')[0]}()"))  # it cannot be undone
    lines = f"line {statement.lineno}" if first is statement else f"lines {first.lineno} to {statement.lineno}"
    yield Spelling(f"run {lines} under `enable_grad`", changes, evidence.how == "framework")


def _confined(source: Workspace, switch: Frame) -> Iterator[Spelling]:
    """The way to end a `torch.set_grad_enabled(False)` with the function or the block that it stands in."""
    for file, statement in statements_on(source, (switch,)):
        call, scope = getattr(statement, "value", None), file.scope_of(statement)
        if not (isinstance(call, ast.Call) and last_name(call) == "set_grad_enabled"):
            return
        if not (call.args or is_constant(keyword(call, "mode"), False)):
            return
        if isinstance(scope, Function):
            name, imports = edits.torch_name(file, "no_grad")
            changes = [edits.remove(file, statement), edits.insert_before(file, scope, [f"@{name}()"], False)]
            yield Spelling(f"switch gradients off only inside `{scope.name}`", [*changes, *imports])
        elif (last := block_of(file, statement)[-1]) is not statement:
            change = edits.insert_after(file, last, [f"{ast.unparse(call.func)}(True)"])
            yield Spelling(f"switch gradients on again after line {last.end_lineno}", [change])


def _on_in_each_step(source: Workspace, evidence: SwitchedOff) -> Iterator[Spelling]:
    if evidence.how == "left-off" and (place := loop_on(source, calls_to(evidence.needed))):
        file, loop = place
        name, imports = edits.torch_name(file, "set_grad_enabled")
        change = edits.insert_before(file, loop.body[0], [f"{name}(True)"])
        yield Spelling("switch gradients on at the start of each step", [change, *imports])
