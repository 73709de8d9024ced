"""`gradwhy check`: what it finds, what it leaves alone, and the files that people bring."""

import json
import re

import nbformat
import pytest
from support import labelled
from support.notebook_tools import cells_of, write_notebook
from support.programs import FINITE, PRELUDE, SAVED_AS

SETUP = """
cell, head = nn.GRUCell(2, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.1)
x, h = torch.ones(1, 2), torch.zeros(1, 4)
def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
LOOK_ALIKES = {
    "cut by a package": "for t in range(9):\n    h = cell(x, elsewhere.repackage(h))\n    learn(head(h).sum())",
    "cut in place by a package": "for t in range(9):\n    h = cell(x, h)\n    learn(head(h).sum())\n    lib.cut(h)",
    "cut in a test": ("for t in range(9):\n    if t:\n        h = h.detach()\n    h = cell(x, h)\n    learn(h.sum())"),
    "one pass, in the last round": "for t in range(9):\n    h = cell(x, h)\n    if t == 8:\n        learn(h.sum())",
    "one pass, by a flag": "for t in range(n):\n    h = cell(x, h)\n    if t + 1 >= n:\n        learn(h.sum())",
    "reset before break": (
        "for e in range(9):\n    for t in range(99):\n        h = cell(x, h)\n        out = head(h)\n"
        "        if done(t):\n            h = torch.zeros(1, 4)\n            break\n    learn(out.sum())"
    ),
    "one pass, after a bound": "for t in range(9):\n    h = cell(x, h)\n    if t > 7:\n        learn(h.sum())",
    "one pass, after continue": "for t in r:\n    h = cell(x, h)\n    if t != n:\n        continue\n    learn(h.sum())",
    "cut by a generator": (
        "def data():\n    global h\n    while True:\n        h = h.detach()\n        yield x\n"
        "for y in data():\n    h = cell(y, h)\n    learn(head(h).sum())"
    ),
    "exclusive tests": "y = head(h).tanh()\nif args.a:\n    y.backward()\nif not args.a:\n    y.backward()",
    "a loop of one round": "y = head(h).tanh()\nfor _ in range(1):\n    learn(y.sum())",
    "a caught error": "y = head(h).tanh()\ny.backward()\ntry:\n    y.backward()\nexcept RuntimeError:\n    pass",
    "a frozen source": "cell.requires_grad_(False)\nh = cell(x)\nfor t in range(9):\n    learn(head(h).sum())",
    "frozen by a package": "lib.freeze(cell)\nh = cell(x)\nfor t in range(9):\n    learn(head(h).sum())",
    "a context of one's own": "with evaluating():\n    h = cell(x)\nfor t in range(9):\n    learn(head(h).sum())",
    "a graph that saves nothing": "v = head.weight.view(4)\nv.sum().backward()\nv.sum().backward()",
    "retained for the caller": "def f(y):\n    for z in y:\n        head(z).sum().backward(retain_graph=True)",
    "cleared by a scaler": (
        "for t in range(9):\n    head(cell(x)).sum().backward()\n    optimizer.step()\n    lib.reset(optimizer)"
    ),
    "a window of losses": (
        "last = []\nfor t in range(99):\n    loss = head(cell(x)).sum()\n    learn(loss)\n    last.append(loss)\n"
        "    if len(last) > 3:\n        last.pop(0)"
    ),
}


def test_faults_are_named_or_passed_over_and_none_is_misnamed(runs):
    misnamed = {
        program.parent.name
        for program, found in runs.checked("bug.py").items()
        if not all(labelled.matched(finding, labelled.labels(program.parent)) for finding in found)
    }
    assert misnamed == set()


def test_the_listed_cases_are_found(runs):
    listed = set((labelled.CASES / "found_by_check.txt").read_text().split())
    named = {program.parent.name for program, found in runs.checked("bug.py").items() if found}
    assert sorted(listed - named) == [], "no longer found"


def test_correct_programs_are_quiet(runs):
    assert {labelled.name_of(program): found for program, found in runs.checked("fixed*.py").items() if found} == {}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_what_is_not_certain_is_not_reported(project, name):
    done = project.write(SETUP + LOOK_ALIKES[name]).report("check")
    assert (done.status, done.findings) == (0, []), done.err


def test_the_setup_of_the_look_alikes_is_understood(project):
    done = project.write(SETUP + "for t in range(9):\n    h = cell(x, h)\n    learn(head(h).sum())").report("check")
    assert (done.status, [finding["rule"] for finding in done.findings]) == (1, ["carried-state"])


def test_it_follows_the_projects_modules_and_imports_nothing(project):
    model = """
        open("ran", "w")
        class Net(nn.Module):
            def __init__(self):
                self.cell, self.h = nn.GRUCell(2, 2), None
            def forward(self, x):
                self.h = self.cell(x, self.h)
                return self.h
    """
    project.write(model, "net.py")
    project.write("def fit(model, data):\n    for x in data:\n        model(x).sum().backward()", "loop.py")
    project.write("import net as n\nfrom loop import fit\nfit(n.Net(), load())")
    done = project.spawn("-X", "importtime", "-m", "gradwhy", "check", ".")
    assert done.status == 1 and "net.py:10" in done.out
    assert " torch" not in done.err and not (project.folder / "ran").exists()


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(project, form):
    text = PRELUDE + FINITE.replace("head", "größe")
    text = text.replace("import torch\nfrom torch import nn", "import torch as T\nimport torch.nn as N")
    text = text.replace("\ntorch.", "\nT.").replace("nn.", "N.").replace(" torch.optim", " T.optim")
    (project.folder / "my train.py").write_bytes(SAVED_AS[form](text))
    assert project.report("check", target=".").places == [("carried-state", 9 + (form == "latin-1"))]


def test_a_notebook_across_cells_with_large_outputs(project):
    path = project.folder / "train.ipynb"
    write_notebook(
        path, ["%matplotlib inline\n!pip list\nx = (7\n%2)", "%%bash\nls -l", *cells_of(PRELUDE + FINITE)[0]]
    )
    notebook = nbformat.read(path, 4)
    notebook.cells[1].outputs[0].text = "x" * 11_000_000
    nbformat.write(notebook, path)
    done = project.gradwhy("check", ".")
    assert done.status == 1 and "train.ipynb, cell 4, line 2" in done.out


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"x = 1\ndef (:\n", "bad.py:2: invalid syntax"),
        (b"x = 1\ny = 2\nz = '\xff'\n", "bad.py:3: it is not valid utf-8"),
        (b"# coding: hex\nx = 1\n", "bad.py:1: its coding line names `hex`, which is not a text encoding"),
        (b"# coding: undefined\nx = 1\n", "bad.py:1: its coding line names `undefined`, which cannot decode it"),
        (b"# coding: utf-16\nx = 10\n", "bad.py:1: its coding line names `utf-16`, which it is not written in"),
        (b"#" * 10_000_001, "more than 10 MB"),
        (b"x = " + b"1+" * 600 + b"1", "more than 500 levels"),
        (b"x = " + b"-" * 100_000 + b"1", "more than 500 levels"),
    ],
    ids=["syntax", "encoding", "no text codec", "broken codec", "other codec", "size", "depth", "parser"],
)
def test_an_unreadable_file_is_named_and_the_rest_are_checked(project, data, cause):
    (project.write(FINITE).folder / "bad.py").write_bytes(data)
    done = project.gradwhy("check", ".")
    assert done.status == 2 and cause in done.err and "carried-state" in done.out


@pytest.mark.parametrize("verb", ["run", "fix", "map"])
def test_a_coding_line_that_python_refuses(project, verb):
    plain = project.write("# coding: hex\nprint(1)\n", prelude="").spawn("train.py")
    done = project.gradwhy(verb, "train.py")
    assert done.status == plain.status == 1 and "Traceback" not in done.err
    assert "SyntaxError: encoding problem: hex" in done.err and re.search("SyntaxError: .*hex", plain.err)


def test_nothing_to_check_is_not_clean(project):
    assert "no Python file or notebook" in project.gradwhy("check", ".").err
    assert project.gradwhy("check", ".").status == project.gradwhy("check", "absent.py").status == 2


def test_ignored_files_and_environments_are_skipped(project):
    for folder in ("env", "runs", "src"):
        (project.folder / folder).mkdir()
        project.write(FINITE, f"{folder}/a.py").write(FINITE, f"{folder}/b.py")
    project.write("", "env/pyvenv.cfg", "").write("runs/\n*.py\n", ".gitignore", "").write(
        "!a.py", "src/.gitignore", ""
    )
    assert [f["cause"]["file"].replace("\\", "/") for f in project.report("check", target=".").findings] == ["src/a.py"]
    assert project.gradwhy("check", "runs/a.py").status == 1


def test_findings_are_silenced_as_for_run(project):
    assert project.write(FINITE).gradwhy("check", "--ignore", "carried-state", ".").status == 0
    assert (
        project.write(FINITE.replace("2), h)", "2), h)  # gradwhy: ignore[carried-state]")).gradwhy("check", ".").status
        == 0
    )
    project.write(FINITE).write("[tool.gradwhy]\nselect = ['held-graph']", "pyproject.toml", "")
    assert project.gradwhy("check", ".").status == 0


def test_sarif(project):
    project.write(FINITE, "my train.py").gradwhy("check", "--sarif", "out.sarif", ".")
    document = json.loads(project.read("out.sarif"))
    (result,) = document["runs"][0]["results"]
    rule = document["runs"][0]["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert (document["version"], rule["id"], result["level"]) == ("2.1.0", "carried-state", "error")
    assert "detach()" in rule["help"]["markdown"] and document["$schema"].endswith("sarif-2.1.0.json")
    assert all(
        0 < len(rule["fullDescription"]["text"]) <= 1024 for rule in document["runs"][0]["tool"]["driver"]["rules"]
    )
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20train.py"},
        "region": {"startLine": 9, "startColumn": 5, "endColumn": 6},
    }


def test_sarif_names_the_file_that_could_not_be_checked(project):
    project.write(FINITE).write("def (", "bad.py").gradwhy("check", "--sarif", "out.sarif", ".")
    (run,) = json.loads(project.read("out.sarif"))["runs"]
    ((notice,),) = (invocation["toolExecutionNotifications"] for invocation in run["invocations"])
    assert run["invocations"][0]["executionSuccessful"] is False and len(run["results"]) == 1
    assert notice["locations"] == [{"physicalLocation": {"artifactLocation": {"uri": "bad.py"}}}]


def test_the_pre_commit_hook_needs_no_installed_package(project):
    hook = labelled.CASES.parent.parent / "hooks" / "check.py"
    done = project.write(FINITE).spawn("-S", hook, "train.py")
    assert done.status == 1 and "carried-state" in done.out


def test_the_idioms_of_tutorials_do_not_hide_a_fault(project):
    project.write("""
        class Net(nn.Module):
            def __init__(self):
                self.rnn = nn.LSTM(2, 2)
            def blank(self):
                weight = next(self.parameters())
                return weight.new_zeros(1, 2), weight.new_zeros(1, 2)
        def initialise(layer):
            if isinstance(layer, nn.Linear):
                nn.init.zeros_(layer.weight)
        def train(net, data):
            state = net.blank()
            for x in data:
                out, state = net.rnn(x, state)  # to blame
                out.sum().backward()
        net = Net().apply(initialise)
        optimizer = torch.optim.SGD(filter(lambda p: p.requires_grad, net.parameters()), lr=0.1)
        print(f"{train(net, load())}")
    """)
    assert project.report("check").places == [("carried-state", project.line())]
