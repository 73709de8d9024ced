"""The finding for an autograd error that fits no rule: what is known about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import UNEXPLAINED, Finding, Help
from gradwhy.model.words import in_step, plural, quoted
from gradwhy.operations.slopes import stem_of
from gradwhy.queries.offenders import computing_of
from gradwhy.trace.events import Crash, CrashKind
from gradwhy.trace.facts import Node
from gradwhy.wording.memory import add_account

_NO_CAUSE = "; gradwhy could not find the cause"
_WHAT_FAILED: dict[CrashKind, str] = {
    "freed": "this backward pass reached a graph that had been freed" + _NO_CAUSE,
    "overwritten": "this backward pass needed a tensor that had been changed in place" + _NO_CAUSE,
    "no-graph": "this backward pass was given a tensor that has no graph" + _NO_CAUSE,
    "unreached": "an input of this `grad()` call has no path to its output" + _NO_CAUSE,
    "unreduced": "DistributedDataParallel did not get a gradient for every parameter" + _NO_CAUSE,
    "marked-twice": "DistributedDataParallel got two gradients for one parameter" + _NO_CAUSE,
    "detached-saved": "this backward pass needed a tensor that had been detached in place" + _NO_CAUSE,
    "inference": "this uses a tensor that was made in inference mode" + _NO_CAUSE,
    "hooked": "this asks for the gradient of a tensor that requires none",
    "no-derivative": "the backward pass reached an operation that has no derivative",
    "bad-gradients": "a `backward` method returned gradients that do not fit the inputs of its `forward`",
    "recomputed": "a checkpoint computed something else when the backward pass ran it again",
    "reentrant": "a reentrant checkpoint lies on the way of a `grad()` call, which it does not support",
    "eval-mode": "a recurrent layer ran in eval mode, in which cuDNN keeps nothing for a backward pass" + _NO_CAUSE,
    "in-backward": "the backward pass raised an error",
    "out-of-memory": "the program ran out of memory, and no pile of graphs was found",
}
_ADVICE: dict[CrashKind, str] = {
    "no-graph": "check that the loss is computed from tensors that require a gradient",
    "detached-saved": "write `x = x.detach()` in place of `x.detach_()`",
    "inference": "use a `.clone()` of that tensor, or make it under `torch.no_grad()`",
    "hooked": "guard the call with `if x.requires_grad:`, or have the tensor require a gradient first",
    "no-derivative": "use an operation that has one; if no gradient is meant to pass there, `.detach()` its input",
    "bad-gradients": "return one value for each argument of `forward`: a gradient of that argument's shape, or None",
    "recomputed": "let the function depend on nothing that changes between the forward and the backward pass",
    "eval-mode": "call `train()` on that layer before its forward pass",
    "reentrant": "pass `use_reentrant=False` to the checkpoint",
}
_ONLY_RAISING = ("NotImplemented", "Error")
_LONGEST_QUOTE = 200


def unexplained(crash: Crash) -> Finding:
    failed = Occurrence.at(crash.site, crash.step).label("needed", f"failed{in_step(crash.step)}")
    finding = Finding(UNEXPLAINED, "error", _WHAT_FAILED.get(crash.kind, "autograd refused this"), failed.frame)
    finding.labels = [failed]
    node, text = _forward_node(crash)
    if (made := computing_of(node)) is not None:
        finding.labels.append(made.label("saved" if crash.overwritten else "made", text))
    if made is not None and crash.kind in _ADVICE and crash.kind not in ("no-graph", "detached-saved"):
        finding.cause = made.frame
    else:
        finding.notes = ["this line is where the error was raised, which need not be where the mistake is"]
    if crash.kind == "out-of-memory":
        add_account(finding, crash.retained_graphs)
    elif crash.kind in ("no-derivative", "bad-gradients", "in-backward") or crash.kind not in _WHAT_FAILED:
        finding.notes += [f"the error says: {line[:_LONGEST_QUOTE]}" for line in crash.message.splitlines()[:1]]
    finding.helps = [Help(_ADVICE[crash.kind])] if crash.kind in _ADVICE else []
    if crash.overwritten:
        item = crash.overwritten
        name = quoted(item.leaf.name if item.leaf else None, "the tensor")
        times = plural(item.version - item.expected, "time")
        finding.notes.append(f"{name} has shape {list(item.shape)}, and was written {times} after it was saved")
        finding.helps = [Help("look for an `out=` argument, or a library function that works in place")]
    return finding


def _forward_node(crash: Crash) -> tuple[Node | None, str]:
    """The operation of the forward pass that the error is known to be about, and what is known of it."""
    nodes = [node for node in crash.graph.nodes if node.site] if crash.graph else []
    if crash.kind == "overwritten":
        return next((node for node in nodes if node.overwritten), None), "this saved the tensor"
    if crash.kind == "freed":
        return next((node for node in reversed(nodes) if node.freed), None), "this part of the graph is freed"
    if crash.kind == "no-derivative" and crash.graph and not (crash.failed and crash.failed.is_custom):
        return _without_derivative(crash.graph.nodes, crash.message)
    if crash.kind == "recomputed":
        inside = [node for node in nodes if node.site and "checkpoint" in node.site.via]
        alone = len({node.site.frame[:2] for node in inside if node.site}) == 1
        return (
            (inside[0], "runs under the checkpoint")
            if alone
            else (crash.failed or next(iter(inside), None), "runs under a checkpoint")
        )
    if crash.kind == "reentrant":
        return next((node for node in nodes if node.runs_a_pass), None), "this checkpoint is reentrant"
    if crash.failed is not None and crash.failed.is_custom:
        return crash.failed, "the pass failed in the backward half of this"
    return crash.failed if crash.kind in (
        "in-backward",
        "detached-saved",
    ) else None, "the pass did not get through this"


def _without_derivative(nodes: Sequence[Node], message: str) -> tuple[Node | None, str]:
    """A node that only raises has no line of its own. One that lacks some formula is known by its name."""
    named = {word.replace("_", "") for word in re.findall(r"\w+", message)}
    for node in nodes:
        if node.kind in _ONLY_RAISING and node.site is None:
            return next((user for user in nodes if node in user.inputs), None), "this uses the result of that operation"
        if node.kind in _ONLY_RAISING or stem_of(node.kind).lower() in named:
            return node, "computed here"
    return None, ""
