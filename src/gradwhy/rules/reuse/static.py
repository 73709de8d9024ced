"""The reuse rules, on a graph that was followed through the source."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.symbolic import Action, Kept, Op, ancestry
from gradwhy.rules import phrases
from gradwhy.rules.overwrite import static as overwrite
from gradwhy.rules.phrases import line, quoted
from gradwhy.rules.points import frame_at, label, stack_at
from gradwhy.rules.reuse import wording
from gradwhy.source.syntax import without_subscripts


def spoiled(now: Action, root: Op, ops: list[Op], causes: dict[Op, Action]) -> list[Finding]:
    """A pass needs operations that an earlier pass has freed, or whose weights an update has changed."""
    cause = max(causes.values(), key=lambda event: event.time)
    later = next((ours for ours, theirs in zip(now.rounds, cause.rounds, strict=False) if ours != theirs), None)
    same_loop = (
        later is not None and not later.per_network and any(theirs.loop == later.loop for theirs in cause.rounds)
    )
    boundary = later.began if later and same_loop else cause.time
    found: dict[object, Finding] = {}
    for old, user in _crossings(root, ops, set(causes), boundary):
        recurs = later is not None and same_loop and any(made.loop == later.loop for made in old.rounds)
        outside = bool(now.rounds) and all(made.loop != now.rounds[-1].loop for made in old.rounds)
        forward = any(op.time > boundary and any(source.is_leaf for source in op.inputs) for op in ops)
        stepped = cause.kind == "update" or any(op.spoiled_by for op in ancestry(old))
        if recurs or (user and old.adds and user.adds and _names(old) & _names(user) and old.entered_by):
            finding = _handed_on(now, root, old, user, boundary)
        elif (
            user
            and outside
            and (stepped or now.updates > cause.updates or (forward and not old.rounds))
            and now.rounds[-1].is_long
        ):
            finding = _stale(old, user)
        elif cause.kind == "update":
            finding = overwrite.early_update(cause, next(op for op in ancestry(old) if op in causes), user)
        elif user and outside and forward and cause.at == now.at and not old.rounds and same_loop:
            finding = _stale(old, user)
        else:
            finding = _shared(cause, old, stepped)
        if finding is not None:
            if cause.kind == "pass":
                finding.labels.append(label("freed", cause.at, "frees that graph"))
            elif finding.rule != "step-before-backward":
                finding.labels.append(label("update", cause.at, "changes weights that the old graph used"))
            finding.labels.append(label("needed", now.at, "needs it again"))
            found.setdefault(finding.rule if recurs else finding.key, finding)
    return list(found.values())


def growing(now: Action, root: Op, ops: list[Op], again: dict[Op, Action]) -> list[Finding]:
    """The value that carries the graph is itself computed from its predecessor, so the chain never ends."""
    if not now.rounds or not now.rounds[-1].is_long:
        return []
    latest = now.rounds[-1]
    for old, user in _crossings(root, ops, set(again), latest.began):
        twins = (op for op in ops if op.at == old.at and op.time > latest.began)
        recurs = any(made.loop == latest.loop for made in old.rounds)
        if (
            recurs
            and any(old in ancestry(twin) for twin in twins)
            and (finding := _handed_on(now, root, old, user, latest.began))
        ):
            finding.rule, finding.severity = "growing-graph", "warning"
            finding.message = wording.growing_message(quoted(finding.variable))
            finding.labels.append(label("needed", now.at, "retains the graph, and goes through all of it"))
            return [finding]
    return []


def _crossings(root: Op, ops: list[Op], culprits: set[Op], boundary: int) -> list[tuple[Op, Op | None]]:
    tainted = set(culprits)
    for op in sorted(ops, key=lambda op: op.time):
        if any(source in tainted for source in op.inputs):
            tainted.add(op)
    if root.time < boundary:
        return [(root, None)]
    young = sorted((op for op in ops if op.time > boundary), key=lambda op: -op.time)
    return list({old: op for op in young for old in op.inputs if old in tainted and old.time < boundary}.items())


def _name(kept: Kept) -> str:
    return ast.unparse(without_subscripts(kept.target))


def _names(op: Op) -> set[str]:
    return set(map(_name, op.kept))


def _is_term(root: Op, wanted: Op) -> bool:
    terms = [root]
    for op in terms:
        terms += [source for source in op.inputs if source not in terms] if op.adds or op.scales else []
    return wanted in terms


def _handed_on(now: Action, root: Op, old: Op, user: Op | None, boundary: int) -> Finding | None:
    earlier = [kept for kept in old.kept if kept.time < boundary]
    lasting = [kept for kept in earlier if kept.fills or isinstance(kept.target, ast.Attribute)]
    if not earlier:
        return None
    kept = (lasting or earlier)[-1]
    name, cause = _name(kept), frame_at(kept.at)
    where = f"after {line(frame_at(now.at), cause)}"
    if user is not None and user.adds and _is_term(root, old):
        adding = next((other for other in user.kept if _name(other) == name), kept)
        cause = cause if kept.fills else frame_at(adding.at)
        finding = Finding("accumulated-loss", "error", wording.accumulated_message(f"`{name}`"), cause, name)
        finding.labels = [Label("stored", cause, "each new term joins the earlier ones here")]
        finding.helps = wording.reset_total(name, kept.fills, where)
        return finding
    finding = Finding("carried-state", "error", f"`{name}` brings the graph of one step into the next", cause, name)
    finding.labels = [label("stored", kept.at, "kept here, with its graph")]
    finding.labels += [label("used", user.at, "used again in the next step")] if user else []
    stored = [wording.detach_stored(f"`{name}`", "")]
    finding.helps = stored if kept.fills else wording.detach_state(name, kept.structure, where)
    return finding


def _stale(old: Op, user: Op) -> Finding:
    first = max((op for op in ancestry(old) if any(s.is_leaf for s in op.inputs)), key=lambda op: op.time, default=old)
    cause = phrases.outside_models(stack_at(first.at))
    variable = _name(old.kept[-1]) if old.kept else None
    name = quoted(variable)
    finding = Finding("stale-precompute", "error", wording.stale_message(name), cause, variable)
    finding.labels = [Label("made", cause, "computed here, once"), label("used", user.at, "used in every step")]
    finding.helps = [wording.recompute(name), wording.freeze(name, "")]
    return finding


def _shared(earlier: Action, old: Op, stepped: bool) -> Finding:
    variable = _name(old.kept[-1]) if old.kept else None
    cause = frame_at(earlier.at)
    message = wording.shared_message(quoted(variable, "one forward pass"))
    finding = Finding("shared-graph", "error", message, cause, variable)
    finding.labels = [Label("made", phrases.outside_models(stack_at(old.at)), "both passes need this")]
    finding.helps = [
        Help(f"if only one loss should train what computed it, use `{variable or 'tensor'}.detach()` in the other")
    ]
    if not stepped:
        finding.helps.append(
            Help(f"if both should, pass `retain_graph=True` on {line(cause, cause)}, or add the losses")
        )
    return finding
