"""Where a step ends, and what the variable that it hands on is called there."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.analysis.reuse import Reuse
from gradwhy.model.evidence import calls_to
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import Store, is_visible, stores_at
from gradwhy.source.stacks import Located, beside_on, statements_on
from gradwhy.source.syntax import block_of, calls_in, is_simple
from gradwhy.source.workspace import Workspace


def ends_of_step(reuse: Reuse, file: SourceFile, backward: ast.stmt) -> list[ast.stmt]:
    """The statements after which a step is done with its graph, earliest first."""
    block = block_of(file, backward)
    later = block[block.index(backward) :]
    last = [s for s in later if calls_in(s, "step", "backward") and is_simple(s)][-1:] or [backward]
    update = beside_on(calls_to(reuse.update), file, backward)
    if update in later and update is not None and is_simple(update) and update.lineno > last[0].lineno:
        last = [update]
    ends = [s for s in block if not isinstance(s, ast.Return | ast.Continue | ast.Break)][-1:]
    return list(dict.fromkeys([*last, *ends]))


def backward_calls(source: Workspace, reuse: Reuse) -> Iterator[Located]:
    """The statements that lead to the pass at fault, innermost first."""
    return statements_on(source, calls_to(reuse.needed))


def blamed_store(source: Workspace, reuse: Reuse) -> Store | None:
    stores = stores_at(source, reuse.cause)
    return next((s for s in stores if ast.unparse(s.variable) == reuse.variable), next(iter(stores), None))


def spellings(reuse: Reuse, file: SourceFile, statement: ast.stmt) -> list[str]:
    """The names of the carrier that are known where a statement stands."""
    return [
        name for name in dict.fromkeys([reuse.subject, reuse.variable]) if name and is_visible(file, statement, name)
    ]
