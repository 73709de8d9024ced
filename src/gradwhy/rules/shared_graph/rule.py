"""Two backward passes of one round that go through one forward pass."""

from __future__ import annotations

from dataclasses import replace

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, Role, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import line_of, quoted
from gradwhy.queries import graphs
from gradwhy.queries.crossing import Crossing, Kind
from gradwhy.queries.parameters import names_of
from gradwhy.queries.reuse import Reuse, first_to_change, occurrence_of, position_of, reuse_of
from gradwhy.queries.roles import role_in_the_first, role_of, trained_by
from gradwhy.queries.run import Queries
from gradwhy.queries.terms import linear_part
from gradwhy.rules.base import Observed, Rule
from gradwhy.rules.shared_graph.distributed import ReadyTwice, describe_ready_twice, ready_twice
from gradwhy.source.stacks import divergence, outside_models
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event, Graph
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Pass
from gradwhy.trace.places import Frame
from gradwhy.trace.recording import Need
from gradwhy.wording.reruns import as_rerun, first_run
from gradwhy.wording.reuse import retain_note, with_the_passes


class TwoPasses(Evidence):
    reuse: Reuse  # of the newest tensor that both go through
    between: tuple[Frame, ...]  # the updates between them
    same_loss: bool
    role_in_the_first: Role  # the reuse has that in the second loss
    both_accumulate: bool
    first_run: str | None  # the cell that freed the graph, if the fault is to have run it again

    @property
    def retain_is_right(self) -> bool:
        return self.reuse.update is None and not self.same_loss and self.first_run is None

    @property
    def subject(self) -> str | None:
        return self.reuse.subject

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(self.reuse.needed.stack, may_be_constant=self.reuse.role.is_compared)


class SharedGraph(Rule[TwoPasses | ReadyTwice]):
    name = "shared-graph"
    needs = frozenset({Need.CROSSINGS})
    explains = frozenset({"freed", "overwritten", "marked-twice"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("freed", "made", "frees it too early"),))

    def observe(self, event: Event, run: Queries) -> Observed[TwoPasses | ReadyTwice]:
        if isinstance(event, Crash) and event.kind == "marked-twice" and event.graph is not None:
            yield from ready_twice(run.source, event.graph)
        for crossing in run.crossings_of(Kind.SHARED):
            yield _two_passes(crossing, run)

    def describe(self, evidence: TwoPasses | ReadyTwice, source: Workspace) -> Finding:
        if isinstance(evidence, ReadyTwice):
            return describe_ready_twice(self.name, evidence)
        reuse = evidence.reuse
        finding = Finding(self.name, "error", _message(reuse.variable), reuse.cause, reuse.variable)
        finding.labels = labelled(reuse.made, "made", "both passes need this")
        finding.labels += labelled(reuse.used, "used", "it enters the second loss here")
        finding.notes = [_on_retaining(evidence)]
        finding.evidence = {"retain_graph_is_right": evidence.retain_is_right, "updates_between": len(evidence.between)}
        if evidence.same_loss:
            finding.message = (
                f"{quoted(reuse.variable, 'the loss')} is backpropagated twice, and this call is the first"
            )
            finding.evidence["same_loss"] = True
        return as_rerun(with_the_passes(finding, reuse, one_step=True), evidence.first_run, reuse.made, reuse.needed)


def _two_passes(crossing: Crossing, run: Queries) -> TwoPasses:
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
        role=role_of([shared], graph.roots, trained_by(now, graph.leaves, crossing.history)),
    )
    return TwoPasses(
        reuse,
        tuple(other.site.frame for other in between),
        same_loss,
        role_in_the_first(shared, earlier, graph, crossing.history),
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
    only_scaled = all(node in linear_part(graph) and not graphs.adds_up(node) for node in scalings[:4])
    same = len(scalings) < 4 and only_scaled and any(node.sequence == first for node in graph.nodes)
    both_train = earlier.accumulates and now.accumulates and earlier.cleared_by in (None, now.cleared_by)
    return same and both_train and len(graph.roots) == 1 and graph.scalar and earlier.site is not now.site


def _on_retaining(evidence: TwoPasses) -> str:
    """What `retain_graph=True` would do."""
    reuse = evidence.reuse
    if evidence.same_loss:
        return "retain_graph=True is not the repair: every gradient would count twice"
    if reuse.update is not None:
        return retain_note(reuse, "")
    if reuse.role.is_advantage or evidence.role_in_the_first.is_advantage:
        return "retain_graph=True would let a policy's loss train what only weights its log-probabilities"
    if evidence.between:
        return (
            f"retain_graph=True may be needless: the update on {line_of(evidence.between[0], reuse.cause)}"
            " changes nothing that computed it, so the first loss does not seem to train that part"
        )
    return f"retain_graph=True fits on {line_of(reuse.cause, reuse.cause)}: no weights change between the two passes"


def _message(variable: str | None) -> str:
    return f"two backward passes go through {quoted(variable, 'one forward pass')}, and the first frees its graph"


RULE = SharedGraph
