"""The help of a report is an edit that is safe to paste, or words alone."""

import json

import pytest
from support import labelled, repairs
from support.programs import FINITE, REPAIR
from support.speed import sampled, slow_except

# Pasting may end at a help that has words alone.
IN_WORDS = {
    "assay-gaps-masked-after-squaring",
    "automaton-pool-written-back",
    "beacon-earth-coordinates",
    "blank-slide-rescaled",
    "block-summary-sees-ahead",
    "center-loss-steps-itself",
    "char-model-two-directions",
    "checkpoint-read-but-not-applied",
    "codebook-term-detached-twice",
    "crop-yield-descent-overshoots",
    "difficulty-table-indexed-write",
    "dropout-made-inplace",
    "ema-usage-penalty-retained",
    "engine-retains-by-default",
    "gate-ends-in-layer-norm",
    "hand-update-skips-last-bias",
    "hard-triplets-through-numpy",
    "hf-init-wipes-pretrained-encoder",
    "hf-layerwise-rates-skip-pooler",
    "hf-loaded-model-is-dropped",
    "hf-packed-documents-mask",
    "hf-roberta-writes-molecules",
    "keypoint-from-heatmap-argmax",
    "learnable-delay-used-as-index",
    "learned-gain-filter-generator",
    "lightning-captioner-decoder",
    "lightning-dropout-mask-redrawn",
    "lightning-log-of-closed-shop",
    "load-forecast-tcn",
    "logger-thread-keeps-tensors",
    "logit-scale-starts-above-its-cap",
    "long-filter-wraps-around",
    "merged-dict-never-loaded",
    "microbatch-manual-sgd",
    "node-memory-dict",
    "norm-gains-tuned-in-bfloat16",
    "opacity-dies-after-first-steps",
    "output-layer-made-in-forward",
    "partial-fit-per-shard",
    "peft-wrapped-before-loading",
    "phase-of-decayed-tail",
    "pipe-flow-numpy-solver",
    "plate-reader-repeats",
    "ppo-joint-loss-two-optimizers",
    "quantiser-backward-omits-step-size",
    "reinforce-episode-of-one-move",
    "retain-for-switched-off-term",
    "river-level-centred-trend",
    "rnn-state-slice-assignment",
    "sam-total-not-zeroed",
    "schedule-by-new-optimizer",
    "scheduler-left-on-old-optimizer",
    "second-block-never-called",
    "shuffle-unit-classifier",
    "slide-attention-softmax-over-one",
    "spectrum-term-through-numpy",
    "streaming-denoiser-left-context",
    "surrogate-backward-overflows",
    "tabular-heads-folded",
    "three-camera-inspection",
    "tiny-gpt-masks-weights",
    "twin-critic-copy-paste",
    "twin-towers-share-a-stash",
    "waveform-group-norm",
    "weights-cast-to-bfloat16",
}
# Each run loads the checkpoint of the one before, so no two print the same.
RESUMING = {"core-state-and-data"}
ONCE_HARMFUL = ("accumulation-never-cleared", "normalise-channels-by-zip", "reference-through-shared-helper")
QUICK = [*labelled.CORE, *(labelled.CASES / name / "bug.py" for name in ONCE_HARMFUL)]
PASTED = sampled(repairs.FAULTY, 64, [*QUICK, *repairs.FIELD[1::2], labelled.CASES / "ranker-micro-batches" / "bug.py"])
PROMISES = ("stays the same", "verified", "will then be trained")


@pytest.mark.parametrize("program", slow_except(PASTED, QUICK), ids=labelled.name_of)
def test_pasting_the_first_help_repairs_and_never_harms(program, project, is_accepted, runs):
    runs.require_its_fault(program)
    first = done = repairs.staged(program, project).report()
    assert any(labelled.matched(finding, labelled.labels(program.parent)) for finding in first.findings)
    for _ in range(4):
        helps = [advice for finding in done.findings for advice in finding["help"][:1] if advice.get("edits")]
        if not helps:
            break
        assert not any(promise in json.dumps(helps) for promise in PROMISES)
        repairs.paste(project.folder, helps[0]["edits"])
        done = project.report()
        assert done.status == 0 or (done.findings and first.status), done.err
    assert not done.findings or program.parent.name in IN_WORDS, done.err
    assert done.findings or program.parent.name in RESUMING or is_accepted(program, done), project.read()


def test_edits_count_from_one_and_are_the_fixes_of_sarif(project):
    text = project.write(FINITE).read()
    done = project.report("run", "--sarif", "out.sarif")
    (finding,), line = done.findings, project.line("optimizer.step()") + 1
    place = {"file": "train.py", "line": line, "column": 1, "end_line": line, "end_column": 1}
    assert finding["help"][0]["edits"] == [{**place, "text": REPAIR}]
    assert "no edit above has been tried" in done.err and project.read() == text

    (result,) = json.loads(project.read("out.sarif"))["runs"][0]["results"]
    descriptions = [f"{advice['text']} (not tried)" for advice in finding["help"]]
    assert [fix["description"]["text"] for fix in result["fixes"]] == descriptions
    ((replacement,),) = (change["replacements"] for change in result["fixes"][0]["artifactChanges"])
    region = {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 1}
    assert replacement == {"deletedRegion": region, "insertedContent": {"text": REPAIR}}


def test_an_edit_keeps_characters_beyond_ascii_and_a_missing_last_newline(project):
    project.write(FINITE.replace("optimizer.step()\n", "é = '𝛁'; optimizer.step()"))
    repairs.paste(project.folder, project.report().findings[0]["help"][0]["edits"])
    assert "é = '𝛁'; optimizer.step()\n" in project.read()
    done = project.report()
    assert (done.status, done.findings) == (0, [])


def test_where_no_code_is_sure_the_help_has_words_alone(case):
    (finding,) = case("keypoint-from-heatmap-argmax").report().findings
    assert finding["help"] and not any(advice.get("edits") for advice in finding["help"])
