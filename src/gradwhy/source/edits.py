"""Change source text at the positions of its syntax tree, leaving every other character as it is.

An edit that cannot be made cleanly, such as a new line beside `if x: y`, is `UNSUITABLE`, and spoils its repair.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from gradwhy.model.repairs import Edit
from gradwhy.source.files import SourceFile, span_of
from gradwhy.source.resolver import spelling
from gradwhy.source.syntax import block_of
from gradwhy.source.trees import walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.places import cell_of

UNSUITABLE = Edit("", 0, 0, "")
_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)


def apply(text: str, edits: Iterable[Edit]) -> str | None:
    """The text with these edits made, or None where they overlap."""
    ordered = sorted(dict.fromkeys(edits), key=lambda edit: (edit.start, edit.end))
    if any(before.end > after.start for before, after in pairwise(ordered)):
        return None
    for edit in reversed(ordered):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def applied(texts: Mapping[str, str], edits: Sequence[Edit]) -> dict[str, str]:
    """The new texts of the files that these edits change; none unless all can be made, and still parse."""
    changed = {}
    for path in {edit.path for edit in edits}:
        after = apply(texts[path], (edit for edit in edits if edit.path == path)) if path in texts else None
        if after is None or after == texts[path] or not _has_code(path, after):
            return {}
        changed[path] = after
    return changed


def _has_code(path: str, text: str) -> bool:
    file = SourceFile(path, text, Workspace())
    parses = bool(file.tree.body)
    file.drop_syntax()
    return parses


def can_be_made(file: SourceFile, edits: Sequence[Edit]) -> bool:
    """Whether `applied` would change this file. Only the top-level statements around the edits are parsed again."""
    start, end, body = 0, len(file.text), file.tree.body if cell_of(file.path)[1] is None else []
    first, last = min(edit.start for edit in edits), max(edit.end for edit in edits)
    for before, after in pairwise(body):
        if (line := span_of(before).end_line) < after.lineno:
            border = file.line_starts[line]
            # An edit on a border may add to the block above it.
            start = border if file.line_starts[after.lineno - 1] < first else start
            end = min(end, border) if border > last else end
    shifted = [Edit(file.path, edit.start - start, edit.end - start, edit.text) for edit in edits]
    return bool(applied({file.path: file.text[start:end] + "\npass" * (start > 0)}, shifted))


def _bounds(file: SourceFile, node: ast.AST) -> tuple[int, int]:
    line, column, end_line, end_column = span_of(node)
    starts = file.line_starts
    return starts[line - 1] + file.characters(line, column), starts[end_line - 1] + file.characters(
        end_line, end_column
    )


def text_of(file: SourceFile, node: ast.AST) -> str:
    start, end = _bounds(file, node)
    return file.text[start:end]


def atom(file: SourceFile, node: ast.expr) -> str:
    """An expression's text, fit to stand before a dot or inside a product."""
    text = text_of(file, node)
    return text if isinstance(node, _ATOMS) and "\n" not in text else f"({text})"


def replace(file: SourceFile, node: ast.AST, text: str) -> Edit:
    return Edit(file.path, *_bounds(file, node), text)


def surround(file: SourceFile, node: ast.AST, before: str, after: str) -> list[Edit]:
    start, end = _bounds(file, node)
    return [Edit(file.path, at, at, text) for at, text in ((start, before), (end, after)) if text]


def call_on(file: SourceFile, node: ast.expr, call: str) -> list[Edit]:
    """The edits that write `node.detach()`, for the call `detach()`."""
    return surround(file, node, *(("", f".{call}") if isinstance(node, _ATOMS) else ("(", f").{call}")))


def rename_attribute(file: SourceFile, node: ast.Attribute, name: str) -> Edit:
    end = _bounds(file, node)[1]
    return Edit(file.path, end - len(node.attr), end, name)


def set_keyword(file: SourceFile, call: ast.Call, name: str, value: str | None) -> Edit:
    """The edit that gives a call a keyword argument, or with None takes it away."""
    arguments = sorted([*call.args, *call.keywords], key=lambda node: span_of(node)[:2])
    present = next((item for item in call.keywords if item.arg == name), None)
    closing = _bounds(file, call)[1] - 1
    if present is None and value is not None:
        if any(isinstance(node, ast.GeneratorExp) for node in arguments):
            return UNSUITABLE
        end = _past_parentheses(file, arguments[-1], closing) if arguments else closing
        return Edit(file.path, end, end, f"{', ' * bool(arguments)}{name}={value}")
    if present is None:
        return UNSUITABLE
    if value is not None:
        return replace(file, present.value, value)
    start, end = _bounds(file, present)
    own_line = re.match(r"[ \t]*,?[ \t]*(\r\n|\r|\n)", file.text[end:])
    if own_line and not file.text[file.line_starts[present.lineno - 1] : start].strip():
        return Edit(file.path, file.line_starts[present.lineno - 1], end + own_line.end(), "")
    before, after = re.search(r",[ \t]*\Z", file.text[:start]), re.match(r"[ \t]*,[ \t]*", file.text[end:])
    return Edit(file.path, before.start() if before else start, end + after.end() if after and not before else end, "")


def _past_parentheses(file: SourceFile, argument: ast.AST, closing: int) -> int:
    end = _bounds(file, argument)[1]
    own = re.match(r"(\s*\))*", file.text[end:closing])
    return end + (own.end() if own else 0)


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _indent(file: SourceFile, statement: ast.stmt) -> str:
    return file.line(statement.lineno)[: file.characters(statement.lineno, statement.col_offset)]


def _stands_alone(file: SourceFile, statement: ast.stmt) -> bool:
    _, _, line, column = span_of(statement)
    rest = file.line(line)[file.characters(line, column) :].strip().removeprefix(";").strip()
    is_elif = isinstance(statement, ast.If) and text_of(file, statement).startswith("elif")
    return not _indent(file, statement).strip() and rest[:1] in ("", "#") and not is_elif


def _newline(file: SourceFile) -> str:
    found = re.search(r"\r\n|\r|\n", file.text)
    return found[0] if found else "\n"


def one_level(file: SourceFile) -> str:
    indents = (_indent(file, statement) for statement in file.statements)
    return next((indent for indent in indents if indent and not indent.strip()), "    ")


def _comments_above(file: SourceFile, statement: ast.stmt) -> int:
    """The first line of a statement, counting the comments that belong to it."""
    line, lead = _first_line(statement), _indent(file, statement) + "#"
    while line > 3 and file.line(line - 1).startswith(lead):
        line -= 1
    return line


def _line_end(file: SourceFile, line: int) -> int:
    return file.line_starts[line] if line < len(file.line_starts) else len(file.text)


def code_of(file: SourceFile, statements: Sequence[ast.stmt], comments: bool = True) -> list[str] | None:
    """The lines of statements without their indentation; None where shifting them would change a string."""
    lines = []
    for statement in statements:
        strings = (node for node in walk(statement) if isinstance(node, ast.Constant | ast.JoinedStr))
        if not _stands_alone(file, statement) or any(node.lineno != node.end_lineno for node in strings):
            return None
        first = _comments_above(file, statement) if comments else _first_line(statement)
        numbers = range(first, span_of(statement).end_line + 1)
        lines += [file.line(number).removeprefix(_indent(file, statement)) for number in numbers]
    return lines


def _laid_out(file: SourceFile, beside: ast.stmt, code: Sequence[str]) -> str:
    return "".join((_indent(file, beside) + line if line.strip() else "") + _newline(file) for line in code)


def insert_before(file: SourceFile, statement: ast.stmt, code: Sequence[str] | None, comments: bool = True) -> Edit:
    if code is None or not _stands_alone(file, statement):
        return UNSUITABLE
    at = file.line_starts[(_comments_above(file, statement) if comments else _first_line(statement)) - 1]
    return Edit(file.path, at, at, _laid_out(file, statement, code))


def insert_after(file: SourceFile, statement: ast.stmt, code: Sequence[str] | None) -> Edit:
    line = span_of(statement).end_line
    first = next(other for other in block_of(file, statement) if span_of(other).end_line >= statement.lineno)
    if code is None or _indent(file, first).strip() or isinstance(statement, ast.Return | ast.Continue | ast.Break):
        return UNSUITABLE
    at, text = _line_end(file, line), _laid_out(file, first, code)
    if line >= len(file.line_starts):  # the file has no last newline, and gets none
        text = _newline(file) + text.removesuffix(_newline(file))
    return Edit(file.path, at, at, text)


def remove(file: SourceFile, statement: ast.stmt, comments: bool = False) -> Edit:
    if not _stands_alone(file, statement):
        return UNSUITABLE
    if len(block_of(file, statement)) == 1:
        return replace(file, statement, "pass")
    first = _comments_above(file, statement) if comments else _first_line(statement)
    return Edit(file.path, file.line_starts[first - 1], _line_end(file, span_of(statement).end_line), "")


def move(file: SourceFile, statements: Sequence[ast.stmt], target: ast.stmt, after: bool = False) -> list[Edit]:
    arrival = (insert_after if after else insert_before)(file, target, code_of(file, statements))
    return [arrival, *(remove(file, statement, comments=True) for statement in statements)]


def rewrite(file: SourceFile, statement: ast.stmt, code: Sequence[str], last: int = 0) -> Edit:
    """The edit that puts other lines in a statement's place, and in that of the lines up to `last`."""
    last = last or span_of(statement).end_line
    text = _laid_out(file, statement, code).removesuffix(_newline(file))
    start = file.line_starts[_first_line(statement) - 1]
    return Edit(file.path, start, file.line_starts[last - 1] + len(file.line(last)), text)


def enclose(file: SourceFile, statements: Sequence[ast.stmt], header: str) -> Edit:
    """The edit that puts neighbouring statements under a header such as `with torch.no_grad():`."""
    first, last = statements[0], span_of(statements[-1]).end_line
    if code_of(file, statements) is None:
        return UNSUITABLE
    lines = (file.line(number).removeprefix(_indent(file, first)) for number in range(_first_line(first), last + 1))
    return rewrite(file, first, [header, *(one_level(file) + line for line in lines)], last)


def lift_body(file: SourceFile, statement: ast.With | ast.If) -> Edit:
    """The edit that drops a `with` or an `if`, and keeps what is under it."""
    if code_of(file, statement.body) is None or code_of(file, [statement]) is None:
        return UNSUITABLE
    numbers = range(_comments_above(file, statement.body[0]), span_of(statement.body[-1]).end_line + 1)
    code = [file.line(number).removeprefix(_indent(file, statement.body[0])) for number in numbers]
    return rewrite(file, statement, code, numbers[-1])


def moved_inside(file: SourceFile, block: ast.With, loop: ast.For | ast.While, header: str) -> Edit:
    """The edit that drops a `with`, and puts the body of a loop in it under `header` instead."""
    inner = enclose(file, loop.body, header)
    if inner is UNSUITABLE or code_of(file, [block]) is None or code_of(file, block.body) is None:
        return UNSUITABLE
    start, last = file.line_starts[_comments_above(file, block.body[0]) - 1], span_of(block).end_line
    text = file.text[start : inner.start] + inner.text + file.text[inner.end : _line_end(file, last)]
    lines = re.split(r"\r\n|\r|\n", text.rstrip("\r\n"))
    return rewrite(file, block, [line.removeprefix(_indent(file, block.body[0])) for line in lines], last)


def remove_line_of(file: SourceFile, node: ast.expr) -> Edit:
    """The edit that drops a decorator."""
    return Edit(file.path, file.line_starts[node.lineno - 1], _line_end(file, span_of(node).end_line), "")


def torch_name(file: SourceFile, wanted: str) -> tuple[str, list[Edit]]:
    """How this file spells `no_grad` or `nn.ModuleList`, with the import that it may need."""
    return name_of(file, f"torch.{wanted}")


def name_of(file: SourceFile, full: str) -> tuple[str, list[Edit]]:
    """The same for any library's name, such as `copy.deepcopy`."""
    if known := spelling(file, full):
        return known, []
    imports = (s for s in file.tree.body if isinstance(s, ast.Import | ast.ImportFrom))
    first = next((s for s in imports if getattr(s, "module", "") != "__future__"), None)
    return full, [
        insert_before(file, first, [f"import {full.partition('.')[0]}"], comments=False) if first else UNSUITABLE
    ]


def unwrap(file: SourceFile, outer: ast.expr, inner: ast.expr, before: str = "", after: str = "") -> list[Edit]:
    """The edits that replace what stands around an argument, so that other edits inside it still apply."""
    (start, end), (first, last) = _bounds(file, outer), _bounds(file, inner)
    if not before and not isinstance(inner, _ATOMS) and not isinstance(file.parents[outer], ast.stmt):
        before, after = "(", ")"
    return [Edit(file.path, start, first, before), Edit(file.path, last, end, after)]


def drop_tail(file: SourceFile, outer: ast.expr, inner: ast.expr) -> Edit:
    """The edit that drops the methods that `outer` calls on `inner`."""
    end = _bounds(file, outer)[1]
    return Edit(file.path, _past_parentheses(file, inner, end), end, "")


def rewritten(file: SourceFile, node: ast.AST, inside: Iterable[Edit]) -> str | None:
    """The text of a node with these edits made."""
    start = _bounds(file, node)[0]
    return apply(text_of(file, node), (e._replace(start=e.start - start, end=e.end - start) for e in inside))
