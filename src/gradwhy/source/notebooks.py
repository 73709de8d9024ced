"""Notebooks as source: each code cell is a file of its own, and the cells share their global names.

Read with `json`, not nbformat: writing through nbformat would lay out the whole file anew.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from gradwhy.source.files import SourceFile
from gradwhy.trace.places import cell_of, cell_path

_DATABRICKS = "application/vnd.databricks.v1+notebook"
_UNDECLARED = ("", "plaintext", "text", "unknown")


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def file_of(path: str) -> str:
    return cell_of(path)[0]


def cells(path: str, data: bytes) -> dict[str, str]:
    """The code cells by their paths; one that the notebook declares to be in another language is empty.

    Raises ValueError, with the cause, for anything but a notebook with Python.
    """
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
        language = _language_of(metadata)
        code = (cell for cell in document["cells"] if cell["cell_type"] == "code")
        sources = [_python_of(cell, language, _DATABRICKS in metadata) for cell in code]
    except (KeyError, TypeError, AttributeError):
        raise ValueError("it is JSON, but not a notebook") from None
    if not _is_python(language) and not any(sources):
        raise NotPython(f"it is a notebook in {language}, not Python")
    return {cell_path(path, number): source for number, source in enumerate(sources, 1)}


class NotPython(ValueError):
    pass


def _field(table: Any, *keys: str) -> str:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, str) else ""


def _is_python(language: str) -> bool:
    return language.lower().startswith(("python", "ipython", "pyspark"))


def _language_of(metadata: dict[str, Any]) -> str:
    places = (_DATABRICKS, "language"), ("kernelspec", "language"), ("language_info", "name")
    declared = (language for keys in places if (language := _field(metadata, *keys)).lower() not in _UNDECLARED)
    kernel = _field(metadata, "kernelspec", "name")  # Colab may give no more than this
    return next(declared, "R" if kernel == "ir" else "Julia" if kernel.startswith("julia") else "Python")


def _python_of(cell: dict[str, Any], language: str, in_databricks: bool) -> str:
    source = "".join(cell["source"])
    if in_databricks and (chosen := re.match(r"\s*%(python|sql|r)\s", source)):
        return source if chosen[1] == "python" else ""
    if not _is_python(language):
        return ""
    # VS Code's mark is also on cells that hand their text to another language through a magic, which IPython runs.
    marked = _field(cell, "metadata", "vscode", "languageId")
    if not marked or _is_python(marked) or re.match(r"(?:\s*#.*\n)*\s*[%!]", source):
        return source
    from gradwhy.source import magics

    return source if marked in _UNDECLARED and magics.is_python(magics.Cell(source).python) else ""


def link(cells: list[SourceFile]) -> None:
    """Tell the cells of one notebook about one another."""
    for cell in cells:
        cell.namespace = cells


def with_sources(data: bytes, changed: Mapping[str, tuple[str | None, str]]) -> bytes | None:
    """The notebook with other text in these cells, and every other byte kept.

    Each has the text that it must hold now, or None for any, and its new one. None if a cell is not as it was.
    """
    from gradwhy.source.notebook_json import respelled, source_bounds

    wanted = {cell_of(path)[1]: texts for path, texts in changed.items()}
    try:
        text = data.decode("utf-8")
        for number, (start, end) in reversed(list(enumerate(source_bounds(text), 1))):
            if number in wanted:
                (before, after), now = wanted.pop(number), "".join(json.loads(text[start:end]))
                if before not in (None, now):
                    return None
                if after != now:
                    text = text[:start] + respelled(text[start:end], after) + text[end:]
    except (ValueError, TypeError):
        return None
    return None if wanted else text.encode("utf-8", "backslashreplace")
