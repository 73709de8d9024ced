"""A term that depends on trained weights, and is added to the loss without its graph."""

from __future__ import annotations

from collections.abc import Iterator

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.queries import calls, spelling, terms
from gradwhy.queries.constants import Constant, constants_of, making_of
from gradwhy.queries.cuts import BlamedCut, Cut, Cuts
from gradwhy.queries.reuse import occurrence_of
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame


class SeveredTerm(Evidence):
    cut: BlamedCut
    term: str | None
    used: Occurrence
    needed: Occurrence
    entry: Frame | None = None  # the first expression under a `no_grad` that is computed from trained weights

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.cut.allowed_changes


def severed_terms(source: Workspace, graph: Graph, trained: set[Leaf]) -> Iterator[SeveredTerm]:
    """The constant terms that were seen to be cut off from trained weights; none if one of them is meant."""
    assert graph.trace is not None
    cuts, sums = Cuts(source, graph.trace), terms.sums_of_numbers(graph)
    own = dict.fromkeys(node.call for node in sums if node.call and node.call.site.stack and not node.call.site.library)
    constants = [constant for call in own for constant in constants_of(call, cuts) if constant.cuts]
    if not constants:
        return
    summands = {node.call for node in terms.linear_part(graph)}
    if any(one.call in summands for constant in constants for cut in constant.cuts for one in cut.value.inputs):
        return  # `x - x.detach()` sets a value and keeps a gradient, on purpose
    # A target, or a shift that is taken off inside another term and put back here:
    inner = (node.call for node in graph.nodes if node.call and node.call not in summands)
    operands = [value for call in inner for value in call.inputs if not value.is_attached]
    in_use = set(calls.behind(operands, lambda value: not calls.is_cut(value)))
    for constant in constants:
        lost = [cut for cut in constant.cuts if cut.value not in in_use and _is_lost(cut, constant, cuts, trained)]
        if lost := [cut for cut in lost if not _is_a_librarys_part(cut, graph)]:
            yield _evidence(constant, lost, cuts, graph)


def _is_lost(cut: Cut, constant: Constant, cuts: Cuts, trained: set[Leaf]) -> bool:
    if not cuts.is_new(cut) or trained.isdisjoint(cuts.leaves_of(cut)):
        return False
    if cut.kind != "no_grad":
        return True
    is_a_baseline = constant.sum.name.startswith("sub") and constant.position == 1
    return not is_a_baseline and any(value.has_graph for value in cut.value.inputs)


def _is_a_librarys_part(cut: Cut, graph: Graph) -> bool:
    """A call of a library that also gives the loss a graph may hand the gradient on by another way."""
    site = cut.call.site
    return "framework" in site.via and any(node.site and node.site.stack == site.stack for node in graph.nodes)


def _starves(leaf: Leaf) -> bool:
    return leaf.idle_updates > 0 and not (leaf.got_gradient or leaf.changed or leaf.last_write)


def _evidence(constant: Constant, lost: list[Cut], cuts: Cuts, graph: Graph) -> SeveredTerm:
    # Where one cut keeps weights from their only gradient, those from trained weights may be meant.
    starving = (one for one in constant.cuts if not one.only_decides and all(map(_starves, cuts.leaves_of(one))))
    sure, source = next(starving, None), cuts.source
    cut = sure or lost[0]
    first = min((one.call for one in lost if one.call.switch is cut.call.switch), key=lambda c: c.number, default=None)
    entry = None
    if cut.kind == "no_grad" and first is not None:
        depth = len(first.switch.stack) if first.switch else len(first.site.stack)
        entry = first.site.stack[depth - 1] if depth < len(first.site.stack) else spelling.frame_of(source, first)
    file = source.file(constant.sum.site.frame.file)
    frame = file.frame_of(constant.operand) if constant.operand else making_of(constant, cuts)
    node = constant.operand or source.file(frame.file).expression_at(frame)
    used = Occurrence.at(constant.sum.site, frame=frame)
    term = brief(node, 40) if node else None
    return SeveredTerm(cuts.blame(cut, () if sure else constant.cuts), term, used, occurrence_of(graph.backward), entry)
