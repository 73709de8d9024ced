"""A term that depends on trained weights, and is added to the loss without its graph."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradwhy.analysis import graphs
from gradwhy.analysis.cuts import BlamedCut, blame, cut_at, suspects_behind
from gradwhy.analysis.reuse import occurrence_of
from gradwhy.model.events import Graph
from gradwhy.model.evidence import Evidence, Occurrence, Remit
from gradwhy.model.facts import Cut, Leaf, Node
from gradwhy.operations import Trait, having, nodes_of
from gradwhy.source.files import SourceFile, span_of
from gradwhy.source.resolver import origin_at, stores_at
from gradwhy.source.stacks import meeting
from gradwhy.source.syntax import brief, last_name, targets_of
from gradwhy.source.workspace import Workspace

_PASSED_THROUGH = nodes_of(("div", "neg"))
_OPERATORS = nodes_of(having(Trait.OPERATOR))


class SeveredTerm(Evidence):
    cut: BlamedCut
    term: str
    used: Occurrence
    needed: Occurrence

    @property
    def remit(self) -> Remit:
        return self.cut.remit


def constant_terms(graph: Graph) -> list[tuple[Node, int]]:
    """The sums that make up the loss and have an operand that leads to no parameter, with that operand's place."""
    found, pending = [], list(graph.roots) if graph.scalar else []
    seen = set(pending)
    while pending:
        node = pending.pop()
        if graphs.is_sum(node) and len(node.inputs) == 2 and node.site and node.site.stack and not node.site.library:
            found += [(node, at) for at, child in enumerate(node.inputs) if _is_constant(child)]
        if graphs.is_sum(node) or node.kind.startswith(_PASSED_THROUGH):
            pending += [child for child in node.inputs if child is not None and child not in seen]
            seen.update(pending)
    return found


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
    for node, position in constant_terms(graph) if cuts else ():
        assert node.site is not None
        file = source.file(node.site.frame.file)
        operand = _constant_operand(file, node, position)
        suspects = suspects_behind(origin_at(source, node.site.stack, operand), cuts) if operand else []
        suspect = min((one for one in suspects if one.observed), key=lambda one: one.only_decides, default=None)
        cut = suspect and cut_at(cuts, suspect.file, suspect.node)
        if suspect and cut and operand and not _ends_the_step(source, cut, graph):
            if cut.made_at is not None and cut.made_at in live_sites:
                return []  # `x - x.detach()` sets a value and keeps a gradient, on purpose
            used = Occurrence.at(node.site, frame=file.frame_of(operand))
            blamed = blame(suspect, seen, suspects)
            found.append(SeveredTerm(blamed, brief(operand, 40), used, occurrence_of(graph.backward)))
    return found[:1]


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
