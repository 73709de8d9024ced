"""A term that depends on trained weights, and is added to the loss without its graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.operations import Trait, having, nodes_of
from gradwhy.queries import graphs
from gradwhy.queries.cuts import BlamedCut, Suspect, blame, cut_at, suspect_at, suspects_behind
from gradwhy.queries.reuse import occurrence_of
from gradwhy.rules.severed_graph.items import constant_items, made_a_node
from gradwhy.source.files import SourceFile, span_of
from gradwhy.source.resolver import Origin, origin_at, origins_behind, stores_at
from gradwhy.source.stacks import meeting
from gradwhy.source.syntax import brief, last_name, targets_of
from gradwhy.source.torch_syntax import drops_graph, no_grad_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.facts import Cut, Leaf, Node
from gradwhy.trace.places import Frame, Site

_PASSED_THROUGH = nodes_of(("div", "neg"))
_STACK, _PRODUCT, _REDUCTIONS = nodes_of(["stack"]), nodes_of(["mul"]), nodes_of(having(Trait.REDUCES))
_MOST_EXPRESSIONS = 200
_OPERATORS = nodes_of(having(Trait.OPERATOR))


class SeveredTerm(Evidence):
    cut: BlamedCut
    term: str
    used: Occurrence
    needed: Occurrence
    entry: Frame | None = None  # the first expression under a `no_grad` that is computed from trained weights

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.cut.allowed_changes


def constant_terms(graph: Graph) -> list[tuple[Node, int]]:
    """The sums that make up the loss and have an operand that leads to no parameter, with that operand's place."""
    found, pending = [], list(graph.roots) if graph.scalar else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        if graphs.is_sum(node) and len(node.inputs) == 2 and node.site and node.site.stack and not node.site.library:
            found += [(node, at) for at, child in enumerate(node.inputs) if _is_constant(child)]
        elif node.kind.startswith(_STACK) and node.site and node.site.stack and not node.site.library:
            found += [(node, at) for at, child in enumerate(node.inputs) if child is None][:1]
        if graphs.is_sum(node) or node.kind.startswith(_PASSED_THROUGH) or _only_hands_on(node):
            pending += [child for child in node.inputs if child is not None and child not in seen]
            seen.update(pending)
    return found


def _only_hands_on(node: Node) -> bool:
    """Whether a node adds up a stack of terms, or is a library's scaling of the loss, as `GradScaler` makes one."""
    operands = [child for child in node.inputs if child]
    if len(operands) == 1 and node.kind.startswith(_REDUCTIONS):
        return operands[0].kind.startswith(_STACK)
    return len(operands) == 1 and node.kind.startswith(_PRODUCT) and node.site is not None and bool(node.site.library)


def _is_constant(node: Node | None) -> bool:
    """Whether an operand has no graph, or only that of a number which was given `requires_grad=True` again."""
    for _ in range(3):
        children = [child for child in node.inputs if child] if node else []
        node = children[0] if len(children) == 1 else node
    leaf = node.leaf if node else None
    return node is None or (
        leaf is not None and not leaf.is_parameter and not leaf.optimizers and leaf.shape in ((), (1,))
    )


def severed_term(source: Workspace, graph: Graph, trained: set[Leaf], seen: Sequence[Cut]) -> list[SeveredTerm]:
    """The first constant term that was seen to be cut off from trained weights, unless one of them is meant."""
    cuts = [cut for cut in seen if not cut.spent and not trained.isdisjoint(cut.leaves)]
    live_sites = {node.site for node in graphs.terms(graph)}
    found = []
    for site, operand in _constant_operands(source, graph):
        suspects = suspects_behind(operand, cuts)
        suspect = min((one for one in suspects if one.observed), key=lambda one: one.only_decides, default=None)
        cut = suspect and cut_at(cuts, suspect.file, suspect.node)
        if suspect and cut and not _ends_the_step(source, cut, graph):
            lost, entry = [cut.made_at] if cut.made_at else [], None
        elif any(one.kind == "no_grad" for one in suspects) and (off := _without_grad(operand, graph, trained)):
            suspect, lost, entry = off
        else:
            continue
        if _is_a_shift(operand, suspect, graph):
            continue
        if not live_sites.isdisjoint(lost):
            return []  # `x - x.detach()` sets a value and keeps a gradient, on purpose
        used = Occurrence.at(site, frame=operand.file.frame_of(operand.node))
        blamed = blame(_starving(operand, seen) or suspect, seen, suspects)
        found.append(SeveredTerm(blamed, brief(operand.node, 40), used, occurrence_of(graph.backward), entry))
    return found[:1]


def _starving(operand: Origin, seen: Sequence[Cut]) -> Suspect | None:
    """A cut of the term from weights that get no other gradient. Its cut from trained ones may then be meant."""

    def starves(leaf: Leaf) -> bool:
        return leaf.idle_updates > 0 and not (leaf.got_gradient or leaf.changed or leaf.last_write)

    cuts = [cut for cut in seen if not cut.spent and cut.leaves and all(map(starves, cut.leaves))]
    return next((one for one in suspects_behind(operand, cuts) if one.observed and not one.only_decides), None)


def _constant_operands(source: Workspace, graph: Graph) -> Iterator[tuple[Site, Origin]]:
    by_site: dict[Site, list[Node]] = {}
    for node, position in constant_terms(graph):
        assert node.site is not None
        by_site.setdefault(node.site, []).append(node)
        if graphs.is_sum(node) and (operand := _constant_operand(source.file(node.site.frame.file), node, position)):
            yield node.site, origin_at(source, node.site.stack, operand)
    for site, sums in by_site.items():
        yield from ((site, item) for item in constant_items(source, graph, site, sums))


def _without_grad(operand: Origin, graph: Graph, trained: set[Leaf]) -> tuple[Suspect, list[Site], Frame] | None:
    """The `no_grad` under which a term is computed from a result of this graph; that result's site; and its use."""
    newest = {node.site: node for node in reversed(graph.nodes) if node.site}

    # Without columns, the sum's own node would count for every part of its line.
    unknown = set() if graph.backward.site.frame.span else set(ast.walk(operand.node))

    def made_by(value: Origin) -> Node | None:
        is_computed = isinstance(value.node, ast.Call | ast.BinOp) and value.node in value.file.parents
        own = [
            node
            for site, node in newest.items()
            if is_computed and value.node not in unknown and made_a_node(value, {site})
        ]
        return max(own, key=lambda node: node.sequence, default=None)

    def goes_on(value: Origin) -> bool:
        return not drops_graph(value.node) and (bool(no_grad_around(value.file, value.node)) or not made_by(value))

    found = []
    for inside in origins_behind([operand], _MOST_EXPRESSIONS, goes_on):
        off = suspect_at(inside, ())
        if off is not None and off.kind == "no_grad":
            outside = (v for v in origins_behind([inside], _MOST_EXPRESSIONS, goes_on) if not goes_on(v))
            for node in filter(None, map(made_by, outside)):
                if node.site is not None and not trained.isdisjoint(graphs.leaves_below([node])):
                    found.append((off, [node.site], inside.file.frame_of(inside.node)))
    return min((one for one in found if one[0].node is found[0][0].node), key=lambda one: one[2].line, default=None)


def _is_a_shift(operand: Origin, suspect: Suspect, graph: Graph) -> bool:
    """Whether a constant is taken off elsewhere in the loss and put back here, or is a baseline under `no_grad`."""
    file, node = operand.file, operand.node
    user = file.parents.get(node)
    if not isinstance(node, ast.Name) or not isinstance(user, ast.BinOp):
        return False
    if suspect.kind == "no_grad" and isinstance(user.op, ast.Sub) and user.right is node:
        return True
    differences = (one for one in ast.walk(file.scope_of(node)) if isinstance(one, ast.BinOp) and one is not user)
    sites = {other.site for other in graph.nodes if other.site}
    taken_off = (one for one in differences if isinstance(one.op, ast.Sub) and ast.unparse(one.right) == node.id)
    return any(made_a_node(operand.back(one), sites) for one in taken_off)


def _ends_the_step(source: Workspace, cut: Cut, graph: Graph) -> bool:
    """Whether a cut follows the backward call. It truncates a state, and the first term of that state is a constant."""
    pair = meeting(source, graph.backward.site.stack, cut.site.stack)
    return pair is not None and pair[2].lineno > pair[1].lineno


def _constant_operand(file: SourceFile, node: Node, position: int) -> ast.expr | None:
    assert node.site is not None
    frame = node.site.frame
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
        return None if _is_total(left, statement) else left
    # For `number + tensor`, Python swaps the operands, so the missing second input may be the left one.
    live = node.inputs[0]
    if live is None or live.site is None:
        return None
    if _made_by(right, live, file):
        return None if _is_total(left, statement) or _made_by(left, live, file) else left
    return right if _made_by(left, live, file) else None


def _is_total(operand: ast.expr, statement: ast.stmt | None) -> bool:
    """Whether an operand is the running total itself. It starts as a constant, which is no fault."""
    return statement is not None and any(
        ast.unparse(target) == ast.unparse(operand) for target in targets_of(statement)
    )


def _made_by(operand: ast.expr, node: Node, file: SourceFile) -> bool:
    span = span_of(operand)
    for frame in node.site.stack if node.site else ():
        if isinstance(operand, ast.Name | ast.Attribute):
            if any(last_name(store.variable) == last_name(operand) for store in stores_at(file.workspace, frame)):
                return True
        elif frame.file == file.path and frame.span:
            if frame.span[2:] == span[2:]:
                return True
        elif frame[:2] == (file.path, span.line):  # without columns, the operation tells a line's operands apart
            return isinstance(operand, ast.BinOp) == node.kind.startswith(_OPERATORS)
    return False
