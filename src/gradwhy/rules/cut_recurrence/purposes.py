"""What the source shows of a detach that is meant, or that is not what keeps the gradient from earlier time steps."""

from __future__ import annotations

import ast

from gradwhy.operations import Gives, giving
from gradwhy.queries.cuts import cut_at, suspect_at
from gradwhy.source.resolver import Origin, is_torchs_call, origins_at, origins_behind
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name, loops_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Cut
from gradwhy.trace.places import Site

_DETACHES = giving(Gives.DETACHED)
_DRAWS = ("rsample", "randn", "randn_like", "rand", "rand_like", "normal")
_MOST_EXPRESSIONS = 6000


def carries_a_state(source: Workspace, used: Site, cut: Cut) -> bool:
    """Whether a gradient could get from a use back to the cut, and would find there more than a policy's action."""
    for value in origins_behind(origins_at(source, used.stack), _MOST_EXPRESSIONS, _lets_a_gradient_pass):
        if last_name(value.node) in _DETACHES and cut_at([cut], value.file, value.node):
            return not _is_drawn(value)
    return False


def _lets_a_gradient_pass(value: Origin) -> bool:
    """An `argmax` or an environment in NumPy lets none pass, with or without a detach."""
    suspect = suspect_at(value, ())
    return suspect is None or suspect.kind in ("rebuild", "checkpoint") or last_name(suspect.node) in _DETACHES


def _is_drawn(detach: Origin) -> bool:
    def is_plain(value: Origin) -> bool:
        return value is detach or isinstance(value.node, ast.Name | ast.BinOp)

    depth = len(loops_around(detach.file, detach.node))  # a first state that is drawn before the loop is no action
    parts = origins_behind([detach], _MOST_EXPRESSIONS, is_plain)
    draws = (part for part in parts if is_torchs_call(part.file, part.node, _DRAWS))
    return any(len(loops_around(draw.file, draw.node)) >= depth for draw in draws)


def only_repeats(source: Workspace, cut: Cut) -> bool:
    """Whether the loop around a cut counts rounds and takes nothing from a sequence, as a fixed-point search does."""
    loops = (loop for file, at in statements_on(source, cut.site.stack) for loop in reversed(loops_around(file, at)))
    loop = next(loops, None)
    if not isinstance(loop, ast.For) or not isinstance(loop.target, ast.Name) or last_name(loop.iter) != "range":
        return False
    names = (node.id for part in loop.body for node in ast.walk(part) if isinstance(node, ast.Name))
    return loop.target.id not in names
