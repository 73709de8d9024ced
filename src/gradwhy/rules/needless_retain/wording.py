"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Help

NAME = "needless-retain"
FREED = "the backward pass then frees its graph"

REMOVE = Help("remove `retain_graph=True`, unless a later pass needs this graph", effect=FREED)
CONDITION = Help("pass `retain_graph=` a condition that holds only when another pass follows")


def needless(call: Occurrence) -> Finding:
    finding = Finding(NAME, "warning", "`retain_graph=True` keeps a graph that nothing goes through again", call.frame)
    finding.labels = [call.label("retained", "keeps the saved tensors of this graph")]
    return finding
