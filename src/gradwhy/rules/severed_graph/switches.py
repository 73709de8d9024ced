"""Find what has left everything without a graph: a mode that is off, or weights that are all frozen."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.queries.freezes import freezes_in_source, freezes_of
from gradwhy.queries.spelling import switch_over
from gradwhy.source.files import span_of
from gradwhy.source.resolver import callees, imported_name
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import is_constant, keyword, last_name
from gradwhy.source.torch_syntax import grad_mode_around, no_grad_around, switches_grad_off
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame, Site, Stack, cell_of

Switch = Literal["left-off", "paused", "around", "framework", "frozen", "made-frozen", "adapter"]
_MOST_SWITCHES = 3
_LOADS_AN_ADAPTER = ("from_pretrained", "load_adapter")


class SwitchedOff(Evidence):
    """Nothing can have a graph."""

    how: Switch
    switches: tuple[Frame, ...]
    needed: Occurrence
    call: Frame | None = None  # that runs under the switch, and leads to `needed`
    updates: int = 0  # that found no gradient, where PyTorch raised nothing

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


def switched_off(source: Workspace, crash: Crash) -> SwitchedOff | None:
    needed = Occurrence.at(crash.site, crash.step)
    if not crash.grad_enabled and crash.switch and crash.switch.stack and (seen := _seen(source, crash.switch, needed)):
        return seen
    may_be_off = not crash.grad_enabled or crash.kind == "hooked"  # that error is seen only once the blocks have ended
    if may_be_off and (found := _around(source, needed, not crash.grad_enabled)):
        return found
    if not crash.grad_enabled:
        if left := tuple(_left_off(source))[:_MOST_SWITCHES]:
            return SwitchedOff("left-off", left, needed)
        if paused := tuple(_around_a_yield(source))[:_MOST_SWITCHES]:
            return SwitchedOff("paused", paused, needed)
        if called := crash.site.called_back:
            return SwitchedOff("framework", (called,), needed, called)
    return all_frozen(source, crash.frozen, needed) if crash.frozen else None


def _seen(source: Workspace, switch: Site, needed: Occurrence) -> SwitchedOff | None:
    frame, depth = switch_over(source, needed.stack, switch), len(switch.stack)
    if frame is None:
        return None
    if needed.stack[:depth] == switch.stack:  # a decorator
        return SwitchedOff("around", (frame,), needed, needed.stack[depth]) if len(needed.stack) > depth else None
    statement = source.statement_at(switch.frame)
    if not isinstance(statement, ast.With):
        return SwitchedOff("left-off", (frame,), needed)
    inside = (one for one in reversed(needed.stack) if one.file == frame.file)
    call = next((one for one in inside if statement.lineno <= one.line <= span_of(statement).end_line), None)
    is_meant = getattr(source.file(frame.file).scope_of(statement), "decorator_list", None)  # a context manager
    return SwitchedOff("around" if call or is_meant else "paused", (frame,), needed, call)


def _around(source: Workspace, needed: Occurrence, is_seen_off: bool) -> SwitchedOff | None:
    for frame in reversed(needed.stack):
        file = source.file(frame.file)
        node = file.expression_at(frame) or file.statement_at(frame)
        if node is not None and (mode := grad_mode_around(file, node)) is not None:
            is_off = switches_grad_off(mode) or (is_seen_off and last_name(mode) == "set_grad_enabled")
            return SwitchedOff("around", (file.frame_of(mode),), needed, frame) if is_off else None
    return None


def _left_off(source: Workspace) -> Iterator[Frame]:
    """Of a notebook's cells, the latest first."""
    for file in sorted(source.files, key=lambda file: -(cell_of(file.path)[1] or 0)):
        for statement in file.statements:
            if isinstance(statement, ast.Expr) and last_name(statement.value) == "set_grad_enabled":
                if switches_grad_off(statement.value):
                    yield file.frame_of(statement)


def _around_a_yield(source: Workspace) -> Iterator[Frame]:
    """The blocks in which a generator may be paused. A context manager is meant to be."""
    for file in source.files:
        for node in file.parents:
            mode = no_grad_around(file, node) if isinstance(node, ast.Yield | ast.YieldFrom) else None
            if mode is not None and not getattr(file.scope_of(node), "decorator_list", None):
                yield file.frame_of(mode)


def all_frozen(source: Workspace, parameters: tuple[Leaf, ...], needed: Occurrence) -> SwitchedOff | None:
    made: Stack = next((leaf.site.stack for leaf in parameters if leaf.site and leaf.site.stack), ())
    file, call = source.file(made[-1].file) if made else None, call_at(source, made[-1]) if made else None
    if file and call and last_name(call) in _LOADS_AN_ADAPTER and not is_constant(keyword(call, "is_trainable"), True):
        if last_name(call) == "load_adapter" or (imported_name(file, call) or "").startswith("peft."):
            return SwitchedOff("adapter", (file.frame_of(call),), needed)
    freezing = freezes_of(source, parameters) or freezes_in_source(source)
    if freezing:
        return SwitchedOff("frozen", tuple(freezing[:_MOST_SWITCHES]), needed)
    return SwitchedOff("made-frozen", made[-1:], needed) if file and call and not callees(file, call) else None
