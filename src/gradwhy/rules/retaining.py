"""Edits to `retain_graph`, and the conditions under which a pass needs it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.model.places import Stack
from gradwhy.model.repairs import Edit
from gradwhy.rules.mending import innermost
from gradwhy.source import edits
from gradwhy.source.dependence import (
    beside,
    meeting,
    outwards,
)
from gradwhy.source.files import SourceFile
from gradwhy.source.syntax import last_name, loops_around


def retained(file: SourceFile, call: ast.Call | None, value: str | None) -> list[Edit]:
    """A backward call with this `retain_graph`."""
    return [edits.set_keyword(file, call, "retain_graph", value) if call else edits.UNSUITABLE]


def retain_conditions(first: Stack, second: Stack) -> Iterator[str]:
    """Conditions under which the pass at `first` is followed by the one at `second`."""
    pair, place = meeting(first, second), innermost(first)
    if pair is not None and place is not None and pair[1] is place[1]:
        file, one, other = pair
        for guard in outwards(file, other)[1:]:
            if isinstance(guard, ast.If) and guard not in file.ancestors(one):
                if any(beside(file, other, statement) is statement for statement in guard.body):
                    test = edits.text_of(file, guard.test)
                    yield test if isinstance(guard.test, ast.Compare) else f"bool({test})"
    elif place is not None and pair is None:
        for loop in loops_around(*place)[-1:]:
            if isinstance(loop, ast.For):
                yield from _not_last(place[0], loop)


def _not_last(file: SourceFile, loop: ast.For) -> Iterator[str]:
    source, target = loop.iter, loop.target
    arguments = [edits.text_of(file, a) for a in source.args] if isinstance(source, ast.Call) else []
    if last_name(source) == "range" and arguments:
        stop = arguments[len(arguments) > 1]
        yield f"{ast.unparse(target)} + {arguments[2] if len(arguments) > 2 else 1} < {stop}"
    elif last_name(source) == "enumerate" and arguments and isinstance(target, ast.Tuple):
        inner = source.args[0]  # type: ignore[attr-defined]
        sized = inner.args[0] if isinstance(inner, ast.Call) and last_name(inner) == "zip" else inner
        from_one = len(arguments) > 1 or source.keywords  # type: ignore[attr-defined]
        yield f"{ast.unparse(target.elts[0])}{'' if from_one else ' + 1'} < len({edits.text_of(file, sized)})"
    elif last_name(source) == "zip" and arguments and isinstance(target, ast.Tuple):
        yield f"{ast.unparse(target.elts[0])} is not {arguments[0]}[-1]"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Tuple | ast.List) and source.elts:
        yield f"{target.id} is not {edits.atom(file, source.elts[-1])}"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Name | ast.Attribute):
        yield f"{target.id} is not {ast.unparse(source)}[-1]"
