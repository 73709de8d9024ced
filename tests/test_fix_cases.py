"""`fix` on every labelled program: it trains like an accepted repair afterwards, or nothing has changed."""

import math
import re

import pytest
from support import labelled
from support.speed import slow_except

# No edit that gradwhy knows makes these sound.
DECLINED = {
    "bayesian-layer-kl-tally",
    "center-loss-steps-itself",
    "engine-retains-by-default",
    "hand-update-skips-last-bias",
    "keypoint-from-heatmap-argmax",
    "output-layer-made-in-forward",
    "quantiser-backward-omits-step-size",
    "second-block-never-called",
}
PARTLY_REPAIRED = {"maddpg-joint-action"}
QUICK = [
    *labelled.CORE,
    *(labelled.CASES / name / "bug.py" for name in ("second-block-never-called", *PARTLY_REPAIRED)),
]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def result(done):
    assert done.status == 0, done.err
    return float(re.findall(r"^result (\S+)$", done.out, re.MULTILINE)[-1])


@pytest.mark.parametrize("program", slow_except(labelled.programs("bug.py"), QUICK), ids=labelled.name_of)
def test_repair_trains_like_an_accepted_one(program, project, runs):
    before = contents(labelled.stage(program, project.folder))
    done = project.gradwhy("fix", "--apply", "train.py")
    after = contents(project.folder)
    assert after.keys() == before.keys()
    assert "bug in gradwhy" not in done.err and "Traceback" not in done.err, done.err
    if program.parent.name in DECLINED:
        assert (done.status, done.out, after) == (1, "", before)
        assert re.search("(no edit was verified|choose with --pick); nothing was changed", done.err), done.err
        return
    assert done.status == (program.parent.name in PARTLY_REPAIRED), done.err
    changed = {name for name in after if after[name] != before[name]}
    assert changed and changed == set(re.findall(r"^\+\+\+ b/(.+)$", done.out, re.MULTILINE))
    again = project.report()
    assert (bool(again.findings), again.document["summary"]["suppressed"]) == (done.status, 0), again.err
    got = result(again)
    accepted = (result(runs.plain(fixed)) for fixed in sorted(program.parent.glob("fixed*.py")))
    assert any(math.isclose(got, wanted, rel_tol=1e-6) for wanted in accepted), done.err + done.out
