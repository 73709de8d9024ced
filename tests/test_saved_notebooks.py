"""Notebooks as Jupyter, Colab, VS Code and Databricks save them: `check`, `run`, `fix` and SARIF."""

import json
import textwrap

import pytest
from support.notebook_tools import IPYTHONS, saved
from support.programs import FINITE, PRELUDE, REPAIR

from gradwhy.source.notebook_json import respelled

DATABRICKS = {"application/vnd.databricks.v1+notebook": {"language": "python"}}
SHELL_LOOP = "for f in a b; do echo $f >> shell.txt; done"
LOOP = FINITE.lstrip()
ODD_CELLS = [
    "d = {}\nd['f'] = !echo listed",
    "if True:\n    !echo it's\n    %env A=1",
    "!",
    "env B=2",
    "time timed = 1",
    "%time for looped in range(3): pass\nvalue = %time looped + timed",
    "pwd",
    "  indented = '''\n  %time kept'''\n",
    ">>> for prompted in range(2):\n...     pass\n",
    "In [1]: numbered = 1\n   ...: env = 2",
    "env -= 1",
    "%env C=a \\\n  b\nafter = 1",
    "#@title Setup\n%%bash\n" + SHELL_LOOP,
    "%%capture caught\n%%time\nprint('noise')",
    "%md\n# Title\nSome text here",
    "%sql\nSELECT * FROM t WHERE a = 1",
    "%python\nchosen = 1",
    (SHELL_LOOP, {"vscode": {"languageId": "shellscript"}}),
    ("plain = 1", {"vscode": {"languageId": "plaintext"}}),
    "assert (value, indented, prompted, env, after, chosen, plain) == (3, '\\n%time kept', 1, 1, 1, 1, 1)",
    "assert caught.stdout == 'noise\\n'",
]
# The loop's cell, and the line and the column of the `h` that is to blame.
LOOPS = {
    "captured": ("#@title Train\n%%capture\n" + LOOP, 7, 5),
    "indented": ("\n" + textwrap.indent(LOOP, "  "), 6, 7),
    "after a continued line": ("%env D=a \\\n  b\n" + LOOP, 7, 5),
    "prompts": (textwrap.indent(LOOP, ">>> "), 5, 9),
    "timed line": (LOOP.replace("    h = cell", "    %time h = cell"), 5, 11),
}


def write(project, cells, metadata=None, **layout):
    return project.write(saved(cells, metadata, **layout), "train.ipynb", "")


def causes(done):
    return [tuple(finding["cause"][key] for key in ("cell", "line", "column")) for finding in done.findings]


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("verb", ["check", "run"])
def test_a_fault_among_odd_cells_is_found_where_it_stands(project, verb, name):
    cell, line, column = LOOPS[name]
    done = write(project, [*ODD_CELLS, PRELUDE, cell]).report(verb, target="train.ipynb")
    assert done.status == 1 and "cannot check" not in done.err and "noise" not in done.out, done.err
    ((number, *place),) = causes(done)
    assert (number, *place) == (len(ODD_CELLS) + 2, line, column)
    assert verb == "check" or project.read("shell.txt") == "a\nb\n"


def test_more_that_is_not_python(project):
    cells = ["pip install -q torch", "run train.py", "ls -la", "torch.ones??", "%%time?", "x: list = !ls", "%time !ls"]
    cells += [
        "%sql SELECT *\nFROM a b c",
        "%r\nf <- function(x) { x }",
        "%scala\nval x = 1",
        "%sh ls\nls a b",
        "%fs ls",
    ]
    done = write(project, cells, DATABRICKS).gradwhy("check", "train.ipynb")
    assert done.status == 0 and "in 1 file; no training loop was found" in done.err, done.err


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("!ls\ndef (:", 2),
        ("# setup\n%%capture\n\nx = = 1", 4),
        ("  x = 1\n    y = 2", 2),
        (">>> x = 1\n>>> y = )", 2),
        ("x = 1\nrun train.py", 2),
        ("%sql SELECT 1\nprint 'old'", 2),
        ("x = f(a=!ls)", 1),
    ],
)
def test_a_syntax_error_is_still_reported(project, cell, line):
    done = write(project, ["%md\ntext", cell]).gradwhy("check", "train.ipynb")
    assert done.status == 2 and f"cannot check train.ipynb, cell 2, line {line}:" in done.err, done.err


@pytest.mark.parametrize(
    "metadata",
    [
        {"kernelspec": {"name": "ir", "language": "R"}},
        {"kernelspec": {"name": "xr"}, "language_info": {"name": "R"}},
        {"kernelspec": {"name": "ir"}},
    ],
)
def test_a_notebook_in_another_language_is_skipped_and_not_run(project, metadata):
    done = write(project, ["f <- function(x) { x + 1 }"], metadata).gradwhy("check", "train.ipynb")
    assert done.status == 0 and "skipped train.ipynb: it is a notebook in R" in done.err
    done = project.gradwhy("run", "train.ipynb")
    assert done.status == 2 and "it is a notebook in R" in done.err


def test_a_notebook_without_code_is_clean(project):
    assert write(project, []).gradwhy("check", "train.ipynb").status == 0


def test_the_python_cells_of_a_notebook_in_sql(project):
    metadata = {name: {"language": "sql"} for name in DATABRICKS}
    write(project, ["SELECT * FROM t", "%python\n" + PRELUDE + LOOP], metadata)
    assert causes(project.report("check", target="train.ipynb")) == [(2, 9, 5)]


def test_a_shell_line_does_not_hide_an_ignore_comment(project):
    cell = "!echo it's ''' \n" + LOOP.replace("2), h)", "2), h)  # gradwhy: ignore")
    done = write(project, [PRELUDE, cell]).gradwhy("check", "train.ipynb")
    assert done.status == 0 and "1 silenced" in done.err


def test_run_blames_a_line_under_timeit(project):
    done = write(project, [PRELUDE, "%%timeit -n1 -r1\n" + LOOP]).report(target="train.ipynb")
    assert causes(done) == [(2, 6, 5)]


def region_in(text, project):
    (result,) = json.loads(project.read("out.sarif"))["runs"][0]["results"]
    regions = [place["physicalLocation"]["region"] for place in (*result["locations"], *result["relatedLocations"])]
    lines = [(text.split("\n")[region["startLine"] - 1], region) for region in regions]
    return [
        (line[region["startColumn"] - 1 : region["endColumn"] - 1], line[region["endColumn"] - 1 :])
        for line, region in lines
    ]


@pytest.mark.parametrize("ipython", IPYTHONS)
def test_fix_keeps_every_other_byte(project, ipython):
    cell = "#@title Train\n%%capture\n" + textwrap.indent("# größe < 1/2\n" + LOOP + "print('done')\n", "  ")
    text = saved([*ODD_CELLS, PRELUDE, cell]).replace("< 1/2", "\\u003c 1\\/2").replace("\n", "\r\n")
    (project.folder / "train.ipynb").write_bytes(text.encode())
    # A fork finds no other IPython than its server's.
    gradwhy = (lambda *words: project.spawn("-m", "gradwhy", *words, env=ipython)) if ipython else project.gradwhy
    done = gradwhy("fix", "--apply", "--sarif", "out.sarif", "train.ipynb")
    assert done.status == 0 and not (project.folder / "shell.txt").exists(), done.err
    last = "    \"  print('done')"
    wanted = text.replace(last, f"    {json.dumps('  ' + REPAIR)},\r\n{last}")
    assert (project.folder / "train.ipynb").read_bytes().decode() == wanted != text
    assert region_in(text, project)[0][1].startswith(" = cell(torch.randn")


@pytest.mark.parametrize("layout", [{}, {"split": False}, {"indent": None}], ids=["lines", "one string", "one line"])
def test_sarif_points_into_the_notebooks_file(project, layout):
    cell = LOOP.replace("    h = cell", '    "größe 😀\\t"; h = cell')
    write(project, [(SHELL_LOOP, {"vscode": {"languageId": "shellscript"}}), PRELUDE, cell], **layout)
    project.gradwhy("check", "--sarif", "out.sarif", "train.ipynb")
    (covered, rest), *related = region_in(project.read("train.ipynb"), project)
    assert covered == "h" and rest.startswith(" = cell(torch.randn")
    assert "loss.backward()" in dict(related)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r'"a\u003c\nb\n"', r'"a\u003c\nb\nnew\n"'),
        (r'["a\n", "b\nc\n", ""]', r'["a\n", "b\nc\n", "new\n", ""]'),
        (r'["a", "b\n","c\n"]', r'["a", "b\n","c\n","new\n"]'),
        ('[\n "a\\n"\n]', '[\n "a\\n",\n "new\\n"\n]'),
    ],
)
def test_a_new_line_follows_the_layout_of_its_cell(old, new):
    assert respelled(old, "".join(json.loads(old)) + "new\n") == new
