"""Advice for the waste rules, shared by `run` and `check`."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Help
from gradwhy.source.stores import Store
from gradwhy.source.syntax import brief

_SAME = "what is learnt stays the same"
NEEDLESS = "`retain_graph=True` keeps a graph that nothing goes through again"
REMOVE_RETAIN = Help("remove `retain_graph=True`", effect=f"{_SAME}, and the memory is freed during the backward pass")
RETAIN_SOMETIMES = Help("pass `retain_graph=` a condition that holds only when another pass follows", effect=_SAME)
NO_GRAD = Help("run this loop under `with torch.no_grad():`", effect=f"{_SAME}, and no graph is built")


def held_message(variable: str) -> str:
    return f"`{variable}` piles up graphs that are never backpropagated"


def store_number(store: Store) -> Help:
    code = ""
    if isinstance(store.value, ast.Name) and isinstance(store.statement, ast.AugAssign | ast.Expr):
        before, _, after = brief(store.statement, 100).rpartition(store.value.id)
        code = f"{before}{store.value.id}.detach(){after}"
    return Help("keep the value alone, with `.detach()`, or `.item()` for a single number", code, _SAME)


def skip_branch(variable: str | None) -> Help:
    how = f"use `{variable}.detach()` in this loss, or compute it" if variable else "compute it"
    return Help(f"{how} under `with torch.no_grad():`", effect=f"{_SAME}, in less time and memory")
