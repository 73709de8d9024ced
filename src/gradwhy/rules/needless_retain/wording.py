"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Help

NAME = "needless-retain"


def needless(call: Occurrence) -> Finding:
    finding = Finding(NAME, "warning", "`retain_graph=True` keeps a graph that nothing goes through again", call.frame)
    finding.labels = [call.label("retained", "keeps the saved tensors of this graph")]
    effect = "what is learnt stays the same, and the memory is freed during the backward pass"
    finding.helps = [Help("remove `retain_graph=True`", effect=effect)]
    return finding
