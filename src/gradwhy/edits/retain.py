"""Edits to `retain_graph`, and the conditions under which a pass needs it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas
from gradwhy.model.evidence import Occurrence
from gradwhy.model.repairs import Candidate, Edit
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import binds, draws, reads
from gradwhy.source.stacks import call_at, innermost, meeting
from gradwhy.source.syntax import beside, is_simple, last_name, loops_around, outwards
from gradwhy.source.torch_syntax import BACKWARD_CALLS
from gradwhy.source.trees import unparse
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import Stack


def retained(file: SourceFile, call: ast.Call | None, value: str | None) -> list[Edit]:
    """A backward call with this `retain_graph`."""
    return [edits.set_keyword(file, call, "retain_graph", value) if call else edits.UNSUITABLE]


def as_pytorch_advises(source: Workspace, freed: Occurrence | None) -> Ideas:
    """The candidate that PyTorch's message suggests, for the pass that freed a graph."""
    if freed is not None and (place := innermost(source, (freed.frame,))):
        title = f"pass `retain_graph=True` on line {freed.frame.line}, as PyTorch advises"
        changes = retained(place[0], call_at(source, freed.frame, *BACKWARD_CALLS), "True")
        effect = "the old graph stays, and is used again"
        yield Candidate("retain", title, effect, changes, on_request=True, pytorch_advises=True)


def retain_conditions(source: Workspace, first: Stack, second: Stack) -> Iterator[tuple[str, bool]]:
    """Conditions under which the pass at `first` is followed by the one at `second`, and whether each is a guess."""
    pair, place = meeting(source, first, second), innermost(source, first)
    if pair is not None and place is not None and pair[1] is place[1]:
        file, one, other = pair
        for guard in outwards(file, other)[1:]:
            if isinstance(guard, ast.If) and guard not in file.ancestors(one):
                if any(beside(file, other, statement) is statement for statement in guard.body):
                    test = edits.text_of(file, guard.test)
                    between = (
                        s for s in file.statements_in(file.scope_of(one)) if one.lineno < s.lineno < guard.lineno
                    )
                    is_early = any(is_simple(s) and binds(file, s) & reads(file, guard.test) for s in between)
                    if not is_early and not draws(file, guard.test):
                        yield test if isinstance(guard.test, ast.Compare) else f"bool({test})", False
    elif place is not None and pair is None:
        for loop in loops_around(*place)[-1:]:
            if isinstance(loop, ast.For):
                is_counted = last_name(loop.iter) in ("range", "enumerate")
                yield from ((condition, not is_counted) for condition in _not_last(place[0], loop))


def _not_last(file: SourceFile, loop: ast.For) -> Iterator[str]:
    source, target = loop.iter, loop.target
    arguments = [edits.text_of(file, a) for a in source.args] if isinstance(source, ast.Call) else []
    if last_name(source) == "range" and arguments:
        stop = arguments[len(arguments) > 1]
        yield f"{unparse(target)} + {arguments[2] if len(arguments) > 2 else 1} < {stop}"
    elif last_name(source) == "enumerate" and arguments and isinstance(target, ast.Tuple):
        inner = source.args[0]  # type: ignore[attr-defined]
        sized = inner.args[0] if isinstance(inner, ast.Call) and last_name(inner) == "zip" else inner
        from_one = len(arguments) > 1 or source.keywords  # type: ignore[attr-defined]
        yield f"{unparse(target.elts[0])}{'' if from_one else ' + 1'} < len({edits.text_of(file, sized)})"
    elif last_name(source) == "zip" and arguments and isinstance(target, ast.Tuple):
        yield f"{unparse(target.elts[0])} is not {arguments[0]}[-1]"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Tuple | ast.List) and source.elts:
        yield f"{target.id} is not {edits.atom(file, source.elts[-1])}"
    elif isinstance(target, ast.Name) and isinstance(source, ast.Name | ast.Attribute):
        yield f"{target.id} is not {unparse(source)}[-1]"
