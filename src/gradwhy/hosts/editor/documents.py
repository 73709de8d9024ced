"""The files and notebooks that are open in the editor, as it has told us of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from lsprotocol import types as lsp
from pygls.uris import to_fs_path

from gradwhy.hosts.editor.positions import Ruler
from gradwhy.source import notebooks
from gradwhy.trace.places import cell_path

BOM = "\ufeff"


def path_on_disk(uri: str) -> str | None:
    path = to_fs_path(uri)
    if path and "\ufffd" in path and os.name == "posix":  # a name need not be UTF-8
        path = unquote(urlsplit(uri).path, errors="surrogateescape")
    return os.path.normpath(path) if path else None


@dataclass
class Document:
    """A file, or a cell of a notebook."""

    uri: str
    path: str  # a cell has its notebook's
    version: int | None
    text: str
    language: str = ""

    @property
    def is_json(self) -> bool:
        """Some editors show a notebook as a script, under the notebook's name."""
        return notebooks.is_notebook(self.path) and self.text.lstrip(BOM + " \t\r\n").startswith("{")

    def texts(self) -> dict[str, str]:
        if not self.is_json:
            return {self.path: self.text.removeprefix(BOM)}
        try:
            return notebooks.cells(self.path, self.text.encode("utf-8", "surrogatepass"))
        except ValueError:  # half-typed, or in another language
            return {}


@dataclass
class Notebook:
    path: str
    cells: list[lsp.NotebookCell]
    documents: dict[str, Document]

    def code(self) -> dict[str, Document]:
        """The code cells, numbered as `check` does."""
        uris = (cell.document for cell in self.cells if cell.kind == lsp.NotebookCellKind.Code)
        numbered = ((cell_path(self.path, number), uri) for number, uri in enumerate(uris, 1))
        return {path: self.documents[uri] for path, uri in numbered if uri in self.documents}

    def texts(self) -> dict[str, str]:
        return {
            path: cell.text.removeprefix(BOM) if "python" in cell.language else "" for path, cell in self.code().items()
        }


class Documents:
    """Each method that takes a notification gives the path that it concerns, or None if that is none of ours."""

    def __init__(self) -> None:
        self.by_path: dict[str, Document | Notebook] = {}
        self.encoding = "utf-16"
        self.home = os.getcwd()  # where a text without a file is taken to lie, for its imports and its settings
        self._paths: dict[str, str] = {}

    def path_of(self, uri: str) -> str | None:
        """Of an open file or notebook, or of the notebook that has this cell."""
        opened = (one for one in self.by_path.values() if isinstance(one, Notebook))
        return self._paths.get(uri) or next((one.path for one in opened if uri in one.documents), None)

    def open(self, item: lsp.TextDocumentItem) -> str | None:
        if "python" not in item.language_id and not item.uri.lower().endswith((".py", ".pyw", ".ipynb")):
            return None
        path = self._name(item.uri)
        if not isinstance(self.by_path.get(path), Notebook):  # the cells are newer than a view of their JSON
            self.by_path[path] = _document(item, path)
        return path

    def change(self, params: lsp.DidChangeTextDocumentParams) -> str | None:
        document = self._find(params.text_document.uri)
        if not isinstance(document, Document):
            return None
        self._apply(document, params.text_document.version, params.content_changes)
        return document.path

    def close(self, uri: str, kind: type[Document | Notebook]) -> str | None:
        opened = self._find(uri)
        if not isinstance(opened, kind):
            return None
        del self._paths[uri], self.by_path[opened.path]
        return opened.path

    def open_notebook(self, params: lsp.DidOpenNotebookDocumentParams) -> str:
        path = self._name(params.notebook_document.uri)
        cells = _cells(params.cell_text_documents, path)
        self.by_path[path] = Notebook(path, list(params.notebook_document.cells), cells)
        return path

    def change_notebook(self, params: lsp.DidChangeNotebookDocumentParams) -> str | None:
        notebook, change = self._find(params.notebook_document.uri), params.change.cells
        if not isinstance(notebook, Notebook) or change is None:
            return None
        if structure := change.structure:
            array = structure.array
            notebook.cells[array.start : array.start + array.delete_count] = array.cells or []
            for closed in structure.did_close or ():
                notebook.documents.pop(closed.uri, None)
            notebook.documents |= _cells(structure.did_open or (), notebook.path)
        altered = {cell.document: cell for cell in change.data or ()}
        notebook.cells = [altered.get(cell.document, cell) for cell in notebook.cells]
        for content in change.text_content or ():
            if cell := notebook.documents.get(content.document.uri):
                self._apply(cell, content.document.version, content.changes)
        return notebook.path

    def _find(self, uri: str) -> Document | Notebook | None:
        return self.by_path.get(self._paths.get(uri, ""))

    def _name(self, uri: str) -> str:
        self._paths[uri] = path_on_disk(uri) or os.path.join(self.home, quote(uri, safe=":"))
        return self._paths[uri]

    def _apply(self, document: Document, version: int, changes: Sequence[lsp.TextDocumentContentChangeEvent]) -> None:
        document.version = version
        for change in changes:
            start, end = 0, len(document.text)
            if isinstance(change, lsp.TextDocumentContentChangePartial):
                ruler = Ruler(document.text, self.encoding)
                start, end = ruler.offset_of(change.range.start), ruler.offset_of(change.range.end)
            document.text = document.text[:start] + change.text + document.text[end:]


def _document(item: lsp.TextDocumentItem, path: str) -> Document:
    return Document(item.uri, path, item.version, item.text, item.language_id)


def _cells(items: Iterable[lsp.TextDocumentItem], path: str) -> dict[str, Document]:
    return {item.uri: _document(item, path) for item in items}
