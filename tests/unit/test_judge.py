"""The verdicts of the judge, on hand-built trials."""

from dataclasses import replace

import pytest

from gradwhy.model.evidence import Aftermath, Diagnosis
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.places import Frame
from gradwhy.model.repairs import Candidate
from gradwhy.model.trials import Loss, Trial
from gradwhy.repair.judge import judge

TEXT = "h = cell(x, h)\nloss = head(h)\nloss.backward()\noptimizer.step()\n"
EDITED = TEXT + "h = h.detach()\n"
BOTH = frozenset({"cell", "head"})
FREED = "RuntimeError: Trying to backward through the graph a second time"
EDIT = Candidate("idea", "an edit", "", [], "fault")


def fault(rule, line=1, *aftermath, severity="warning", variable="h"):
    """The judge knows no rule, so these need not exist."""
    return Diagnosis(
        Finding(rule, severity, "a message", Frame("t.py", line), variable), aftermath=frozenset(aftermath)
    )


def losses(count, reaches=BOTH, value=lambda step: 1 / step, growth=0):
    stack, paths = (Frame("t.py", 3),), dict.fromkeys(reaches, 1.0)
    return [
        Loss(stack, step, step - 1, value(step), 9 + growth * step, reaches, bool(growth) and step > 1, paths, BOTH)
        for step in range(1, count + 1)
    ]


def trial(ending="finished", count=30, *faults, text=EDITED, error="", **options):
    summary, names = Summary(count, count, count), {name: f"{name}.weight" for name in BOTH}
    return Trial(
        ending, error, list(faults), summary, count, losses(count, **options), sources={"t.py": text}, names=names
    )


CRASH = fault("crashing", severity="error")
CRASHED = trial("failed", 2, CRASH, text=TEXT, error=FREED, growth=5)
SILENT = fault("silent")
RAN = trial("finished", 30, SILENT, text=TEXT)


@pytest.mark.parametrize(
    ("after", "verdict", "words"),
    [
        (trial(), "verified", ""),
        (trial("enough", 22), "verified", ""),
        (trial("enough", 21), "inconclusive", "it got to 21 of the 22 updates; raise --steps"),
        (trial("timeout", 0), "inconclusive", "raise --timeout"),
        (trial("lost", 0), "inconclusive", "ended abruptly"),
        (replace(trial(), summary=Summary(recording_failed=True, blind_spots=["a bug"])), "inconclusive", "a bug"),
        (replace(trial("failed", 3, error="OSError: no"), refusals=["running `rm`"]), "inconclusive", "running `rm`"),
        (trial("failed", 2, CRASH, error=FREED), "rejected", "the same error comes again"),
        (trial("finished", 30, CRASH), "rejected", "the error goes away, but the fault is still there"),
        (trial("failed", 30, error="NameError: h"), "rejected", "it ends in NameError"),
        (trial("failed", 30, error="OSError: disk full"), "verified", ""),
        (trial("finished", 1), "rejected", "ends before it reaches the place of the fault"),
        (trial(reaches=frozenset({"head"})), "rejected", "no longer reaches `cell.weight`"),
        (trial(growth=5), "rejected", "the graph grows from step to step"),
        (trial(value=lambda step: 2 / step), "rejected", "it changes the loss of step 1 from 1 to 2"),
        (trial(value=lambda step: 1 / step + (step > 2)), "verified", ""),
        (trial("finished", 30, fault("hidden", 2)), "verified", ""),
        (trial("finished", 30, fault("new", 5)), "rejected", "it brings new"),
        (trial("finished", 30, fault("leftover", 5, Aftermath.LEFT_BY_GOOD_EDITS)), "verified", ""),
        (trial("finished", 30, fault("mask", 2, Aftermath.DISGUISES_CRASH)), "rejected", "it brings mask"),
        (trial("finished", 30, fault("mask", 2, Aftermath.DISGUISES_CRASH, variable="c")), "verified", ""),
        (
            trial("failed", 2, fault("next", 2, severity="error"), error="RuntimeError: other"),
            "rejected",
            "only changes",
        ),
    ],
)
def test_after_a_crash(after, verdict, words):
    judgement = judge(CRASHED, after, CRASH, EDIT)
    assert judgement.verdict == verdict and words in judgement.reason and bool(words) == bool(judgement.reason)


def test_a_new_finding_is_the_edits_doing_unless_the_old_one_hid_it():
    after = trial("finished", 30, fault("new", 2))
    assert judge(RAN, after, SILENT, EDIT).verdict == "rejected"
    assert judge(RAN, after, fault("silent", 1, Aftermath.HIDES_OTHERS), EDIT).verdict == "verified"


@pytest.mark.parametrize(("horizon", "verdict"), [("end", "rejected"), ("update", "verified"), ("start", "verified")])
def test_losses_are_compared_as_far_as_the_edit_cannot_affect_them(horizon, verdict):
    after = trial(value=lambda step: 1 / step + (step > 1))
    assert judge(RAN, after, SILENT, replace(EDIT, horizon=horizon)).verdict == verdict


@pytest.mark.parametrize(("repeatable", "verdict"), [(0, "inconclusive"), (5, "verified"), (6, "rejected")])
def test_losses_are_compared_only_as_far_as_the_program_repeats_them(repeatable, verdict):
    after = trial(value=lambda step: 1 / step + (step > 5))
    assert judge(RAN, after, SILENT, replace(EDIT, horizon="end"), repeatable).verdict == verdict


def test_a_cut_on_purpose_may_not_starve_a_parameter():
    judgement = judge(CRASHED, trial(reaches=frozenset({"head"})), CRASH, replace(EDIT, cuts=True))
    assert (judgement.verdict, judgement.reason) == ("rejected", "no loss reaches `cell.weight` any more")
