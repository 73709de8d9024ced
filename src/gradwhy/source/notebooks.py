"""Notebooks as source: each code cell is a file of its own, and the cells share their global names.

Read with `json`, not nbformat: writing through nbformat would lay out the whole file anew.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gradwhy.model.places import cell_of, cell_path
from gradwhy.source.files import SourceFile

_SPACE = re.compile(r"[ \t\r\n,:]*")


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def file_of(path: str) -> str:
    return cell_of(path)[0]


def cells(path: str, data: bytes) -> dict[str, str]:
    """The code cells by their paths. Raises ValueError, with the cause, for anything but a Python notebook."""
    try:
        document: Any = json.loads(data)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    try:
        if "cells" not in document and "worksheets" in document:
            raise ValueError("it is in notebook format 3; open and save it in Jupyter")
        metadata = document.get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or "python"
        if not language.lower().startswith("python"):
            raise NotPython(f"it is a notebook in {language}, not Python")
        sources = ["".join(cell["source"]) for cell in document["cells"] if cell["cell_type"] == "code"]
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is JSON, but not a notebook") from None
    return {cell_path(path, number): source for number, source in enumerate(sources, 1)}


class NotPython(ValueError):
    pass


def link(cells: list[SourceFile]) -> None:
    """Tell the cells of one notebook about one another."""
    for cell in cells:
        cell.namespace = cells


def with_sources(data: bytes, changed: Mapping[str, tuple[str, str]]) -> bytes | None:
    """The notebook with other text in these cells, and every other byte kept. None if a cell is not as it was."""
    wanted = {cell_of(path)[1]: texts for path, texts in changed.items()}
    try:
        text = data.decode("utf-8")
        _, start, _ = next(member for member in _members(text, text.index("{")) if member[0] == "cells")
        fields = [{key: (a, b) for key, a, b in _members(text, at)} for _, at, _ in _members(text, start)]
        code = [cell["source"] for cell in fields if json.loads(text[slice(*cell["cell_type"])]) == "code"]
    except (ValueError, KeyError, IndexError, StopIteration):
        return None
    for number, (start, end) in reversed(list(enumerate(code, 1))):
        if number in wanted:
            before, after = wanted.pop(number)
            if "".join(json.loads(text[start:end])) != before:
                return None
            text = text[:start] + _spelled_like(text[start:end], after) + text[end:]
    return None if wanted else text.encode("utf-8")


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


def _spelled_like(old: str, source: str) -> str:
    if old.startswith('"'):
        return json.dumps(source, ensure_ascii=old.isascii())
    inside = old[1:-1]
    lead, tail = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = (json.dumps(line, ensure_ascii=old.isascii()) for line in re.findall(r"[^\n]*\n|[^\n]+", source))
    return f"[{lead}{(',' + (lead or ' ')).join(lines)}{tail}]"
