"""Two backward passes of one round that go through one forward pass."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.analysis import graphs
from gradwhy.analysis.crossing import Crossing, Kind
from gradwhy.analysis.parameters import names_of
from gradwhy.analysis.reuse import Reuse, first_to_change, occurrence_of, position_of, reuse_of
from gradwhy.analysis.run import Analyses
from gradwhy.analysis.wording.reruns import as_rerun, first_run
from gradwhy.analysis.wording.reuse import retain_note, with_the_passes
from gradwhy.model.events import Crash, Event, Graph, Pass
from gradwhy.model.evidence import Aftermath, Evidence, Figure, Occurrence, labelled
from gradwhy.model.facts import Node
from gradwhy.model.findings import Finding, Help
from gradwhy.model.inspections import Need
from gradwhy.model.places import Frame
from gradwhy.model.words import line_of, quoted
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.shared_graph import wording
from gradwhy.rules.shared_graph.distributed import ReadyTwice, describe_ready_twice, ready_twice
from gradwhy.source.stacks import call_at, divergence, outside_models, running_loops
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace


class TwoPasses(Evidence):
    reuse: Reuse  # of the newest tensor that both go through
    between: tuple[Frame, ...]  # the updates between them
    same_loss: bool
    in_one_loop: bool  # both are rounds of one call
    both_accumulate: bool
    first_run: str | None  # the cell that freed the graph, if the fault is to have run it again

    @property
    def retain_is_right(self) -> bool:
        return self.reuse.update is None and not self.same_loss and self.first_run is None

    @property
    def subject(self) -> str | None:
        return self.reuse.subject


class SharedGraph(Rule[TwoPasses | ReadyTwice]):
    name = wording.NAME
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten", "marked-twice"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("freed", "made", "frees it too early"),))

    def observe(self, event: Event, run: Analyses) -> Observed[TwoPasses | ReadyTwice]:
        if isinstance(event, Crash) and event.kind == "marked-twice" and event.graph is not None:
            yield from ready_twice(run.source, event.graph)
        for crossing in run.crossings_of(Kind.SHARED):
            yield _two_passes(crossing, run)

    def describe(self, evidence: TwoPasses | ReadyTwice, source: Workspace) -> Finding:
        if isinstance(evidence, ReadyTwice):
            return describe_ready_twice(evidence)
        reuse = evidence.reuse
        finding = Finding(self.name, "error", wording.message(reuse.variable), reuse.cause, reuse.variable)
        finding.labels = labelled(reuse.made, "made", "both passes need this")
        finding.labels += labelled(reuse.used, "used", "it enters the second loss here")
        note, finding.helps = _advice(evidence, source)
        finding.notes = [note]
        finding.evidence = {"retain_graph_is_right": evidence.retain_is_right, "updates_between": len(evidence.between)}
        if evidence.same_loss:
            finding.message = (
                f"{quoted(reuse.variable, 'the loss')} is backpropagated twice, and this call is the first"
            )
            finding.evidence["same_loss"] = True
        return as_rerun(with_the_passes(finding, reuse, one_step=True), evidence.first_run, reuse.made, reuse.needed)


def _two_passes(crossing: Crossing, run: Analyses) -> TwoPasses:
    graph, earlier, now = crossing.graph, crossing.spoiled.earlier, crossing.graph.backward
    assert earlier is not None
    shared, user = _shared_edge(crossing)
    leaves = graphs.leaves_below([shared])
    between = crossing.history.updates(after=max(crossing.old.tick, earlier.tick))
    update = first_to_change(between, leaves)
    same_loss = not between and _repeats_the_loss(earlier, graph)
    stack = shared.site.stack if shared.site else ()
    forward = outside_models(stack, divergence(stack, now.site.stack)) if stack else None
    reuse = replace(
        reuse_of(run.source, crossing),
        cause=earlier.site.frame,
        variable=next((holder.expression for holder in graph.holders if holder.node is shared), None),
        parameters=names_of(leaves).each,
        made=Occurrence.at(shared.site, shared.step, forward) if shared.site else None,
        used=Occurrence.at(user.site, now.step) if user and user.site and not same_loss else None,
        update=update and occurrence_of(update),
    )
    return TwoPasses(
        reuse,
        tuple(other.site.frame for other in between),
        same_loss,
        earlier.site is now.site and bool(running_loops(run.source, now.site.stack)),
        earlier.accumulates and now.accumulates,
        first_run(run.source, reuse.freed, reuse.needed),
        **position_of(crossing, run.crossings),
    )


def _shared_edge(crossing: Crossing) -> tuple[Node, Node | None]:
    """The newest tensor that both passes go through, for preference one with a name, and its user."""
    earlier = crossing.spoiled.earlier
    edges = [
        (child, node)
        for node in crossing.graph.nodes
        if node.entered_by is not earlier
        for child in node.inputs
        if child is not None and child.entered_by is earlier
    ]
    named = {holder.node for holder in crossing.graph.holders}
    return max(edges, key=lambda edge: (edge[0] in named, edge[0].sequence), default=(crossing.old, crossing.user))


def _repeats_the_loss(earlier: Pass, graph: Graph) -> bool:
    """Whether both passes have one loss, as when the program and its framework call `backward()`. That may scale it."""
    now, first = graph.backward, earlier.root_sequence
    scalings = [node for node in graph.nodes if node.sequence > first]
    only_scaled = all(node in graphs.terms(graph) and not graphs.adds_up(node) for node in scalings[:4])
    same = len(scalings) < 4 and only_scaled and any(node.sequence == first for node in graph.nodes)
    both_train = earlier.accumulates and now.accumulates and earlier.cleared_by in (None, now.cleared_by)
    return same and both_train and len(graph.roots) == 1 and graph.scalar and earlier.site is not now.site


def _advice(evidence: TwoPasses, source: Workspace) -> tuple[str, list[Help]]:
    """A note on what `retain_graph=True` would do, and the help."""
    reuse = evidence.reuse
    where = line_of(reuse.cause, reuse.cause)
    if evidence.same_loss:
        remove = Help("remove this call, and leave the backward pass to the later one")
        return "retain_graph=True is not the repair: every gradient would count twice", [remove]
    if reuse.update is not None:
        again = Help(
            "if both should, run the forward pass again after the update, or update after both backward passes"
        )
        return retain_note(reuse, ""), [wording.detach_in_one(reuse.variable), again]
    retain = Help(
        f"keep the graph on {where}" + ", in all but the last round of the loop" * evidence.in_one_loop,
        "" if evidence.in_one_loop else _retaining_call(source, reuse.cause),
        "both losses will then send their gradients through it",
    )
    if evidence.between:
        update = line_of(evidence.between[0], reuse.cause)
        note = (
            f"retain_graph=True would run, but may be needless: the update on {update}"
            " changes nothing that computed it, so the first loss does not seem to train that part"
        )
        effect = "only the second loss will then train what computed it"
        return note, [Help(f"use `{reuse.variable or 'tensor'}.detach()` in the first loss", effect=effect), retain]
    once = Help("or add the losses and call `backward()` once, for the same gradients in less time")
    note = f"retain_graph=True is right on {where}: no weights change between the two passes"
    return note, [retain, once] if evidence.both_accumulate else [retain]


def _retaining_call(source: Workspace, frame: Frame) -> str:
    """The backward call at a frame with `retain_graph=True` added, if it fits on a line."""
    call = call_at(source, frame)
    if call is None or call.lineno != call.end_lineno or last_name(call) not in ("backward", "grad"):
        return ""
    text = source.file(frame.file).line(call.lineno).encode()[call.col_offset : call.end_col_offset].decode()
    return "" if "retain_graph" in text else f"{text[:-1]}{'' if text.endswith('()') else ', '}retain_graph=True)"


RULE = SharedGraph
