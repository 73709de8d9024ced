"""What `check` follows in real projects: options, frameworks, other packages' networks, and what it says of that."""

import re
from pathlib import Path

import pytest
from support import check_snippets as snippets
from support import labelled
from support.programs import PRELUDE
from support.projects import Project

FAULTS = snippets.FAULTS | snippets.UNRUN_FAULTS
LOOK_ALIKES = snippets.LOOK_ALIKES | snippets.UNRUN_LOOK_ALIKES
LABEL = re.compile(r" +# cause: (\S+)")
CARRIES = "for step in range(30):\n    h = cell(x, h)\n    learn(head(h).sum())\n"


def program(snippet):
    return LABEL.sub("", snippets.SETUP + snippet)


def labels(snippet):
    lines = (PRELUDE + snippets.SETUP + snippet).splitlines()
    return [(found[1], at) for at, line in enumerate(lines, 1) if (found := LABEL.search(line))]


def places(findings):
    return [(finding["rule"], finding["cause"]["line"]) for finding in findings]


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """The findings in each snippet, from one run over all."""
    project, names = Project(tmp_path_factory.mktemp("snippets")), [*FAULTS, *LOOK_ALIKES]
    for at, name in enumerate(names):
        project.write(program((FAULTS | LOOK_ALIKES)[name]), f"{at}.py")
    found = {name: [] for name in names}
    for finding in project.report("check", target=".").findings:
        found[names[int(Path(finding["cause"]["file"]).stem)]].append(finding)
    return found


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_named(checked, name):
    assert places(checked[name]) == labels(FAULTS[name]) != []


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_the_look_alike_is_left_alone(checked, name):
    assert checked[name] == []


@pytest.mark.parametrize("name", snippets.FAULTS | snippets.LOOK_ALIKES)
def test_a_run_agrees(checked, project, name):
    done = project.write(program((FAULTS | LOOK_ALIKES)[name])).report("run")
    assert done.places == places(checked[name]) and (done.findings or done.status == 0), done.err


def test_the_core_cases_get_the_rule_and_the_first_help_of_a_run(runs):
    def told(findings):
        return {(one["rule"], one["help"][0]["text"]) for one in findings}

    found = {case: findings for case, findings in runs.checked("bug.py").items() if case in labelled.CORE and findings}
    assert len(found) >= 10
    assert {case: told(found[case]) - told(runs.watched(case).findings) for case in found} == {c: set() for c in found}


def test_the_cases_of_frameworks(project):
    cases = labelled.programs("*.py", labelled.CASES / "frameworks")
    for at, case in enumerate(cases):
        (project.folder / str(at)).mkdir()
        labelled.stage(case, project.folder / str(at))
    named = set()
    for finding in project.report("check", target=".").findings:
        case = cases[int(Path(finding["cause"]["file"]).parts[0])]
        assert case.name == "bug.py" and labelled.matched(finding, labelled.labels(case.parent)), finding
        named.add(case.parent.name)
    assert named >= {"lightning-state-on-self", "lightning-own-backward-too", "lightning-step-outputs-kept"}


def _is_one_file(case):
    return all(file.stem == "bug" or file.stem.startswith("fixed") for file in case.parent.glob("*.py"))


def test_the_spelling_of_variables_changes_nothing(runs, project):
    found = {case: findings for case, findings in runs.checked("bug.py").items() if _is_one_file(case)}
    for at, case in enumerate(found):
        project.write(labelled.renamed(case.read_text("utf-8"), "loss_detached_"), f"{at}.py", "")
    renamed = {case: [] for case in found}
    for finding in project.report("check", target=".").findings:
        renamed[list(found)[int(Path(finding["cause"]["file"]).stem)]].append(finding["rule"])
    assert renamed == {case: [finding["rule"] for finding in findings] for case, findings in found.items()}


TWO_NETWORKS = """
first, second, actor = nn.Linear(4, 1), nn.Linear(4, 1), nn.Linear(2, 4)
one, other, own = (torch.optim.SGD(net.parameters(), lr=0.1) for net in (first, second, actor))
for step in range(30):
"""


def test_an_update_is_said_to_change_only_its_own_weights(project):
    steps = """
    value = torch.min(first(actor(x)), second(actor(x))).sum()
    learn(first(h).sum(), one)
    second(h).sum().backward()
    other.step()  # to blame
    learn(value, own)
"""
    (finding,) = project.write(program(TWO_NETWORKS + steps)).report("check").findings
    assert (finding["cause"]["line"], finding["evidence"]["parameters"]) == (project.line(), ["second.weight"])


def test_wasted_gradients_are_said_to_be_cleared_where_they_are(project):
    steps = """
    learn(first(actor(x)).sum(), one)
    second.zero_grad()
    first.zero_grad()
    actor.zero_grad()  # to blame
    actor(x).sum().backward()
    own.step()
    actor.zero_grad()
"""
    (finding,) = project.write(program(TWO_NETWORKS + steps)).report("check").findings
    assert finding["rule"] == "wasted-backward" and project.line() in [place["line"] for place in finding["related"]]


ARGUMENTS = "parser = argparse.ArgumentParser()\nparser.add_argument({})\nargs = parser.parse_args()\n"
SETTINGS = {
    "a flag": (ARGUMENTS.format("'--keep', action='store_true'"), "not args.keep", {}, "with `--keep`"),
    "a choice": (ARGUMENTS.format("'--cut', default='step'"), "args.cut != 'never'", {}, "with `--cut never`"),
    "a dataclass": (
        "@dataclasses.dataclass\nclass Run:\n    cuts: bool = True\nrun = Run()\n",
        "run.cuts",
        {},
        "where `Run.cuts` is `False`",
    ),
    "JSON": (
        "with open('run.json') as file:\n    settings = json.load(file)\n",
        "settings['cuts']",
        {"run.json": '{"cuts": true}'},
        "where `cuts` is `False`",
    ),
    "TOML": (
        "import tomllib\nsettings = tomllib.load(open('run.toml', 'rb'))\n",
        "settings['train']['cuts']",
        {"run.toml": "[train]\ncuts = true"},
        "where `train.cuts` is `False`",
    ),
    "YAML": (
        "from omegaconf import OmegaConf\nsettings = OmegaConf.load('run.yaml')\n",
        "settings.train.cuts",
        {"run.yaml": "train:\n  cuts: yes"},
        "where `train.cuts` is `False`",
    ),
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_fault_under_another_setting_names_that_setting(project, kind):
    if kind == "YAML":
        pytest.importorskip("yaml")
    reading, test, files, condition = SETTINGS[kind]
    for name, text in files.items():
        project.write(text, name, "")
    done = project.write(program(f"{reading}{CARRIES}    if {test}:\n        h = h.detach()")).report("check")
    (finding,) = done.findings
    assert (finding["rule"], finding["evidence"]["condition"]) == ("carried-state", condition)
    assert f"note: this happens {condition}" in done.out


def test_a_fault_under_the_defaults_has_no_condition(checked):
    assert "condition" not in checked["a default of a dataclass"][0]["evidence"]


@pytest.mark.parametrize("text", ["", "{", "[1]", '{"cuts": ' * 5000, "\0", "\N{BYTE ORDER MARK}{}"])
def test_a_file_of_settings_that_cannot_be_read_leaves_them_unknown(project, text):
    reading, test, _, _ = SETTINGS["JSON"]
    project.write(text, "run.json", "").write(program(f"{reading}{CARRIES}    if {test}:\n        h = h.detach()"))
    done = project.report("check")
    assert (done.status, done.findings) == (0, [])


def test_a_script_finds_the_package_at_its_projects_root(project):
    for folder in ("scripts", "src/lab"):
        (project.folder / folder).mkdir(parents=True)
    project.write("", "pyproject.toml", "").write("", "src/lab/__init__.py", "")
    project.write("def make():\n    return nn.GRUCell(2, 4)", "src/lab/nets.py")
    project.write(program("from lab.nets import make\ncell = make()\n" + CARRIES), "scripts/train.py")
    assert [rule for rule, _ in project.report("check", target="scripts").places] == ["carried-state"]


def test_a_module_is_judged_alone_only_if_no_checked_program_uses_it(project):
    project.write(program(snippets.UNRUN_FAULTS["a Lightning module without a fit"]), "model.py")
    assert [rule for rule, _ in project.report("check", target=".").places] == ["carried-state"]
    project.write(snippets.CUTTING_SUBCLASS)
    assert project.report("check", target=".").findings == []
    project.write(snippets.CUTTING_SUBCLASS.replace(".detach()", ""))
    assert [rule for rule, _ in project.report("check", target=".").places] == ["carried-state"]


FOLLOWED = "for step in range(30):\n    learn(head(cell(x)).sum())\n"
UNREAD = "import elsewhere\nfor batch in elsewhere.data():\n    elsewhere.loss(batch).backward()\n"


def closing_line(project, **files):
    for name, text in files.items():
        project.write(text, f"{name}.py")
    return project.gradwhy("check", ".").err.splitlines()[-1]


def test_the_closing_line_counts_the_loops_and_names_one_that_was_not_followed(project):
    assert closing_line(project, a=program(FOLLOWED), b=program(FOLLOWED), c=UNREAD) == (
        "gradwhy: no faults found in 3 files; 2 training loops checked; 1 not followed: c.py:6, "
        "the source does not show what `elsewhere.loss` on line 6 does; `gradwhy run` sees more"
    )


def test_a_program_that_was_not_followed_is_not_called_free_of_faults(project):
    assert closing_line(project, a=UNREAD).startswith("gradwhy: nothing could be checked in 1 file; ")
    assert "was not followed" in project.report("check", target=".").document["summary"]["blind_spots"][0]


def test_a_loss_with_an_unknown_part_is_checked_in_part(project):
    line = closing_line(project, a=program(FOLLOWED.replace(".sum())", ".sum() + elsewhere.penalty(head))")))
    assert "1 training loop checked in part" in line


def test_the_closing_line_counts_the_files_that_could_not_be_checked(project):
    assert "nothing could be checked in 1 file; 1 file could not be checked; " in closing_line(project, a="", b="def (")


@pytest.mark.parametrize("words", ["", "# backward()", "def go_backward(): ...", "'from x import Trainer'"])
def test_words_that_only_look_like_training_change_nothing(project, words):
    assert project.write(f"nn.Linear(1, 1)(torch.ones(1)).numpy()\n{words}").report("check").findings == []


def test_files_without_training_are_said_to_have_none(project):
    assert "no training loop was found" in closing_line(project, a="print(nn.Linear(1, 1))")


def doubling(start, line, end=""):
    return f"{start}\n" + f"{line}\n" * 40 + end


BOUNDED = {
    "a sum": doubling("x = [h]", "x = x + x"),
    "an extension": doubling("x = [h]", "x += x"),
    "stars": doubling("x = (h,)", "x = (*x, *x)"),
    "a repetition": doubling("x = [h]", "x = x * 9"),
    "a merger": doubling("x = {f(): h}", "x = {**x, **x}"),
    "nesting": doubling("x = [1]", "x = [x, x]", "copy.deepcopy(x)\nfor at in range(99):\n    x[at]"),
    "a text": doubling("x = 'a'", "x = x + x\nx = f'{x}{x}'"),
    "a path": doubling("import os\nx = 'a'", "x = os.path.join(x, x)"),
    "a number": doubling("x = 9", "x = x * x\nx = x**x"),
}
GIVEN_UP = {
    "zips": doubling("x = [h, h]", "x = zip(x, x)", "list(x)"),
    "layers": doubling("x = head", "x = nn.Sequential(x, x)", "x(h)"),
    "their mode": doubling("x = head", "x = nn.Sequential(x, x)", "x.eval()"),
    "calls": "f0 = lambda: h\n" + "".join(f"f{at + 1} = lambda: f{at}() + f{at}()\n" for at in range(30)) + "f30()",
}


@pytest.mark.parametrize("name", BOUNDED | GIVEN_UP)
def test_work_that_doubles_with_each_line_comes_to_an_end(project, name):
    done = project.write(program(FOLLOWED + (BOUNDED | GIVEN_UP)[name])).report("check")
    assert (done.status, done.findings) == (0, [])
    assert ("too involved to follow to its end" in done.err) == (name in GIVEN_UP)
