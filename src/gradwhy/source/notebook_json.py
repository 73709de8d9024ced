"""Where the cells lie in a notebook's JSON, to point at them and to edit them in place."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate

_SPACE = re.compile(r"[ \t\r\n,:]*")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def source_bounds(text: str) -> list[tuple[int, int]]:
    """Where the `source` of each code cell starts and ends. Raises ValueError for anything but a notebook."""
    try:
        _, start, _ = next(member for member in _members(text, text.index("{")) if member[0] == "cells")
        fields = [{key: (a, b) for key, a, b in _members(text, at)} for _, at, _ in _members(text, start)]
        return [cell["source"] for cell in fields if json.loads(text[slice(*cell["cell_type"])]) == "code"]
    except (KeyError, IndexError, StopIteration, RecursionError):
        raise ValueError("not a notebook") from None


def characters(spelled: str) -> list[tuple[int, int]]:
    """The bounds of each character of a `source`, in its JSON."""
    strings = _STRING.finditer(spelled)
    return [c.span() for string in strings for c in _CHARACTER.finditer(spelled, string.start() + 1, string.end() - 1)]


def respelled(old: str, source: str) -> str:
    """The JSON of a `source` in the layout of an old one. The lines that both have keep their spelling."""
    bounds, before, after = characters(old), _LINE.findall("".join(json.loads(old))), _LINE.findall(source)
    if not before:
        return json.dumps(source if old.startswith('"') else after)
    starts = list(accumulate(map(len, before), initial=0))
    parts = []
    for kind, first, last, new_first, new_last in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if kind == "equal":
            parts.append(old[bounds[starts[first]][0] : bounds[starts[last] - 1][1]])
        else:
            parts += [json.dumps(line, ensure_ascii=old.isascii())[1:-1] for line in after[new_first:new_last]]
    lead = old[: bounds[0][0]]
    if len(before) > 1:
        between = old[bounds[starts[1] - 1][1] : bounds[starts[1]][0]]
    else:
        between = "" if old.startswith('"') else '",' + lead[1:]
    return lead + between.join(parts) + old[bounds[-1][1] :]


def _members(text: str, at: int) -> Iterator[tuple[str, int, int]]:
    """The key and the bounds of each value in the object or array that opens at `at`."""
    decoder, is_object = json.JSONDecoder(), text[at] == "{"
    at = _skip(text, at + 1)
    while text[at] not in "]}":
        key = ""
        if is_object:
            key, at = decoder.raw_decode(text, at)
            at = _skip(text, at)
        end = decoder.raw_decode(text, at)[1]
        yield key, at, end
        at = _skip(text, end)


def _skip(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]
