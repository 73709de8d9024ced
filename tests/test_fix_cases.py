"""`fix` on the labelled programs: it trains like an accepted repair afterwards, or nothing has changed."""

import re

import pytest
from support import labelled, repairs
from support.speed import sampled, slow_except

# These may be left as they are: no edit that gradwhy knows makes them sound.
DECLINED = {
    "beacon-earth-coordinates",
    "blank-slide-rescaled",
    "block-summary-sees-ahead",
    "cart-trajectory",
    "center-loss-steps-itself",
    "char-model-two-directions",
    "checkpoint-read-but-not-applied",
    "crop-yield-descent-overshoots",
    "engine-retains-by-default",
    "gate-ends-in-layer-norm",
    "hand-update-skips-last-bias",
    "hf-init-wipes-pretrained-encoder",
    "hf-loaded-model-is-dropped",
    "hf-packed-documents-mask",
    "hf-roberta-writes-molecules",
    "keypoint-from-heatmap-argmax",
    "learnable-delay-used-as-index",
    "lightning-captioner-decoder",
    "lightning-dropout-mask-redrawn",
    "lightning-log-of-closed-shop",
    "load-forecast-tcn",
    "logit-scale-starts-above-its-cap",
    "long-filter-wraps-around",
    "merged-dict-never-loaded",
    "norm-gains-tuned-in-bfloat16",
    "opacity-dies-after-first-steps",
    "output-layer-made-in-forward",
    "partial-fit-per-shard",
    "peft-wrapped-before-loading",
    "phase-of-decayed-tail",
    "pipe-flow-numpy-solver",
    "plate-reader-repeats",
    "quantiser-backward-omits-step-size",
    "reinforce-episode-of-one-move",
    "river-level-centred-trend",
    "schedule-by-new-optimizer",
    "scheduler-left-on-old-optimizer",
    "second-block-never-called",
    "shuffle-unit-classifier",
    "slide-attention-softmax-over-one",
    "surrogate-backward-overflows",
    "tabular-heads-folded",
    "three-camera-inspection",
    "tiny-gpt-masks-weights",
    "twin-critic-copy-paste",
    "twin-towers-share-a-stash",
    "waveform-group-norm",
    "weights-cast-to-bfloat16",
}
# As `--pick 1`: only the author can want it.
OFFERED = {
    "adapter-factors-both-zero",
    "controller-loss-leaks-into-model",
    "hf-layerwise-rates-skip-pooler",
    "microbatch-manual-sgd",
    "population-head-born-dead",
    "reweighting-grad-over-spare-head",
}
# Each shows a way in which an edit can end the crash, and be wrong.
TEMPTING = (
    "archive-of-scored-plans",
    "gan-logits-in-both-losses",
    "lookahead-features",
    "low-rank-delta-made-once",
    "per-member-step-hoisted",
    "quantizer-inner-update",
    "random-target-in-optimizer",
    "streaming-denoiser-left-context",
    "traffic-adaptive-adjacency",
    "two-updates-then-controller",
)
QUICK = [*labelled.CORE, *(labelled.CASES / name / "bug.py" for name in ("second-block-never-called", *TEMPTING))]
RENAMED = QUICK[-len(TEMPTING) :]
_KEPT = (*OFFERED, "codebook-term-detached-twice")
TRIED = sampled(repairs.FAULTY, 8, [*QUICK, *repairs.FIELD[::2], *(labelled.CASES / name / "bug.py" for name in _KEPT)])
WINDOWS = """
cell, head = nn.GRUCell(2, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.1)
state = torch.zeros(3, 4)
for window in torch.randn(30, 6, 3, 2):
    loss = 0
    for x in window:
        state = cell(x, state)
        loss = loss + (head(state) - x[:, :1]).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def check_repair(program, project, is_accepted):
    before = contents(project.folder)
    done = project.gradwhy("fix", "--apply", "train.py")
    assert "bug in gradwhy" not in done.err and "Traceback" not in done.err, done.err
    if program.parent.name in DECLINED | OFFERED and done.status:
        assert (done.status, done.out, contents(project.folder)) == (1, "", before)
        assert re.search("(no edit was verified|choose with --pick); nothing was changed", done.err), done.err
        if program.parent.name in DECLINED:
            return
        done = project.gradwhy("fix", "--apply", "--pick", "1", "train.py")
    after = contents(project.folder)
    assert (done.status, after.keys()) == (0, before.keys()), done.err
    changed = {name for name in after if after[name] != before[name]}
    assert changed and changed == set(re.findall(r"^\+\+\+ b/(.+)$", done.out, re.MULTILINE))
    again = project.report()
    assert (again.findings, again.document["summary"]["suppressed"]) == ([], 0), again.err
    assert is_accepted(program, again), done.err + done.out


@pytest.mark.parametrize("program", slow_except(TRIED, QUICK), ids=labelled.name_of)
def test_repair_trains_like_an_accepted_one(program, project, is_accepted, runs):
    runs.require_its_fault(program)
    check_repair(program, repairs.staged(program, project), is_accepted)


@pytest.mark.parametrize("program", slow_except(sampled(RENAMED, 4, RENAMED[1:4]), RENAMED[1:4]), ids=labelled.name_of)
def test_names_and_comments_change_no_outcome(program, project, is_accepted):
    misleading = labelled.renamed(repairs.staged(program, project).read(), "old_target_adv_")
    project.write(misleading + "# log_prob, baseline, shuffle=True\n", prelude="")
    check_repair(program, project, is_accepted)


@pytest.mark.parametrize("name", ["ok-averaged-twin-in-optimizer", "ok-target-net-in-optimizer"])
def test_a_stop_gradient_that_is_meant_stays(case, name):
    project = case(name, "fixed.py")
    before = project.read()
    done = project.gradwhy("fix", "--apply", "train.py")
    assert (done.status, done.out, project.read()) == (0, "", before)


@pytest.mark.parametrize("keeps", ["", "cell."], ids=["a local", "an attribute"])
def test_the_repair_of_a_carried_state_leaves_the_gradient_its_whole_window(project, keeps):
    project.write(WINDOWS.replace("state", f"{keeps}state"))
    done = project.report("fix", "--apply")
    assert [rule for rule, _ in done.places] == ["carried-state"] and done.document["repairs"]["applied"], done.err
    assert re.search(r"(?m)^    \S.*detach", project.read()) and not re.search(r"(?m)^        .*detach", project.read())
    assert project.report().findings == []


def test_a_detach_at_every_time_step_is_no_repair_of_a_carried_state(project):
    read = "cell(x, state)"
    done, unchanged = repairs.with_only(project.write(WINDOWS), {read: "cell(x, state.detach())"})
    assert unchanged and "an edit: rejected" in done.err and "cut-recurrence" in done.err, done.err


def test_no_choice_lets_one_loss_leak_into_the_update_of_another(case):
    project = case("two-updates-then-controller")
    assert [proposal["on_request"] for proposal in project.report("fix").document["repairs"]["verified"]] == [False]
    text = project.read()
    updates = text[text.index("    oven_optimizer.step()") : text.index("    cook_optimizer.step()")]
    delayed = updates.replace("    oven_optimizer.step()\n", "") + "    oven_optimizer.step()\n"
    done, unchanged = repairs.with_only(project, {updates: delayed})
    assert unchanged and "an edit: rejected" in done.err and "the update of `oven." in done.err, done.err
