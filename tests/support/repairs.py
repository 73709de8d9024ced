"""What the tests of `fix` and of the help share."""

import math
import re

import pytest

from support import forking, frameworks, internals, labelled
from support.projects import Project

FIELD = [labelled.CASES / name / "bug.py" for name in (labelled.CASES / "field.txt").read_text().split()]
ON_FRAMEWORKS = labelled.programs("bug.py", labelled.CASES / "frameworks")
FAULTY = [*labelled.programs("bug.py"), *ON_FRAMEWORKS]


def staged(program, project):
    """The project with a labelled program as its `train.py`. It is skipped without the framework that it needs."""
    text = program.read_text()
    frameworks.needing(project, next(iter(re.findall(r"^(?:from|import) (lightning|transformers)", text, re.M)), None))
    labelled.stage(program, project.folder)
    return project


def result(done):
    assert done.status == 0, done.err
    return float(re.findall(r"^result (\S+)$", done.out, re.MULTILINE)[-1])


@pytest.fixture
def is_accepted(runs, tmp_path_factory):
    """Whether a run trained as one of a case's accepted repairs does."""

    def plain(fixed):
        if fixed.parent.parent == labelled.CASES:
            return runs.plain(fixed)
        return staged(fixed, Project(tmp_path_factory.mktemp("fixed"))).python("train.py")

    def check(program, done):
        accepted = (result(plain(fixed)) for fixed in sorted(program.parent.glob("fixed*.py")))
        is_guard = any(label.startswith("nan-") for label in labelled.labels(program.parent))
        tolerance = 2e-2 if is_guard else 1e-6  # any small bound is a right guard, and each trains a little differently
        return any(math.isclose(result(done), wanted, rel_tol=tolerance) for wanted in accepted)

    return check


def paste(folder, edits):
    """Make the `edits` of a help in JSON, as an editor would."""
    for edit in sorted(edits, key=lambda edit: (edit["line"], edit["column"]), reverse=True):
        file = folder / edit["file"]
        lines = file.read_text("utf-8").split("\n")
        head, tail = lines[edit["line"] - 1], lines[edit["end_line"] - 1]
        text = head[: edit["column"] - 1] + edit["text"] + tail[edit["end_column"] - 1 :]
        lines[edit["line"] - 1 : edit["end_line"]] = [text]
        file.write_text("\n".join(lines), "utf-8")


def with_only(project, replacements, *options):
    """Put one edit before the judge, in place of gradwhy's own. Also tells whether the file stayed as it was."""
    text, path = project.read(), str(project.folder / "train.py")
    edits = [(text.index(old), text.index(old) + len(old), new) for old, new in replacements.items()]
    words = ["fix", "--apply", *options, "train.py"]
    done = forking.forked(project.folder, internals.main_with_one_repair, path, edits, *words)
    done.err = " ".join(done.err.split())
    return done, project.read() == text
