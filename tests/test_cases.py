"""Every labelled program: the fault is named, a correct program is left alone, and neither is disturbed."""

import os
import re
import sys
from importlib import metadata

import pytest
from support import labelled

faulty = pytest.mark.parametrize("program", labelled.programs("bug.py"), ids=labelled.name_of)
# Reports show columns and node counts, which depend on both versions.
as_recorded = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11) or not metadata.version("torch").startswith("2.13."),
    reason="recorded with Python 3.11 and torch 2.13",
)


def undisturbed(program, runs):
    done, alone = runs.watched(program), runs.plain(program)
    assert (done.status, done.out) == (alone.status, alone.out)
    return done


@faulty
def test_fault_is_named(program, runs):
    runs.require_its_fault(program)
    done = undisturbed(program, runs)
    wanted = labelled.labels(program.parent)
    hits = [labelled.matched(finding, wanted) for finding in done.findings]
    assert hits and all(hits) and "withdrawn" not in done.err, done.err
    if done.status == 0:  # a crash hides the faults behind it
        assert set().union(*hits) == set(wanted)


@pytest.mark.parametrize("program", labelled.programs("fixed*.py"), ids=labelled.name_of)
def test_correct_program_is_quiet(program, runs):
    done = undisturbed(program, runs)
    assert done.findings == [] and "withdrawn" not in done.err, done.err
    assert done.status == 0


@as_recorded
@faulty
def test_report_is_its_snapshot(program, runs):
    runs.require_its_fault(program)
    done = runs.watched(program)
    report = done.err[done.err.index("\n\n") :] if done.status and "reported above" not in done.err else done.err
    report = re.sub(r"(?ms)^Traceback .*?(?=^gradwhy: )", "", report).lstrip()
    report = re.sub(r"(?m)^(gradwhy: .* steps?) \([\d,]+ inspected\): .*", r"\1", report)  # the rest comes from fitting
    report = re.sub(
        r"(?m)^(note: no edit above has been tried|      `gradwhy (fix|explain) .*(\n      \S.*)?)\n", "", report
    )
    snapshot = program.with_name("report.txt")
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(report)
    assert on_any_processor(report) == on_any_processor(snapshot.read_text())


def on_any_processor(report):
    """The step and the values of a NaN or a stall come from fitting. Its rule, its lines and its edits do not."""
    if not re.match(r"\w+\[(nan-|stalled-)", report):
        return report
    return re.findall(r"(?m)^(?:\w+\[.*?\]| *--> .*| *\d+ [|+-].*|help: .*)", report)
