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
    wide, narrow = evidence.shapes
    extra = len(wide) - len(narrow)
    if evidence.operands is None or set(wide[1 : extra + 1]) != {1}:
        return
    ways = list(zip(evidence.operands, ("squeeze(1)", "unsqueeze(1)"), strict=True))
    for frame, method in reversed(ways) if evidence.keeps_axis else ways:
        file = source.file(frame.file)
        node, call = file.node_at(frame), ".".join([method] * extra)
        if node is not None and not isinstance(getattr(node, "ctx", None), ast.Store):
            yield Spelling(
                f"call `.{call}` on `{brief(node, 40)}` on line {frame.line}", edits.call_on(file, node, call)
            )
