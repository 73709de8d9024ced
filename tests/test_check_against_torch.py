"""`check` against torch itself, on random programs: it may miss an error, but never reports one that is not raised."""

import os
from collections import Counter
from pathlib import Path

import pytest
from support import generated_programs
from support.projects import Project

BATCHES = range(40 if os.environ.get("ALL_CASES") else 1)
PROGRAMS = 500  # in a batch
SILENT_RULES = ("stale-gradient", "zero-gradient", "stalled-update", "cut-recurrence")
SILENT_CUTS = ("gets no gradient from that term", "reaches no parameter")


def says_that_torch_raises(finding):
    if finding["severity"] != "error" or finding["rule"] in SILENT_RULES:
        return False
    if finding["rule"] == "severed-graph":
        return not any(place["message"] in SILENT_CUTS for place in finding["related"])
    return not (finding["rule"] == "step-before-backward" and finding["evidence"]["silent"])


def is_hidden_by_retain_graph(finding, folder):
    """A graph that is kept may be gone through again without an error. `run` must then see the same fault."""
    if finding["rule"] != "stale-precompute" or not any("only hides the fault" in note for note in finding["notes"]):
        return False
    seen = Project(folder).report("run", target=finding["cause"]["file"]).findings
    return any((one["rule"], one["cause"]["line"]) == (finding["rule"], finding["cause"]["line"]) for one in seen)


@pytest.mark.parametrize("batch", [pytest.param(at, marks=[pytest.mark.slow] * (at > 0)) for at in BATCHES])
def test_check_reports_many_of_the_errors_that_torch_raises_and_no_others(batch, tmp_path):
    sources = {seed: generated_programs.program(seed) for seed in range(batch * PROGRAMS, (batch + 1) * PROGRAMS)}
    for seed, source in sources.items():
        (tmp_path / f"seed_{seed}.py").write_text(source, encoding="utf-8")
    done = Project(tmp_path).report("check", target=".", env={"GRADWHY_DEBUG": "1"})
    assert done.status in (0, 1) and "cannot check" not in done.err, done.err
    assert "Traceback" not in done.err, done.err  # a bug in a help costs only that help, and shows nowhere else
    outcomes = {seed: generated_programs.outcome(source) for seed, source in sources.items()}
    claims = {
        int(Path(finding["cause"]["file"]).stem.removeprefix("seed_")): finding
        for finding in filter(says_that_torch_raises, done.findings)
    }

    false = [
        f"seed {seed}, line {finding['cause']['line']}: {finding['rule']}: {finding['message']}\n{sources[seed]}"
        for seed, finding in claims.items()
        if outcomes[seed].kind == "ran" and not is_hidden_by_retain_graph(finding, tmp_path)
    ]
    assert not false, "\n".join(false)

    # Neither a generator of broken programs nor a `check` that says nothing may pass.
    kinds = Counter(outcome.kind for outcome in outcomes.values())
    assert kinds["invalid"] < 0.02 * PROGRAMS and min(kinds["ran"], kinds["raised"]) > 0.3 * PROGRAMS, kinds
    named = Counter(finding["rule"] for seed, finding in claims.items() if outcomes[seed].kind == "raised")
    assert named.total() > 0.55 * kinds["raised"] and len(named) >= 8, (named, kinds)
