"""One verdict, and it is true: in the closing line, in the reports and in the exit status."""

import json
import re
import signal

import pytest
from support import internals
from support.frameworks import needing
from support.programs import CARRIED, LOOP, NET
from support.speed import slow_except


def verdict(done):
    return done.status, done.document["summary"]["verdict"]


def last_line(done):
    return done.err.splitlines()[-1]


@pytest.mark.parametrize("words", [["run", "--strict"], ["fix"]], ids=" ".join)
@pytest.mark.parametrize(
    ("source", "wanted", "reason"),
    [
        (NET + LOOP, "clean", None),
        (NET, "unchecked", "no backward pass ran in this process"),
        (NET + "net(data).sum().backward()", "unchecked", "no update followed its 1 backward pass"),
        (NET + LOOP.replace("20", "19"), "unchecked", "19 updates are too few for stalled-update (needs 20)"),
        (NET + LOOP + "1 / 0", "unchecked", "the program ended with ZeroDivisionError at train.py:13"),
        (NET + LOOP + "raise SystemExit(1)", "unchecked", "the program ended with SystemExit at train.py:13"),
    ],
    ids=["sound", "no pass", "no update", "too few", "a crash", "a status"],
)
def test_only_a_clean_run_exits_with_0(project, words, source, wanted, reason):
    done = project.write(source).report(*words)
    assert verdict(done) == (int(wanted != "clean"), wanted), done.err
    assert done.document["summary"]["unchecked"][:1] == [reason] * bool(reason)
    assert ("no faults found" in done.err, f"could not be checked: {reason}" in done.err) == (not reason, bool(reason))


def test_without_strict_the_status_is_the_programs(project):
    assert verdict(project.write(NET).report()) == (0, "unchecked")


def test_the_rules_that_are_on_decide_how_many_updates_are_enough(project):
    project.write(NET + LOOP.replace("20", "5"))
    assert verdict(project.report("run", "--strict", "--select", "needless-retain")) == (0, "clean")
    assert verdict(project.report("run", "--strict", "--select", "held-graph")) == (1, "unchecked")


def test_two_optimizers_do_not_halve_the_steps_that_are_needed(project):
    two = "optimizer, other = (torch.optim.SGD(net[at].parameters(), 0.1) for at in (0, 2))"
    done = project.write(NET + two + LOOP.replace("20", "12") + "    other.step(); other.zero_grad()").report()
    assert "12 steps are too few" in last_line(done)


@pytest.mark.parametrize("verb", ["run", "fix"])
def test_a_failed_recorder(project, verb):
    project.write(NET + LOOP + internals.BREAK_THE_RECORDER + LOOP)
    done = project.gradwhy(verb, *["--strict"] * (verb == "run"), "--json", "-", "train.py")
    assert (done.status, json.loads(done.out)["summary"]["verdict"]) == (1, "unchecked")
    assert "could not be checked: recording stopped" in done.err


def test_a_thread_that_died(project):
    project.write(NET + LOOP + "import threading\nthreading.Thread(target=lambda: 1 / 0).start()")
    done = project.report("run", "--strict")
    assert (verdict(done), "a thread ended with ZeroDivisionError" in last_line(done)) == ((1, "unchecked"), True)


def test_a_hang(staged):
    project = staged("verdicts/hang")
    done = project.report("fix", "--timeout", "2")
    assert verdict(done) == (1, "unchecked")
    assert f"it hung at train.py:{project.line('sleep(1000)')} after 3 updates" in done.err
    assert "no faults found" not in done.err and "nothing to repair" not in done.err


@pytest.mark.slow
def test_the_start_up_has_its_own_time(staged):
    project = staged("verdicts/slow_start")
    done = project.gradwhy("fix", "--timeout", "4", "train.py", "2.5")
    assert (done.status, "part.detach()" in done.out) == (0, True), done.err
    done = project.gradwhy("fix", "--timeout", "1", "train.py", "60")
    assert (done.status, "could not be checked: its start-up ran out of time at train.py:" in done.err) == (1, True)


def test_a_resumed_run(staged):
    project = staged("verdicts/resumed_run")
    assert [rule for rule, _ in project.report().places] == ["starved-parameter"]
    done = project.report("fix")
    assert verdict(done) == (1, "unchecked")
    assert re.search(r"9 updates are too few for .*starved-parameter \(needs 16\)", done.err)


def test_a_run_in_which_only_weight_decay_moves_the_weights(staged):
    project = staged("verdicts/only_decay_moves_weights")
    done = project.report("run", "--strict")
    assert (verdict(done), done.places) == ((1, "faults"), [("zero-gradient", project.line("* advantage"))])
    assert "0 of 212 weights learn" in last_line(done) and done.document["summary"]["weights_changed"] == 212


@pytest.mark.parametrize("device", ["", internals.READ_AS_ON_AN_ACCELERATOR.format(wait=1)], ids=["cpu", "accelerator"])
def test_one_reward_between_two_windows_is_learning(project, device):
    rare = LOOP.replace("20", "250").replace(".backward()", ".mul(step == 200).backward()")
    done = project.write(device + NET + rare).report("run", "--strict")
    assert (verdict(done), done.document["summary"]["inspected_steps"] < 200) == ((0, "clean"), True), done.err


def test_an_optimizer_that_holds_only_frozen_weights(staged):
    project = staged("verdicts/optimizer_holds_only_frozen")
    done = project.report()
    assert (done.places, "holds only frozen" in done.err) == ([("untrained-parameter", project.line("Adam"))], True)


@pytest.mark.parametrize("swap", ["net[2] = nn.Linear(3, 3)", "net = __import__('copy').deepcopy(net)"])
def test_a_part_that_is_replaced_after_the_optimizer_has_begun(project, swap):
    done = project.write(NET + LOOP.replace("20", "1000") + f"    if step == 5: {swap}").report()
    assert [rule for rule, _ in done.places] == ["untrained-parameter"], done.err
    assert (done.document["summary"]["updates"], done.err.count("warning["), "withdrawn" in done.err) == (
        1000,
        1,
        False,
    )


def test_moments_are_no_weights(staged):
    assert last_line(staged("verdicts/moments_counted_as_weights").report()).endswith(", and 10 of 10 weights learn")


@pytest.mark.parametrize("how", slow_except(["term", "kill", "hup", "usr1"], ["term", "kill"]))
def test_a_killed_job_leaves_what_was_sure(staged, how):
    project = staged("verdicts/killed_job").write('{"summary": {"verdict": "clean"}}', "r.json", "")
    done = project.gradwhy("run", "--strict", "--json", "r.json", "--html", "r.html", "train.py", how)
    report = json.loads(project.read("r.json"))
    assert (done.status, report["summary"]["verdict"]) == (-getattr(signal, f"SIG{how.upper()}"), "unfinished")
    assert [finding["rule"] for finding in report["findings"]] == ["untrained-parameter"]
    assert "warning[untrained-parameter]" in done.err and "<h1>gradwhy: unfinished" in project.read("r.html")


@pytest.mark.parametrize(("how", "status"), [("end", 1), ("exit", 1), ("handler", 143)])
def test_a_job_that_ends_by_itself_gets_its_verdict(staged, how, status):
    project = staged("verdicts/killed_job")
    done = project.gradwhy("run", "--strict", "--json", "-", "train.py", how)
    report = json.loads(done.out)
    assert (done.status, report["summary"]["verdict"]) == (status, "faults")
    assert done.err.count("warning[untrained-parameter]") == 1 and report["findings"][0]["count"] > 50
    assert len(report["findings"]) == (1 if how == "handler" else 2)


KILLED = "\nimport os\nos.kill(os.getpid(), 9)\n"


@pytest.mark.parametrize("verb", ["run", "fix", "map"])
def test_an_old_report_is_replaced_before_the_program_starts(project, verb):
    project.write("{}", "report.json", "").write(
        "import json\nassert json.load(open('report.json'))['summary']['verdict'] == 'unfinished'" + NET + LOOP
    )
    assert project.gradwhy(verb, "--json", "report.json", "train.py").status == 0
    assert json.loads(project.read("report.json"))["summary"]["verdict"] == ("unchecked" if verb == "map" else "clean")


CUT = LOOP.replace("20", "90").replace("net(data)", "net[2](net[0](data){})")


def test_a_cut_is_reported_before_the_end(project):
    done = project.write(NET + CUT.format(".detach()") + KILLED).report()
    assert (verdict(done), done.places) == ((-9, "unfinished"), [("starved-parameter", project.line(".detach()"))])


HEAD_ONLY = "optimizer = torch.optim.SGD(net[2].parameters(), 0.1)" + LOOP.replace("20", "90")
STAGES = {
    "a cut in a warm-up": CUT.replace("net[0](data){}", "net[0](data).detach() if step < 60 else net[0](data)"),
    "a group that is added": HEAD_ONLY
    + "    net.zero_grad()\n    if step == 60: optimizer.add_param_group({'params': net[0].parameters()})",
    "a term that is added": "for step in range(90):\n    loss = net[2]((h := net[0](data)).detach()).sum()\n"
    "    if step > 60: loss = loss + h.sum()\n    optimizer.zero_grad(); loss.backward(); optimizer.step()",
    "a new optimizer in a long run": HEAD_ONLY.replace("90", "300").replace("optimizer.z", "net.z")
    + "optimizer = torch.optim.SGD(net.parameters(), 0.1)"
    + LOOP,
    "a second loop": CUT.format(".detach()") + LOOP,
    "a function that is called twice": "def train(part):\n    optimizer = torch.optim.SGD(part.parameters(), 0.1)"
    + LOOP.replace("20", "50").replace("optimizer.z", "net.z").replace("\n", "\n    ")
    + "\ntrain(net[2])\ntrain(net)",
    "a second optimizer": HEAD_ONLY + "optimizer = torch.optim.SGD(net.parameters(), 0.1); net.zero_grad()" + LOOP,
    "an optimizer that waits": "late = torch.optim.SGD(net[0].parameters(), 0.1)\n"
    + HEAD_ONLY
    + "    if step > 60: late.step()\n    late.zero_grad()",
}


@pytest.mark.parametrize("name", STAGES)
def test_nothing_is_said_early_of_a_stage_that_the_source_can_end(project, name):
    done = project.write(NET + STAGES[name]).report()
    assert (verdict(done), len(done.err.splitlines())) == ((0, "clean"), 1), done.err


def test_an_early_finding_that_later_steps_disprove_is_withdrawn(project):
    stop = "class Stop(nn.Module):\n    def forward(self, h):\n        return h.detach()\nnet[1] = Stop()"
    swap = "    if step == 60: net[1] = nn.Tanh()"
    done = project.write(NET + stop + LOOP.replace("20", "90") + swap + KILLED).report()
    withdrawn = f"starved-parameter at train.py:{project.line('.detach()')} is withdrawn"
    assert (done.findings, withdrawn in last_line(done)) == ([], True), done.err


def test_json_on_standard_output_has_the_verdict_and_the_exception(staged):
    project = staged("verdicts/other_crash_in_json")
    project.write("import os\nprint('from Python'); os.system('echo from a child')\n" + project.read(), prelude="")
    done = project.gradwhy("run", "--json", "-", "train.py")
    summary = json.loads(done.out)["summary"]
    error = summary["exception"]
    assert (done.status, summary["verdict"], (project.folder / "-").exists()) == (1, "unchecked", False)
    assert (error["type"], error["file"], error["line"]) == ("RuntimeError", "train.py", project.line("loss = "))
    assert "shapes cannot be multiplied" in error["message"] and "from Python" in done.err and "a child" in done.err


@pytest.mark.parametrize(
    ("verb", "wanted"), [("run", "faults"), ("fix", "faults"), ("check", "faults"), ("map", "unchecked")]
)
def test_every_command_writes_one_document_there(project, verb, wanted):
    summary = json.loads(project.write(CARRIED).gradwhy(verb, "--json", "-", "train.py").out)["summary"]
    assert (summary["verdict"], bool(summary["exception"])) == (wanted, verb != "check")


@pytest.mark.parametrize(("source", "wanted"), [(NET + LOOP, "clean"), (NET, "unchecked")], ids=["a loop", "none"])
def test_check_is_clean_only_if_it_followed_a_loop(project, source, wanted):
    done = project.write(source).report("check")
    assert (verdict(done), "no faults found" in done.err) == ((0, wanted), wanted == "clean")


def test_a_layer_that_has_not_run_yet(staged):
    project = staged("verdicts/cut_short_before_warm_up")
    note = f"`proj` got no gradient in the first 50 updates; line {project.line('proj(h)')} has not run"
    for words in (["run", "--strict"], ["fix"]):
        done = project.report(*words, "--steps", "50")
        assert (verdict(done), done.document["summary"]["notes"], note in done.err) == ((0, "clean"), [note], True)
    never = project.write(project.read().replace("step >= 200", "step >= 900"), prelude="").report()
    assert [rule for rule, _ in never.places] == ["starved-parameter"]


@pytest.mark.slow
def test_a_librarys_own_unused_layer(staged):
    project = staged("verdicts/unused_library_layer")
    needing(project, "transformers")
    done = project.report("run", "--strict")
    assert (verdict(done), "note: `model.pooler.dense` got no gradient" in done.err) == ((0, "clean"), True)
    own = project.read().replace("opt = ", "model.extra = torch.nn.Linear(2, 2)\nopt = ")
    assert project.write(own, prelude="").report().places == [("starved-parameter", project.line("extra"))]


def test_a_test_that_compares_gradients_passes(staged):
    done = staged("verdicts/test_without_optimizer").python("-m", "pytest", "--gradwhy", "train.py")
    assert (done.status, "gradwhy: 1 test not fully checked" in done.out) == (0, True), done.out


def test_a_test_whose_recorder_failed_does_not_pass(project):
    body = "".join(f"    {line}\n" for line in (internals.BREAK_THE_RECORDER + NET + LOOP).splitlines())
    done = project.write("def test_it():\n" + body).python("-m", "pytest", "--gradwhy", "train.py")
    assert (done.status, "gradwhy could not check this test: recording stopped" in done.out) == (1, True), done.out


@pytest.mark.slow
def test_the_plugin_under_run(staged):
    done = staged("verdicts/test_without_optimizer").spawn(
        "-m", "gradwhy", "run", "-m", "pytest", "--gradwhy", "train.py"
    )
    assert (done.status, "1 passed" in done.out, "17 backward passes" in done.err) == (0, True, True), done


def test_a_watched_block_has_a_verdict_once_it_has_ended(project):
    block = "import gradwhy\nwith gradwhy.watch() as w:\n    import train\n    print(w.summary.verdict)\n"
    project.write(NET + LOOP).write(block + "print(w.summary.verdict)", "main.py")
    assert project.python("main.py").out.split() == ["unfinished", "clean"]
