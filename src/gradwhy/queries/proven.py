"""From the proofs of `check` to the pieces of evidence that several rules share with a run."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradwhy.model.evidence import Occurrence
from gradwhy.model.proofs import Keeper, Point
from gradwhy.queries.parameters import ParameterNames, names_among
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


def forward_call_at(source: Workspace, point: Point) -> Occurrence:
    """The line that calls the network in which a point lies."""
    inside = occurrence_at(source, point)
    return inside._replace(frame=outside_models(inside.stack))


def stored_at(source: Workspace, carrier: Keeper) -> Occurrence:
    return occurrence_at(source, carrier.at)


def names_from(weights: Sequence[str | None]) -> ParameterNames:
    return names_among(weights, "a parameter")
