"""What `run` and `check` both say."""

from __future__ import annotations

import ast

from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Finding, Help
from gradwhy.source.resolver import Store
from gradwhy.source.syntax import brief

NAME = "held-graph"
_SAME = "what is learnt stays the same"

NO_GRAD = Help("run this loop under `with torch.no_grad():`", effect=f"{_SAME}, and no graph is built")


def held(stored: Occurrence, variable: str, store: Store | None) -> Finding:
    finding = Finding(
        NAME, "warning", f"`{variable}` piles up graphs that are never backpropagated", stored.frame, variable
    )
    finding.labels = [stored.label("stored", "keeps a tensor, and its whole graph with it")]
    finding.helps = [_store_number(store)] if store else []
    return finding


def _store_number(store: Store) -> Help:
    code = ""
    if isinstance(store.value, ast.Name) and isinstance(store.statement, ast.AugAssign | ast.Expr):
        before, _, after = brief(store.statement, 100).rpartition(store.value.id)
        code = f"{before}{store.value.id}.detach(){after}"
    return Help("keep the value alone, with `.detach()`, or `.item()` for a single number", code, _SAME)
