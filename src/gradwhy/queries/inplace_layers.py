"""Find the layer that was built with `inplace=True`, where a library's line does the writing."""

from __future__ import annotations

import ast
from typing import NamedTuple

from gradwhy.operations import LAYERS
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name, makes_an_object, stores_in
from gradwhy.source.syntax import is_constant, keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Frame, Site

# Of torch's layers, these need their own result in the backward pass, which the next layer must leave alone.
_SAVE_THEIR_RESULT = ("ReLU", "Sigmoid", "Tanh", "Softmax", "LogSoftmax")


class InplaceLayer(NamedTuple):
    file: SourceFile
    call: ast.Call
    is_called: bool  # it is in a variable that the line at fault calls
    follows_a_saver: bool


def layers_behind(source: Workspace, write: Site, saver: Node | None) -> tuple[Frame | None, Frame] | None:
    """Where the two layers of a container are made, of which the second has overwritten the result of the first."""
    calls = (node for node in source.file(write.frame.file).expressions_at(write.frame) if isinstance(node, ast.Call))
    _, near, paired = layers_running(
        source, set(map(last_name, calls)), write.library.function if write.library else None
    )
    saving = _plain(saver.kind.partition("Backward")[0]) if saver else ""
    rows = [(switch, _before(switch.file, switch.call)) for switch in paired or near]
    fitting = [(switch, before) for switch, before in rows if before and _plain(last_name(before)) == saving]
    if not fitting and len(near) != 1:
        return None
    switch, before = fitting[-1] if fitting else (near[0], None)
    return switch.file.frame_of(before) if before else None, switch.file.frame_of(switch.call)


def layers_running(source: Workspace, called: set[str], operation: str | None) -> tuple[list[InplaceLayer], ...]:
    """All that may have run `operation`; those that the line calls; and of those, the ones behind a saver."""
    switches = [
        InplaceLayer(file, call, _is_in(file, call, called), _follows_a_saver(file, call))
        for file in source.files
        for call in file.parents
        if isinstance(call, ast.Call) and flag_of(file, call) is not None
        if operation is None or _plain(last_name(call)) == _plain(operation)
    ]
    near = [switch for switch in switches if switch.is_called] or switches
    return switches, near, [switch for switch in near if switch.follows_a_saver]


def _plain(name: str) -> str:
    """`leakyrelu` for the class `LeakyReLU` and for the function `leaky_relu`, which are both torch's names."""
    return name.replace("_", "").lower()


def flag_of(file: SourceFile, call: ast.Call) -> ast.expr | None:
    if not (library_name(file, call) or "").startswith("torch.nn.") or not makes_an_object(file, call):
        return None
    given = keyword(call, "inplace")
    position = LAYERS[last_name(call)].inplace_at if last_name(call) in LAYERS else None
    if given is None and position is not None and position < len(call.args):
        given = call.args[position]
    return None if is_constant(given, False) else given


def _is_in(file: SourceFile, call: ast.Call, called: set[str]) -> bool:
    return any(last_name(store.variable) in called for store in stores_in(file, file.statement_of(call)))


def _before(file: SourceFile, call: ast.Call) -> ast.Call | None:
    outer = file.parents[call]
    row = outer.args if isinstance(outer, ast.Call) else getattr(outer, "elts", [])
    before = row[row.index(call) - 1] if call in row[1:] else None
    return before if isinstance(before, ast.Call) else None


def _follows_a_saver(file: SourceFile, call: ast.Call) -> bool:
    before = _before(file, call)
    return before is not None and (last_name(before) in _SAVE_THEIR_RESULT or flag_of(file, before) is not None)
