"""Move the detach out of the loop over time, or drop it where each sequence starts afresh."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.evidence import Occurrence
from gradwhy.model.findings import Help
from gradwhy.model.repairs import Edit
from gradwhy.rules.cut_recurrence.rule import ShortReach
from gradwhy.source import edits
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import binds, reads
from gradwhy.source.stacks import loop_on, statements_on
from gradwhy.source.syntax import block_of, last_name, loops_around
from gradwhy.source.workspace import Workspace

_EFFECT = "the gradient then goes back through the whole sequence"


def candidates(evidence: ShortReach, source: Workspace) -> Ideas:
    words = Help("detach the state once, after the loop over the time steps", effect=_EFFECT)
    return independently(spelled("through time", _ways(evidence, source), _EFFECT), in_words("through time", words))


def _ways(evidence: ShortReach, source: Workspace) -> Iterator[Spelling]:
    cuts, found = (evidence.cut, *evidence.others), loop_on(source, evidence.cut.stack)
    whole = list(dict.fromkeys(_own_statement(source, cut) for cut in cuts))
    statements = [pair[1] for pair in whole if pair and found and pair[0] is found[0] and pair[1] in found[1].body]
    if found and len(statements) == len(whole):
        file, loop = found
        dropped = Spelling(f"drop line {statements[0].lineno}", [edits.remove(file, one) for one in statements])
        title = f"detach it once, after the loop on line {loop.lineno}"
        moved = Spelling(title, edits.move(file, statements, loop, after=True))
        yield from (dropped, moved) if _starts_afresh(file, loop, statements[0]) else (moved,)
    elif all(changes := [_undone(source, cut) for cut in cuts]):
        title = f"keep the graph of the state on line {evidence.cut.frame.line}"
        yield Spelling(title, [edit for edit in changes if edit], not _is_reset(evidence, source))


def _own_statement(source: Workspace, cut: Occurrence) -> tuple[SourceFile, ast.stmt] | None:
    """The statement in a loop that does nothing but cut the state, itself or through a helper."""
    for file, statement in statements_on(source, cut.stack):
        if loops_around(file, statement):
            value = getattr(statement, "value", None)
            called = {ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)}
            own = {
                node.id
                for loop in ast.walk(statement)
                if isinstance(loop, ast.comprehension)
                for node in ast.walk(loop.target)
                if isinstance(node, ast.Name)
            }
            is_arithmetic = any(isinstance(node, ast.BinOp) for node in ast.walk(statement))
            if not isinstance(statement, ast.Assign) or value is None or is_arithmetic:
                return None
            operands = {name for name in reads(file, value) - called - own if name.partition(".")[0] not in own}
            state = binds(file, statement)
            is_only_state = all(any(f"{one}.".startswith(f"{name}.") for one in state) for name in operands)
            return (file, statement) if operands and is_only_state else None
    return None


def _starts_afresh(file: SourceFile, loop: ast.stmt, cut: ast.stmt) -> bool:
    block = block_of(file, loop)
    return any(binds(file, cut) & binds(file, statement) for statement in block[: block.index(loop)])


def _undone(source: Workspace, cut: Occurrence) -> Edit | None:
    file = source.file(cut.frame.file)
    spelled = (node.func if isinstance(node, ast.Call) else node for node in file.expressions_at(cut.frame))
    nodes = list(dict.fromkeys(node for node in spelled if isinstance(node, ast.Attribute)))
    methods = [node for node in nodes if last_name(node) in ("detach", "data")]
    if len(methods) != 1:
        return None
    around = file.parents[methods[0]]
    whole = around if isinstance(around, ast.Call) and around.func is methods[0] else methods[0]
    return edits.drop_tail(file, whole, methods[0].value)


def _is_reset(evidence: ShortReach, source: Workspace) -> bool:
    """Whether the function with the loop over time is entered anew for each pass, or sets something up before it."""
    found = loop_on(source, evidence.cut.stack)
    return found is not None and block_of(*found).index(found[1]) > 0
