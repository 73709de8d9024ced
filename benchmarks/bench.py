"""Measure what gradwhy costs, as ratios within one run: `bench.py [SECTION...]`. Fails if a target is missed."""

import importlib.util
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

HERE = Path(__file__).parent
WATCHED = ["-m", "gradwhy", "run"]
# An installed package has its bytecode, so ours must be allowed to.
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
DEVICE = os.environ.get("DEVICE", "cpu")
ON_A_DEVICE = ("loads", "loops", "stacks")  # the other sections measure the CPU
REPEATS = 3
LOOPS = (  # each with the steps that time it, the seconds that it runs for, and its target
    ("mlp", 2000, 5, 1.10),
    ("recurrent", 50, 5, 1.05),
    ("transformer", 40, 5, 1.02),
    ("norms", 40, 5, 1.02),
    ("threaded", 40, 5, 1.10),
    ("tensors", 10, 30, 1.15),
)
LOADS = (  # each with its steps on a GPU, and its targets there: for the run, and for its second half
    ("gpt2", 120, 1.02, 1.01),
    ("resnet", 120, 1.02, 1.01),
    ("llama", 50, 1.02, 1.01),
    ("lora", 100, 1.04, 1.04),
    ("cell", 300, 1.04, 1.04),
    ("policy", 3000, 1.12, 1.12),
    ("mlp", 5000, 1.12, 1.12),
    ("softmax", 120, 1.02, 1.01),
)
COUNTS = ("torch calls", "waits", "hooks", "Python calls", "bytes")
DEPTHS = 2, 8
PARSE_AND_WALK = """
import ast, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.py"):
    for node in ast.walk(ast.parse(path.read_bytes())):
        pass
"""
CASES = HERE.parent / "tests" / "cases"
LEAST_REPAIRED = 0.8
misses = []


def one_core():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def start(*words, pinned=False, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=one_core if pinned and os.name == "posix" else None,
    )


def require_success(command, status, err):
    """A program that dies early would pass for a fast one. `check` and `fix` exit with 1 over a fault."""
    worst = int(command[1:4] in (["-m", "gradwhy", "check"], ["-m", "gradwhy", "fix"]))
    if (
        not 0 <= status <= worst
        or re.search("incomplete check|recording stopped", err)
        or (status and "Traceback" in err)
    ):
        raise SystemExit(f"{command} failed:\n{err}")


def numbers(process):
    out, err = process.communicate()
    require_success(process.args, process.returncode, err)
    return [float(word) for word in out.split()]


def together(*commands):
    """Start the programs at once on one core; run in turn, equal programs differ by up to 20%."""
    if DEVICE != "cpu" and len(commands) > 1:  # they would wait for one another's kernels
        return [together(words)[0] for words in commands]
    with tempfile.TemporaryDirectory() as folder:
        running = [start(*words, "--meet", folder, len(commands), pinned=DEVICE == "cpu") for words in commands]
        return [numbers(process)[0] for process in running]


def report(name, value, limit, unit="x"):
    met = value <= limit
    print(f"{name:58}{value:8.3f} {unit:3} target {limit:<5} {'met' if met else 'MISSED'}", flush=True)
    if not met:
        misses.append(f"{name}: {value:.3f} {unit}, target {limit}")


def loops():
    script = HERE / "loops.py"
    for model, trial, seconds, limit in LOOPS:
        steps = round(trial * seconds / numbers(start(script, model, trial))[0])
        pairs = [together([script, model, steps], [*WATCHED, script, model, steps]) for _ in range(REPEATS)]
        name = f"{model}, {steps} steps of {1000 * seconds / steps:.2f} ms"
        report(f"{name}: gradwhy run", statistics.median(watched / plain for plain, watched in pairs), limit)
        alone = [*WATCHED, "--select", "needless-retain", script, model, steps]
        plain, selected = together([script, model, steps], alone)
        print(f"{name + ': one cheap rule':58}{selected / plain:8.3f} x", flush=True)
        plain, block = together([script, model, steps], [script, model, steps, "--watch"])
        print(f"{name + ': watch()':58}{block / plain:8.3f} x", flush=True)
        plain, anomaly = together([script, model, steps // 4], [script, model, steps // 4, "--anomaly"])
        print(f"{name + ': set_detect_anomaly':58}{anomaly / plain:8.3f} x", flush=True)


def stacks():
    script = HERE / "stacks.py"
    for model, name in (("gpt2", "GPT-2"), ("llama", "Llama")):
        pairs = [together([script, model], [*WATCHED, script, model]) for _ in range(REPEATS)]
        report(f"Transformers Trainer, a small {name}: gradwhy run", statistics.median(b / a for a, b in pairs), 1.02)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    pairs = [together([*torchrun, script, "ddp"], [*torchrun, *WATCHED, script, "ddp"]) for _ in range(REPEATS)]
    report("DDP on two ranks, a transformer layer: gradwhy run", statistics.median(b / a for a, b in pairs), 1.03)


def loads():
    for name, steps, *limits in LOADS:
        words = [HERE / "loads.py", name, steps]
        pairs = [(numbers(start(*words)), numbers(start(*WATCHED, *words))) for _ in range(REPEATS)]
        for at, (what, limit) in enumerate(zip(("time", "second half", "peak memory"), (*limits, 1.01), strict=True)):
            report(f"{name}, {steps} steps: {what}", statistics.median(b[at] / a[at] for a, b in pairs), limit)


def counts_of(name, depth):
    """Those of the first 100 steps, and those of an ordinary step."""
    script = HERE / "counts.py"
    ways = ([*WATCHED, script, "calls"], [*WATCHED, script, "bytes"], [script, "bytes"])
    calls, ours, plain = map(numbers, [start(*way, name, depth) for way in ways])
    return [*calls[:4], ours[0] - plain[0]], [*calls[4:], ours[1] - plain[1]]


def counts():
    print(f"{'':40}" + "".join(f"{title:>14}" for title in COUNTS))
    for name, *_ in LOADS:
        measured = {depth: counts_of(name, depth) for depth in DEPTHS}
        for at, steps in enumerate(("first 100 steps", "an ordinary step")):
            for depth, rows in measured.items():
                print(f"{f'{name}, depth {depth}, {steps}':40}" + "".join(f"{count:14,.0f}" for count in rows[at]))
        small, large = (rows[1] for rows in measured.values())
        growing = sum(b > a for a, b in zip(small, large, strict=True))
        report(f"{name}: counts of an ordinary step that grow with depth", growing, 0, "")


def cpu_time(process):
    _, err = process.stdout.read(), process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    require_success(process.args, os.waitstatus_to_exitcode(status), err)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def startup():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "imports.py")
        script.write_text("import torch\n")
        extra = []
        for _ in range(3 * REPEATS):
            plain, watched = start(script, pinned=True), start(*WATCHED, script, pinned=True)
            extra.append(cpu_time(watched)[0] - cpu_time(plain)[0])
    report("start-up, added to `import torch`", statistics.median(extra), 0.15, "s")


def memory():
    script = HERE / "inspection.py"
    plain, watched = start(script, "memory", 100_000), start(*WATCHED, script, "memory", 100_000)
    early, late = (ours - theirs for ours, theirs in zip(numbers(watched), numbers(plain), strict=True))
    report("our records after 100,000 steps, against 10,000", round(late / early, 2), 1.0)
    loop = [HERE / "loops.py", "recurrent", 300]
    plain, watched = start(*loop), start(*WATCHED, *loop)
    report(
        "peak resident memory added to the recurrent loop", (cpu_time(watched)[1] - cpu_time(plain)[1]) / 1e6, 20, "MB"
    )
    # glibc keeps freed blocks of up to 32 MB in its heap. How that fragments moves the peak by more than the target.
    (plain,), (watched,) = peaks(1, MALLOC_MMAP_THRESHOLD_="1000000")
    report(f"peak memory, {plain / 1e9:.1f} GB, freed blocks handed back at once", watched / plain, 1.02)
    plain, watched = peaks(REPEATS)
    for name, sizes in (("plain", plain), ("gradwhy run", watched)):
        print(f"{'peak memory with the default heap: ' + name:58}{min(sizes) / 1e9:8.2f} to {max(sizes) / 1e9:.2f} GB")


def peaks(repeats, **variables):
    """Of resident memory, in plain and in watched runs of a model whose activations fill it."""
    loop = [HERE / "loops.py", "activations", 8]
    return ([cpu_time(start(*words, *loop, **variables))[1] for _ in range(repeats)] for words in ([], WATCHED))


def scaling():
    def cost(length):
        words = [HERE / "inspection.py", "chain", length]
        return statistics.median(
            numbers(start(*WATCHED, *words))[0] - numbers(start(*words))[0] for _ in range(REPEATS)
        )

    report("inspecting 50,000 nodes, against 5,000", cost(50_000) / cost(5_000), 12)


def wall_time(*words, folder=None):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], cwd=folder, env=ENVIRONMENT, capture_output=True)
    spent = time.perf_counter() - began
    require_success(done.args, done.returncode, done.stderr.decode(errors="replace"))
    return spent


def result_of(program, folder):
    done = subprocess.run([sys.executable, program], cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    return math.nan if done.returncode else float(done.stdout.rpartition("result ")[2])


def time_to_repair(case):
    """`fix` against a plain run of an accepted repair. One that repairs nothing counts as endless."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(case, folder, dirs_exist_ok=True)
        spent = wall_time("-m", "gradwhy", "fix", "--apply", "bug.py", folder=folder)
        began = time.perf_counter()
        wanted = result_of("fixed.py", folder)
        ratio = spent / (time.perf_counter() - began)
        got, others = result_of("bug.py", folder), (result_of(file.name, folder) for file in case.glob("fixed_*.py"))
        return ratio if any(math.isclose(got, one, rel_tol=1e-6) for one in chain([wanted], others)) else math.inf


def fix():
    with ThreadPoolExecutor(min(2, os.cpu_count())) as pool:
        ratios = list(pool.map(time_to_repair, (CASES / name for name in (CASES / "field.txt").read_text().split())))
    repaired = [ratio for ratio in ratios if ratio < math.inf]
    report(f"fix against a plain run, median of {len(ratios)} cases", statistics.median(ratios), 3)
    report("the cases that it did not repair", len(ratios) - len(repaired), int(len(ratios) * (1 - LEAST_REPAIRED)), "")
    print(f"{'the slowest that it repaired':58}{max(repaired, default=math.inf):8.3f} x", flush=True)


def gradient_map():
    script = HERE / "terms.py"
    for model in ("transformer", "wide", "deep", "recurrent", "waiting"):
        ratios = []
        for _ in range(REPEATS):
            with tempfile.TemporaryDirectory() as folder:
                mapped = wall_time("-m", "gradwhy", "map", "--json", "map.json", script, model, 10**9, folder=folder)
                found = json.loads(Path(folder, "map.json").read_text())["gradient_map"]
            norms = [norm for row in found["parameters"] if not row["cause"] for norm in row["gradients"].values()]
            if len(found["terms"]) != 5 or not norms or not all(isinstance(norm, float) for norm in norms):
                raise SystemExit(f"the map of {model} has not measured five terms")
            ratios.append(mapped / wall_time(script, model, found["updates"]))
        report(f"map against its {found['updates']} plain steps: {model}", statistics.median(ratios), 2)


def trials():
    def seconds(*words, folder):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
        return float(re.search(r"took (\S+) s", done.stderr)[1])

    with tempfile.TemporaryDirectory() as folder:
        for kind in ("python_reads", "native_reads", "commands", "loader"):
            pairs = [
                [seconds(*way, HERE / "pipelines.py", kind, folder=folder) for way in ([], ["-m", "gradwhy", "fix"])]
                for _ in range(REPEATS)
            ]
            ratio, added = (statistics.median(each) for each in zip(*((b / a, b - a) for a, b in pairs), strict=True))
            print(f"{f'a trial against plain Python: {kind}':58}{ratio:8.3f} x   {added:.2f} s more", flush=True)


def check():
    def cost(*words):
        return min(cpu_time(start(*words))[0] for _ in range(REPEATS))

    cases, command = CASES, ["-m", "gradwhy", "check"]
    library = Path(importlib.util.find_spec("torch").origin).parent / "distributed"
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(10):
            shutil.copytree(cases, Path(folder, str(copy)))
        for name, tree in (("training scripts", folder), ("torch.distributed", library)):
            report(f"check against parse and walk: {name}", cost(*command, tree) / cost("-c", PARSE_AND_WALK, tree), 5)
        report("check on ten times the files", cost(*command, folder) / cost(*command, Path(folder, "0")), 12)
    one = cases / "core-lstm-state" / "bug.py"
    report("check on one file, with start-up", statistics.median(wall_time(*command, one) for _ in range(9)), 0.3, "s")


def server():
    parsing, script, module, opening, growth = numbers(start(HERE / "editing.py"))
    limit = round(max(200, 10 * parsing))
    print(f"{'parsing a script of 1,000 lines':58}{parsing:8.3f} ms", flush=True)
    report("server: a change to it among 500 files, 95th percentile", script, limit, "ms")
    report("server: a change to a module that 20 closed scripts use", module, limit, "ms")
    print(f"{'server: from its start to the first mark':58}{opening:8.3f} ms", flush=True)
    report("server: memory added by 200 more changes", growth, 5, "MB")


SECTIONS = {
    section.__name__: section
    for section in (loops, stacks, loads, counts, startup, memory, scaling, fix, gradient_map, trials, check, server)
}


def main(names):
    unknown = [name for name in names if name not in SECTIONS]
    if unknown:
        raise SystemExit(f"no section named {unknown[0]}; choose from {', '.join(SECTIONS)}")
    if DEVICE != "cpu" and not set(names) <= set(ON_A_DEVICE):
        raise SystemExit(f"only {', '.join(ON_A_DEVICE)} run on {DEVICE}")
    if DEVICE == "cpu" and "loads" in names:
        raise SystemExit("the loads need a GPU, as with DEVICE=cuda; on a CPU, `counts` runs them at a small size")
    for name in names or ([name for name in SECTIONS if name != "loads"] if DEVICE == "cpu" else ON_A_DEVICE):
        SECTIONS[name]()
    if misses:
        raise SystemExit("\n  ".join(["missed targets:", *misses]))


if __name__ == "__main__":
    main(sys.argv[1:])
