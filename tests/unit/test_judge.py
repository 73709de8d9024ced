"""The verdicts of the judge, on hand-built trials."""

from dataclasses import replace

import pytest

from gradwhy.model.evidence import Aftermath, AllowedChanges, Diagnosis, Evidence
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.trials import Loss, Refusal, Routes, SeenUpdate, Trial, TrialTerm, Weight
from gradwhy.repair.judge import Case, judge
from gradwhy.repair.values_kept import train_alike
from gradwhy.trace.places import Frame

TEXT = "h = cell(x, h)\nloss = head(h)\nloss.backward()\noptimizer.step()\n"
EDITED = TEXT + "h = h.detach()\n"
CELL, HEAD = 0, 1
BOTH = frozenset({CELL, HEAD})
WEIGHTS = [Weight("cell.weight", (4,), None), Weight("head.weight", (1,), None)]
CALL = (Frame("t.py", 3),)
FREED = "RuntimeError: Trying to backward through the graph a second time"


class About(Evidence):
    allowed: AllowedChanges

    @property
    def allowed_changes(self):
        return self.allowed


def fault(rule, line=1, *aftermath, severity="warning", variable="h", **allowed_changes):
    """The judge knows no rule, so these need not exist."""
    finding = Finding(rule, severity, "a message", Frame("t.py", line), variable)
    return Diagnosis(finding, About(AllowedChanges(**allowed_changes)), aftermath=frozenset(aftermath))


def loss(step, count=30, terms=None, value=lambda step: 1 / step, growth=0, zero=(), every=1, drift=0.0):
    """`terms` has the weights that each reaches. Those in `zero` give nothing, and an update comes `every` step."""
    terms = terms or {"fit": BOTH}
    reaches = frozenset().union(*terms.values())
    routes = {name: dict.fromkeys(weights, 1.0) for name, weights in terms.items()}
    updated_after = step + -step % every
    return Loss(
        CALL,
        step,
        step - 1,
        value(step),
        9 + growth * step,
        reaches,
        bool(growth) and step > 1,
        weights=dict.fromkeys(BOTH, 1 + (step - 1) * (0.1 + drift)),
        draws=0,
        terms=tuple(
            TrialTerm(name, CALL, name, Routes(paths, paths), norms=dict.fromkeys(paths, float(name not in zero)))
            for name, paths in routes.items()
        ),
        then=[SeenUpdate(BOTH, dict.fromkeys(reaches, range(step - every, step)))] * (step % every == 0),
        used=dict.fromkeys(BOTH, updated_after - 1) if updated_after <= count else {},
    )


def trial(ending="finished", count=30, *faults, text=EDITED, error="", **options):
    losses, summary = [loss(step, count, **options) for step in range(1, count + 1)], Summary(count, count, count)
    return Trial(ending, error, list(faults), summary, count, losses, sources={"t.py": text}, weights=WEIGHTS)


def judged(before, after, fault=None, again=None, on_purpose=False):
    return judge(Case(before, fault or before.diagnoses[0], lambda: again or before), after, on_purpose)


CRASH = fault("crashing", severity="error", call=CALL, truncates=True)
CRASHED = trial("failed", 2, CRASH, text=TEXT, error=FREED, growth=5)
SILENT = fault("silent")
RAN = trial("finished", 30, SILENT, text=TEXT)
TWO = {"fit": BOTH, "penalty": BOTH}


@pytest.mark.parametrize(
    ("after", "verdict", "words"),
    [
        (trial(), "verified", ""),
        (trial("enough", 22), "verified", ""),
        (trial("enough", 21), "inconclusive", "it got to 21 of the 22 updates; raise --steps"),
        (trial("timeout", 0), "inconclusive", "raise --timeout"),
        (trial("lost", 0), "inconclusive", "ended abruptly"),
        (replace(trial(), summary=Summary(recording_failed=True, blind_spots=["a bug"])), "inconclusive", "a bug"),
        (
            replace(trial("failed", 3, error="OSError: no"), refusals=[Refusal("running `rm`")]),
            "inconclusive",
            "running `rm`",
        ),
        (trial("failed", 2, CRASH, error=FREED), "rejected", "the same error comes again"),
        (trial("finished", 30, CRASH), "rejected", "the error goes away, but the fault is still there"),
        (replace(trial("failed", 30, error="NameError: h"), failed_at=(Frame("t.py", 5),)), "rejected", "NameError"),
        (replace(trial("failed", 3, error="IndexError: 2"), failed_at=CALL), "inconclusive", "past the fault, and"),
        (trial("failed", 30, error="OSError: disk full"), "verified", ""),
        (trial("finished", 1), "rejected", "ends before it reaches the place of the fault"),
        (trial(terms={"fit": {HEAD}}), "rejected", "nothing updates `cell.weight` any more"),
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
    judgement = judged(CRASHED, after)
    assert judgement.verdict == verdict and words in judgement.reason and bool(words) == bool(judgement.reason)


def test_a_new_finding_is_the_edits_doing_unless_the_old_one_hid_it():
    after = trial("finished", 30, fault("new", 2))
    assert judged(RAN, after).verdict == "rejected"
    assert judged(RAN, after, fault("silent", 1, Aftermath.HIDES_OTHERS)).verdict == "verified"


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({"terms": TWO}, {"terms": {**TWO, "penalty": {HEAD}}}, "`penalty` no longer trains `cell.weight`"),
        ({"terms": TWO}, {"terms": {"fit": BOTH}}, "`penalty` no longer trains `cell.weight`, `head.weight`"),
        ({"terms": TWO}, {"terms": TWO, "zero": ["penalty"]}, "`penalty` then gives `cell.weight`, `head.weight` a"),
        ({"terms": {**TWO, "penalty": {HEAD}}}, {"terms": TWO}, "an update of `cell.weight` then uses `penalty` too"),
        ({}, {"every": 2}, "would be updated less often"),
        ({"every": 2}, {}, "would be updated more often"),
    ],
)
def test_what_changes_the_gradient_map_is_rejected_or_only_offered(before, after, words):
    before, after = trial("finished", 30, SILENT, text=TEXT, **before), trial(**after)
    unasked, asked = judged(before, after), judged(before, after, on_purpose=True)
    assert unasked.verdict == "rejected" and words in unasked.reason
    assert asked.verdict == "verified" and any(words in cost for cost in asked.costs)


def test_a_term_may_gain_what_its_finding_is_about():
    before = trial("finished", 30, fault("cut", adds_gradients=True), text=TEXT, terms={**TWO, "penalty": {HEAD}})
    judgement = judged(before, trial(terms=TWO))
    assert (judgement.verdict, judgement.costs, judgement.change.gained) == ("verified", [], 1)


def test_not_even_on_purpose_may_an_edit_end_all_updates_of_a_parameter():
    judgement = judged(CRASHED, trial(terms={"fit": {HEAD}}), on_purpose=True)
    assert (judgement.verdict, judgement.reason) == ("rejected", "nothing updates `cell.weight` any more")


@pytest.mark.parametrize(
    ("drift", "allowed_changes", "verdict"),
    [(0.0, {}, "rejected"), (0.01, {}, "verified"), (0.01, {"keeps_learning": True}, "rejected")],
)
def test_losses_are_compared_until_the_weights_part_for_a_reason(drift, allowed_changes, verdict):
    after = trial(value=lambda step: 1 / step + (step > 1), drift=drift)
    assert judged(RAN, after, fault("silent", **allowed_changes)).verdict == verdict


@pytest.mark.parametrize(
    ("edited", "verdict"), [(EDITED, "verified"), (TEXT.replace("head(h)", "head(h + 0)"), "inconclusive")]
)
def test_where_two_runs_differ_only_an_edit_that_computes_nothing_is_verified(edited, verdict):
    after, again = trial(value=lambda step: 2 / step, text=edited), trial(value=lambda step: 3 / step)
    judgement = judged(RAN, after, again=again)
    assert judgement.verdict == verdict
    assert not any("the same as before" in fact for fact in judgement.evidence)


COMPUTES = TEXT.replace("head(h)", "head(h + 0)")


def off_by(share, text=TEXT, faults=(), drift=0.0, **facts):
    made = trial("finished", 30, *faults, value=lambda step: (1 + share) / step, text=text, drift=drift)
    return replace(made, losses=[replace(one, **facts) for one in made.losses])


@pytest.mark.parametrize(("noise", "verdict"), [(0, "rejected"), (1e-5, "rejected"), (2e-4, "verified")])
def test_a_difference_is_judged_by_the_noise_of_two_unchanged_runs(noise, verdict):
    judgement = judged(RAN, off_by(5e-4, COMPUTES), again=off_by(noise))
    assert judgement.verdict == verdict, judgement
    assert verdict == "rejected" or "within the noise of two unchanged runs" in judgement.evidence[0]


def test_noise_hides_no_larger_difference_even_from_an_edit_that_computes_nothing():
    assert judged(RAN, off_by(0.1, EDITED), again=off_by(2e-4)).verdict == "rejected"


def test_on_an_accelerator_the_comparison_goes_on_past_weights_that_noise_has_parted():
    before, again = off_by(0, faults=[SILENT], on_accelerator=True), off_by(0, drift=1e-8)
    after = off_by(0, COMPUTES, drift=2e-8)
    assert judged(before, after, again=again).evidence[0].startswith("all 30 losses")
    after.losses[20].value *= 2
    assert "changes the loss of step 21" in judged(before, after, again=again).reason


@pytest.mark.parametrize(
    ("precision", "share", "text", "verdict"),
    [
        ("float64", 1e-6, COMPUTES, "rejected"),
        ("float32", 1e-6, COMPUTES, "verified"),
        ("float32", 4e-3, COMPUTES, "rejected"),
        ("bfloat16", 4e-3, COMPUTES, "verified"),
        ("bfloat16", 4e-3, EDITED, "rejected"),
    ],
)
def test_rounding_is_allowed_for_by_the_type_that_the_graph_computes_in(precision, share, text, verdict):
    before = off_by(0, faults=[SILENT], precisions=frozenset({precision}))
    judgement = judged(before, off_by(share, text))
    assert judgement.verdict == verdict
    assert verdict == "rejected" or ("within the rounding" in judgement.evidence[0]) is (precision == "bfloat16")


@pytest.mark.parametrize(("drift", "is_alike"), [(0.0, True), (1e-8, True), (0.01, False)])
def test_two_repairs_train_alike_if_only_rounding_parts_their_weights(drift, is_alike):
    assert train_alike(trial(), trial(drift=drift)) is is_alike
