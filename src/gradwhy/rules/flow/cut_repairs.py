"""Repairs that reconnect a loss to the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate, Edit, Horizon
from gradwhy.rules import mending
from gradwhy.rules.mending import stack_of
from gradwhy.source import edits
from gradwhy.source.dependence import binds, feeding, following, statements_on
from gradwhy.source.files import Function, SourceFile, load, own_expressions, span_of
from gradwhy.source.syntax import DETACHING, REBUILDING, brief, is_constant, is_literal, keyword, last_name

_FLOWS = "gradients then flow through it to the weights"
_HARMLESS = ("cpu", "clone", "float")  # steps of a chain such as `.detach().cpu().numpy()`
_ARRAYS = ("np", "numpy", "math")


def severed(finding: Finding) -> Iterator[Candidate]:
    file = load(finding.cause.file)
    node, kind = file.expression_at(finding.cause), finding.evidence["cut"]
    if node is None:
        node = next((n for n in file.parents if isinstance(n, ast.expr) and span_of(n) == finding.cause.span), None)
    patches = list(_patches_over(finding))
    ways = _switched_on(finding) if kind == "switch" else _reconnected(file, node, kind, finding) if node else ()
    for title, changes, horizon in ways:
        overlapped = [edit for edit in patches if edits.apply(file.text, [edit, *changes]) is not None]
        effect = "the loss then uses the scores themselves, so its values change" if horizon == "start" else _FLOWS
        yield Candidate("reconnect", title, effect, [*changes, *overlapped], horizon)


def reparameterised(finding: Finding) -> Iterator[Candidate]:
    """`sample()` has no gradient. A draw whose `log_prob` is taken is meant to have none."""
    file = load(finding.cause.file)
    for node in file.parents if "log_prob" not in file.text else ():
        if isinstance(node, ast.Attribute) and node.attr == "sample" and last_name(node.value) != "random":
            changes = [edits.rename_attribute(file, node, "rsample")]
            yield Candidate("reconnect", f"draw with `rsample` on line {node.lineno}", _FLOWS, changes, "update")


def _patches_over(finding: Finding) -> Iterator[Edit]:
    """`loss.requires_grad = True` hid the fault, and is an error once the loss has a graph."""
    for file, backward in statements_on(stack_of(finding, "needed")):
        losses = {name for statement in feeding(file, backward) for name in binds(file, statement)}
        for statement in file.statements_in(file.scope_of(backward)):
            text = ast.unparse(statement)
            for name in losses if "loss" in text or statement in edits.block_of(file, backward) else ():
                if text in (f"{name}.requires_grad = True", f"{name} = Variable({name}, requires_grad=True)"):
                    yield edits.remove(file, statement)


def _reconnected(
    file: SourceFile, node: ast.expr, kind: str, finding: Finding
) -> Iterator[tuple[str, list[Edit], Horizon]]:
    line, name = f"line {node.lineno}", last_name(node)
    if kind == "checkpoint" and isinstance(node, ast.Call):
        yield (
            f"pass `use_reentrant=False` on {line}",
            [edits.set_keyword(file, node, "use_reentrant", "False")],
            "update",
        )
    elif kind == "grad" and isinstance(node, ast.Call):
        yield f"pass `create_graph=True` on {line}", [edits.set_keyword(file, node, "create_graph", "True")], "update"
    elif kind == "no_grad":
        outer = file.parents[node]
        block = file.parents.get(outer)
        if isinstance(outer, Function):
            yield f"remove `{brief(node)}` on {line}", [edits.remove_line_of(file, node)], "update"
        elif isinstance(block, ast.With) and len(block.items) == 1:
            yield f"compute the block on {line} with gradients", [edits.lift_body(file, block)], "update"
    elif kind == "constant":
        scope = file.scope_of(node)
        for argument in [a.arg for a in scope.args.args if a.arg != "self"][:2] if isinstance(scope, Function) else ():
            code = f"{argument}.sum() * 0.0"
            yield f"use `{code}` for the empty case on {line}", [edits.replace(file, node, code)], "fault"
    elif name == "sample":
        yield from ((repair.title, repair.edits, repair.horizon) for repair in reparameterised(finding))
    elif kind == "discrete":
        yield from _soft(file, node)
    elif name == "state_dict" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        outer = file.parents[node]
        method = {"values": "parameters", "items": "named_parameters"}.get(last_name(outer))
        owner = edits.text_of(file, node.func.value)
        whole, code = (
            (file.parents[outer], f"{owner}.{method}()") if method else (node, f"dict({owner}.named_parameters())")
        )
        yield f"read the parameters themselves on {line}", [edits.replace(file, whole, code)], "update"
    else:
        for changes in _as_tensors(file, node, finding):
            yield f"keep the graph of `{brief(node, 40)}` on {line}", changes, "update"


def _soft(file: SourceFile, node: ast.expr) -> Iterator[tuple[str, list[Edit], Horizon]]:
    """Only where the author evidently had probabilities or logits in hand."""
    whole: ast.AST = node
    while isinstance(outer := file.parents[whole], ast.Attribute) and outer.attr in ("float", "double", "to", "type"):
        whole = file.parents[outer]
    scores = None
    if isinstance(node, ast.Compare) and ast.unparse(node.comparators[0]) == "0.5":
        scores = node.left if isinstance(node.ops[0], ast.Gt | ast.GtE) else None
    elif last_name(node) == "argmax" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if "cross_entropy" in file.text or "CrossEntropy" in file.text:
            scores = node.args[0] if last_name(node.func.value) == "torch" and node.args else node.func.value
    if scores is not None:
        statement = file.statement_of(node)
        idle = getattr(statement, "value", None) is whole and binds(file, statement) == {ast.unparse(scores)}
        change = edits.remove(file, statement) if idle else edits.replace(file, whole, edits.atom(file, scores))
        yield f"give the loss `{brief(scores)}` itself on line {node.lineno}", [change], "start"


def _as_tensors(file: SourceFile, node: ast.expr, finding: Finding) -> Iterator[list[Edit]]:
    """Undo the cut, and turn what rebuilds a tensor from its values into torch's own operations."""
    statement = file.statement_of(node)
    later = [s for s in file.statements_in(file.scope_of(statement)) if s.lineno > statement.lineno]
    simple = [s for s in later if not hasattr(s, "body")]
    chain = following(file, statement, simple)
    returns = [s for s in simple if isinstance(s, ast.Return)]
    rebuilt = finding.label("rebuilt")
    chain += [s for s in simple if returns and s in feeding(file, returns[-1])]
    places = [(file, s) for s in (*chain, *returns)] + (list(statements_on((rebuilt.frame,))) if rebuilt else [])
    cut = _uncut(file, node)
    siblings = [n for s in (statement, *simple) for n in own_expressions(s) if isinstance(n, ast.Call)]
    siblings = [
        n for n in siblings if last_name(n) == "numpy" or (last_name(n), n.lineno) == (last_name(node), node.lineno)
    ]
    for cuts in dict.fromkeys((tuple(cut), tuple(edit for other in siblings for edit in _uncut(file, other)))):
        rebuilds = [edit for source, s in dict.fromkeys(places) for edit in _in_torch(source, s)]
        if rebuilds:
            yield [*cuts, *rebuilds]
        if cuts:
            yield list(cuts)


def _uncut(file: SourceFile, node: ast.expr) -> list[Edit]:
    """Drop a whole chain such as `.detach().cpu().numpy()`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "float" and node.args:
        return edits.unwrap(file, node, node.args[0])
    if last_name(node) not in (*DETACHING, "data"):
        return []
    inner = outer = node
    while last_name(inner) in (*DETACHING, "data", "cpu"):
        method = inner.func if isinstance(inner, ast.Call) else inner
        if not isinstance(method, ast.Attribute):
            break
        inner = method.value
    walker: ast.AST = node
    while isinstance(step := file.parents[walker], ast.Attribute) and step.attr in (*DETACHING, *_HARMLESS):
        walker = file.parents[step]
        if step.attr in DETACHING and isinstance(walker, ast.Call):
            outer = walker
    statement = file.statement_of(node)
    if getattr(statement, "value", None) is outer and binds(file, statement) == {ast.unparse(inner)}:
        return [edits.remove(file, statement)]
    return [edits.drop_tail(file, outer, inner)]


def _in_torch(file: SourceFile, statement: ast.stmt) -> Iterator[Edit]:
    torch = edits.torch_name(file, "stack")
    for call in (node for node in own_expressions(statement) if isinstance(node, ast.Call)):
        root, name = call.func, last_name(call)
        while isinstance(root, ast.Attribute):
            root = root.value
        if name in (*REBUILDING, "as_tensor", "array") and call.args and not is_literal(call.args[0]):
            yield from _stacked(file, call, call.args[0], *torch)
        elif isinstance(root, ast.Name) and root.id in _ARRAYS and root is not call.func:
            if not all(is_literal(argument) for argument in call.args):
                yield from (edits.replace(file, root, torch[0].rpartition(".")[0]), *torch[1])


def _stacked(file: SourceFile, call: ast.Call, values: ast.expr, stack: str, imports: list[Edit]) -> list[Edit]:
    is_list = isinstance(values, ast.List | ast.ListComp | ast.Tuple) or _is_a_list(file, values)
    if not is_list:
        return edits.unwrap(file, call, values)
    rows: list[ast.expr] = [row for row in getattr(values, "elts", ()) if isinstance(row, ast.List | ast.Tuple)]
    changes = [*edits.unwrap(file, call, values, f"{stack}(", ")"), *imports]
    entries = [entry for row in rows or [values] for entry in getattr(row, "elts", ())]
    like = next((edits.atom(file, entry) for entry in entries if isinstance(entry, ast.Name)), None)
    for entry in filter(is_literal, entries):
        changes += edits.surround(file, entry, f"{like}.new_tensor(", ")") if like else [edits.UNSUITABLE]
    return changes + [edit for row in rows for edit in edits.surround(file, row, f"{stack}(", ")")]


def _is_a_list(file: SourceFile, values: ast.expr) -> bool:
    name = ast.unparse(values)
    return any(
        ast.unparse(s).startswith((f"{name}.append(", f"{name} = [")) for s in file.statements if not hasattr(s, "body")
    )


def _switched_on(finding: Finding) -> Iterator[tuple[str, list[Edit], Horizon]]:
    """`torch.set_grad_enabled(False)` that a function never undoes."""
    for file, statement in statements_on((finding.cause,)):
        call, scope = getattr(statement, "value", None), file.scope_of(statement)
        off = isinstance(call, ast.Call) and last_name(call) == "set_grad_enabled"
        if off and isinstance(call, ast.Call) and (call.args or is_constant(keyword(call, "mode"), False)):
            name, imports = edits.torch_name(file, "no_grad")
            if isinstance(scope, Function):
                changes = [edits.remove(file, statement), edits.insert_before(file, scope, [f"@{name}()"], False)]
                yield f"switch gradients off only inside `{scope.name}`", [*changes, *imports], "fault"
            else:
                code = [f"{ast.unparse(call.func)}(True)"]
                last = edits.block_of(file, statement)[-1]
                yield (
                    f"switch gradients on again after line {last.end_lineno}",
                    [edits.insert_after(file, last, code)],
                    "fault",
                )
    for file, backward in mending.loop_around(stack_of(finding, "needed")):
        if "switched off" in finding.message:
            name, imports = edits.torch_name(file, "set_grad_enabled")
            change = edits.insert_before(file, backward.body[0], [f"{name}(True)"])
            yield "switch gradients on at the start of each step", [change, *imports], "fault"
