"""The overwrite rules, on a graph that was followed through the source."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.symbolic import Action, Op
from gradwhy.rules import phrases
from gradwhy.rules.overwrite import wording
from gradwhy.rules.phrases import line, quoted
from gradwhy.rules.points import frame_at, label, stack_at
from gradwhy.source.files import statement_at


def early_update(update: Action, saver: Op, user: Op | None) -> Finding:
    cause, stack = frame_at(update.at), stack_at(saver.at)
    forward = phrases.outside_models(stack, min(len(stack) - 1, phrases.divergence(stack, stack_at(update.at))))
    finding = Finding("step-before-backward", "error", wording.early_message("weights"), cause)
    finding.labels = [Label("saved", forward, "this forward pass saves the weights")]
    finding.labels += [label("used", user.at, "its result enters the loss here")] if user else []
    finding.labels.append(label("update", update.at, "overwrites them"))
    finding.helps = wording.reorder(line(cause, cause), line(forward, cause))
    return finding


def _written(write: Action) -> tuple[Finding, ast.stmt | None]:
    cause = frame_at(write.at)
    statement = statement_at(cause)
    target = wording.written_by(statement)
    finding = Finding("inplace-write", "error", "", cause, ast.unparse(target) if target else None)
    finding.labels = [label("write", write.at, "overwritten here")]
    return finding, statement


def inplace_write(write: Action, saver: Op, now: Action) -> Finding:
    finding, statement = _written(write)
    finding.message = wording.write_message(quoted(finding.variable))
    finding.labels.append(label("saved", saver.at, "this saves the tensor for the backward pass"))
    finding.labels.append(label("needed", now.at, "needs it"))
    finding.helps = [wording.out_of_place(statement)]
    return finding


def illegal_write(write: Action) -> Finding:
    finding, _ = _written(write)
    finding.message = (
        f"this changes {quoted(finding.variable)} in place, which is a leaf, or a view of one, that requires a gradient"
    )
    finding.helps = [Help("if this sets or updates weights, put it under `with torch.no_grad():`")]
    return finding
