"""The finding for an autograd error that fits no rule: what is known about it."""

from __future__ import annotations

from gradwhy.model.events import Crash
from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import UNEXPLAINED, Finding, Help
from gradwhy.model.words import in_step, plural, quoted

_WHAT_FAILED = {
    "freed": "this backward pass reached a graph that had been freed",
    "overwritten": "this backward pass needed a tensor that had been changed in place",
    "no-graph": "this backward pass was given a tensor that has no graph",
    "unused-input": "an input of this `grad()` call has no path to its output",
    "unreduced": "DistributedDataParallel did not get a gradient for every parameter",
    "marked-twice": "DistributedDataParallel got two gradients for one parameter",
}


def unexplained(crash: Crash) -> Finding:
    message = f"{_WHAT_FAILED[crash.kind]}; gradwhy could not find the cause"
    finding = Finding(UNEXPLAINED, "error", message, crash.site.frame)
    finding.labels = [Occurrence.at(crash.site, crash.step).label("needed", f"failed{in_step(crash.step)}")]
    finding.notes = ["this line is where the error was raised, which need not be where the mistake is"]
    saver = next((node for node in crash.graph.nodes if node.overwritten and node.site), None) if crash.graph else None
    if saver and saver.site:
        finding.labels.append(Occurrence.at(saver.site, saver.step).label("saved", "this saved the tensor"))
    if crash.overwritten:
        item = crash.overwritten
        name = quoted(item.leaf.name if item.leaf else None, "the tensor")
        times = plural(item.version - item.expected, "time")
        finding.notes.append(f"{name} has shape {list(item.shape)}, and was written {times} after it was saved")
        finding.helps = [Help("look for an `out=` argument, or a library function that works in place")]
    elif crash.kind == "no-graph":
        finding.helps = [Help("check that the loss is computed from tensors that require a gradient")]
    return finding
