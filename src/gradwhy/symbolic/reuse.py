"""Why a symbolic pass reaches into a graph that is older than it should be."""

from __future__ import annotations

import ast

from gradwhy.model.proofs import KeptValue, Proof, SharedForward, ValueMadeOnce, WeightsChanged
from gradwhy.model.symbolic import Action, Op, ancestry


def reasons_for_spoiled(now: Action, root: Op, ops: list[Op], causes: dict[Op, Action]) -> list[Proof]:
    """The reasons why a pass needs operations that an earlier one freed, or whose weights an update changed."""
    cause = max(causes.values(), key=lambda action: action.time)
    later = next((ours for ours, theirs in zip(now.rounds, cause.rounds, strict=False) if ours != theirs), None)
    same_loop = (
        later is not None and not later.per_network and any(theirs.loop == later.loop for theirs in cause.rounds)
    )
    boundary = later.began if later and same_loop else cause.time
    found: dict[object, Proof] = {}
    for old, user in _crossings(root, ops, set(causes), boundary):
        recurs = later is not None and same_loop and any(made.loop == later.loop for made in old.rounds)
        outside = bool(now.rounds) and all(made.loop != now.rounds[-1].loop for made in old.rounds)
        forward = any(op.time > boundary and any(source.is_leaf for source in op.inputs) for op in ops)
        stepped = cause.kind == "update" or any(op.spoiled_by for op in ancestry(old))
        if recurs or (user and old.adds and user.adds and _names(old) & _names(user) and old.entered_by):
            if kept := _kept(now, cause, root, old, user, boundary):
                found.setdefault(kept.added_at is None if recurs else old, kept)  # the parts of one state are one
        elif (
            user
            and outside
            and (stepped or now.updates > cause.updates or (forward and not old.rounds))
            and now.rounds[-1].is_long
        ):
            found[old] = _made_once(now, cause, old, user)
        elif cause.kind == "update":
            found[old] = WeightsChanged(now, cause, next(op for op in ancestry(old) if op in causes), user)
        elif user and outside and forward and cause.at == now.at and not old.rounds and same_loop:
            found[old] = _made_once(now, cause, old, user)
        else:
            found[old] = SharedForward(now, cause, old.at, _variable(old), stepped)
    return list(found.values())


def growing(now: Action, root: Op, ops: list[Op], again: dict[Op, Action]) -> list[Proof]:
    """The value that carries a retained graph, if it is computed from its predecessor so that the chain never ends."""
    if not now.rounds or not now.rounds[-1].is_long:
        return []
    latest = now.rounds[-1]
    for old, user in _crossings(root, ops, set(again), latest.began):
        twins = (op for op in ops if op.at == old.at and op.time > latest.began)
        recurs = any(made.loop == latest.loop for made in old.rounds)
        if recurs and any(old in ancestry(twin) for twin in twins):
            if kept := _kept(now, None, root, old, user, latest.began):
                return [kept]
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


def _is_term(root: Op, wanted: Op) -> bool:
    terms = [root]
    for op in terms:
        terms += [source for source in op.inputs if source not in terms] if op.adds or op.scales else []
    return wanted in terms


def _names(op: Op) -> set[str]:
    return {kept.variable for kept in op.kept}


def _variable(op: Op) -> str | None:
    return op.kept[-1].variable if op.kept else None


def _kept(now: Action, spoiler: Action | None, root: Op, old: Op, user: Op | None, boundary: int) -> KeptValue | None:
    earlier = [kept for kept in old.kept if kept.time < boundary]
    lasting = [kept for kept in earlier if kept.fills or isinstance(kept.target, ast.Attribute)]
    if not earlier:
        return None
    kept, added_at = (lasting or earlier)[-1], None
    if user is not None and user.adds and _is_term(root, old):
        added_at = next((other for other in user.kept if other.variable == kept.variable and not kept.fills), kept).at
    return KeptValue(now, spoiler, kept, user, added_at)


def _made_once(now: Action, spoiler: Action, old: Op, user: Op) -> ValueMadeOnce:
    first = max((op for op in ancestry(old) if any(s.is_leaf for s in op.inputs)), key=lambda op: op.time, default=old)
    return ValueMadeOnce(now, spoiler, first.at, _variable(old), user)
