"""Guess from its form whether a test can come out the same way in several rounds of a loop."""

from __future__ import annotations

import ast

from gradwhy.source.syntax import last_name


def may_fail_once(test: ast.expr) -> bool:
    """Whether what follows may run only once, as after `if step < last: continue` and `if not done: return`."""
    if isinstance(test, ast.Compare):
        counts = last_name(test.left) != "len" and not any(isinstance(part, ast.Mod) for part in ast.walk(test))
        return counts and isinstance(test.ops[0], ast.NotEq | ast.Lt | ast.LtE)
    return isinstance(test, ast.UnaryOp | ast.BoolOp)


def may_repeat(test: ast.expr) -> bool:
    """Whether a test holds in many rounds, as `step % 4 == 0` and `len(buffer) > 32` do, and `done` may not."""
    inside = list(ast.walk(test))
    if any(isinstance(part, ast.Mod) for part in inside):
        return True
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt | ast.GtE):
        return last_name(test.left) == "len" or getattr(test.comparators[0], "value", None) in (0, 1)
    return all(not isinstance(part, ast.Name) or part.id in ("args", "cfg", "config", "opt") for part in inside)
