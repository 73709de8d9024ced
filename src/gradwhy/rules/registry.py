"""The rules, in the order of the manual. A rule's modules are imported only when they are needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gradwhy.model.errors import unknown_name

if TYPE_CHECKING:
    from gradwhy.rules.base import Rule

NAMES = (
    "carried-state",
    "accumulated-loss",
    "stale-precompute",
    "shared-graph",
    "growing-graph",
    "step-before-backward",
    "inplace-write",
    "severed-graph",
    "unused-input",
    "non-leaf",
    "inference-tensor",
    "non-scalar-loss",
    "attached-export",
    "untrained-parameter",
    "starved-parameter",
    "stale-gradient",
    "held-graph",
    "needless-retain",
    "wasted-backward",
    "nan-loss",
    "nan-gradient",
    "zero-gradient",
    "stalled-update",
    "cut-recurrence",
    "broadcast-loss",
    "wrong-loss-input",
    "wrong-mode",
    "ineffective-clipping",
    "replaced-optimizer",
    "aliased-copy",
    "unloaded-weights",
    "mixed-samples",
    "future-leak",
    "wrong-backward",
    "ranks-diverge",
)


def known(name: str, where: str = "") -> str:
    """The name itself. Raises `UsageError`, with the nearest one, if no rule has it."""
    if name not in NAMES:
        raise unknown_name("rule", name, NAMES, where)
    return name


def package_of(name: str) -> str:
    return f"{__package__}.{known(name).replace('-', '_')}"


def create(name: str) -> Rule[Any]:
    """A rule that has seen nothing yet."""
    rule: Rule[Any] = import_module(f"{package_of(name)}.rule").RULE()
    return rule


def page(name: str) -> str:
    from importlib.resources import files

    return (files(package_of(name)) / "page.md").read_text(encoding="utf-8")


def summary(name: str) -> str:
    """The one sentence that follows the title of a rule's page."""
    return " ".join(page(name).split("\n\n")[1].split())
