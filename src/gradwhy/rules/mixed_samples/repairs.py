"""Move the axes before a reshape, name the right axis, or start the state afresh."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import accumulate, permutations
from math import prod
from operator import mul

from gradwhy.edits.expressions import applied
from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.edits.layers import layer_made_at
from gradwhy.model.findings import Help
from gradwhy.rules.mixed_samples.rule import Mixing
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import brief, is_constant, keyword, last_name
from gradwhy.source.workspace import Workspace
from gradwhy.trace.probes import Mixed

_ADVICE = {
    "reshape": "move the axes with `transpose` or `permute` before the reshape",
    "order": "give the outputs and the targets the same order of axes before they are flattened",
    "index": "undo a sort with the `argsort()` of its order, or put the targets in that order too",
    "repeat": "use `repeat_interleave` for rows that belong together, and `repeat` for whole batches in a row",
    "sequence": "tell the layer where the samples are with `batch_first`, or transpose its input",
    "softmax": "normalise along an axis within each sample",
    "mean": "average within each sample, with `dim` and `keepdim=True`",
    "norm": "take the norm within each sample, with `dim` and `keepdim=True`",
    "state": "start each batch from the initial state",
}
_SEQUENCE_LAYERS = ("LSTM", "GRU", "RNN", "MultiheadAttention", "Transformer")
_MOST_AXES = 6


def candidates(evidence: Mixing, source: Workspace) -> Ideas:
    mixed, file = evidence.mixed, source.file(evidence.made.frame.file)
    node = file.node_at(evidence.made.frame)
    ways: Iterator[Spelling] = iter(())
    if mixed.kind == "sequence":
        ways = _told_the_order(mixed, source)
    elif mixed.kind == "state":
        ways = _reset(file, node)
    elif mixed.kind == "index":
        ways = _inverted(file, node)
    elif mixed.kind in ("softmax", "mean", "norm"):
        ways = _along_another_axis(evidence, source)
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        ways = (_repeated_otherwise if mixed.kind == "repeat" else _transposed)(mixed, file, node, node.func)
    effect = "the samples then stay apart there"
    return independently(spelled("samples", ways, effect), in_words("samples", Help(_ADVICE[mixed.kind])))


def _transposed(mixed: Mixed, file: SourceFile, call: ast.Call, method: ast.Attribute) -> Iterator[Spelling]:
    """Orders of the axes after which the reshape keeps each sample whole. Those that need no reshape come first."""
    given, made, parts = mixed.operation.given, mixed.operation.made, applied(file, call, method.attr)
    if parts is None or mixed.axis is None or len(given) > _MOST_AXES or given[mixed.axis] != mixed.batch.size:
        return
    borders, axes = [1, *accumulate(made, mul)], tuple(range(len(given)))

    def fits(order: tuple[int, ...]) -> bool:
        before = prod(given[axis] for axis in order[: order.index(mixed.axis or 0)])
        if mixed.kind == "order":
            return order == (1, 0, *axes[2:])
        return order != axes and before in borders and before * mixed.batch.size in borders

    def distance(order: tuple[int, ...]) -> tuple[bool, int]:
        swaps = sum(one > other for at, one in enumerate(order) for other in order[at:])
        return tuple(given[axis] for axis in order) != made, swaps

    for number, order in enumerate(sorted(filter(fits, permutations(axes)), key=distance)[:2]):
        moved = [axis for axis in axes if order[axis] != axis]
        move = f"transpose({moved[0]}, {moved[1]})" if len(moved) == 2 else f"permute({', '.join(map(str, order))})"
        if not distance(order)[0]:
            text = f"{edits.atom(file, parts.operand)}.{move}"
            title, changes = (
                f"use `{move}` for `{method.attr}` on line {call.lineno}",
                [edits.replace(file, call, text)],
            )
        else:
            title, changes = (
                f"call `{move}` before `{method.attr}` on line {call.lineno}",
                edits.call_on(file, parts.operand, move),
            )
            changes += [edits.rename_attribute(file, method, "reshape")] if method.attr == "view" else []
        yield Spelling(title, changes, number > 0)


def _repeated_otherwise(mixed: Mixed, file: SourceFile, call: ast.Call, method: ast.Attribute) -> Iterator[Spelling]:
    parts, ones = applied(file, call, method.attr), ", 1" * (len(mixed.operation.given) - 1)
    if parts is None or mixed.axis != 0 or not parts.rest or not isinstance(times := parts.rest[0], ast.expr):
        return
    if method.attr == "repeat_interleave":
        name, arguments = "repeat", edits.text_of(file, times) + ones
    elif len(parts.rest) == len(mixed.operation.given):
        name, arguments = "repeat_interleave", f"{edits.text_of(file, times)}, dim=0"
    else:
        return
    change = edits.replace(file, call, f"{edits.atom(file, parts.operand)}.{name}({arguments})")
    yield Spelling(f"use `{name}` for `{method.attr}` on line {call.lineno}", [change])


def _inverted(file: SourceFile, node: ast.expr | None) -> Iterator[Spelling]:
    if isinstance(node, ast.Subscript) and isinstance(index := node.slice, ast.Name):
        yield Spelling(
            f"index with `{index.id}.argsort()` on line {index.lineno}", edits.call_on(file, index, "argsort()")
        )


def _told_the_order(mixed: Mixed, source: Workspace) -> Iterator[Spelling]:
    if (found := layer_made_at(source, mixed.operation.layer, *_SEQUENCE_LAYERS)) is None:
        return
    file, call = found
    is_first = is_constant(keyword(call, "batch_first"), True)
    if len(mixed.operation.given) == 3 and mixed.axis == is_first:
        title = f"{'drop' if is_first else 'pass'} `batch_first=True` on line {call.lineno}"
        yield Spelling(title, [edits.set_keyword(file, call, "batch_first", None if is_first else "True")])


def _along_another_axis(evidence: Mixing, source: Workspace) -> Iterator[Spelling]:
    mixed, file = evidence.mixed, source.file(evidence.made.frame.file)
    call, given = file.node_at(evidence.made.frame), mixed.operation.given
    parts = applied(file, call, "softmax", "log_softmax", "mean", "norm", "normalize")
    if parts is None or not isinstance(call, ast.Call):
        return
    others = [axis for axis, size in enumerate(given) if axis != mixed.axis and size > 1]
    reduces = last_name(call) in ("mean", "norm")
    places = {"normalize": 1, "norm": 1}.get(last_name(call), 0)
    positional = [one for one in parts.rest if isinstance(one, ast.expr)][places : places + 1]
    for axis in reversed(others):
        value = "-1" if axis == len(given) - 1 else str(axis)
        if positional:
            change = edits.replace(file, positional[0], value)
        elif reduces and keyword(call, "dim") is None and keyword(call, "keepdim") is None:
            change = edits.set_keyword(file, call, "dim", f"{value}, keepdim=True")
        else:
            change = edits.set_keyword(file, call, "dim", value)
        yield Spelling(f"use `dim={value}` on line {call.lineno}", [change], len(others) > 1)


def _reset(file: SourceFile, node: ast.expr | None) -> Iterator[Spelling]:
    if node is None:
        return
    statement = file.statement_of(node)
    guard = file.parents[statement]
    if (
        isinstance(statement, ast.Assign)
        and isinstance(guard, ast.If)
        and guard.body == [statement]
        and not guard.orelse
    ):
        name = edits.text_of(file, statement.targets[0])
        if ast.unparse(guard.test) == f"{name} is not None":
            yield Spelling(
                f"set `{name}` to `None` on line {guard.lineno}", [edits.replace(file, guard, f"{name} = None")]
            )
    if parts := applied(file, node, "detach"):
        zeros, imports = edits.torch_name(file, "zeros_like")
        change = edits.replace(file, node, f"{zeros}({edits.text_of(file, parts.operand)})")
        yield Spelling(f"start `{brief(parts.operand, 32)}` from zeros on line {node.lineno}", [*imports, change])
