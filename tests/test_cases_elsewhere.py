"""The labelled programs give the same findings with the engine in another thread, and on the device in `DEVICE`."""

import json
import os
import re

import pytest
from support import devices, forking, labelled

DEVICE = os.environ.get("DEVICE", "cpu")
PROGRAMS = [*labelled.programs("bug.py"), *labelled.programs("fixed*.py")]
# In the others, the engine's thread makes no node and runs none of the program's code.
IN_THE_ENGINE = re.compile(r"create_graph|checkpoint\(|_hook\(|autograd\.Function")


def cases(sample):
    chosen = PROGRAMS if os.environ.get("ALL_CASES") else [program for program in PROGRAMS if sample(program)]
    return pytest.mark.parametrize("program", chosen, ids=labelled.name_of)


def places(findings):
    return [(one["rule"], one["cause"]["file"], one["cause"]["line"], one["variable"]) for one in findings]


def watched_on(place, project):
    done = forking.forked(project.folder, devices.run_on, place, "run", "--json", "report.json", "train.py")
    assert "bug in gradwhy" not in done.err, done.err
    return done, json.loads(project.read("report.json"))["findings"]


@cases(lambda program: program in labelled.IN_EVERY_HOST or IN_THE_ENGINE.search(program.read_text()))
def test_with_the_engine_in_another_thread(program, project, runs):
    labelled.stage(program, project.folder)
    (done, findings), at_home = watched_on("thread", project), runs.watched(program)
    assert (done.status, places(findings)) == (at_home.status, places(at_home.findings)), done.err


@cases(lambda program: DEVICE != "cpu" or program in labelled.CORE)
def test_on_a_device(program, project, runs):
    labelled.stage(program, project.folder)
    plain = forking.forked(project.folder, devices.run_on, DEVICE, "train.py")
    if DEVICE != "cpu" and plain.status != runs.plain(program).status:
        pytest.skip(f"the program itself does something else on {DEVICE}")
    done, findings = watched_on(DEVICE, project)
    assert (done.status, places(findings)) == (plain.status, places(runs.watched(program).findings)), done.err
