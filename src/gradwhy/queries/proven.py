"""From the proofs of `check` to the pieces of evidence that several rules share with a run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from gradwhy.model.evidence import Occurrence
from gradwhy.model.proofs import Keeper, NamedWeight, OldGraphEntered, Point, Severance
from gradwhy.queries.crossing import Consequence
from gradwhy.queries.cuts import BlamedCut
from gradwhy.queries.parameters import ParameterNames, names_among, placing_of
from gradwhy.queries.reuse import HandedOn, Reuse
from gradwhy.source.resolver import is_cache, stores_at
from gradwhy.source.stacks import outside_models
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Frame


def frame_at(source: Workspace, point: Point) -> Frame:
    return source.file(point.path).frame_of(point.node)


def occurrence_at(source: Workspace, point: Point) -> Occurrence:
    frames = [frame_at(source, point)]
    outer = point.caller
    while outer is not None:
        if not isinstance(outer.node, ast.FunctionDef):  # an entry point has no caller
            frames.append(frame_at(source, outer))
        outer = outer.caller
    return Occurrence(frames[0], tuple(reversed(frames)))


def maybe_at(source: Workspace, point: Point | None) -> Occurrence | None:
    return point and occurrence_at(source, point)


def forward_call_at(source: Workspace, point: Point, floor: int = 0) -> Occurrence:
    """The line that calls the network in which a point lies."""
    inside = occurrence_at(source, point)
    return inside._replace(frame=outside_models(inside.stack, min(floor, len(inside.stack) - 1)))


def stored_at(source: Workspace, carrier: Keeper) -> Occurrence:
    return occurrence_at(source, carrier.at)


def names_from(weights: Sequence[NamedWeight]) -> ParameterNames:
    return names_among([weight.name for weight in weights], "a parameter")


def making_at(source: Workspace, weight: NamedWeight) -> Occurrence:
    return placing_of(source, occurrence_at(source, weight.made).stack)


def blamed_cut(source: Workspace, cut: Severance) -> BlamedCut:
    named = tuple(sorted(weight.name for weight in cut.weights if weight.name))
    return BlamedCut(cut.kind, frame_at(source, cut.at), True, named or None, None)


def kind_of(proof: OldGraphEntered, source: Workspace) -> str:
    """Its kind. A value that is kept only in the first round is made once."""
    carrier = proof.carrier
    if proof.kind != "carried" or carrier is None or proof.grows:
        return proof.kind
    stores = stores_at(source, frame_at(source, carrier.at))
    return "made-once" if any(store.target is carrier.at.node and is_cache(store) for store in stores) else "carried"


def reuse_from(proof: OldGraphEntered, source: Workspace) -> Reuse:
    """With the store to blame, which the rules about other kinds than a state replace."""
    carrier, made = proof.carrier, occurrence_at(source, proof.made)
    stored = carrier and stored_at(source, carrier)
    consequence = Consequence.WRONG_GRADIENTS if proof.silent else Consequence.RAISED
    return Reuse(
        cause=(stored or made).frame,
        variable=carrier and carrier.variable,
        holder=carrier and carrier.holder,
        store=stored and stored.frame,
        parameters=names_from(proof.weights).each,
        consequence=Consequence.GROWS if proof.grows else consequence,
        begun=None,
        made=made,
        stored=stored,
        used=maybe_at(source, proof.user),
        earlier=maybe_at(source, proof.earlier),
        needed=occurrence_at(source, proof.now),
        update=maybe_at(source, proof.update),
        made_step=None,
        retained=proof.retained,
        certain=True,
        recalled=False,
        making_recorded=True,
        role=proof.role,
        entries=carrier.entries if carrier else (),
        siblings=carrier.siblings if carrier else (),
        is_recurrent=proof.is_recurrent,
        is_a_network_state=proof.is_a_network_state,
        is_shuffled=proof.is_shuffled,
        is_stored_in_a_loop=proof.is_stored_in_a_loop,
    )


def handed_on_from(proof: OldGraphEntered, source: Workspace) -> HandedOn:
    reuse = reuse_from(proof, source)
    if proof.added_at is not None:
        added = occurrence_at(source, proof.added_at)
        made = reuse.made if reuse.made and reuse.made.frame[:2] != added.frame[:2] else None
        reuse = replace(reuse, cause=added.frame, stored=added, made=made, used=None)
    return HandedOn(reuse, proof.kind == "summed", False)
