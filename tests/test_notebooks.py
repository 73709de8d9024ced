"""In a real kernel, and notebooks as files."""

import os
import re
import textwrap

import nbformat
import pytest
from support import labelled
from support.labelled import IN_EVERY_HOST
from support.notebook_tools import IPYTHONS, Kernel, cells_of, write_notebook
from support.programs import FINITE, PARTS, PRELUDE, REPAIR, SILENT

FORWARD = "net = nn.Linear(2, 1)\nloss = net(torch.ones(2)).pow(2).sum()"


on_each_ipython = pytest.mark.parametrize("kernel", IPYTHONS, indirect=True)


@pytest.fixture(scope="module")
def running():
    kernels = {}
    yield kernels
    for kernel in kernels.values():
        kernel.close()


@pytest.fixture
def kernel(request, running, tmp_path_factory):
    env = getattr(request, "param", {})
    if bool(env) not in running:
        running[bool(env)] = Kernel(tmp_path_factory.mktemp("kernel"), env)
        running[bool(env)].run("%xmode Minimal")  # IPython takes longer to format a traceback than we do to explain it
    kernel = running[bool(env)]
    fresh = "%unload_ext gradwhy\n%reset -f\nimport sys, IPython; sys.last_value = None; print(IPython.__version__)"
    assert ("7.34." in str(kernel.run(fresh))) == bool(env)
    assert kernel.reports("%load_ext gradwhy", PRELUDE + "torch.set_default_dtype(torch.float32)") == []
    return kernel


@pytest.mark.parametrize("program", IN_EVERY_HOST, ids=labelled.name_of)
def test_a_kernel_agrees_with_the_command_line(program, project, kernel, runs):
    labelled.stage(program, project.folder)
    cells, starts = cells_of(project.read())
    first, found = kernel.count + 1, []
    for cell in cells:
        outputs = kernel.run(cell)
        for text in (content["data"]["text/plain"] for kind, content in outputs if kind == "display_data"):
            rule, number, line = re.search(r"\[(.*?)\].*?--> cell (\d+), line (\d+)", text, re.DOTALL).groups()
            found.append((rule, starts[int(number) - first] + int(line)))
        if any(kind == "error" for kind, _ in outputs):
            break
    assert sorted(found) == sorted(runs.watched(program).places)


@pytest.mark.parametrize("magic", ["", "%%time\n"])
@on_each_ipython
def test_the_diagnosis_and_its_picture_follow_the_traceback(kernel, magic):
    outputs = [output for output in kernel.run(magic + FINITE) if output[0] != "stream"]
    assert [kind for kind, _ in outputs] == ["error", "display_data"]
    shown = outputs[1][1]["data"]
    assert f"cell {kernel.count}, line {6 + bool(magic)}" in shown["text/plain"]
    assert "h = cell(torch.randn(1, 2), h)" in shown["text/plain"]
    assert "<svg" in shown["text/html"]


@on_each_ipython
def test_a_cell_that_is_run_twice(kernel):
    assert kernel.reports(FORWARD, "loss.backward()") == []
    (report,) = kernel.reports("loss.backward()")
    assert f"this cell was run twice, and its first run (cell {kernel.count - 1})" in report
    assert f"line 2 of cell {kernel.count - 2}" in report


def test_gradients_that_an_earlier_cell_switched_off(kernel):
    assert kernel.reports(SILENT.replace("retain_graph=True", ""), "train()", "torch.set_grad_enabled(False)") == []
    (report,) = kernel.reports("train()")
    kernel.reports("torch.set_grad_enabled(True)")
    assert "severed-graph" in report and f"--> cell {kernel.count - 2}, line 1" in report and "in step 13" in report


def test_a_silent_finding_comes_once_when_its_cell_ends(kernel):
    assert kernel.reports(SILENT) == []
    (report,) = kernel.reports("train()")
    assert "needless-retain" in report
    assert kernel.reports("train()") == []


def test_stepping_through_cells_is_quiet(kernel):
    steps = ["optimizer.zero_grad()", "loss = net(torch.ones(2)).pow(2).sum()", "loss.backward()", "optimizer.step()"]
    assert kernel.reports(SILENT, *steps * 12) == []


def test_unloading_removes_every_hook(kernel):
    check = "'copy_' in vars(torch.Tensor) and type(vars(torch.Tensor)['copy_']).__module__.startswith('gradwhy')"
    state = (
        f"print({check}, torch._C.is_anomaly_enabled(), hasattr(torch.autograd._engine_run_backward, '__wrapped__'))"
    )
    assert kernel.run(state)[0][1]["text"].split()[::2] == ["True", "True"], "the probe sees the hooks"
    kernel.run("%unload_ext gradwhy")
    assert kernel.run(state)[0][1]["text"].strip() == "False False False"
    assert kernel.reports(FINITE) == []


@pytest.mark.parametrize("ipython", IPYTHONS)
def test_loading_after_the_error(tmp_path, ipython):
    kernel = Kernel(tmp_path, ipython)
    try:
        (report,) = kernel.reports(PRELUDE, FINITE, "%%capture\n%load_ext gradwhy")
        (later,) = kernel.reports(FORWARD + "\nloss.backward()\nloss.backward()")
    finally:
        kernel.close()
    assert "error[carried-state]" in report and "cell 2, line 6" in report
    assert "loaded after the error" in report and "--> cell 4, line" in later


def blamed(report):
    """The cell and the line of a report's cause, and the text above its carets."""
    number, line = map(int, re.search(r"--> cell (\d+), line (\d+)", report).groups())
    text, marks = re.search(rf"(?m)^ *{line} \|(.*)\n(?: *\|.*\n)*? *\|( *\^+)", report).groups()
    return number, line, text[marks.index("^") : len(marks)].partition(" ")[0]


@on_each_ipython
def test_code_that_ipython_moves_is_blamed_where_it_stands(kernel):
    above = ["%%capture\n\n", "%%capture out\n%%time\n", "%%timeit -n1 -r1\n", "%%prun -q\n", "%env A=1 \\\n  B\n"]
    for before, margin in [*((lines, "") for lines in above), ("\n", "  "), ("", ">>> ")]:
        (report,) = kernel.reports(before + textwrap.indent(FINITE.lstrip(), margin))
        assert blamed(report) == (kernel.count, 5 + before.count("\n"), "h"), report
        assert "`h`" in report.partition("\n")[0]


@on_each_ipython
def test_cells_without_a_number_do_not_spoil_the_next(kernel):
    code = "other = nn.Linear(2, 2)\nother(torch.ones(2)).sum().backward()"
    nested = f"get_ipython().run_cell({code!r})\nopen('part.ipy', 'w').write({code!r})\n%run part.ipy"
    for cell in (f"%%capture\n{code}", nested, "%%capture\n \n"):
        kernel.run(cell)
        kernel.run(code + " ", silent=True)
        kernel.run(code + "  ", store_history=False)
        (report,) = kernel.reports(FINITE)
        assert blamed(report) == (kernel.count, 6, "h"), report


@on_each_ipython
def test_a_fault_in_a_cell_without_a_number_is_not_put_on_another(kernel):
    _, report = kernel.reports(FINITE, f"get_ipython().run_cell({FINITE + '# other'!r});")
    assert re.search(r"--> \S+:5\n +\|\n *5 \|     h = cell", report), report


def test_a_number_that_the_shell_gives_again(kernel):
    kernel.reports(FORWARD + "\nget_ipython().execution_count -= 1")
    (report,) = kernel.reports("loss.backward()\nloss.backward()")
    assert f"--> cell {kernel.count}, line 1" in report and "1 | loss.backward()" in report, report


@on_each_ipython
def test_a_function_from_under_a_magic_keeps_its_cell(kernel):
    for magic in ("%%time", "%%capture"):
        (report,) = kernel.reports(magic + SILENT, f"{magic}\nx = 1", f"{magic}\ntrain()")
        assert "needless-retain" in report and blamed(report)[:2] == (kernel.count - 2, 7), report


@on_each_ipython
def test_each_timed_line_is_told_apart(kernel):
    (report,) = kernel.reports(FORWARD, "%time loss.backward()\nother = loss + 1\n%time other.backward()")
    assert re.search(r"3 \| %time other.backward\(\)\n +\|       [-^]{16} ", report), report
    assert re.search(r"1 \| %time loss.backward\(\)\n +\|       [-^]{15} ", report), report


def test_run_and_fix_with_magics_and_shell_lines(project):
    path = project.folder / "train.ipynb"
    write_notebook(path, ["%env A=1\n!echo ran > shell.txt\nfiles = !echo hi\n" + PRELUDE, "%%time" + FINITE])
    before = nbformat.read(path, 4)
    assert project.gradwhy("fix", "--apply", "train.ipynb").status == 0
    assert not (project.folder / "shell.txt").exists()
    before.cells[2].source += REPAIR
    assert path.read_text(encoding="utf-8") == nbformat.writes(before) + "\n"
    done = project.report(target="train.ipynb")
    assert (done.status, done.findings) == (0, [])
    assert project.read("shell.txt").strip() == "ran"


def test_a_value_from_another_cell_is_computed_in_the_loop(project):
    path = project.folder / "train.ipynb"
    setup = (
        "net = nn.Linear(2, 2)\noptimizer = torch.optim.SGD(net.parameters(), lr=0.1)\nout = net(torch.ones(2)).tanh()"
    )
    loop = "for _ in range(30):\n    optimizer.zero_grad()\n    out.pow(2).sum().backward()\n    optimizer.step()"
    write_notebook(path, [PRELUDE, setup, loop])
    done = project.gradwhy("fix", "--apply", "train.ipynb")
    assert "train.ipynb, cell 2, line 3" in done.err
    assert "    out = net(torch.ones(2)).tanh()\n" in nbformat.read(path, 4).cells[3].source


@pytest.mark.parametrize(("text", "cause"), [("{", "not valid JSON"), ("[]", "not a notebook")])
def test_a_broken_notebook(project, text, cause):
    done = project.write(text, "train.ipynb", "").gradwhy("run", "train.ipynb")
    assert done.status == 2 and cause in done.err


RELOADED = """{padding}import torch
class Trainer:
    def fit(self):
        {name} = torch.ones(1,
                            requires_grad=True).exp()
        {name}.backward()
        {name}.backward()
"""


@pytest.mark.parametrize("seen_before", [True, False])
def test_autoreload_shows_the_text_that_ran(kernel, tmp_path, seen_before):
    module = tmp_path / f"reloaded_{seen_before}.py"
    module.write_text(RELOADED.format(padding="", name="old"))
    os.utime(module, (1, 1))
    kernel.run(f"%load_ext autoreload\n%autoreload 2\nimport sys; sys.path.append({str(tmp_path)!r})")
    try:
        old = kernel.reports(f"from {module.stem} import Trainer", "Trainer().fit()" if seen_before else "pass")
        module.write_text(RELOADED.format(padding="# one\n# two\n", name="new"))
        (new,) = kernel.reports("Trainer().fit()")
    finally:
        kernel.run("%autoreload 0")
    assert [f"{module.name}:6" in report and "old.backward()" in report for report in old] == [True] * seen_before
    assert f"{module.name}:8" in new and "new.backward()" in new and "old." not in new, new


@on_each_ipython
def test_the_magics_and_why(kernel):
    def text(cell):
        return "".join(content["text"] for kind, content in kernel.run(cell) if kind == "stream")

    assert "no backward pass has run" in text("%gradwhy map")
    kernel.run(PARTS)
    made = kernel.count
    kernel.run("objective().backward(); optimizer.step()")
    assert f"`net.gate`: no gradient: `.detach()` on line 9 of cell {made}" in text("%gradwhy why net.gate")
    assert text("import gradwhy; print(gradwhy.why(net.coder.bias).state)") == "zero-gradient\n"
    ((_, shown),) = kernel.run("%gradwhy map")
    assert "20 of 100 weights are trained" in shown["data"]["text/plain"] and "heat-" in shown["data"]["text/html"]
    assert re.search(r"net.head +20 +\+ +\+ +0\.\d+ +trained", shown["data"]["text/plain"])
    assert "`%gradwhy map`" in text("%gradwhy what") and "not int" in text("%gradwhy why 3")
    assert "cannot evaluate `nope`: NameError" in text("%gradwhy why nope")

    kernel.run("for _ in range(500): optimizer.zero_grad(); objective().backward(); optimizer.step()")
    kernel.run("optimizer.zero_grad(); net.head(net.gate(x).round()).sum().backward()")
    assert f"`.round()` on line 1 of cell {kernel.count}" in text("%gradwhy why net.gate")


def test_a_model_whose_cell_is_run_again_without_the_optimizers(kernel):
    model, train = "net = nn.Linear(2, 1)", "net(torch.ones(2)).sum().backward(); optimizer.step()"
    kernel.reports(model, "optimizer = torch.optim.SGD(net.parameters(), 0.1)", train, model, train)
    ((_, shown),) = kernel.run("%gradwhy map")
    rows = shown["data"]["text/plain"].splitlines()
    wanted = f"of cell {kernel.count - 4} does not hold it; it was made later, on line 1 of cell {kernel.count - 2}"
    assert any(row.startswith("net ") and wanted in row for row in rows), rows
    assert any(row.startswith("earlier net ") and "trained" in row for row in rows), rows
