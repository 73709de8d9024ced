"""How the source spells a traced call, a loss or a switch of gradients. Each answer may be None."""

from __future__ import annotations

import ast

from gradwhy.source.files import Function, SourceFile, span_of
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import keyword, last_name
from gradwhy.source.torch_syntax import no_grad_around, switches_grad_off
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call
from gradwhy.trace.places import Frame, Site, Stack

_OPERATORS: dict[type, tuple[str, ...]] = {
    ast.Compare: ("gt", "ge", "lt", "le", "eq", "ne"),
    ast.BinOp: ("add", "sub", "mul", "div", "matmul"),
    ast.Subscript: ("getitem",),
}


def expression_of(source: Workspace, call: Call) -> ast.expr | None:
    """The expression of the user's that made a call. Without columns, its name tells which of a line it is."""
    frame = call.site.frame
    nodes = source.file(frame.file).expressions_at(frame) if call.site.stack else []
    if frame.span is not None and len(nodes) == 1:
        return nodes[0]
    name = (call.site.library.function if call.site.library else call.name).strip("_")
    named = [node for node in nodes if last_name(node).strip("_") == name or name in _OPERATORS.get(type(node), ())]
    calls = [node for node in nodes if isinstance(node, ast.Call)] if call.site.library else []
    return next(iter(named or [node for node in calls if last_name(node) == "state_dict"] or calls), None)


def frame_of(source: Workspace, call: Call) -> Frame:
    node = expression_of(source, call)
    return source.file(call.site.frame.file).frame_of(node) if node else call.site.frame


def operands_of(source: Workspace, call: Call) -> list[ast.expr]:
    """The expressions for a call's operands, in the source's order; none where a container is handed over whole."""
    file, node = source.file(call.site.frame.file), expression_of(source, call)
    statement = file.statement_at(call.site.frame)
    if isinstance(statement, ast.AugAssign) and (node is None or call.name.endswith("_")):
        return [statement.target, statement.value]
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    if not isinstance(node, ast.Call) or not node.args:
        return []
    if isinstance(node.args[0], ast.List | ast.Tuple):
        return node.args[0].elts if len(node.args[0].elts) == len(call.inputs) and last_name(node) != "sum" else []
    receiver = [node.func.value] if isinstance(node.func, ast.Attribute) and len(node.args) < len(call.inputs) else []
    return [*receiver, *node.args] if last_name(node) == call.name and len(call.inputs) == 2 else []


def switch_over(source: Workspace, stack: Stack, switch: Site | None) -> Frame | None:
    """The `with` item, decorator or call that has switched gradients off for a stack.

    `inference_mode` calls nothing that can be traced, so where no switch was seen, the source is asked.
    """
    if switch is None or not switch.stack:
        for frame in reversed(stack):
            file = source.file(frame.file)
            node = file.expression_at(frame) or file.statement_at(frame)
            if mode := node and no_grad_around(file, node):
                return file.frame_of(mode)
        return None
    file, depth = source.file(switch.frame.file), len(switch.stack)
    statement, node = file.statement_at(switch.frame), file.expression_at(switch.frame)
    if stack[:depth] == switch.stack and len(stack) > depth:
        file = source.file(stack[depth].file)
        inside = file.statement_at(stack[depth])
        scope = inside and file.scope_of(inside)
        return _likeliest(file, scope.decorator_list if isinstance(scope, Function) else [])
    if isinstance(statement, ast.With):
        items = [item.context_expr for item in statement.items]
        return _likeliest(file, [item for item in items if node and span_of(item) == span_of(node)] or items)
    return file.frame_of(statement) if isinstance(statement, ast.Expr) else switch.frame


def _likeliest(file: SourceFile, modes: list[ast.expr]) -> Frame | None:
    return file.frame_of(max(modes, key=switches_grad_off)) if modes else None


def loss_of(source: Workspace, site: Site) -> ast.expr | None:
    """The expression that a backward call differentiates."""
    call = call_at(source, site.frame, "backward", "grad")
    if call is None:
        return None
    given = [*call.args, *filter(None, (keyword(call, name) for name in ("tensors", "outputs", "loss")))]
    is_its_own = not given or "tensor" in site.via  # and not a wrapper's, such as `accelerator.backward`
    if isinstance(call.func, ast.Attribute) and call.func.attr == "backward" and is_its_own:
        return call.func.value
    return given[0] if given and last_name(call) in ("backward", "grad", "manual_backward") else None


def arguments_of_loss(source: Workspace, call: Call) -> list[ast.expr]:
    """The prediction and the target, where the user's line calls one of torch's losses itself."""
    node = expression_of(source, call) if call.site.via.isdisjoint(("framework", "layer")) else None
    given = node.args[:2] if isinstance(node, ast.Call) else []
    return given if len(given) == 2 and not any(isinstance(one, ast.Starred) for one in given) else []
