"""The errors that `DistributedDataParallel` adds: a parameter without a gradient, and one with two."""

from __future__ import annotations

import ast

from gradwhy.model.facts import Crash, Skipped
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.places import Frame
from gradwhy.rules import phrases
from gradwhy.rules.flow import severed
from gradwhy.source.files import Function, SourceFile, remembered
from gradwhy.source.syntax import call_at, last_name

_UNUSED = Help(
    "if it is meant to be skipped, pass `find_unused_parameters=True` to DistributedDataParallel",
    effect="what is learnt stays the same, at the cost of a search of the graph in each step",
)


def unreduced(crash: Crash) -> Finding | None:
    if not crash.skipped:
        return None
    names = [item.name for item in crash.skipped]
    shown = ", ".join(f"`{name}`" for name in names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    last = next(iter(reversed(crash.history.passes())), None)
    cuts = [cut for cut in crash.history.cuts if crash.skipped[0].leaf in cut.leaves and not cut.spent]
    cut = next((s for s in severed.suspects_of(last.site, cuts) if s.observed), None) if last and cuts else None
    place = (cut.frame, "cuts the path to it") if cut else _skipping_line(crash.skipped[0])
    made = crash.skipped[0].leaf.site
    if place is None and made is not None and made.stack:
        place = made.frame, "made here, but the loss does not depend on it"
    cause, text = place or (crash.site.frame, "")
    message = f"{shown} took no part in the loss, and DistributedDataParallel still waits for a gradient"
    finding = Finding("starved-parameter", "error", message, cause, names[0].rpartition(".")[0] or names[0])
    finding.labels = [Label("cut", cause, text)] if text else []
    finding.labels += [phrases.event_label("backward", last, "gave it no gradient")] if last else []
    finding.labels.append(phrases.label("needed", crash.site, "the next forward pass found that out", crash.step))
    finding.helps = [_UNUSED, Help("otherwise use it in the loss, or remove or freeze it before wrapping the model")]
    finding.evidence = {"parameters": names, "distributed": True}
    return finding


def _skipping_line(skipped: Skipped) -> tuple[Frame, str] | None:
    """The test that stands between a `forward` and its use of the layer, from the outermost module inwards."""
    plain = None
    for owner, attribute in skipped.route:
        for file, use in _uses(owner, attribute):
            scope = file.scope_of(use)
            guards = [outer for outer in file.ancestors(use) if isinstance(outer, ast.If | ast.IfExp)]
            exits = [
                statement
                for statement in file.statements_in(scope)
                if isinstance(statement, ast.If) and statement.lineno < use.lineno
                if isinstance(statement.body[-1], ast.Return | ast.Continue | ast.Break)
            ]
            if tests := [*guards, *exits]:
                return file.frame_of(tests[0].test), f"this test skipped `{ast.unparse(use)}`"
            plain = file.frame_of(use), "its result does not reach the loss"
        if not _uses(owner, attribute) and _is_users(owner):
            return None
    return plain


def _is_users(owner: str) -> bool:
    return any(isinstance(s, ast.ClassDef) and s.name == owner for file in remembered() for s in file.statements)


def _uses(owner: str, attribute: str) -> list[tuple[SourceFile, ast.Attribute]]:
    return [
        (file, node)
        for file in remembered()
        for node in file.parents
        if isinstance(node, ast.Attribute) and node.attr == attribute and isinstance(node.ctx, ast.Load)
        if (cls := file.class_of(node)) and cls.name == owner
        if isinstance(scope := file.scope_of(node), Function) and scope.name != "__init__"
    ]


def marked_twice(crash: Crash) -> Finding | None:
    """DDP allows one gradient for each parameter after each forward pass."""
    if crash.graph is None:
        return None
    now = crash.graph.backward
    reentrant = [node.site for node in crash.graph.nodes if node.kind.startswith("CheckpointFunction") and node.site]
    earlier = next((node.entered_by for node in crash.graph.nodes if node.entered_by not in (None, now)), None)
    message = "a parameter gets two gradients from one forward pass, and DistributedDataParallel allows one"
    if reentrant and reentrant[0].stack:
        calls = (
            f for f in reversed(reentrant[0].stack) if (c := call_at(f, "checkpoint")) and "checkpoint" in last_name(c)
        )
        cause = next(calls, reentrant[0].frame)
        finding = Finding("shared-graph", "error", message, cause)
        finding.labels = [Label("made", cause, "runs a backward pass of its own, over weights that are used again")]
        finding.helps = [Help("pass `use_reentrant=False`", effect="the gradients stay the same, and arrive once")]
    elif earlier is not None:
        finding = Finding("shared-graph", "error", message, earlier.site.frame)
        finding.labels = [phrases.event_label("entered", earlier, "gave the first gradient")]
        finding.helps = [Help("add the losses and call `backward()` once", effect="the gradients stay the same")]
    else:
        return None
    finding.labels.append(phrases.event_label("needed", now, "marked it ready a second time"))
    finding.notes = ["retain_graph=True does not help: the graph is intact"]
    finding.evidence = {"distributed": True, "retain_graph_is_right": False}
    return finding
