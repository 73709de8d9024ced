"""Parameters as the user knows them: their names, their networks, their optimizers and where they are made."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from gradwhy.model.evidence import Occurrence
from gradwhy.model.words import common_start, listed
from gradwhy.source.resolver import all_stores
from gradwhy.source.syntax import keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.leaves import UNKNOWN_SIZE, Leaf, Optimizer
from gradwhy.trace.places import Frame, Stack


class ParameterNames(NamedTuple):
    """A group of parameters, as evidence keeps it."""

    each: tuple[str, ...]  # sorted
    listing: str  # for a sentence
    common: str | None  # the innermost module, or the one parameter, that covers them all
    is_whole: bool = True  # and it has no other parameter in their optimizers, nor is it a mere list
    serials: frozenset[int] = frozenset()  # of their leaves

    @property
    def get(self) -> str:
        return "gets" if len(self.each) == 1 else "get"


NO_PARAMETERS = ParameterNames((), "", None)


def names_of(leaves: Collection[Leaf]) -> ParameterNames:
    ordered = sorted(leaves, key=leaf_name)
    names, own = (
        names_among([leaf.name for leaf in ordered], *(leaf_name(one) for one in ordered if not one.name)),
        set(leaves),
    )
    fellows = {other for optimizer in {o for leaf in own for o in leaf.optimizers} for other in optimizer.leaves} - own
    is_whole = not any((other.name or "").startswith((f"{names.common}.", f"{names.common}[")) for other in fellows)
    is_whole &= not any((leaf.network or leaf.name or "").startswith(f"{names.common}[") for leaf in own)
    return names._replace(is_whole=is_whole, serials=frozenset(leaf.serial for leaf in own))


def names_among(names: Sequence[str | None], *descriptions: str) -> ParameterNames:
    """For parameters of which some have no name. Those are described in turn, or all alike."""
    named = sorted(filter(None, names))
    unnamed = list(islice(cycle(descriptions), len(names) - len(named)))
    spoken = [*(f"`{name}`" for name in named), *unnamed]
    if len(spoken) > 1 and not named and set(descriptions) == {"a parameter"}:
        listing = f"{len(spoken)} parameters"
    elif len(spoken) > 3:
        listing = f"{spoken[0]}, {spoken[1]} and {len(spoken) - 2} more parameters"
    else:
        listing = listed(spoken)
    parts = common_start((name or "").replace("[", ".[").split(".") for name in names)
    return ParameterNames(tuple(sorted(named + unnamed)), listing, ".".join(parts).replace(".[", "[") or None)


def leaf_name(leaf: Leaf) -> str:
    return leaf.name or ("a parameter" if UNKNOWN_SIZE in leaf.shape else f"a parameter of shape {list(leaf.shape)}")


def network_of(leaf: Leaf) -> object:
    """What the parameters of one network share: their optimizer, else their outermost module, else their line."""
    return leaf.optimizers[-1] if leaf.optimizers else leaf.network or (leaf.site and leaf.site.stack[:1]) or leaf


def real_optimizer(leaf: Leaf) -> Optimizer:
    """The optimizer that the user made for a leaf, which frameworks wrap in their own."""
    return next((optimizer for optimizer in reversed(leaf.optimizers) if optimizer.site), leaf.optimizers[-1])


def making_of(optimizer: Optimizer | None) -> Occurrence | None:
    """Where the user's code made an optimizer."""
    return Occurrence.at(optimizer.site) if optimizer and optimizer.site and optimizer.site.stack else None


def creation_of(source: Workspace, leaf: Leaf) -> Occurrence | None:
    """Where a leaf is given its place, not the helper that builds it. A plain tensor is found by its name."""
    if leaf.site and leaf.site.stack:
        return placing_of(source, leaf.site.stack)
    name = (leaf.name or "").rpartition(".")[2]
    found = [s for s in all_stores(source) if last_name(s.target) == name and _asks_for_gradients(s.value)]
    return Occurrence(found[0].frame, (found[0].frame,)) if len(found) == 1 else None


def placing_of(source: Workspace, stack: Stack) -> Occurrence:
    while len(stack) > 1 and (
        isinstance(source.statement_at(stack[-1]), ast.Return) or stack[-1].function.endswith(("comp>", "expr>"))
    ):
        stack = stack[:-1]
    return Occurrence(stack[-1], stack)


def _asks_for_gradients(value: ast.expr) -> bool:
    calls = (node for node in ast.walk(value) if isinstance(node, ast.Call))
    return any(last_name(call) == "requires_grad_" or keyword(call, "requires_grad") for call in calls)


def making_statement(source: Workspace, leaf: Leaf) -> Frame | None:
    """The whole statement that makes a leaf, or else its optimizer."""
    made = creation_of(source, leaf) or (leaf.optimizers[-1].site if leaf.optimizers else None)
    if made is None:
        return None
    statement = source.statement_at(made.frame)
    return source.file(made.frame.file).frame_of(statement) if statement else made.frame


def grouped(leaves: Iterable[Leaf], key: Callable[[Leaf], object]) -> list[list[Leaf]]:
    """The leaves with equal keys, in the order in which they were made."""
    groups: dict[object, list[Leaf]] = {}
    for leaf in sorted(leaves, key=lambda leaf: (leaf.site.frame.line if leaf.site else 0, leaf.name or "")):
        groups.setdefault(key(leaf), []).append(leaf)
    return list(groups.values())
