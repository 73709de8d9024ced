"""Find the cut that keeps gradients from a parameter."""

from __future__ import annotations

import ast
from collections.abc import Collection

from gradwhy.queries.cuts import BlamedCut, Suspect, blame, cut_at, suspects_of
from gradwhy.source.files import SourceFile
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import last_name
from gradwhy.source.torch_syntax import no_grad_around
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Cut, CutKind, Leaf
from gradwhy.trace.places import Frame, Site

_IN_A_MODEL: dict[str, CutKind] = {"detach": "detach", "data": "detach"}
_IN_A_MODEL |= dict.fromkeys(("long", "int", "argmax", "argmin"), "discrete")


def cuts_before(
    source: Workspace, starved: list[Leaf], calls: Collection[Site], cuts: list[Cut]
) -> tuple[list[tuple[BlamedCut, list[Leaf]]], list[Leaf]]:
    """Each cut with the leaves that it starves, and the leaves for which none is found. `calls` run the passes."""
    groups: dict[Frame, tuple[Suspect, list[Leaf]]] = {}
    answers: dict[object, Suspect | None] = {}
    uncut = []
    for leaf in starved:
        own = [cut for cut in cuts if leaf in cut.leaves]
        key = tuple(cut.site for cut in own), leaf.called_without_grad
        if key not in answers:
            seen = (s for site in (calls if own else ()) for s in suspects_of(source, site, own) if s.observed)
            answers[key] = (
                min(seen, key=lambda suspect: _signs_of_purpose(suspect, cuts), default=None)
                or _in_forward(source, own)
                or without_grad(source, leaf.called_without_grad)
            )
        if suspect := answers[key]:
            groups.setdefault(suspect.frame, (suspect, []))[1].append(leaf)
        else:
            uncut.append(leaf)
    return [(blame(suspect, cuts), leaves) for suspect, leaves in groups.values()], uncut


def _signs_of_purpose(suspect: Suspect, cuts: list[Cut]) -> int:
    """Most for the cut in `x + (y - x).detach()`. None for one that only meets other cuts, which trains nothing."""
    node, user = suspect.node, suspect.file.parents.get(suspect.node)
    operands = [user.left, user.right] if isinstance(user, ast.BinOp) else getattr(user, "args", [])
    others = [one for one in operands if one is not node] if isinstance(user, ast.BinOp | ast.Call) else []
    inner = node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None
    if isinstance(inner, ast.BinOp) and isinstance(inner.op, ast.Sub):
        if ast.unparse(inner.right) in map(ast.unparse, others):
            return 2
    return 0 if others and all(_is_a_detach(suspect.file, one, cuts) for one in others) else 1


def _is_a_detach(file: SourceFile, node: ast.expr, cuts: list[Cut]) -> bool:
    if isinstance(node, ast.Attribute):  # any object may have a field of that name
        return node.attr == "data" and cut_at(cuts, file, node) is not None
    return isinstance(node, ast.Call) and last_name(node) == "detach"


def _in_forward(source: Workspace, cuts: list[Cut]) -> Suspect | None:
    """A model's only `detach()` or cast to integers of these parameters, where the source did not lead to it."""
    inside = [cut for cut in cuts if "module" in cut.site.via and cut.operation in _IN_A_MODEL and cut.made_at]
    inside = [cut for cut in inside if _IN_A_MODEL[cut.operation] == "detach"] or inside
    if len(inside) != 1 or inside[0].site.library:
        return None
    frame, operation = inside[0].site.frame, inside[0].operation
    file = source.file(frame.file)
    nodes = [node for node in file.expressions_at(frame) if last_name(node) == operation]
    return Suspect(_IN_A_MODEL[operation], file, nodes[0]) if nodes else None


def without_grad(source: Workspace, site: Site | None) -> Suspect | None:
    for frame in reversed(site.stack) if site else ():
        file = source.file(frame.file)
        call = call_at(source, frame, "checkpoint")
        off = no_grad_around(file, call) if call else None
        if off is not None:
            return Suspect("no_grad", file, off)
        if call is not None and site and "checkpoint" in site.via and last_name(call).startswith("checkpoint"):
            return Suspect("checkpoint", file, call)
    return None
