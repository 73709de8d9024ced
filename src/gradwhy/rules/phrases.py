"""Words that several rules share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import takewhile

from gradwhy.model.facts import Leaf, Node, Optimizer, Pass, Update
from gradwhy.model.findings import Label
from gradwhy.model.places import Frame, Site, Stack, cell_of
from gradwhy.source.files import load, span_of
from gradwhy.source.syntax import call_at


def line(frame: Frame, seen_from: Frame) -> str:
    """`line 17`, or with its file where that is another one."""
    if frame.file == seen_from.file:
        return f"line {frame.line}"
    cell = cell_of(frame.file)[1]
    return f"{os.path.basename(frame.file)}:{frame.line}" if cell is None else f"line {frame.line} of cell {cell}"


def in_step(step: int | None) -> str:
    return "" if step is None else f" in step {step}"


def plural(count: int, noun: str, many: str = "") -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def quoted(name: str | None, otherwise: str = "a tensor") -> str:
    return f"`{name}`" if name else otherwise


def leaf_name(leaf: Leaf) -> str:
    return leaf.name or f"a parameter of shape {list(leaf.shape)}"


def leaf_names(leaves: Iterable[Leaf]) -> list[str]:
    return sorted(map(leaf_name, leaves))


def listing(leaves: Iterable[Leaf]) -> str:
    ordered = sorted(leaves, key=lambda leaf: (leaf.name is None, leaf_name(leaf)))
    names = [f"`{leaf.name}`" if leaf.name else leaf_name(leaf) for leaf in ordered]
    if len(names) > 3:
        return f"{names[0]}, {names[1]} and {len(names) - 2} more parameters"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def common_name(leaves: Iterable[Leaf]) -> str | None:
    """The innermost module, or the one parameter, that covers all of these."""
    names = [leaf.name or "" for leaf in leaves]
    columns = zip(*(name.replace("[", ".[").split(".") for name in names), strict=False)
    parts = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
    return ".".join(parts).replace(".[", "[") or None


def optimizer_name(optimizer: Optimizer | None) -> str:
    return (optimizer and optimizer.name) or "optimizer"


def label(role: str, site: Site, text: str, step: int | None = None, frame: Frame | None = None) -> Label:
    return Label(role, frame or site.frame, text, step, site.stack)


def event_label(role: str, event: Pass | Update, text: str) -> Label:
    return label(role, event.site, text, event.step)


def callers(role: str, site: Site, beside: Site) -> list[Label]:
    """Where two events share a helper's line, the calls that tell them apart."""
    depth = divergence(site.stack, beside.stack)
    if site.frame != beside.frame or depth >= len(site.stack) - 1:
        return []
    return [label(f"{role}-caller", site, "called from here", frame=site.stack[depth])]


def divergence(first: Stack, second: Stack) -> int:
    """How many outer frames two stacks share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def outside_models(stack: Stack, floor: int = 0) -> Frame:
    """The line that calls a network, rather than a line inside its `forward`."""
    for depth in range(floor + 1, len(stack)):
        if stack[depth].function in ("forward", "__call__"):
            return stack[depth - 1]
    return next((frame for frame in reversed(stack) if not frame.function.endswith(("comp>", "expr>"))), stack[-1])


def text_at(frame: Frame) -> str | None:
    """The source of the call that a frame is executing, if it fits on a line."""
    call = call_at(frame)
    if call is None or call.lineno != call.end_lineno:
        return None
    span = span_of(call)
    return load(frame.file).line(span.line).encode()[span.column : span.end_column].decode()


def recall_note(nodes: Iterable[Node | None]) -> list[str]:
    if any(node is not None and node.recalled for node in nodes):
        return ["this step was not recorded in detail; its lines are those of a recorded step with the same operations"]
    return []
