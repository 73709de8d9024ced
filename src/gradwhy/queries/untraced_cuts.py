"""The cuts that the source shows on the way to a loss. It stands in for a step that was not traced, and for `check`."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

from gradwhy.operations import Gives, Trait, giving, having
from gradwhy.queries import calls, spelling
from gradwhy.queries.cuts import BlamedCut, Cuts
from gradwhy.queries.losses import handed_to_frameworks
from gradwhy.queries.spelling import loss_of
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.resolver import Origin, library_name, origin_at, origins_behind
from gradwhy.source.syntax import is_constant, is_literal, keyword, last_name, loops_around
from gradwhy.source.torch_syntax import DETACHING, DISCRETE, REBUILDING, SHAPE_ONLY, no_grad_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Trace
from gradwhy.trace.facts import CutKind
from gradwhy.trace.places import Site, Stack

_MOST_EXPRESSIONS = 1000
_WITH_INDICES = giving(Gives.WITH_INDICES)
_CONSTANTS = having(Trait.LITERAL)
_INTEGER_TYPE = re.compile(r"torch\.(u?int\d*|long|short|bool|(Long|Int|Short|Byte|Bool)Tensor)")
_ATTRIBUTE_CUTS: dict[str, CutKind] = {"data": "detach", "indices": "discrete"}


def cut_of_loss(
    source: Workspace, site: Site, trace: Trace | None, harmless: Collection[Site] = ()
) -> BlamedCut | None:
    """Why the loss of a backward call has no path to the weights. The source is asked where the trace ends."""
    if trace is None or not any(loss.call for loss in trace.losses):
        return next(cuts_in_source(source, site, harmless), None)
    if cut := Cuts(source, trace).of_the_loss():
        return cut
    made = [value.call for value in calls.behind(trace.losses) if not value.inputs]
    if all(made) and (start := made[0]) and start.site.stack:
        node = spelling.expression_of(source, start)
        is_literal_call = isinstance(node, ast.Call) and all(map(is_literal, node.args))
        return BlamedCut("constant" if is_literal_call else "rebuild", spelling.frame_of(source, start), True)
    # `from_numpy` and the old constructors pass no function mode.
    return next((cut for cut in cuts_in_source(source, site, harmless) if cut.kind == "rebuild"), None)


def cuts_in_source(source: Workspace, site: Site, harmless: Collection[Site] = ()) -> Iterator[BlamedCut]:
    """Those before a backward call, the nearest first. The `harmless` sites ran in a step that did not fail."""
    loss = loss_of(source, site) if site.stack else None
    starts = [origin_at(source, site.stack, loss)] if loss else []
    starts += handed_to_frameworks(source) if not loss and "framework" in site.via else ()
    return _behind(source, starts, harmless)


def cut_of_variable(source: Workspace, stack: Stack, node: ast.expr) -> BlamedCut | None:
    """The same for a variable, unless a loop or a caller may have given it other values each time."""
    file = source.file(stack[-1].file)
    varying: list[ast.AST] = [outer.args for outer in file.ancestors(node) if isinstance(outer, Function)]
    varying += [loop.target for loop in loops_around(file, node) if isinstance(loop, ast.For)]
    names = {getattr(part, "arg", None) or last_name(part) for group in varying for part in ast.walk(group)}
    found = (
        _behind(source, [origin_at(source, stack, node)]) if isinstance(node, ast.Name) and node.id not in names else ()
    )
    return next((cut for cut in found if cut.kind in ("detach", "no_grad")), None)


def _behind(source: Workspace, starts: list[Origin], harmless: Collection[Site] = ()) -> Iterator[BlamedCut]:
    ran = {node for one in harmless if one.stack for node in source.file(one.frame.file).expressions_at(one.frame)}
    found = origins_behind(starts, _MOST_EXPRESSIONS, lambda value: _cut_made_by(value)[0] in (None, "rebuild"))
    for value in sorted(found, key=lambda value: value.distance):
        kind, where = _cut_made_by(value)
        if kind is not None and value.node not in ran:
            yield BlamedCut(kind, value.file.frame_of(where), False)


def _cut_made_by(value: Origin) -> tuple[CutKind | None, ast.expr]:
    node = value.node
    if isinstance(node, ast.Call | ast.BinOp) and last_name(node) not in SHAPE_ONLY:
        if off := no_grad_around(value.file, node):
            return "no_grad", off
    if isinstance(node, ast.Call):
        return _cut_of_call(value, node), node
    if isinstance(node, ast.Attribute):
        return _ATTRIBUTE_CUTS.get(node.attr), node
    return "discrete" if isinstance(node, ast.Compare) else None, node


def _cut_of_call(value: Origin, call: ast.Call) -> CutKind | None:
    full = library_name(value.file, call) or ""
    name = full.rpartition(".")[2] or last_name(call)
    returned = isinstance(value.file.parents.get(call), ast.Return | ast.IfExp | ast.Assign)
    if name in DETACHING - {"data"} or name == "state_dict" or (name == "float" and isinstance(call.func, ast.Name)):
        return "detach"
    if name in DISCRETE or (name in _WITH_INDICES and value.position == 1) or _casts_to_integers(value.file, call):
        return "discrete"
    if name in _CONSTANTS and returned and all(is_literal(argument) for argument in call.args):
        return "constant"
    if name in REBUILDING:
        return "rebuild"
    if name == "checkpoint" and not is_constant(keyword(call, "use_reentrant"), False):
        return "checkpoint"
    if name == "grad" and len(call.args) + len(call.keywords) > 1:
        return None if is_constant(keyword(call, "create_graph"), True) else "grad"
    return None


def _casts_to_integers(file: SourceFile, call: ast.Call) -> bool:
    given = [*call.args, *(item.value for item in call.keywords)] if last_name(call) in ("to", "type") else []
    return any(_INTEGER_TYPE.fullmatch(library_name(file, argument) or "") for argument in given)
