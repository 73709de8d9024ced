"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Help

NAME = "held-graph"
RELEASED = "the value is then kept without its graph"

NO_GRAD = Help("run this loop under `with torch.no_grad():`", effect="no graph is then built there")
STORE_THE_VALUE = Help("keep the value alone, with `.detach()`, or `.item()` for a single number")


def held(stored: Occurrence, variable: str) -> Finding:
    finding = Finding(
        NAME, "warning", f"`{variable}` piles up graphs that are never backpropagated", stored.frame, variable
    )
    finding.labels = [stored.label("stored", "keeps a tensor, and its whole graph with it")]
    return finding
