"""Where a mark's places and edits lie for the editor: in a file, in a cell, or in a notebook's JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from lsprotocol import types as lsp

from gradwhy.engine.live.outcomes import Extent
from gradwhy.hosts.editor.documents import BOM, Document, Documents, Notebook
from gradwhy.hosts.editor.positions import Ruler
from gradwhy.model.findings import Replacement
from gradwhy.source.notebook_json import characters, respelled, source_bounds
from gradwhy.trace.places import cell_of


class Moved(Exception):
    """A text is no longer the one that was checked."""


class _Plain:
    """A text that is a document of its own."""

    def __init__(self, document: Document, text: str, encoding: str) -> None:
        if document.text.removeprefix(BOM) != text:
            raise Moved
        self.document, self.text = document, text
        self.inner, self.outer = Ruler(text, encoding), Ruler(document.text, encoding)

    def range(self, start: int, end: int) -> lsp.Range:
        lead = len(self.document.text) - len(self.text)
        return self.outer.range(lead + start, lead + end)

    def edits(self, splices: list[tuple[int, int, str]]) -> list[lsp.TextEdit]:
        return [lsp.TextEdit(self.range(start, end), text) for start, end, text in splices]


class _InJson:
    """A cell as its notebook's file spells it."""

    def __init__(self, document: Document, text: str, encoding: str, number: int) -> None:
        try:
            self._start, self._end = source_bounds(document.text)[number - 1]
            self._spelled = document.text[self._start : self._end]
            if "".join(json.loads(self._spelled)) != text:
                raise Moved
        except (ValueError, IndexError, TypeError):
            raise Moved from None
        self.document, self.text = document, text
        self.inner, self.outer = Ruler(text, encoding), Ruler(document.text, encoding)

    def range(self, start: int, end: int) -> lsp.Range:
        covered = characters(self._spelled)[start : max(end, start + 1)] or [(0, 0)]
        return self.outer.range(self._start + covered[0][0], self._start + covered[-1][1])

    def edits(self, splices: list[tuple[int, int, str]]) -> list[lsp.TextEdit]:
        text = self.text
        for start, end, new in sorted(splices, reverse=True):
            text = text[:start] + new + text[end:]
        return [lsp.TextEdit(self.outer.range(self._start, self._end), respelled(self._spelled, text))]


class EditorPlaces:
    """`texts` has the files and cells as they were checked. Each method raises `Moved` if one has changed since."""

    def __init__(self, documents: Documents, texts: dict[str, str]) -> None:
        self._documents, self._texts = documents, texts
        self._views: dict[str, _Plain | _InJson] = {}

    def location(self, stretch: Extent) -> lsp.Location:
        view = self._view(stretch.file)
        start, end = (view.inner.offset(stretch.line, column) for column in (stretch.first, stretch.last))
        return lsp.Location(view.document.uri, view.range(start, end))

    def edits(self, replacements: Sequence[Replacement]) -> list[lsp.TextDocumentEdit]:
        """One for each document, though several cells may share theirs."""
        edits: dict[tuple[str, int | None], list[lsp.TextEdit]] = {}
        for path in dict.fromkeys(one.file for one in replacements):
            view = self._view(path)
            splices = list(_splices(view, [one for one in replacements if one.file == path]))
            edits.setdefault((view.document.uri, view.document.version), []).extend(view.edits(splices))
        return [
            lsp.TextDocumentEdit(lsp.OptionalVersionedTextDocumentIdentifier(uri=uri, version=version), changes)
            for (uri, version), changes in edits.items()
        ]

    def _view(self, path: str) -> _Plain | _InJson:
        if path not in self._views:
            self._views[path] = self._find(path)
        return self._views[path]

    def _find(self, path: str) -> _Plain | _InJson:
        (file, number), text, encoding = cell_of(path), self._texts.get(path), self._documents.encoding
        opened = self._documents.by_path.get(file)
        document = opened.code().get(path) if isinstance(opened, Notebook) else opened
        if text is None or (opened and not document):
            raise Moved
        document = document or Document(Path(file).as_uri(), file, None, text if number is None else _json_of(file))
        if number is None or isinstance(opened, Notebook):
            return _Plain(document, text, encoding)
        return _InJson(document, text, encoding, number)


def _splices(view: _Plain | _InJson, replacements: list[Replacement]) -> Iterator[tuple[int, int, str]]:
    for one in replacements:
        start, end = view.inner.offset(one.line, one.column - 1), view.inner.offset(one.end_line, one.end_column - 1)
        if view.text[start:end] != one.old_text:
            raise Moved
        yield start, end, one.text


def _json_of(path: str) -> str:
    try:
        return Path(path).read_bytes().decode("utf-8-sig")
    except (OSError, ValueError):
        raise Moved from None
