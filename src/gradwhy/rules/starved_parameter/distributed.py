"""`DistributedDataParallel` raises at the next forward pass if a parameter got no gradient."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import Evidence, Occurrence, labelled
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.queries.cuts import Cuts
from gradwhy.queries.reuse import occurrence_of
from gradwhy.source.files import Function, SourceFile
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Graph
from gradwhy.trace.facts import Skipped
from gradwhy.trace.places import Frame

_UNUSED = Help(
    "if it is meant to be skipped, pass `find_unused_parameters=True` to DistributedDataParallel",
    effect="it then searches the graph in each step, which takes time",
)


class Unreduced(Evidence):
    parameters: tuple[str, ...]
    cause: tuple[Frame, str] | None  # with what that line did
    backward: Occurrence | None
    needed: Occurrence


def unreduced(source: Workspace, crash: Crash, traced: Graph | None) -> Unreduced:
    first = crash.skipped[0]
    last = next(iter(reversed(crash.history.passes())), None)
    cuts = Cuts(source, traced.trace) if traced and traced.trace else None
    cut = cuts and cuts.before({first.leaf}).get(first.leaf)
    cause = (cuts.frame_of(cut), "cuts the path to it") if cuts and cut else _skipping_line(source, first)
    if cause is None and first.leaf.site is not None and first.leaf.site.stack:
        cause = first.leaf.site.frame, "made here, but the loss does not depend on it"
    names = tuple(item.name for item in crash.skipped)
    return Unreduced(names, cause, last and occurrence_of(last), Occurrence.at(crash.site, crash.step))


def describe_unreduced(rule: str, evidence: Unreduced) -> Finding:
    names, cause = evidence.parameters, evidence.cause
    shown = ", ".join(f"`{name}`" for name in names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    message = f"{shown} took no part in the loss, and DistributedDataParallel still waits for a gradient"
    variable = names[0].rpartition(".")[0] or names[0]
    finding = Finding(rule, "error", message, cause[0] if cause else evidence.needed.frame, variable)
    finding.labels = [Label("cut", *cause)] if cause else []
    finding.labels += labelled(evidence.backward, "backward", "gave it no gradient")
    finding.labels.append(evidence.needed.label("needed", "the next forward pass found that out"))
    finding.helps = [_UNUSED, Help("otherwise use it in the loss, or remove or freeze it before wrapping the model")]
    finding.evidence = {"parameters": list(names), "distributed": True}
    return finding


def _skipping_line(source: Workspace, skipped: Skipped) -> tuple[Frame, str] | None:
    """The test that stands between a `forward` and its use of the layer, from the outermost module inwards."""
    plain = None
    for owner, attribute in skipped.route:
        for file, use in _uses(source, owner, attribute):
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
        if not _uses(source, owner, attribute) and _is_users(source, owner):
            return None
    return plain


def _is_users(source: Workspace, owner: str) -> bool:
    return any(isinstance(s, ast.ClassDef) and s.name == owner for file in source.files for s in file.statements)


def _uses(source: Workspace, owner: str, attribute: str) -> list[tuple[SourceFile, ast.Attribute]]:
    return [
        (file, node)
        for file in source.files
        for node in file.parents
        if isinstance(node, ast.Attribute) and node.attr == attribute and isinstance(node.ctx, ast.Load)
        if (cls := file.class_of(node)) and cls.name == owner
        if isinstance(scope := file.scope_of(node), Function) and scope.name != "__init__"
    ]
