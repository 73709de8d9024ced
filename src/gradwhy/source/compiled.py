"""Tell whether some code was compiled from a text, and where in the text its positions lie."""

from __future__ import annotations

import ast
import textwrap
from types import CodeType

from gradwhy.model.quiet import without_warnings
from gradwhy.source.files import Function, SourceFile, per_file, span_of
from gradwhy.source.text import parse
from gradwhy.trace.places import Frame, Span

Fingerprint = tuple[object, ...]
Relocation = dict[Span, Span]  # from a node of a copy to the same node in the file


def is_compiled_from(file: SourceFile, code: CodeType) -> bool:
    return _fingerprint(code) in _whole(file)


def relocation_of(file: SourceFile, code: CodeType) -> Relocation | None:
    """The way back from code that was compiled from a copy of one function; None for any other code.

    `%autoreload` in IPython 9 does that to an edited function, so its lines count from the start of the copy.
    """
    return _copies(file).get(_fingerprint(code))


def relocated(frame: Frame, relocation: Relocation) -> Frame:
    """A frame of such code, at its place in the file. Without columns that fit, at the first node of its line."""
    if frame.span in relocation:
        return frame._replace(line=relocation[frame.span].line, span=relocation[frame.span])
    line = next((real.line for copied, real in relocation.items() if copied.line == frame.line), frame.line)
    return frame._replace(line=line, span=None)


def _fingerprint(code: CodeType) -> Fingerprint:
    positions = code.co_positions() if hasattr(code, "co_positions") else code.co_lines()
    constants = tuple(value for value in code.co_consts if isinstance(value, int | float | str | bytes))
    return code.co_name, code.co_code, code.co_names, code.co_varnames, constants, *positions


def _fingerprints(tree: ast.Module) -> set[Fingerprint]:
    try:
        with without_warnings():
            codes = [compile(tree, "<source>", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError, RecursionError):
        return set()
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return set(map(_fingerprint, codes))


@per_file
def _whole(file: SourceFile) -> set[Fingerprint]:
    return _fingerprints(file.tree)


@per_file
def _copies(file: SourceFile) -> dict[Fingerprint, Relocation]:
    found: dict[Fingerprint, Relocation] = {}
    for function in file.statements_in(file.tree):
        if isinstance(function, Function):
            text, is_method = ast.unparse(function), file.class_of(function) is not None
            try:
                tree = parse("class __autoreload_class__:\n" + textwrap.indent(text, "    ") if is_method else text)
            except (SyntaxError, ValueError):
                continue
            copy = next(node for node in ast.walk(tree) if isinstance(node, Function))
            pairs = zip(ast.walk(copy), ast.walk(function), strict=False)
            relocation = {span_of(a): span_of(b) for a, b in pairs if hasattr(a, "lineno") and type(a) is type(b)}
            found |= dict.fromkeys(_fingerprints(tree), relocation)
            copy.decorator_list = []  # it is compiled both ways
            found |= dict.fromkeys(_fingerprints(tree), relocation)
    return found
