"""The benchmark's verdict, on made-up figures. Nothing is timed."""

from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"


def bench(project, section):
    source = f"import bench\nbench.SECTIONS = {{'only': lambda: {section}}}\nbench.main([])"
    return project.write(source, prelude="").spawn("train.py", env={"PYTHONPATH": str(BENCHMARKS)})


def test_targets_that_are_met_pass(project):
    done = bench(project, "bench.report('fast', 1.1, 1.1)")
    assert (done.status, done.err) == (0, "") and "met" in done.out


def test_misses_fail_and_are_listed(project):
    done = bench(project, "[bench.report(*row) for row in (('slow', 2, 1.1), ('fast', 1, 1.1), ('big', 9, 5, 'MB'))]")
    assert (done.status, done.err) == (1, "missed targets:\n  slow: 2.000 x, target 1.1\n  big: 9.000 MB, target 5\n")


@pytest.mark.parametrize(
    "section", ["bench.wall_time('-m', 'gradwhy', 'check', 'absent.py')", "bench.numbers(bench.start('-c', '1 / 0'))"]
)
def test_a_program_that_fails_is_not_measured(project, section):
    done = bench(project, section)
    assert done.status == 1 and "] failed:" in done.err


@pytest.mark.slow
@pytest.mark.parametrize(("name", "is_timed"), [("core-lstm-state", True), ("second-block-never-called", False)])
def test_fix_is_timed_only_where_it_repairs(project, name, is_timed):
    done = bench(project, f"print(bench.time_to_repair(bench.CASES / {name!r}) < bench.math.inf)")
    assert done.out == f"{is_timed}\n", done.err


@pytest.mark.slow
@pytest.mark.parametrize("load", ["resnet", "llama", "policy"])
def test_an_ordinary_step_has_no_hook_and_its_counts_do_not_grow_with_the_model(project, load):
    pytest.importorskip("transformers")
    counts = f"bench.numbers(bench.start(*bench.WATCHED, bench.HERE / 'counts.py', 'calls', {load!r}, depth))[4:]"
    done = bench(project, f"[print(*{counts}) for depth in (2, 5)]")
    small, large = done.out.splitlines()
    calls, _, hooks, _ = map(float, small.split())
    assert small == large and 1 <= calls <= 4 and hooks == 0, done.out + done.err


def test_a_loop_is_built_on_the_device_that_is_asked_for(project):
    source = """
        import os, sys
        sys.path.insert(0, os.environ["BENCHMARKS"])
        import loops
        build = loops.mlp
        loops.MODELS["mlp"] = lambda: (made := build(), print(made[1]().device))[0]
        sys.argv[1:] = "mlp", "2"
        loops.main()
    """
    done = project.write(source).python("train.py", env={"DEVICE": "meta", "BENCHMARKS": str(BENCHMARKS)})
    assert done.status == 0 and done.out.startswith("meta\n"), done.err
