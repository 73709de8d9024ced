"""Where the path from a loss to the weights is cut: severed-graph."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from gradwhy.model.facts import Crash, Cut, Graph, Leaf, Node
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.places import Site
from gradwhy.rules import phrases, shapes
from gradwhy.rules.flow import wording
from gradwhy.rules.phrases import in_step, quoted
from gradwhy.source.files import SourceFile, load, own_expressions, remembered, span_of
from gradwhy.source.slices import Suspect, suspects_behind
from gradwhy.source.stores import stores_at, stores_in
from gradwhy.source.syntax import brief, call_at, is_constant, last_name, switches_grad_off, targets_of

_PASSED_THROUGH = ("DivBackward", "NegBackward")
_ARITHMETIC = ("AddB", "SubB", "RsubB", "MulB", "DivB", "PowB", "MmB")


def cut_at(cuts: Iterable[Cut], file: SourceFile, node: ast.expr) -> Cut | None:
    """The recorded cut that this expression made."""
    span = span_of(node)
    ends = {span[2:], span_of(node.func)[2:]} if isinstance(node, ast.Call) else {span[2:]}
    for cut in cuts:
        frame = cut.site.frame
        if frame.file != file.path:
            continue
        if frame.span is not None:
            if frame.span[2:] in ends:
                return cut
        elif span.line <= frame.line <= span.end_line and _is_spelled(cut, node):
            return cut
    return None


def _is_spelled(cut: Cut, node: ast.expr) -> bool:
    """Without columns, only the name tells which expression of a line made a cut."""
    if cut.operation.startswith("__"):
        return isinstance(node, ast.Compare) != (cut.operation == "__float__")
    return cut.operation == last_name(node) or (cut.site.library is not None and last_name(node) == "state_dict")


def _observer(cuts: list[Cut]) -> Callable[[SourceFile, ast.expr], bool]:
    return lambda file, node: cut_at(cuts, file, node) is not None


def loss_of(site: Site) -> ast.expr | None:
    """The expression that a backward call differentiates."""
    call = call_at(site.frame, "backward", "grad")
    if call is None:
        return None
    given = [*call.args, *(item.value for item in call.keywords if item.arg in ("tensors", "outputs", "loss"))]
    if isinstance(call.func, ast.Attribute) and call.func.attr == "backward" and not given:
        return call.func.value
    if isinstance(call.func, ast.Attribute) and call.func.attr == "backward" and "loss" in last_name(call.func.value):
        return call.func.value
    return given[0] if given and last_name(call) in ("backward", "grad", "manual_backward") else None


def suspects_of(site: Site, cuts: list[Cut]) -> list[Suspect]:
    loss = loss_of(site) if site.stack else None
    return suspects_behind(site.stack, loss, _observer(cuts)) if loss else []


def likeliest(suspects: list[Suspect], tapped: bool) -> Suspect | None:
    """The nearest cut that was seen to lose a graph, or that no tap can see and has none such behind it."""
    explained = set()
    for suspect in suspects:
        outer = suspect.behind if suspect.observed or suspect.kind in ("no_grad", "checkpoint") else None
        while outer is not None:
            explained.add(outer.node)
            outer = outer.behind
    possible = [s for s in suspects if s.observed or (s.node not in explained and _can_hide(s, tapped))]
    doubt = {"constant": 6, "rebuild": 4, "discrete": 2, "no_grad": 2}
    return min(possible, key=lambda s: s.distance + (0 if s.observed else doubt.get(s.kind, 0)), default=None)


def _can_hide(suspect: Suspect, tapped: bool) -> bool:
    """In an inspected step tensor methods are tapped, so one that was not seen to cut a graph did not."""
    node = suspect.node
    if not tapped and last_name(node) not in ("detach", "data"):
        return True
    if suspect.kind in ("detach", "grad") or isinstance(node, ast.Compare):
        return False
    if suspect.kind == "discrete" and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return last_name(node.func.value) == "torch" or node.func.attr in ("max", "min", "topk", "sort", "sample")
    return True


def describe(rule: str, subject: str, suspect: Suspect, cuts: list[Cut]) -> Finding:
    """A finding that blames a cut. `subject` is what loses its path."""
    statement = suspect.file.statement_of(suspect.node)
    targets = targets_of(statement)
    variable = ast.unparse(targets[0]) if len(targets) == 1 else None
    what = f"`{brief(suspect.node, 48)}`"
    message = (
        f"{what} gives {subject} no path to the weights"
        if suspect.kind == "constant"
        else f"{what} cuts {subject} off from the weights"
    )
    finding = Finding(rule, "error", message, suspect.frame, variable)
    finding.labels = [Label("cut", suspect.frame, wording.CUT_LABELS[suspect.kind])]
    finding.helps = [wording.reconnect(suspect.kind, suspect.node)]
    finding.evidence = {"cut": suspect.kind, "observed": suspect.observed}
    cut = cut_at(cuts, suspect.file, suspect.node)
    if cut and cut.leaves:
        finding.evidence["parameters"] = phrases.leaf_names(leaf for leaf in cut.leaves if leaf.name)
    if suspect.behind is not None and suspect.behind.frame.line != suspect.frame.line:
        finding.labels.append(Label("rebuilt", suspect.behind.frame, "a new tensor, with no history, is made here"))
    if not suspect.observed:
        finding.notes.append(
            "this line was found by following the loss back through the source; the cut itself was not observed"
        )
    return finding


def severed_loss(site: Site, step: int | None, cuts: list[Cut], outcome: str, tapped: bool = True) -> Finding | None:
    suspect = likeliest(suspects_of(site, cuts), tapped)
    if suspect is None:
        return None
    loss = loss_of(site)
    name = quoted(ast.unparse(loss) if isinstance(loss, ast.Name | ast.Attribute) else None, "the loss")
    finding = describe("severed-graph", name, suspect, cuts)
    finding.labels.append(phrases.label("needed", site, outcome + in_step(step), step))
    return finding


def no_graph(crash: Crash) -> Finding | None:
    """The loss does not require a gradient, or does not depend on an input of `grad()`."""
    cuts = [cut for cut in crash.history.cuts if cut.times or cut.leaves]
    finding: Finding | None
    if crash.kind == "unused-input":
        seen = [s for s in suspects_of(crash.site, cuts) if s.observed or s.kind == "no_grad"]
        if not seen:
            return None
        finding = describe("severed-graph", "the output", seen[0], cuts)
        finding.message = finding.message.replace("the weights", "an input of `grad()`")
        finding.labels.append(phrases.label("needed", crash.site, "found no path to that input", crash.step))
        return finding
    finding = _switched_off(crash) or severed_loss(
        crash.site, crash.step, cuts, "found no graph to go through", crash.tapped
    )
    if finding is not None:
        finding.notes.append("setting `requires_grad=True` on the loss would end the error, but nothing would learn")
    return finding


def _switched_off(crash: Crash) -> Finding | None:
    """Nothing can have a graph: every parameter is frozen, or grad mode was left off."""
    places = []
    for file in remembered():
        for statement in file.statements:
            call = statement.value if isinstance(statement, ast.Expr) else None
            if crash.all_frozen and _freezes(file, statement):
                places.append((file.frame_of(statement), "every parameter that the optimizer holds is frozen"))
            elif not crash.grad_enabled and call is not None and switches_grad_off(call):
                places.append((file.frame_of(statement), "gradients are still switched off"))
    if not places:
        return None
    frame, reason = places[0]
    finding = Finding(
        "severed-graph", "error", f"the loss has no graph, because {reason}", frame, evidence={"cut": "switch"}
    )
    finding.labels = [Label("cut", place, "switches gradients off") for place, _ in places[:3]]
    finding.labels.append(
        phrases.label("needed", crash.site, f"found no graph to go through{in_step(crash.step)}", crash.step)
    )
    finding.helps = [Help("switch them on again, for whatever should learn, before the forward pass")]
    return finding


def _freezes(file: SourceFile, statement: ast.stmt) -> bool:
    if any(
        last_name(s.target) == "requires_grad" and not is_constant(s.value, True) for s in stores_in(file, statement)
    ):
        return True
    calls = (node for node in own_expressions(statement) if isinstance(node, ast.Call))
    return any(
        last_name(call) == "requires_grad_" and call.args and not is_constant(call.args[0], True) for call in calls
    )


def constant_terms(graph: Graph) -> list[tuple[Node, int]]:
    """The sums that make up the loss and have an operand that leads to no parameter, with that operand's place."""
    found, pending = [], list(graph.roots) if graph.scalar else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        if shapes.is_sum(node) and len(node.inputs) == 2 and node.site and node.site.stack and not node.site.library:
            found += [(node, at) for at, child in enumerate(node.inputs) if _is_constant(child)]
        if shapes.is_sum(node) or node.kind.startswith(_PASSED_THROUGH):
            pending += [child for child in node.inputs if child is not None and child not in seen]
            seen.update(pending)
    return found


def _is_constant(node: Node | None) -> bool:
    """No graph, or only that of a number which was given `requires_grad=True` again."""
    for _ in range(3):
        children = [child for child in node.inputs if child] if node else []
        node = children[0] if len(children) == 1 else node
    leaf = node.leaf if node else None
    return node is None or (
        leaf is not None and not leaf.is_parameter and not leaf.optimizers and leaf.shape in ((), (1,))
    )


def severed_term(graph: Graph, trained: set[Leaf], cuts: list[Cut]) -> Finding | None:
    """A term that depends on trained weights, and is added to the loss without its graph."""
    cuts = [cut for cut in cuts if not cut.spent and not trained.isdisjoint(cut.leaves)]
    if not cuts:
        return None
    live_sites = {node.site for node in shapes.terms(graph)}
    found = []
    for node, position in constant_terms(graph):
        assert node.site is not None
        operand = _constant_operand(node, position)
        suspects = suspects_behind(node.site.stack, operand, _observer(cuts)) if operand else []
        suspect = next((suspect for suspect in suspects if suspect.observed), None)
        cut = suspect and cut_at(cuts, suspect.file, suspect.node)
        if suspect and cut and operand:
            if cut.made_at is not None and cut.made_at in live_sites:
                return None  # `x - x.detach()` sets a value and keeps a gradient, on purpose
            found.append((node.site, operand, suspect))
    if not found:
        return None
    site, operand, suspect = found[0]
    finding = describe("severed-graph", f"the term `{brief(operand, 40)}`", suspect, cuts)
    finding.labels.append(
        phrases.label("used", site, "added to the loss as a constant", frame=load(site.frame.file).frame_of(operand))
    )
    finding.labels.append(phrases.event_label("needed", graph.backward, "gets no gradient from that term"))
    finding.notes.append("the term changes the value of the loss, but not what is learnt")
    return finding


def _constant_operand(node: Node, position: int) -> ast.expr | None:
    assert node.site is not None
    frame = node.site.frame
    file = load(frame.file)
    statement = file.statement_at(frame)
    sums = [n for n in file.expressions_at(frame) if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Add | ast.Sub)]
    if isinstance(statement, ast.AugAssign) and (not sums or file.expression_at(frame) is None):
        left: ast.expr = statement.target
        right = statement.value
    elif len(sums) == 1:
        left, right = sums[0].left, sums[0].right
    else:
        return None
    if position == 0:
        return None if _is_total(left, frame.file, statement) else left
    # For `number + tensor`, Python swaps the operands, so the missing second input may be the left one.
    live = node.inputs[0]
    if live is None or live.site is None:
        return None
    if _made_by(right, live, file):
        return None if _is_total(left, frame.file, statement) or _made_by(left, live, file) else left
    return right if _made_by(left, live, file) else None


def _is_total(operand: ast.expr, path: str, statement: ast.stmt | None) -> bool:
    """A running total starts as a constant, and the source cannot tell its first round from the others."""
    return statement is not None and any(
        ast.unparse(target) == ast.unparse(operand) for target in targets_of(statement)
    )


def _made_by(operand: ast.expr, node: Node, file: SourceFile) -> bool:
    span = span_of(operand)
    for frame in node.site.stack if node.site else ():
        if isinstance(operand, ast.Name | ast.Attribute):
            if any(last_name(store.variable) == last_name(operand) for store in stores_at(frame)):
                return True
        elif frame.file == file.path and frame.span:
            if frame.span[2:] == span[2:]:
                return True
        elif frame[:2] == (file.path, span.line):  # without columns, the operation tells a line's operands apart
            return isinstance(operand, ast.BinOp) == node.kind.startswith(_ARITHMETIC)
    return False
