"""`gradwhy map` on the labelled programs under `maps/`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support.frameworks import needing
from support.maps import Map
from support.speed import slow_except

MAPS = Path(__file__).parent / "maps"
FRAMEWORKS = "lightning", "peft", "transformers", "accelerate"
QUICK = ["vq-tokenizer", "seq2seq-reverse", "ppo-pointmass"]


def dotted(name):
    return re.sub(r"\['?(.*?)'?\]", r".\1", name)


@pytest.mark.parametrize("name", slow_except(sorted(path.parent.name for path in MAPS.glob("*/train.py")), QUICK))
def test_terms_states_and_lines_are_as_labelled(project, name):
    shutil.copytree(MAPS / name, project.folder, dirs_exist_ok=True)
    text = "".join(file.read_text() for file in project.folder.rglob("*.py"))
    needing(project, next((package for package in FRAMEWORKS if package in text), None))
    found, wanted = Map(project), json.loads(project.read("expected.json"))
    for key, is_constant in (("terms", False), ("constants", True)):
        assert {name for name, term in found.terms.items() if term["constant"] == is_constant} == set(wanted[key])
    rows = {dotted(name): row for name, row in found.parameters.items()}
    labels = sorted(wanted["parameters"], key=lambda label: -len(label["match"]))
    assert all(any(dotted(label["match"]) in name for name in rows) for label in labels), found.done.out
    for name, row in rows.items():
        label = next((label for label in labels if dotted(label["match"]) in name), {"state": "trained"})
        assert row["state"] == label["state"], found.done.out
        assert not row["cause"] or "{file}:{line}".format(**row["cause"]) in label["lines"], found.done.out
    for label in wanted.get("time_steps", ()):
        reaches = [row["recurrence"] for name, row in rows.items() if label["match"] in name and row["recurrence"]]
        assert {(reach["reached"], reach["time_steps"]) for reach in reaches} == {(label["reached"], label["of"])}
