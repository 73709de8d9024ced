"""Each piece of code is shown with the text that it was compiled from."""

import pickle

from gradwhy.source.workspace import Workspace

TEXT = "def first():\n    return 1\ndef second():\n    return 2\n"


def run(path, text):
    """The code of the two functions, after the file has been written and run."""
    path.write_text(text)
    names = {}
    exec(compile(text, str(path), "exec"), names)
    return names["first"].__code__, names["second"].__code__


def text_of(source, code):
    return source.include_code(code)[0]


def test_a_file_that_is_edited_and_run_again_has_two_texts(tmp_path):
    source, path = Workspace(), tmp_path / "a.py"
    old_code = run(path, TEXT)
    old = text_of(source, old_code[0])
    new = text_of(source, run(path, "# one\n" + TEXT)[0])
    assert (old.text, new.text, source.files) == (TEXT, "# one\n" + TEXT, [new])
    assert source.file(old.path) is old and source.file(pickle.loads(pickle.dumps(new.path))) is new
    assert new.path == str(path) and text_of(source, old_code[1]) is old


def test_an_edit_that_has_not_run_is_not_shown(tmp_path):
    source, path = Workspace(), tmp_path / "a.py"
    first, second = run(path, TEXT)
    text_of(source, first)
    for edited in ("\n" + TEXT, TEXT + "# the same code\n", "def (", TEXT.replace("2", "3")):
        path.write_text(edited)
        assert text_of(source, second).text == TEXT
    path.unlink()
    assert text_of(source, second).text == TEXT


def test_a_new_comment_counts_once_the_file_has_run_again(tmp_path):
    source, path = Workspace(), tmp_path / "a.py"
    text_of(source, run(path, TEXT)[0])
    commented = TEXT.replace("1\n", "1  # gradwhy: ignore\n")
    assert text_of(source, run(path, commented)[0]).text == commented


def test_a_supplied_text_stands_in_for_the_disk(tmp_path):
    path = tmp_path / "a.py"
    source = Workspace({str(path): "supplied"})
    assert text_of(source, run(path, TEXT)[0]).text == "supplied"
    assert Workspace().file(str(path)).text == TEXT
