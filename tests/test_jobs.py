"""Which processes make one job, and that each job gets its report."""

import json
import os

import pytest
from support.programs import SILENT

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks its ranks")

# A rank with a fault of its choice, which says when it has trained and ends when it is told to.
RANK = f"""
import os, sys
{SILENT}
def cut():
    kept = []
    for _ in range(12):
        kept.append(net(torch.ones(2)).sum())
        optimizer.zero_grad()
        net(torch.ones(2)).sum().backward()
        optimizer.step()
fault, told, telling = sys.argv[1:]
{{"retains": train, "holds": cut, "none": int}}[fault]()
os.write(int(telling), b".")
exec(os.read(int(told), 200))
"""
# Each rank has a parent of its own, as under `timeout` or a wrapper script.
DRIVER = """
import os, runpy, sys
class Rank:
    def __init__(self, rank, fault, report="out.json", **variables):
        (told, self.telling), (hearing, heard) = os.pipe(), os.pipe()
        self.wrapper = os.fork()
        if not self.wrapper:
            if child := os.fork():
                os.close(heard), os.waitpid(child, 0), os._exit(0)
            os.environ.update({{name: value.format(rank=rank) for name, value in ({launcher!r} | variables).items()}})
            sys.argv[1:] = ["run", "--json", report, "train.py", fault, str(told), str(heard)]
            runpy.run_module("gradwhy", run_name="__main__")
        os.close(heard), os.read(hearing, 1)
    def end(self, statement="pass"):
        os.write(self.telling, statement.encode()), os.waitpid(self.wrapper, 0)
    def kill(self):
        self.end("os.kill(os.getpid(), 9)")
"""
BY_HAND = {"RANK": "{rank}", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "{rank}", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
SLURM = {"SLURM_PROCID": "{rank}", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_NUM_NODES": "1"}
# The variables of a job, and those in which another differs.
LAUNCHERS = {
    "by hand": (BY_HAND, {"MASTER_PORT": "29501"}),
    "by hand, on one machine": (BY_HAND | {"LOCAL_WORLD_SIZE": "2"}, {"MASTER_PORT": "29501"}),
    "without a port": ({"RANK": "{rank}", "WORLD_SIZE": "2"}, {}),
    "Open MPI": (OPEN_MPI | {"PMIX_NAMESPACE": "one"}, {"PMIX_NAMESPACE": "two"}),
    "MPICH": ({"PMI_RANK": "{rank}", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}, {}),
    "srun": (SLURM | {"SLURM_STEP_ID": "0"}, {"SLURM_STEP_ID": "1"}),
}
RETAINS, HOLDS = "needless-retain", "held-graph"


@pytest.fixture
def play(project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")

    def run(launcher, script, is_tidy=True):
        project.write(RANK).write(DRIVER.format(launcher=LAUNCHERS[launcher][0]) + script, "driver.py", prelude="")
        done = project.python("driver.py", env={"TMPDIR": str(temporary)})
        assert done.status == 0 and "bug in gradwhy" not in done.err, done.err
        assert not is_tidy or not [*temporary.glob("*gradwhy*"), *project.folder.rglob("*gradwhy*")]
        return done

    return run


def outcome(project, name="out.json"):
    document = json.loads(project.read(name))
    return {finding["rule"]: finding["ranks"] for finding in document["findings"]}, document["summary"]["blind_spots"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_jobs_at_once_stay_apart(play, project, launcher):
    other = f"'other.json', **{LAUNCHERS[launcher][1]}"
    ranks = f"Rank(0, 'none'), Rank(1, 'holds', {other}), Rank(1, 'retains'), Rank(0, 'holds', {other})"
    done = play(launcher, f"for rank in [{ranks}]: rank.end()")
    assert (outcome(project), outcome(project, "other.json")) == (({RETAINS: [1]}, []), ({HOLDS: [0, 1]}, []))
    assert done.err.count("gradwhy: 1 warning") == done.err.count("warning[") == 2


@pytest.mark.parametrize("launcher", ["by hand", "by hand, on one machine", "Open MPI"])
@pytest.mark.parametrize(
    "earlier",
    [
        "Rank(1, 'holds').kill()",
        "first, second = Rank(0, 'none'), Rank(1, 'holds'); second.end(); first.kill()",
        "Rank(1, 'holds').end()",
    ],
    ids=["killed before all came", "killed after one had finished", "never complete"],
)
def test_an_earlier_job_leaves_no_mark(play, project, launcher, earlier):
    play(launcher, f"{earlier}\nfor rank in [Rank(0, 'retains'), Rank(1, 'none')]: rank.end()")
    assert outcome(project) == ({RETAINS: [0]}, [])


@pytest.mark.parametrize("ranks", ["Rank(1, 'none'), Rank(0, 'retains')", "Rank(0, 'retains'), Rank(1, 'none')"])
def test_a_rank_that_outlives_its_job_stays_out_of_the_next(play, project, ranks):
    script = "first, stuck = Rank(0, 'none'), Rank(1, 'holds'); first.kill()\n"
    play("by hand", script + f"for rank in [{ranks}]: rank.end()\nstuck.kill()", False)
    assert outcome(project) == ({RETAINS: [0]}, [])


@pytest.mark.parametrize("launcher", ["by hand, on one machine", "srun"])
def test_a_rank_that_starts_after_another_has_ended(play, project, launcher):
    play(launcher, "Rank(0, 'holds').end(); Rank(1, 'retains').end()")
    assert outcome(project) == ({HOLDS: [0], RETAINS: [1]}, [])


@pytest.mark.parametrize(
    ("script", "note"),
    [
        ("Rank(0, 'none').end()", "nothing was heard from these ranks: 1"),
        ("a, b = Rank(0, 'none'), Rank(1, 'none'); b.kill(); a.end()", "these ranks had not finished: 1"),
        ("a, b = Rank(0, 'none'), Rank(1, 'none'); a.end(); b.kill()", "these ranks had not finished: 1"),
    ],
    ids=["not watched", "killed first", "killed last"],
)
def test_the_report_is_written_without_a_rank_and_says_so(play, project, script, note):
    play("Open MPI", script, is_tidy=False)
    assert outcome(project) == ({}, [note])


def test_each_rank_gets_the_report_that_it_asked_for(play, project):
    play("by hand", "for rank in [Rank(0, 'none', '0.json'), Rank(1, 'holds', '1.json')]: rank.end()")
    assert outcome(project, "0.json") == outcome(project, "1.json") == ({HOLDS: [1]}, [])


def test_a_program_that_clears_the_folder_of_its_report(play, project):
    (project.folder / "out").mkdir()
    script = "a, b = Rank(0, 'holds', 'out/r.json'), Rank(1, 'none', 'out/r.json')\n"
    play("by hand", script + 'b.end(\'import shutil; shutil.rmtree("out"); os.mkdir("out")\'); a.end()')
    assert outcome(project, "out/r.json")[0] == {HOLDS: [0]}


def test_a_rank_that_goes_on_after_another_has_failed(play, project):
    done = play("by hand", "a, b = Rank(0, 'holds'), Rank(1, 'none'); a.end('sys.exit(3)'); b.end('train()')")
    assert outcome(project) == ({HOLDS: [0], RETAINS: [1]}, []) and done.err.count("gradwhy: 2 warnings") == 1


@pytest.mark.parametrize(
    ("words", "handed"),
    [
        (["--local-rank=1", "run"], ["--local-rank=1"]),
        (["--local_rank=1", "run", "--select=held-graph"], ["--local_rank=1"]),
        (["run", "--local_rank", "1", "--steps", "3"], ["--local_rank", "1"]),
    ],
)
def test_a_launchers_option_is_the_programs(project, words, handed):
    project.write("import sys\nprint(sys.argv)", prelude="")
    done = project.gradwhy(*words, "train.py", "--lr", "1")
    assert (done.status, done.out) == (0, f"{['train.py', *handed, '--lr', '1']}\n"), done.err


def test_a_trial_says_that_it_does_not_watch_workers(project):
    start = "torch.multiprocessing.start_processes(lambda rank: 1 / 0, start_method='fork')"
    done = project.write(start).gradwhy("map", "train.py")
    assert done.status == 1 and "ZeroDivisionError" in done.err and "which a trial does not watch" in done.err
