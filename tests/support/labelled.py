"""The labelled programs under `cases/`, whose README gives the format."""

import ast
import builtins
import re
from pathlib import Path

CASES = Path(__file__).parent.parent / "cases"
LABEL = re.compile(r"[ \t]*# cause: (\S+)")


def programs(pattern, root=CASES):
    return sorted(root.glob(f"*/{pattern}"))


CORE = [program for program in programs("bug.py") if program.parent.name.startswith("core-")]
# One for each rule that reads values.
ON_VALUES = {
    "nan-loss": "handwritten-bce-saturates",
    "nan-gradient": "pinn-half-order-reaction",
    "zero-gradient": "codec-rounds-its-latent",
    "stalled-update": "warm-up-never-advanced",
    "cut-recurrence": "session-gru-detached-each-click",
}
# One for each of those rules that a single process can show.
WITH_A_WHOLE_GRAPH = {
    "broadcast-loss": "margin-keeps-gathered-axis",
    "wrong-loss-input": "point-cloud-normalised-over-batch",
    "wrong-mode": "segmenter-stays-in-eval",
    "ineffective-clipping": "transcriber-clips-after-step",
    "replaced-optimizer": "schedule-by-new-optimizer",
    "aliased-copy": "best-weights-are-the-live-ones",
    "unloaded-weights": "checkpoint-read-but-not-applied",
    "mixed-samples": "both-directions-joined-by-view",
    "future-leak": "float-mask-hides-nothing",
    "wrong-backward": "activation-drops-upstream-gradient",
}
BY_ROUNDING = {"gaze-angle-fits-exactly/bug"}
BY_SHAPES = {"force-loss-lacks-curvature/bug"}
# They come first, as one of the others leaves float64 as the default of its process.
IN_EVERY_HOST = [*(CASES / name / "bug.py" for name in (WITH_A_WHOLE_GRAPH | ON_VALUES).values()), *CORE]


def name_of(program):
    return f"{program.parent.name}/{program.stem}"


def stage(program, folder):
    """Copy a program to `train.py`, with the modules it imports and without its labels."""
    source = program.read_text()
    imported = re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)
    (folder / "train.py").write_text(LABEL.sub("", source))
    for module in program.parent.glob("*.py"):
        if module.stem in imported:
            (folder / module.name).write_text(LABEL.sub("", module.read_text()))
    return folder


def labels(case):
    """Each label, with the places that may be blamed for it."""
    found = {}
    for file in case.glob("bug*.py"):
        source = file.read_text()
        simple = [
            node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt) and not hasattr(node, "body")
        ]
        for number, line in enumerate(source.splitlines(), 1):
            spans = [
                range(node.lineno, node.end_lineno + 1) for node in simple if node.lineno <= number <= node.end_lineno
            ]
            for label in LABEL.findall(line):
                name = "train.py" if file.name == "bug.py" else file.name
                found.setdefault(label, set()).update((name, at) for at in (spans[0] if spans else [number]))
    return found


def matched(finding, wanted):
    """The labels that a finding of a JSON report answers."""
    place = Path(finding["cause"]["file"]).name, finding["cause"]["line"]
    return {label for label, places in wanted.items() if finding["rule"] in label.split("|") and place in places}


def renamed(source, prefix):
    """The same program without comments, and with its assigned variables called PREFIX0, PREFIX1, ..."""
    tree = ast.parse(source)
    kept = set(dir(builtins))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg | ast.alias | ast.FunctionDef):
            kept.add((getattr(node, "arg", None) or getattr(node, "asname", None) or node.name).split(".")[0])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            kept.update(node.names)
        elif isinstance(node, ast.ClassDef):
            fields = [part for part in node.body if not isinstance(part, ast.FunctionDef)]
            kept.update(name.id for field in fields for name in ast.walk(field) if isinstance(name, ast.Name))
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = sorted({node.id for node in names if isinstance(node.ctx, ast.Store)} - kept)
    for node in names:
        node.id = f"{prefix}{assigned.index(node.id)}" if node.id in assigned else node.id
    return ast.unparse(tree) + "\n"


def indirect(source):
    """The same program on the same lines, with each call `f(x)` made as `[f][0](x)`."""
    tree, lines = ast.parse(source), [line.encode() for line in source.split("\n")]
    in_strings = {inner for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for inner in ast.walk(node)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node not in in_strings)
    called = [call.func for call in calls if isinstance(call.func, ast.Name | ast.Attribute)]
    called = [node for node in called if getattr(node, "id", "") != "super"]
    marks = [(node.lineno, node.col_offset, b"[") for node in called]
    marks += [(node.end_lineno, node.end_col_offset, b"][0]") for node in called]
    for line, column, mark in sorted(marks, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + mark + lines[line - 1][column:]
    return b"\n".join(lines).decode()
