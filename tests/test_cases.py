"""Every labelled program: the fault is named, a correct program is left alone, and neither is disturbed."""

import os
import sys

import forking
import labelled
import pytest
import released
import torch

# Reports show columns and node counts, which depend on both versions.
SNAPSHOTS_APPLY = sys.version_info[:2] == (3, 11) and torch.__version__.startswith("2.13.")


def watched(program, project):
    labelled.stage(program, project.folder)
    done = project.report()
    (project.folder / "again").mkdir()
    alone = forking.plain(labelled.stage(program, project.folder / "again"))
    assert (done.status, done.out) == (alone.status, alone.out)
    return done


@pytest.mark.parametrize("program", labelled.programs("bug.py"), ids=labelled.name_of)
def test_fault_is_named(program, project):
    done = watched(program, project)
    wanted = labelled.labels(program.parent)
    hits = [labelled.matched(finding, wanted) for finding in done.findings]
    assert hits and all(hits), done.err
    if done.status == 0:  # a crash hides the faults behind it
        assert set().union(*hits) == set(wanted)
    if SNAPSHOTS_APPLY:
        report = done.err[done.err.index("\n\n") :] if done.status else done.err
        snapshot = program.with_name("report.txt")
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(report.lstrip())
        assert report.lstrip() == snapshot.read_text()
        assert released.lost("run", program.parent.name, done.findings) == []


@pytest.mark.parametrize("program", labelled.programs("fixed*.py"), ids=labelled.name_of)
def test_correct_program_is_quiet(program, project):
    done = watched(program, project)
    assert done.findings == [], done.err
    assert done.status == 0
