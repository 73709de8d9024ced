"""The labelled programs under `cases/`, whose README gives the format."""

import ast
import re
from pathlib import Path

CASES = Path(__file__).parent.parent / "cases"
LABEL = re.compile(r"[ \t]*# cause: (\S+)")


def programs(pattern, root=CASES):
    return sorted(root.glob(f"*/{pattern}"))


CORE = [program for program in programs("bug.py") if program.parent.name.startswith("core-")]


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
