"""What a client cannot see of the server, or cannot steer: edits of every shape, the order of work, and memory."""

import gc
import json

import pytest
from lsprotocol import types as lsp
from support.editor import applied
from support.programs import FINITE, PRELUDE

from gradwhy.engine.live import shelf
from gradwhy.engine.live.importers import ImportSurvey, importers_of
from gradwhy.engine.live.outcomes import Extent, MarkedFinding
from gradwhy.engine.live.project import LiveProject
from gradwhy.engine.proving import Prover
from gradwhy.hosts.editor import display
from gradwhy.hosts.editor.documents import Documents
from gradwhy.hosts.editor.positions import Ruler
from gradwhy.model.findings import Finding, Help, Replacement
from gradwhy.source.files import SourceFile
from gradwhy.source.resolver import library_name
from gradwhy.symbolic import reading
from gradwhy.trace.places import Frame, cell_path

TEXT = "a = 1\r\n\x0c\r\nb = 'é😀'"
EDITED = "first()\r\na = 1\r\n\x0c\r\nb = 'é😀'.upper()"
FAULTY = PRELUDE + FINITE


def opened(documents, file, text):
    return documents.open(lsp.TextDocumentItem(file.as_uri(), "python", 7, text))


def edits_in(path):
    return (
        Replacement(path, 1, 1, 1, 1, "first()\r\n", ""),
        Replacement(path, 3, 1, 3, 9, "b = 'é😀'.upper()", "b = 'é😀'"),
    )


def fixes(documents, edits, with_versions=True):
    """For a finding with a help in words, and one with these edits."""
    place, texts = Extent(edits[0].file, 1, 0, 1), {edit.file: TEXT for edit in edits}
    helps = [Help("think"), Help("change it", edits=edits)]
    mark = MarkedFinding(
        Finding("held-graph", "warning", "words", Frame(place.file, 1), helps=helps), place, [], "", texts
    )
    shown = display.placed([mark], documents)
    return [fix for one in shown for fix in display.quick_fixes(one, documents, with_versions)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("lead", ["", "\ufeff"], ids=["plain", "bom"])
def test_edits_in_an_open_and_a_closed_file(tmp_path, encoding, lead):
    documents, closed = Documents(), tmp_path / "my model.py"
    documents.encoding, path = encoding, opened(documents, tmp_path / "a.py", lead + TEXT)
    edits = edits_in(path) + edits_in(str(closed))
    (fix,), (plain,) = fixes(documents, edits), fixes(documents, edits, with_versions=False)
    here, there = fix.edit.document_changes
    assert (fix.title, here.text_document.version, there.text_document.version) == ("change it (not tried)", 7, None)
    assert applied(lead + TEXT, here.edits, encoding) == lead + EDITED
    assert applied(TEXT, there.edits, encoding) == EDITED
    assert plain.edit.changes == {here.text_document.uri: here.edits, closed.as_uri(): there.edits}


def test_no_fix_is_offered_for_a_text_that_has_changed(tmp_path):
    documents = Documents()
    same, changed = opened(documents, tmp_path / "a.py", TEXT), opened(documents, tmp_path / "b.py", "\n" + TEXT)
    assert fixes(documents, edits_in(same)) and not fixes(documents, edits_in(same) + edits_in(changed))
    assert not fixes(documents, (Replacement(same, 1, 1, 2, 1, "", "other\n"),))


def test_edits_in_cells_go_to_their_documents(tmp_path):
    documents, items = Documents(), [lsp.TextDocumentItem(f"cell:{at}", "python", at, TEXT) for at in (4, 5)]
    cells = [lsp.NotebookCell(lsp.NotebookCellKind.Code, item.uri) for item in items]
    notebook = lsp.NotebookDocument((tmp_path / "a.ipynb").as_uri(), "jupyter-notebook", 1, cells)
    path = documents.open_notebook(lsp.DidOpenNotebookDocumentParams(notebook, items))
    (change,) = fixes(documents, edits_in(cell_path(path, 2)))[0].edit.document_changes
    assert (change.text_document.uri, change.text_document.version) == ("cell:5", 5)
    assert applied(TEXT, change.edits) == EDITED


def test_edits_in_a_notebooks_json_keep_the_rest(tmp_path):
    def saved(*sources):
        cells = [{"cell_type": "code", "source": source.splitlines(True), "outputs": ["😀"]} for source in sources]
        return json.dumps({"cells": cells}, indent=1, ensure_ascii=False)

    def sources(text):
        return ["".join(cell["source"]) for cell in json.loads(text)["cells"]]

    documents, before = Documents(), saved(TEXT, TEXT, TEXT)
    path = opened(documents, tmp_path / "a.ipynb", before)
    (change,) = fixes(documents, edits_in(cell_path(path, 1)) + edits_in(cell_path(path, 3)))[0].edit.document_changes
    after = applied(before, change.edits)
    assert sources(after) == [EDITED, TEXT, EDITED] and after.count('"outputs": [\n    "😀"') == 3


@pytest.mark.parametrize(("line", "character", "offset"), [(0, 99, 5), (1, 1, 8), (2, 8, 17), (2, 99, 18), (9, 0, 18)])
def test_a_position_beyond_its_line_is_the_lines_end(line, character, offset):
    assert Ruler(TEXT, "utf-16").offset_of(lsp.Position(line, character)) == offset


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        ("import pkg.deep.model as m", True),
        ("def f():\n    from pkg.deep import (\n        other,\n        model,\n    )", True),
        ("from pkg.deep \\\r\n    import other, \\\r\n    model", True),
        ("from pkg import Net", True),
        ("from .. import Net", True),
        ("import torch\nmodel = 1", False),
    ],
)
def test_which_files_may_import_a_module(project, text, imports):
    (project.folder / "pkg/deep").mkdir(parents=True)
    project.write("from .deep.model import Net", "pkg/__init__.py").write(text, "pkg/deep/user.py", prelude="")
    found = importers_of([str(project.folder / "pkg/deep/model.py")], ImportSurvey().take([str(project.folder)], []))
    assert (str(project.folder / "pkg/deep/user.py") in found) == imports


class Live:
    def __init__(self, folder, **texts):
        self.folder, self.documents = folder, Documents()
        self.project = LiveProject(self.documents.by_path)
        self.project.surveyed(ImportSurvey().take([str(folder)], []))
        for name, text in texts.items():
            self.project.opened_or_closed(opened(self.documents, folder / f"{name}.py", text))
        self.work(self.project.leisurely)

    def type(self, name, text):
        path = str(self.folder / name)
        self.documents.by_path[path].text += text
        self.project.edited(path)

    def work(self, choose):
        """The names of the files that were followed."""
        followed = []
        while entry := choose():
            self.project.keep(entry, self.project.follow(entry))
            self.project.marks()
            followed.append(entry.removeprefix(f"{self.folder}/"))
        return followed


def test_only_what_a_change_concerns_is_followed_and_one_script_at_once(project):
    for name in "abc":
        project.write("from model import make\nmake().backward()\nopen('config.yaml')", f"{name}.py")
    project.write(FINITE, "unrelated.py").write("", "model.py")
    live = Live(project.folder, model="def make(): pass\n", other=FAULTY)
    live.type("model.py", "\n")
    assert live.work(live.project.urgent) == ["model.py", "a.py"]
    assert live.work(live.project.leisurely) == ["b.py", "c.py"]
    for name, followed in (("metrics.json", []), ("config.yaml", ["a.py", "b.py", "c.py"])):
        live.project.changed_on_disk(str(project.folder / name))
        assert live.work(live.project.leisurely) == followed


def test_only_the_changed_file_is_parsed_again(project, monkeypatch):
    project.write("def make(): pass", "model.py")
    live, parsed, parse = Live(project.folder, train="from model import make\nmake().backward()\n"), [], reading.parse
    monkeypatch.setattr(reading, "parse", lambda file: parsed.append(file.path) or parse(file))
    live.type("train.py", "\n")
    live.work(live.project.urgent)
    assert parsed == [str(project.folder / "train.py")]


def test_the_resolver_sees_unsaved_text_and_a_bug_of_ours_is_a_note(project, monkeypatch):
    def fail(prover, parts):
        raise KeyError(library_name(parts[0], parts[0].tree.body[-1].value))

    project.write("Layer = None", "common.py")
    live = Live(project.folder, common="from torch.nn import Linear as Layer", train="from common import Layer\nLayer")
    monkeypatch.setattr(Prover, "may_train", fail)
    (note,) = live.project.follow(str(project.folder / "train.py")).notes
    assert note.endswith("a bug in gradwhy (KeyError: 'torch.nn.Linear')")


def test_memory_grows_neither_with_changes_nor_with_files(project, monkeypatch):
    def alive_after(numbers):
        for number in numbers:
            project.write("def scale(x): return x", f"part{number}.py")
            live.documents.by_path[path].text = f"from part{number} import scale\nscale(1)\n{FAULTY}"
            live.project.edited(path)
            live.work(live.project.urgent)
        gc.collect()
        return sum(issubclass(type(thing), SourceFile | MarkedFinding) for thing in gc.get_objects())

    monkeypatch.setattr(shelf, "_CHARACTERS_KEPT", 200)
    live, path, frozen = Live(project.folder, train=FAULTY), str(project.folder / "train.py"), gc.get_freeze_count()
    assert alive_after(range(5)) >= alive_after(range(5, 25)) > 0
    assert gc.isenabled() and gc.get_freeze_count() <= frozen
