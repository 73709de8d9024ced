"""Explain an autograd error: every cause in the failing graph, or what is known if none is found."""

from __future__ import annotations

from gradwhy.model.facts import Crash, Graph, History, Node, Pass
from gradwhy.model.findings import UNEXPLAINED, Finding, Help
from gradwhy.rules import phrases
from gradwhy.rules.flow import distributed, severed
from gradwhy.rules.overwrite import runtime as overwrite
from gradwhy.rules.reuse import runtime as reuse
from gradwhy.rules.reuse.tracing import Spoiled, crossings, earlier_pass

_WHAT_FAILED = {
    "freed": "this backward pass reached a graph that had been freed",
    "overwritten": "this backward pass needed a tensor that had been changed in place",
    "no-graph": "this backward pass was given a tensor that has no graph",
    "unused-input": "an input of this `grad()` call has no path to its output",
    "unreduced": "DistributedDataParallel did not get a gradient for every parameter",
    "marked-twice": "DistributedDataParallel got two gradients for one parameter",
}


def explain(crash: Crash) -> list[Finding]:
    if crash.kind == "illegal-write":
        return [overwrite.illegal_write(crash)]
    if crash.kind in ("unreduced", "marked-twice"):
        tell = distributed.unreduced if crash.kind == "unreduced" else distributed.marked_twice
        return [tell(crash) or unexplained(crash)]
    if crash.kind in ("no-graph", "unused-input"):
        finding = severed.no_graph(crash)
        return [finding or unexplained(crash)]
    found = _spoiled_graph(crash, crash.graph) if crash.graph else []
    if not any(finding.severity == "error" for finding in found):
        found.insert(0, unexplained(crash))
    return found


def _spoiled_graph(crash: Crash, graph: Graph) -> list[Finding]:
    history = crash.history
    freed = _freed_earlier(graph, history)
    updated = updated_since(graph, history)
    by_kind = {
        "freed": reuse_findings(graph, history, freed),
        "overwritten": reuse_findings(graph, history, updated) + _writes(crash, graph, updated),
    }
    found = by_kind.pop(crash.kind)
    # The others would raise next, but have not yet.
    for finding in by_kind.popitem()[1]:
        finding.severity = "warning"
        finding.notes.append("this did not cause the present error; the same backward pass would have met it next")
        found.append(finding)
    return list({finding.key: finding for finding in reversed(found)}.values())[::-1]


def _unobserved(graph: Graph, history: History) -> list[Pass]:
    now = graph.backward
    return [other for other in history.passes() if other is not now and not other.inspected]


def _freed_earlier(graph: Graph, history: History) -> dict[Node, Spoiled]:
    """A failing pass frees nodes too, so `freed` alone is not enough."""
    now, unobserved = graph.backward, _unobserved(graph, history)
    candidates = [node for node in graph.nodes if node.freed or (node.saves and _is_opaque(node))]
    by_tick: dict[int, list[Pass]] = {}
    found = {}
    for node in candidates:
        if node.tick not in by_tick:
            by_tick[node.tick] = [other for other in unobserved if other.tick > node.tick]
        spoiled = earlier_pass(node, now, by_tick[node.tick], freeing=True)
        # The pass runs its newest nodes first, so it cannot itself have freed the oldest.
        if spoiled and spoiled.earlier:
            if spoiled.earlier.inspected or node.step != now.step or node is candidates[-1]:
                found[node] = spoiled
    return found


def _is_opaque(node: Node) -> bool:
    return node.entered_by is not None or node.kind == "CopySlices"


def updated_since(graph: Graph, history: History) -> dict[Node, Spoiled]:
    """The nodes whose saved weights an update has changed."""
    unobserved = _unobserved(graph, history)
    found = {}
    for node in graph.nodes:
        for item in node.overwritten:
            if update := overwrite.update_behind(item, node.tick, history):
                entered = earlier_pass(node, graph.backward, unobserved, freeing=False) or Spoiled()
                found[node] = Spoiled(entered.earlier, update, entered.certain)
    return found


def reuse_findings(graph: Graph, history: History, culprits: dict[Node, Spoiled]) -> list[Finding]:
    found = crossings(graph, history, culprits) if culprits else []
    early = [overwrite.early_update(crossing, graph) for crossing in found if crossing.rule == "step-before-backward"]
    return reuse.findings_of([c for c in found if c.rule != "step-before-backward"], graph, history) + early


def _writes(crash: Crash, graph: Graph, updated: dict[Node, Spoiled]) -> list[Finding]:
    pairs = [
        (node, item) for node in graph.nodes if node not in updated for item in node.overwritten if not item.silently
    ]
    distinct = {(node.site or node.kind, item.is_result): (node, item) for node, item in pairs}
    found = [overwrite.inplace_write(node, item, graph, crash.history) for node, item in distinct.values()]
    if not pairs and not updated and crash.overwritten:  # `CopySlices` hides what it saved
        found.append(overwrite.inplace_write(None, crash.overwritten, graph, crash.history))
    return [finding for finding in found if finding]


def unexplained(crash: Crash) -> Finding:
    message = f"{_WHAT_FAILED[crash.kind]}; gradwhy could not find the cause"
    finding = Finding(UNEXPLAINED, "error", message, crash.site.frame)
    finding.labels = [phrases.label("needed", crash.site, f"failed{phrases.in_step(crash.step)}", crash.step)]
    finding.notes = ["this line is where the error was raised, which need not be where the mistake is"]
    saver = next((node for node in crash.graph.nodes if node.overwritten and node.site), None) if crash.graph else None
    if saver and saver.site:
        finding.labels.append(phrases.label("saved", saver.site, "this saved the tensor", saver.step))
    if crash.overwritten:
        item = crash.overwritten
        name = phrases.quoted(item.leaf.name if item.leaf else None, "the tensor")
        times = phrases.plural(item.version - item.expected, "time")
        finding.notes.append(f"{name} has shape {list(item.shape)}, and was written {times} after it was saved")
        finding.helps = [Help("look for an `out=` argument, or a library function that works in place")]
    elif crash.kind == "no-graph":
        finding.helps = [Help("check that the loss is computed from tensors that require a gradient")]
    return finding
