"""`DistributedDataParallel` allows one gradient for each parameter after each forward pass, and raises at a second."""

from __future__ import annotations

from collections.abc import Iterator

from gradwhy.model.evidence import Evidence, Occurrence
from gradwhy.model.findings import Finding, Help
from gradwhy.queries.reuse import occurrence_of
from gradwhy.source.resolver import library_name
from gradwhy.source.stacks import call_at
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Graph


class ReadyTwice(Evidence):
    first: Occurrence  # what gave the first gradient
    by_checkpoint: bool
    second: Occurrence


def ready_twice(source: Workspace, graph: Graph) -> Iterator[ReadyTwice]:
    now = graph.backward
    reentrant = next((n.site for n in graph.nodes if n.kind.startswith("CheckpointFunction") and n.site), None)
    earlier = next((node.entered_by for node in graph.nodes if node.entered_by not in (None, now)), None)
    if reentrant and reentrant.stack:
        calls = ((frame, call_at(source, frame, "checkpoint")) for frame in reversed(reentrant.stack))
        frame = next(
            (
                frame
                for frame, call in calls
                if call and (library_name(source.file(frame.file), call) or "").startswith("torch.utils.checkpoint")
            ),
            reentrant.frame,
        )
        yield ReadyTwice(Occurrence(frame), True, occurrence_of(now))
    elif earlier is not None:
        yield ReadyTwice(occurrence_of(earlier), False, occurrence_of(now))


def describe_ready_twice(rule: str, evidence: ReadyTwice) -> Finding:
    message = "a parameter gets two gradients from one forward pass, and DistributedDataParallel allows one"
    finding = Finding(rule, "error", message, evidence.first.frame)
    if evidence.by_checkpoint:
        finding.labels = [
            evidence.first.label("made", "runs a backward pass of its own, over weights that are used again")
        ]
        finding.helps = [Help("pass `use_reentrant=False`")]
    else:
        finding.labels = [evidence.first.label("entered", "gave the first gradient")]
        finding.helps = [Help("add the losses and call `backward()` once")]
    finding.labels.append(evidence.second.label("needed", "marked it ready a second time"))
    finding.notes = ["retain_graph=True does not help: the graph is intact"]
    finding.evidence = {"distributed": True, "retain_graph_is_right": False}
    return finding
