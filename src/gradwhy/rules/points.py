"""Turn the points of a followed program into the frames and labels of a finding."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Label
from gradwhy.model.places import Frame, Stack
from gradwhy.model.symbolic import Point
from gradwhy.source.files import load


def frame_at(point: Point) -> Frame:
    return load(point.path).frame_of(point.node)


def stack_at(point: Point | None) -> Stack:
    frames: list[Frame] = []
    while point is not None:
        if not isinstance(point.node, ast.FunctionDef):  # an entry point has no caller
            frames.insert(0, frame_at(point))
        point = point.caller
    return tuple(frames)


def label(role: str, point: Point, text: str) -> Label:
    return Label(role, frame_at(point), text, None, stack_at(point))
