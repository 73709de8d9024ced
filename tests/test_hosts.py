"""`watch()` and `pytest --gradwhy`, and that every host gives the findings of the command line."""

import json
from xml.etree import ElementTree

import pytest
from support import labelled
from support.labelled import IN_EVERY_HOST
from support.notebook_tools import cells_of, write_notebook
from support.programs import FINITE, SILENT
from support.speed import slow_except


def run(project, source):
    done = project.write(source, "main.py").python("main.py")
    assert done.status == 0, done.err
    return done


@pytest.mark.parametrize("program", IN_EVERY_HOST, ids=labelled.name_of)
def test_watch_and_a_notebook_file_agree_with_the_command_line(program, project, runs):
    labelled.stage(program, project.folder)
    wanted = runs.watched(program).places
    done = run(
        project,
        """
        import contextlib, json, runpy, gradwhy
        with contextlib.suppress(RuntimeError), gradwhy.watch() as w:
            runpy.run_path("train.py", run_name="__main__")
        print(json.dumps([(f.rule, f.cause.line) for f in w.findings]))
        """,
    )
    assert list(map(tuple, json.loads(done.out.splitlines()[-1]))) == wanted
    cells, starts = cells_of(project.read())
    write_notebook(project.folder / "train.ipynb", cells)
    found = project.report(target="train.ipynb").findings
    assert [(f["rule"], starts[f["cause"]["cell"] - 1] + f["cause"]["line"]) for f in found] == wanted


def test_pytest_agrees_with_the_command_line(project, runs):
    wanted = {}
    for program in IN_EVERY_HOST:
        folder = project.folder / program.parent.name
        folder.mkdir()
        labelled.stage(program, folder)
        findings = runs.watched(program).findings
        wanted[folder.name] = [f"[{f['rule']}]" for f in findings], [f"train.py:{f['cause']['line']}" for f in findings]
    project.write(
        f"""
        import pytest, runpy
        @pytest.mark.parametrize("name", {list(wanted)})
        def test_case(name, monkeypatch):
            monkeypatch.chdir(name)
            runpy.run_path(f"../{{name}}/train.py", run_name="__main__")
        """,
        "test_core.py",
    )
    project.python("-m", "pytest", "--gradwhy", "--junitxml=out.xml", "test_core.py")
    for name, (rules, places) in wanted.items():
        report = project.read("out.xml").split(f'name="test_case[{name}]"')[1].split("</testcase>")[0]
        body = report.partition('">')[2].partition('">')[2]
        assert all(words in body for words in (*rules, *places)), report
        assert body.count("--&gt;") == len(rules)


def test_watch_attaches_the_diagnosis_and_restores_torch(project):
    run(
        project.write(FINITE),
        """
        import gradwhy, torch.fx.traceback
        hooks = __import__("importlib").import_module("torch.optim.optimizer")._global_optimizer_pre_hooks
        owners = torch, torch.Tensor, torch.autograd, nn.Module, nn.Parameter, torch.optim.Optimizer, torch.fx.traceback
        def state():
            return [{k: id(v) for k, v in vars(o).items()} for o in owners], dict(hooks), torch._C.is_anomaly_enabled()
        torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1)
        before = state()
        try:
            with gradwhy.watch() as w:
                import train
        except RuntimeError as error:
            assert "error[carried-state]" in error.__notes__[0]
        assert isinstance(w.findings[0], gradwhy.Finding) and w.findings[0].variable == "h"
        assert state() == before
        """,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [("net.spare = torch.nn.Linear(2, 2)", ""), ("", "net.head = torch.nn.Linear(4, 1)")],
    ids=["unused", "replaced"],
)
def test_watch_points_at_the_update_where_it_saw_no_starved_parameter_made(project, before, after):
    done = run(
        project,
        f"""
        import torch, gradwhy
        net = torch.nn.ModuleDict(dict(body=torch.nn.Linear(4, 4), head=torch.nn.Linear(4, 1)))
        {before}
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        {after}
        with gradwhy.watch() as w:
            for _ in range(30):
                optimizer.zero_grad()
                net.head(net.body(torch.randn(3, 4))).pow(2).mean().backward()
                optimizer.step()
        print([(f.rule, open(f.cause.file).readlines()[f.cause.line - 1].strip()) for f in w.findings])
        """,
    )
    assert done.out == "[('starved-parameter', 'optimizer.step()')]\n"
    assert "finds no gradient for" in done.err


def test_watch_nests_and_repeats(project):
    done = run(
        project,
        SILENT
        + """
import gradwhy
with gradwhy.watch() as outer:
    with gradwhy.watch() as inner:
        train()
    with gradwhy.watch(ignore=["needless-retain"]) as deaf:
        train()
net.reset_parameters()
with gradwhy.watch(quiet=True) as again:
    train()
print([[f.rule for f in w.findings] for w in (outer, inner, deaf, again)], outer.summary.passes)
""",
    )
    assert done.out == "[['needless-retain'], ['needless-retain'], [], ['needless-retain']] 24\n"
    assert done.err.count("warning[needless-retain]") == 1


@pytest.mark.parametrize(
    "tool", [["coverage", "run"], ["pdb", "-c", "break 14", "-c", "continue", "-c", "continue", "-c", "quit"]]
)
def test_watch_beside_a_tracer(project, tool):
    project.write(SILENT + "import gradwhy\nwith gradwhy.watch() as w:\n    train()\nprint(w.findings[0].rule)")
    assert "needless-retain" in project.python("-m", *tool, "train.py").out


def test_pytest_plugin(project):
    project.write(FINITE).write(
        SILENT
        + """
import pytest
def test_crash(): import train
def test_silent(): train()
@pytest.mark.no_gradwhy
def test_opted_out(): train()
def test_expected_error():
    with pytest.raises(RuntimeError):
        torch.ones(1).backward()
""",
        "test_it.py",
    )
    done = project.python("-m", "pytest", "--gradwhy", "--strict-markers")
    assert "2 failed, 2 passed" in done.out, done.out
    assert "error[carried-state]" in done.out and "warning[needless-retain]" in done.out


SUBTESTS = """
import unittest
def train(clear):
    net = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for _ in range(30):
        if clear:
            optimizer.zero_grad()
        net(torch.randn(4, 2)).sum().backward()
        optimizer.step()
def crash():
    y = torch.ones(2, requires_grad=True).exp().sum()
    y.backward()
    y.backward()
def test_plain(): train(False)
def test_sound(subtests):
    for case in range(3):
        with subtests.test(case=case): train(True)
def test_late(subtests):
    for clear in [True] * 9 + [False]:
        with subtests.test(clear=clear): train(clear)
def test_crash_and_then_a_silent_fault(subtests):
    with subtests.test("crash"): crash()
    with subtests.test("silent"): train(False)
class Old(unittest.TestCase):
    def test_second(self):
        for clear in (True, False):
            with self.subTest(clear=clear): train(clear)
    def test_crash(self): crash()
    def test_crash_inside(self):
        with self.subTest(): train(True)
        with self.subTest(): crash()
"""


@pytest.mark.parametrize("workers", slow_except([[], ["-n", "1"]], [[]]), ids=["alone", "xdist"])
def test_subtests_are_watched_and_findings_reach_the_xml(project, workers):
    project.write(SUBTESTS, "test_it.py").python("-m", "pytest", "--gradwhy", "--junitxml=out.xml", *workers)
    found = {}
    for case in ElementTree.parse(project.folder / "out.xml").iter("testcase"):
        rules = [finding["rule"] for one in case.iter("property") for finding in json.loads(one.get("value"))]
        failures = "".join(failure.text for failure in case.iter("failure"))
        assert [failures.count(f"[{rule}]") for rule in rules] == [1] * len(rules) and bool(failures) == bool(rules)
        found[case.get("name")] = rules
    assert found == {
        "test_sound": [],
        "test_crash_and_then_a_silent_fault": ["shared-graph", "stale-gradient"],
        **{name: ["stale-gradient"] for name in ("test_plain", "test_late", "test_second")},
        **{name: ["shared-graph"] for name in ("test_crash", "test_crash_inside")},
    }


def test_the_idle_plugin_imports_nothing(project):
    test = (
        "import sys\ndef test(): assert {'torch', 'gradwhy', 'pytest_gradwhy'} & set(sys.modules) == {'pytest_gradwhy'}"
    )
    assert project.write(test, "test_it.py", "").spawn("-m", "pytest").status == 0


@pytest.mark.parametrize("one_block", [False, True])
def test_a_module_that_is_edited_and_reloaded_is_shown_as_it_ran(project, one_block):
    done = run(
        project,
        f"""
        import contextlib, importlib, pathlib, sys, gradwhy
        BODY = "import torch\\ndef train():\\n    {{0}} = torch.ones(1, requires_grad=True).exp()\\n"
        BODY += "    {{0}}.backward()\\n    {{0}}.backward()\\n"
        blocks = []
        with gradwhy.watch(quiet=True) if {one_block} else contextlib.nullcontext():
            for name, padding in (("old", ""), ("new", "# one\\n# two\\n")):
                pathlib.Path("edited.py").write_text(padding + BODY.format(name))
                importlib.invalidate_caches()
                sys.modules.pop("edited", None)
                with contextlib.suppress(RuntimeError), gradwhy.watch(quiet=True) as w:
                    importlib.import_module("edited").train()
                blocks.append(w)
        print(*(w.report() for w in blocks), sep="====")
        """,
    )
    old, new = done.out.split("====")
    assert "4 |     old.backward()" in old and "6 |     new.backward()" in new, done.out


def test_a_block_that_begins_before_torch_is_imported(project):
    project.write(SILENT, "loop.py").write(
        "import gradwhy\nwith gradwhy.watch():\n    import loop\n    loop.train()", prelude=""
    )
    done = project.spawn("-m", "gradwhy", "run", "train.py")
    assert "bug in gradwhy" not in done.err and done.err.count("warning[needless-retain]") == 1, done.err
