"""The registry against the folders and the manual, and the rest of the source against the registry."""

import re
from pathlib import Path
from typing import get_args

import pytest

from gradwhy.model.gradient_map import State
from gradwhy.rules import registry
from gradwhy.rules.base import Rule
from gradwhy.trace.recording import Need

ROOT = Path(__file__).parent.parent.parent
PACKAGE = ROOT / "src" / "gradwhy"
FOLDERS = {name: PACKAGE / "rules" / name.replace("-", "_") for name in registry.NAMES}


def rows_of(page, heading):
    """The cells of each row of the table with this heading."""
    table = (ROOT / page).read_text(encoding="utf-8").partition(heading)[2].partition("\n\n")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def names_in(cells):
    return sorted(name for cell in cells for name in re.findall(r"`([a-z-]+)`", cell))


def test_every_folder_is_in_the_registry():
    assert {file.parent for file in PACKAGE.glob("rules/*/*.py")} == set(FOLDERS.values())


@pytest.mark.parametrize("name", registry.NAMES)
def test_a_folder_holds_its_rule(name):
    rule = registry.create(name)
    assert rule.name == name and rule.supersedes <= set(registry.NAMES) - {name}
    assert (FOLDERS[name] / "repairs.py").exists() and registry.page(name).startswith(f"# {name}\n")


def test_the_table_of_rules_is_the_registry():
    pages = {name: (folder / "page.md").relative_to(ROOT).as_posix() for name, folder in FOLDERS.items()}
    wanted = [[f"[`{name}`](../{page})", registry.summary(name)] for name, page in pages.items()]
    assert rows_of("docs/rules.md", "| Rule | The fault |") == wanted


def test_the_table_of_edits_has_each_rule_once():
    assert names_in(row[0] for row in rows_of("docs/repairs.md", "| Rule | Edits |")) == sorted(registry.NAMES)


def test_the_table_of_check_says_which_rules_it_covers():
    rows = rows_of("docs/check.md", "| Rules | Coverage |")
    assert names_in(row[0] for row in rows) == sorted(registry.NAMES)
    told = {Need.LINES, Need.CALLS, Need.GRADIENTS, Need.CROSSINGS, Need.IDLE_PARAMETERS}
    rules = map(registry.create, registry.NAMES)
    uncovered = sorted(rule.name for rule in rules if type(rule).proved is Rule.proved and not rule.needs <= told)
    assert names_in(row[0] for row in rows if row[1] == "not covered") == uncovered


def test_each_rule_has_a_labelled_case():
    """But for the one that needs a job, whose programs are in `test_ranks.py`."""
    labels = (
        label
        for file in ROOT.glob("tests/cases/*/bug*.py")
        for label in re.findall(r"# cause: (\S+)", file.read_text())
    )
    assert {name for label in labels for name in label.split("|")} | {"ranks-diverge"} == set(registry.NAMES)


def test_nothing_outside_the_rules_names_one():
    names = set(registry.NAMES) - set(get_args(State))  # `zero-gradient` is a state of the map too
    spellings = "|".join(name.replace("-", "[-_]") for name in names)
    files = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".html", ".css")]
    outside = [file for file in files if PACKAGE / "rules" not in file.parents]
    assert outside and [file for file in outside if re.search(rf"\b({spellings})\b", file.read_text("utf-8"))] == []
