"""The flow rules, on a graph that was followed through the source."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Finding
from gradwhy.model.symbolic import Action, Op, SymbolicCut
from gradwhy.rules.flow import wording
from gradwhy.rules.phrases import line, quoted
from gradwhy.rules.points import frame_at, label
from gradwhy.source.stores import stores_at
from gradwhy.source.syntax import brief


def severed(cut: SymbolicCut, now: Action) -> Finding:
    node = cut.at.node
    assert isinstance(node, ast.expr)
    finding = Finding(
        "severed-graph", "error", f"`{brief(node, 48)}` cuts the loss off from the weights", frame_at(cut.at)
    )
    finding.labels = [
        label("cut", cut.at, wording.CUT_LABELS[cut.kind]),
        label("needed", now.at, "reaches no parameter"),
    ]
    finding.helps = [wording.reconnect(cut.kind, node)]
    return finding


def never_cleared(update: Action, backward: Action) -> Finding:
    cause = frame_at(update.at)
    finding = Finding(
        "stale-gradient", "error", "this update uses gradients that an earlier update has already used", cause
    )
    finding.labels = [
        label("backward", backward.at, "adds to the gradients that are still there"),
        label("update", update.at, "uses those of earlier steps again"),
    ]
    name = ast.unparse(update.at.node).partition(".step(")[0]
    finding.helps = [wording.clear_first(name, f"after {line(cause, cause)}")]
    return finding


def untrained(leaf: Op, backward: Action) -> Finding:
    cause = frame_at(leaf.at)
    variable = next((ast.unparse(store.variable) for store in stores_at(cause)), None)
    message = f"{quoted(variable, 'this layer')} gets gradients, but nothing ever updates it"
    finding = Finding("untrained-parameter", "warning", message, cause, variable)
    finding.labels = [label("created", leaf.at, "made here, and given to no optimizer")]
    finding.labels.append(label("backward", backward.at, "computes those gradients"))
    finding.helps = wording.train_or_freeze("give it to the optimizer")
    return finding
