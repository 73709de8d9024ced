"""Put gradwhy beside `set_detect_anomaly` on labelled programs: `anomaly.py [CASE...]`, or else those of values.txt."""

import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import forking, labelled
from support.projects import Project

IN_ANOMALY_MODE = """
import runpy, torch, warnings
warnings.simplefilter("always")
torch.autograd.set_detect_anomaly(True)
runpy.run_path("train.py", run_name="__main__")
"""
FORWARD_CALL = re.compile(r"Traceback of (?:the )?forward call that (?:caused|induced).*?\n((?:  .*\n)+)")
FRAME = re.compile(r'File "(.*?)", line (\d+)')


def blamed_by_anomaly_mode(err, folder):
    """The innermost line of the program in each traceback of a forward call that it prints."""
    for traceback in FORWARD_CALL.findall(err):
        own = [
            (Path(file).name, int(line))
            for file, line in FRAME.findall(traceback)
            if (folder / Path(file).name).exists()
        ]
        yield from own[-1:]


def outcomes(program):
    """What gradwhy and anomaly mode make of one program."""
    with tempfile.TemporaryDirectory() as name:
        project = Project(labelled.stage(program, Path(name)))
        findings = project.report().findings
        done = project.write(IN_ANOMALY_MODE, "main.py", prelude="").python("main.py")
        raised, blamed = "returned nan values in its" in done.err, set(blamed_by_anomaly_mode(done.err, Path(name)))
    if program.name != "bug.py":
        return "correct", "false alarm" if findings else "quiet", "false alarm" if raised else "quiet"
    labels = labelled.labels(program.parent)
    kind = "with a NaN" if any(label.startswith("nan-") for label in labels) else "other faults"
    ours = "right line" if any(labelled.matched(finding, labels) for finding in findings) else "another line"
    theirs = "right line" if blamed & set().union(*labels.values()) else "another line"
    return kind, ours if findings else "nothing", theirs if raised else "nothing"


def main(cases):
    ours, theirs = Counter(), Counter()
    for case in cases or [labelled.CASES / name for name in (labelled.CASES / "values.txt").read_text().split()]:
        for program in sorted([*case.glob("bug.py"), *case.glob("fixed*.py")]):
            kind, own, other = outcomes(program)
            ours[kind, own] += 1
            theirs[kind, other] += 1
    forking.stop_servers()
    print(f"{'':30}{'gradwhy':>10}{'anomaly mode':>14}")
    for row in sorted(ours | theirs):
        print(f"{': '.join(row):30}{ours[row]:10}{theirs[row]:14}")


if __name__ == "__main__":
    main([Path(word).resolve() for word in sys.argv[1:]])
