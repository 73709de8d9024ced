"""What release 0.1.0 offers, seen from outside. Later releases may add to it, but all of this must keep its meaning."""

import json
import re
from importlib import metadata

import pytest
from support.notebook_tools import write_notebook
from support.programs import PRELUDE, RULES
from support.projects import Project

import gradwhy

REPORTING = ["--json", "--sarif", "--html", "--select", "--ignore"]
FLAGS = {
    "run": [*REPORTING, "--strict", "--steps", "-m"],
    "fix": [*REPORTING, "--apply", "--pick", "--steps", "--timeout", "-m"],
    "check": REPORTING,
    "explain": [],
}

SETUP = """\
net = nn.Linear(2, 2)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
h, log = torch.zeros(2), []
"""
LOOP = """\
for step in range(30):
    h = net({given}).tanh()
    loss = h.pow(2).sum()
    optimizer.zero_grad()
    loss.backward({options})
    optimizer.step()
"""
SOUND = SETUP + LOOP.format(given="torch.ones(2)", options="")
CRASH = SETUP + LOOP.format(given="h", options="")  # blamed on line 8
RETAINS = SETUP + LOOP.format(given="torch.ones(2)", options="retain_graph=True")  # on line 11
TWO_FAULTS = RETAINS + "    log.append(loss)\n"
BOTH = {"held-graph", "needless-retain"}


class Each:
    """A list that is not empty, all of whose items fit a pattern."""

    def __init__(self, pattern):
        self.pattern = pattern


def misfits(value, pattern, path=""):
    """Where a value departs from a pattern: a type, a tuple of types, a dict that may grow, a list, or a value."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        absent = [f"{path}.{key} is missing" for key in pattern if key not in value]
        return absent + [
            m for key in pattern if key in value for m in misfits(value[key], pattern[key], f"{path}.{key}")
        ]
    if isinstance(pattern, Each) and isinstance(value, list) and value:
        pattern = [pattern.pattern] * len(value)
    if isinstance(pattern, list) and isinstance(value, list) and len(value) == len(pattern):
        return [m for at, item in enumerate(value) for m in misfits(item, pattern[at], f"{path}[{at}]")]
    if isinstance(pattern, type | tuple):
        fits = type(value) in (pattern if isinstance(pattern, tuple) else [pattern])
    else:
        fits = (type(value), value) == (type(pattern), pattern)
    return [] if fits else [f"{path} is {value!r:.200}"]


def rules_of(done):
    return {finding["rule"] for finding in done.findings}


def configure(project, table, name="pyproject.toml"):
    return project.write(f"[tool.gradwhy]\n{table}\n", name, prelude="")


def python(project, source):
    """The output of a program, which must succeed."""
    done = project.write(source, "main.py", prelude="").python("main.py")
    assert done.status == 0, done.err
    return done


# Commands and flags


def test_the_version_and_the_entry_points(project):
    assert re.match(r"\d+\.\d+\.\d+", gradwhy.__version__)
    assert {"Finding", "__version__", "watch"} <= set(gradwhy.__all__)
    done = project.spawn("-m", "gradwhy", "--version")
    assert (done.status, done.out) == (0, f"gradwhy {gradwhy.__version__}\n")
    entries = {(entry.group, entry.name): entry for entry in metadata.distribution("gradwhy").entry_points}
    assert callable(entries["console_scripts", "gradwhy"].load())
    assert entries["pytest11", "gradwhy"].value == "pytest_gradwhy"


@pytest.mark.parametrize("command", FLAGS)
def test_help_names_each_command_and_flag(project, command):
    assert re.search(rf"^ +{command} ", project.gradwhy("--help").out, re.MULTILINE)
    done = project.gradwhy(command, "--help")
    assert (done.status, done.out) == (0, project.gradwhy(command, "-h").out)
    assert {"--help", *FLAGS[command]} <= set(re.findall(r"--?[a-z]+", done.out))


def test_rule_names(project):
    listed = project.gradwhy("explain")
    assert listed.status == 0 and set(RULES) <= {line.split()[0] for line in listed.out.splitlines()}
    for rule in RULES:
        done = project.gradwhy("explain", rule)
        assert done.status == 0 and done.out.startswith(f"# {rule}")


@pytest.mark.parametrize("verb", ["run", "fix", "check"])
@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("", BOTH),
        ("--select held-graph", {"held-graph"}),
        ("--select=needless-retain", {"needless-retain"}),
        ("--select held-graph,needless-retain", BOTH),
        ("--select held-graph --select=needless-retain", BOTH),
        ("--ignore=held-graph", {"needless-retain"}),
        ("--ignore held-graph --ignore needless-retain", set()),
        ("--select held-graph,needless-retain --ignore held-graph", {"needless-retain"}),
    ],
)
def test_select_and_ignore(project, verb, words, wanted):
    done = project.write(TWO_FAULTS).report(verb, *words.split())
    assert rules_of(done) == wanted


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("train.py --json x --strict -- -m", ["--json", "x", "--strict", "--", "-m"]),
        ("-- train.py -- --help", ["--", "--help"]),
        ("--steps=50 --strict -- train.py a", ["a"]),
        ("-m train --steps 1 -h", ["--steps", "1", "-h"]),
        ("--strict --steps 50 -m train -- a", ["--", "a"]),
    ],
)
def test_what_follows_the_program_is_the_programs(project, words, arguments):
    done = project.write(SOUND + "import sys\nprint(sys.argv[1:])").gradwhy("run", *words.split())
    assert (done.status, done.out) == (0, f"{arguments}\n")


@pytest.mark.parametrize("words", ["-- train.py --apply", "--timeout=60.5 --pick=1 --steps=25 -m train --apply"])
def test_fix_passes_on_the_programs_arguments(project, words):
    before = project.write("import sys\nassert sys.argv[1:] == ['--apply']\n" + CRASH).read()
    done = project.gradwhy("fix", *words.split())
    assert (done.status, project.read()) == (0, before), done.err
    assert done.out.startswith("--- a/train.py\n+++ b/train.py\n") and "\n+    h = h.detach()\n" in done.out


def test_steps_counts_updates_and_the_last_flag_wins(project):
    done = project.write(SOUND).report("run", "--steps", "5", "--steps=12")
    assert (done.status, done.document["summary"]["updates"]) == (0, 12)


def test_check_takes_several_paths_with_flags_on_either_side(project):
    project.write(CRASH, "a.py").write(RETAINS, "b.py").write(CRASH, "left_out.py")
    done = project.gradwhy("check", "--select=carried-state,needless-retain", "a.py", "b.py", "--json=out.json")
    assert [f["cause"]["file"] for f in json.loads(project.read("out.json"))["findings"]] == ["a.py", "b.py"]
    assert done.status == project.gradwhy("check", "--", "a.py").status == 1


# Exit statuses, and which stream gets the report


@pytest.mark.parametrize(
    ("words", "program", "status", "stream"),
    [
        ("run", SOUND, 0, None),
        ("run", RETAINS, 0, "err"),
        ("run", CRASH, 1, "err"),
        ("run", SOUND + "raise SystemExit(7)", 7, None),
        ("run --strict", SOUND, 0, None),
        ("run --strict", RETAINS, 1, "err"),
        ("run --strict", RETAINS + "raise SystemExit(7)", 7, "err"),
        ("run --ignore carried-state", CRASH, 1, None),
        ("fix", SOUND, 0, None),
        ("fix", CRASH, 0, "err"),
        ("fix --steps 5", CRASH, 1, "err"),
        ("fix", "pass", 1, None),
        ("fix", "1 / 0", 1, None),
        ("fix --pick 99", CRASH, 2, "err"),
        ("check", SOUND, 0, None),
        ("check", RETAINS, 1, "out"),
        ("check", "def (", 2, None),
    ],
    ids=lambda value: {SOUND: "sound", RETAINS: "silent", CRASH: "crash"}.get(value, str(value)[-26:]),
)
def test_exit_status(project, words, program, status, stream):
    done = project.write(program).gradwhy(*words.split(), "train.py")
    reporting = [name for name in ("out", "err") if re.search(r"^(error|warning)\[", getattr(done, name), re.MULTILINE)]
    assert (done.status, reporting) == (status, [stream] if stream else []), done.err


@pytest.mark.parametrize(
    "words",
    [
        "",
        "no-such-command",
        "run --no-such-flag x train.py",
        "run --select no-such-rule train.py",
        "run --json same --sarif same train.py",
        "fix",
        "fix absent.py",
        "fix --pick 0 train.py",
        "fix --timeout soon train.py",
        "check",
        "check absent.py",
        "check --html absent/page.html train.py",
        "explain no-such-rule",
    ],
)
def test_a_wrong_call_exits_with_2(project, words):
    done = project.write("print('ran')").gradwhy(*words.split())
    assert (done.status, done.out, bool(done.err)) == (2, "", True)


# Settings


@pytest.mark.parametrize("verb", ["run", "check"])
@pytest.mark.parametrize(
    ("table", "words", "wanted"),
    [
        ("select = ['held-graph']", "", {"held-graph"}),
        ("select = []", "", set()),
        ("ignore = ['held-graph']", "", {"needless-retain"}),
        ("select = ['held-graph']\nignore = ['held-graph']", "", set()),
        ("select = ['held-graph']", "--select needless-retain", {"needless-retain"}),
        ("ignore = ['held-graph']", "--select held-graph", {"held-graph"}),
        ("ignore = ['held-graph']", "--ignore needless-retain", set()),
    ],
)
def test_the_table_and_flags_over_it(project, verb, table, words, wanted):
    assert rules_of(configure(project.write(TWO_FAULTS), table).report(verb, *words.split())) == wanted


@pytest.mark.parametrize(("value", "status"), [("true", 1), ("false", 0), ("'yes'", 2)])
def test_strict_in_the_table(project, value, status):
    assert configure(project.write(RETAINS), f"strict = {value}").gradwhy("run", "train.py").status == status


@pytest.mark.parametrize("verb", ["run", "fix", "check"])
def test_the_nearest_table_above_the_program_counts(project, verb):
    (project.folder / "a/b").mkdir(parents=True)
    configure(project, "ignore = ['held-graph']")
    configure(project, "ignore = ['needless-retain']", "a/pyproject.toml")
    project.write("[project]\nname = 'b'\n", "a/b/pyproject.toml", prelude="").write(TWO_FAULTS, "a/b/train.py")
    assert rules_of(project.report(verb, target="a/b/train.py")) == {"held-graph"}


@pytest.mark.parametrize("verb", ["run", "check"])
@pytest.mark.parametrize(
    ("ending", "silenced"),
    [
        (")  # gradwhy: ignore", True),
        (")  # gradwhy: ignore[held-graph, needless-retain]", True),
        (")  # noqa  #gradwhy:ignore [needless-retain] on purpose", True),
        (",\n    )  # gradwhy: ignore[needless-retain]", True),
        (")  # gradwhy: ignore[held-graph]", False),
        (")\n    # gradwhy: ignore", False),
        (") or '# gradwhy: ignore'", False),
    ],
)
def test_a_comment_silences_its_statement(project, verb, ending, silenced):
    done = project.write(RETAINS.replace("retain_graph=True)", "retain_graph=True" + ending)).report(verb)
    assert (len(done.findings), done.document["summary"]["suppressed"]) == (int(not silenced), int(silenced))


@pytest.mark.parametrize(("verb", "stream"), [("run", "err"), ("fix", "err"), ("check", "out")])
def test_colour_and_width_come_from_the_environment(project, verb, stream):
    def report(**env):
        return getattr(project.gradwhy(verb, "train.py", env=env), stream)

    def widest(text):
        return max(len(line) for line in text.splitlines() if line.startswith(("warning", "help", "note")))

    project.write(RETAINS)
    narrow, coloured = report(COLUMNS="50", FORCE_COLOR="1", NO_COLOR="1"), report(FORCE_COLOR="1")
    assert "\x1b[" in coloured and "\x1b" not in narrow
    assert widest(narrow) <= 50 < widest(re.sub(r"\x1b\[.*?m", "", coloured))


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
    ids=lambda names: names[0],
)
def test_a_launchers_variables_give_the_rank(project, names):
    done = project.write(RETAINS).report(env=dict(zip(names, "12", strict=True)))
    assert [finding["ranks"] for finding in done.findings] == [[1]]


# JSON and SARIF

OPTIONAL_INT = (int, type(None))
PLACE = {"file": "train.py", "line": int, "column": int, "end_column": int, "function": "<module>"}
FINDING = {
    "rule": "carried-state",
    "severity": "error",
    "message": str,
    "variable": "h",
    "count": 1,
    "cause": PLACE | {"line": 8},
    "related": Each(PLACE | {"role": str, "step": OPTIONAL_INT, "message": str}),
    "notes": list,
    "help": Each({"text": str, "code": str, "effect": str}),
    "evidence": dict,
    "ranks": [],
}
COUNTS = ("steps", "passes", "updates", "inspected_passes", "graph_nodes", "suppressed")
SUMMARY = dict.fromkeys(COUNTS, int) | {"recording_failed": False, "blind_spots": [], "parameters": list}
REPAIRS = {
    "applied": False,
    "verified": Each(
        {
            "pick": int,
            "chosen": bool,
            "diff": str,
            "evidence": Each(str),
            "remaining": [],
            "edits": Each({"rule": "carried-state", "title": str, "effect": str, "evidence": list}),
        }
    ),
    "attempts": Each({"rule": "carried-state", "title": str, "verdict": str, "reason": str}),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """For each command, its result with all three files."""
    project, made = Project(tmp_path_factory.mktemp("reports")).write(CRASH), {}
    for verb in ("run", "fix", "check"):
        made[verb] = done = project.report(verb, f"--sarif={verb}.sarif", f"--html={verb}.html")
        done.sarif, done.page = json.loads(project.read(f"{verb}.sarif")), project.read(f"{verb}.html")
    return made


@pytest.mark.parametrize("verb", ["run", "fix", "check"])
def test_json(reports, verb):
    wanted = {"schema": 1, "version": gradwhy.__version__, "findings": [FINDING], "summary": SUMMARY}
    assert misfits(reports[verb].document, wanted) == []
    cause = reports[verb].findings[0]["cause"]
    assert "h" in "    h = net(h).tanh()"[cause["column"] - 1 : cause["end_column"] - 1]
    assert "cell" not in cause and ("repairs" in reports[verb].document) == (verb == "fix")


def test_json_of_a_run(reports):
    done = reports["run"]
    row = {"name": str, "shape": Each(2), "gets_gradients": True, "gets_updated": True, "updated_by": Each(str)}
    summary = {"steps": 2, "passes": 2, "updates": 1, "parameters": [row, row]}
    assert misfits(done.document, {"summary": summary, "findings": [{"notes": Each(str)}]}) == []
    story = {(place["role"], place["line"], place["step"]) for place in done.findings[0]["related"]}
    assert {("made", 8, 1), ("freed", 11, 1), ("needed", 11, 2), ("update", 12, 1)} <= story


def test_json_of_repairs(reports):
    repairs = reports["fix"].document["repairs"]
    assert misfits(repairs, REPAIRS) == []
    assert [item["pick"] for item in repairs["verified"]] == list(range(1, len(repairs["verified"]) + 1))
    assert [item["diff"] for item in repairs["verified"] if item["chosen"]] == [reports["fix"].out]
    assert "rejected" in {attempt["verdict"] for attempt in repairs["attempts"]}


def test_json_says_whether_a_repair_was_applied_or_could_not_be_judged(project):
    unsure = project.write(CRASH).report("fix", "--apply", "--steps", "5").document["repairs"]
    assert (unsure["applied"], unsure["verified"]) == (False, [])
    assert "inconclusive" in {attempt["verdict"] for attempt in unsure["attempts"]}
    assert project.report("fix", "--apply").document["repairs"]["applied"] is True
    assert project.read() == PRELUDE + CRASH + "    h = h.detach()\n"


def sarif_place(line=int):
    region = {"startLine": line, "startColumn": int, "endColumn": int}
    return {"physicalLocation": {"artifactLocation": {"uri": "train.py"}, "region": region}}


@pytest.mark.parametrize("verb", ["run", "fix", "check"])
def test_sarif_and_the_page(reports, verb):
    done = reports[verb]
    finding = done.findings[0]
    rule = {"id": str, "shortDescription": {"text": str}, "help": {"text": str, "markdown": str}}
    result = {
        "ruleId": "carried-state",
        "ruleIndex": int,
        "level": "error",
        "message": {"text": str},
        "locations": [sarif_place(8)],
        "relatedLocations": [
            sarif_place(place["line"]) | {"id": at, "message": {"text": place["message"]}}
            for at, place in enumerate(finding["related"])
        ],
        "occurrenceCount": 1,
        "properties": {"variable": "h", "notes": finding["notes"], "ranks": []},
    }
    run = {
        "tool": {"driver": {"name": "gradwhy", "version": gradwhy.__version__, "rules": Each(rule)}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": []}],
        "columnKind": "unicodeCodePoints",
        "results": [result],
    }
    assert misfits(done.sarif, {"version": "2.1.0", "runs": [run]}) == []
    (got,), rules = done.sarif["runs"][0]["results"], done.sarif["runs"][0]["tool"]["driver"]["rules"]
    assert {*RULES, "unexplained"} <= {rule["id"] for rule in rules}
    assert rules[got["ruleIndex"]]["id"] == "carried-state" and got["message"]["text"].startswith(finding["message"])
    assert "error[carried-state]" in done.page


def test_what_could_not_be_checked_is_in_both_formats(project):
    done = project.write("def (").report("check", "--sarif", "out.sarif")
    (spot,) = done.document["summary"]["blind_spots"]
    notice = {"toolExecutionNotifications": [{"level": "warning", "message": {"text": spot}}]}
    assert misfits(json.loads(project.read("out.sarif")), {"runs": [{"invocations": [notice]}]}) == []
    assert "train.py" in spot


@pytest.mark.parametrize("verb", ["run", "check"])
def test_a_place_in_a_notebook_has_a_cell(project, verb):
    write_notebook(project.folder / "train.ipynb", [PRELUDE + SETUP, CRASH.removeprefix(SETUP)])
    done = project.report(verb, "--sarif", "out.sarif", target="train.ipynb")
    place = {"file": "train.ipynb", "cell": 2}
    assert misfits(done.findings, [{"cause": place | {"line": 2}, "related": Each(place)}]) == []
    location = {
        "physicalLocation": {"artifactLocation": {"uri": "train.ipynb"}},
        "logicalLocations": [{"name": "cell 2, line 2"}],
    }
    assert misfits(json.loads(project.read("out.sarif")), {"runs": [{"results": [{"locations": [location]}]}]}) == []


# Evidence and roles that no labelled program shows

FORWARD = SETUP + "loss = net(torch.ones(2)).tanh().sum()\n"
FORGETFUL = "class Forgetful(nn.Module):\n    def forward(self, x):\n        return nn.Linear(2, 2)(x)\n"
RARE = {
    "the same loss twice": (
        [FORWARD + "loss.backward()\nloss.backward()"],
        ("shared-graph", {"freed", "needed"}, {"same_loss": True, "retain_graph_is_right": False}),
    ),
    "a cell twice": (
        [FORWARD, "loss.backward()", "loss.backward()"],
        ("shared-graph", {"freed", "needed"}, {"cell_run_twice": True, "retain_graph_is_right": False}),
    ),
    "a protected view": (
        [SETUP + "net(h).chunk(2)[0].add_(1)"],
        ("inplace-write", {"write"}, {"leaf": False}),
    ),
    "a loss made anew": (
        [FORWARD + "value = loss.item()\nagain = torch.tensor(value)\nagain.backward()"],
        ("severed-graph", {"cut", "rebuilt", "needed"}, {"cut": str, "observed": bool}),
    ),
    "gradients that two updates use": (
        [SOUND + "    net(torch.ones(2)).sum().backward()\n    optimizer.step()"],
        ("stale-gradient", {"earlier-update", "update", "backward"}, {"kind": "reused", "optimizer": "optimizer"}),
    ),
    "a layer made in each step": (
        [FORGETFUL + SOUND.replace("h.pow(2)", "Forgetful()(h)")],
        ("untrained-parameter", {"created", "backward"}, {"reason": "remade"}),
    ),
    "an unknown cause": (
        ["y = torch.ones(3, requires_grad=True).exp()\ntorch.autograd.graph.increment_version(y)\ny.sum().backward()"],
        ("unexplained", {"needed", "saved"}, {}),
    ),
}


@pytest.mark.parametrize("name", RARE)
def test_rare_evidence(project, name):
    cells, (rule, roles, evidence) = RARE[name]
    if len(cells) > 1:
        write_notebook(project.folder / "train.ipynb", [PRELUDE, *cells])
    done = project.write(cells[0]).report(target="train.ipynb" if len(cells) > 1 else "train.py")
    assert misfits(done.findings, [{"rule": rule, "evidence": evidence}]) == [], done.err
    assert roles <= {place["role"] for place in done.findings[0]["related"]}


# Python


@pytest.mark.parametrize(
    ("arguments", "table", "wanted"),
    [
        ("", "", BOTH),
        ("select=None, ignore=(), quiet=True", "", BOTH),
        ("select=['held-graph']", "", {"held-graph"}),
        ("select='held-graph'", "", {"held-graph"}),
        ("ignore=iter(['held-graph'])", "", {"needless-retain"}),
        ("ignore='held-graph,needless-retain'", "", set()),
        ("", "ignore = ['held-graph']", {"needless-retain"}),
    ],
)
def test_the_arguments_of_watch(project, arguments, table, wanted):
    source = f"import gradwhy\nwith gradwhy.watch({arguments}) as w:\n    import train\n"
    done = python(configure(project.write(TWO_FAULTS), table), source + "print(*[f.rule for f in w.findings])")
    assert set(done.out.split()) == wanted
    assert set(re.findall(r"warning\[(.*?)\]", done.err)) == (set() if "quiet" in arguments else wanted)


def test_watch_refuses_an_unknown_rule():
    with pytest.raises(Exception, match="no-such-rule"):
        gradwhy.watch(select=["no-such-rule"])


WATCHES = """
import dataclasses, json, pickle, typing, gradwhy
try:
    with gradwhy.watch(quiet=True) as w:
        import train
except RuntimeError as error:
    notes = error.__notes__
assert type(w.findings) is list
(finding,) = w.findings
assert isinstance(finding, gradwhy.Finding)
"""
LOOKS_AT_A_FINDING = """
def frame(it):
    return dict(file=it.file, line=it.line, function=it.function, span=it.span and it.span._asdict(), items=it[:3])

names = "rule severity message variable count notes evidence ranks key".split()
print(json.dumps({
    **{name: getattr(finding, name) for name in names},
    "cause": frame(finding.cause),
    "labels": [
        dict(role=it.role, frame=frame(it.frame), text=it.text, step=it.step, stack=[*map(frame, it.stack)])
        for it in finding.labels
    ],
    "helps": [dict(text=it.text, code=it.code, effect=it.effect) for it in finding.helps],
    "freed": finding.label("freed").frame.line,
    "asdict": dataclasses.asdict(finding),
    "survives pickling": pickle.loads(pickle.dumps(finding)) == finding,
    "summary": dataclasses.asdict(w.summary),
    "passes": w.summary.passes,
    "report": w.report(),
    "attached": notes,
}))
"""


def test_watch_gives_what_the_command_line_gives(project, reports):
    seen = json.loads(python(project.write(CRASH), WATCHES + LOOKS_AT_A_FINDING).out)
    written, path = reports["run"].findings[0], str(project.folder.resolve() / "train.py")

    def frame(line):
        return {"file": path, "line": line, "function": "<module>", "items": [path, line, "<module>"]}

    plain = {key: written[key] for key in "rule severity message variable count notes evidence ranks".split()}
    labels = [{"role": it["role"], "text": it["message"], "step": it["step"]} for it in written["related"]]
    helps = [{key: it[key] for key in ("text", "code", "effect")} for it in written["help"]]
    wanted = plain | {
        "key": ["carried-state", path, 8],
        "cause": frame(8),
        "labels": [it | {"frame": frame(at["line"])} for it, at in zip(labels, written["related"], strict=True)],
        "helps": helps,
        "freed": 11,
        "asdict": plain
        | {"cause": list, "labels": [it | {"frame": list, "stack": list} for it in labels], "helps": helps},
        "survives pickling": True,
        "summary": SUMMARY | {"updates": 1},
        "passes": 2,
    }
    assert misfits(seen, wanted) == []
    assert seen["cause"]["span"] is None or list(seen["cause"]["span"]) == ["line", "column", "end_line", "end_column"]
    freed = next(label for label in seen["labels"] if label["role"] == "freed")
    assert misfits(freed["stack"][-1], frame(11)) == []
    assert seen["report"].startswith(f"error[carried-state]: {written['message']}\n  --> train.py:8\n")
    assert seen["attached"] == ["\n" + seen["report"]]


MAKES_FINDINGS = """
Finding, cause, label, advice = gradwhy.Finding, finding.cause, finding.labels[0], finding.helps[0]
values = dict(
    rule="held-graph", severity="warning", message="words", cause=cause, variable="x", count=3, labels=[label],
    notes=["a note"], helps=[advice], evidence={"graphs": 2}, ranks=[1], picture=None,
)
made = Finding(*values.values())
assert {name: getattr(made, name) for name in values} == values
assert [field.name for field in dataclasses.fields(Finding)][:12] == list(values)
assert made == Finding(**values) == pickle.loads(pickle.dumps(made))
assert made == dataclasses.replace(made, picture="not compared") != dataclasses.replace(made, count=4)
assert (made.key, made.label(label.role), made.label("absent")) == (("held-graph", cause.file, 8), label, None)
assert dataclasses.asdict(made)["evidence"] == {"graphs": 2} and "held-graph" in repr(made)
assert set(values) <= set(typing.get_type_hints(Finding))

bare, other = (Finding("a-rule-of-ones-own", "error", "words", cause) for _ in range(2))
assert [getattr(bare, name) for name in list(values)[4:]] == [None, 1, [], [], [], {}, [], None]
for changed in (bare, finding):
    changed.count, changed.message = 5, "other words"
    changed.notes.append("a note")
    changed.evidence["mine"] = True
    assert (changed.count, changed.message) == (5, "other words")
    assert (changed.notes[-1], changed.evidence["mine"]) == ("a note", True)
assert (other.notes, other.evidence) == ([], {})

assert type(cause)("a.py", 3)[:4] == ("a.py", 3, "<module>", None)
assert dataclasses.astuple(type(label)("made", cause, "words"))[:5] == ("made", cause, "words", None, ())
assert dataclasses.astuple(type(advice)("words"))[:3] == ("words", "", "")
assert len({cause, label, advice}) == 3
print("done")
"""


def test_findings_can_be_made_changed_compared_and_pickled(project):
    assert python(project.write(CRASH), WATCHES + MAKES_FINDINGS).out == "done\n"


def test_the_pytest_flag_marker_and_user_property(project):
    project.write(RETAINS).write(
        """
        import json
        def pytest_runtest_logreport(report):
            if report.when == "call":
                print("\\nseen", json.dumps([report.head_line, report.outcome, dict(report.user_properties)]))
        """,
        "conftest.py",
    )
    project.write(
        """
        import pytest, runpy
        def test_watched(): runpy.run_path("train.py")
        @pytest.mark.no_gradwhy
        def test_opted_out(): runpy.run_path("train.py")
        def test_sound(): pass
        """,
        "test_it.py",
    )
    done = project.python("-m", "pytest", "--gradwhy", "--strict-markers")
    watched, *others = (json.loads(line[5:]) for line in done.out.splitlines() if line.startswith("seen "))
    assert (done.status, watched[:2]) == (1, ["test_watched", "failed"])
    assert others == [["test_opted_out", "passed", {}], ["test_sound", "passed", {}]]
    silent = {"rule": "needless-retain", "severity": "warning", "variable": (str, type(None)), "count": int}
    assert misfits(json.loads(watched[2]["gradwhy"]), [FINDING | silent | {"cause": PLACE | {"line": 11}}]) == []
