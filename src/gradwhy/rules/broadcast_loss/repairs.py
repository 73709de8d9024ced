"""Give both operands the same axes."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.broadcast_loss.rule import Broadcast
from gradwhy.source import edits
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace


def candidates(evidence: Broadcast, source: Workspace) -> Ideas:
    advice = Help("give both tensors the same number of axes, with `squeeze(1)` or `unsqueeze(1)`")
    ways = spelled("shapes", _aligned(evidence, source), "each sample then meets only its own value")
    return independently(ways, in_words("shapes", advice))


def _aligned(evidence: Broadcast, source: Workspace) -> Iterator[Spelling]:
    """All places get the same side changed, or their results would not fit each other."""
    for side in (1, 0) if evidence.keeps_axis else (0, 1):
        each = [_with_one_side(one, side, source) for one in (evidence, *evidence.others)]
        if each[0] is not None and None not in each:
            title = each[0].title + ", and likewise in the other places" * bool(evidence.others)
            yield Spelling(title, [edit for one in filter(None, each) for edit in one.edits])


def _with_one_side(evidence: Broadcast, side: int, source: Workspace) -> Spelling | None:
    wide, narrow = evidence.shapes
    extra = len(wide) - len(narrow)
    if evidence.operands is None or set(wide[1 : extra + 1]) != {1}:
        return None
    frame, call = evidence.operands[side], ".".join([("squeeze(1)", "unsqueeze(1)")[side]] * extra)
    file = source.file(frame.file)
    node = file.node_at(frame)
    if node is None or isinstance(getattr(node, "ctx", None), ast.Store):
        return None
    return Spelling(f"call `.{call}` on `{brief(node, 40)}` on line {frame.line}", edits.call_on(file, node, call))
