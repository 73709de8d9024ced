"""Threads that train at once must not upset the recorder, nor be upset by it."""

import pytest
from support import labelled

TRAINERS = """
import sys, threading
sys.setswitchinterval(1e-5)
shared = nn.Linear(4, 1)
def work(number):
    net = {net}
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    for step in range(150):
        loss = net(torch.randn(5, 4)).pow(2).mean()
        if {clears}:
            optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()  # to blame
threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
"""


@pytest.mark.parametrize("net", ["shared", "nn.Linear(4, 1)"], ids=["hogwild", "a model each"])
def test_threads_that_train_at_once_draw_no_finding(project, net):
    project.write(TRAINERS.format(net=net, clears=True))
    for _ in range(4):  # they take turns differently each time
        done = project.report()
        assert done.findings == [], done.err


def test_a_fault_in_one_of_several_threads(project):
    done = project.write(TRAINERS.format(net="nn.Linear(4, 1)", clears="number")).report()
    assert done.places == [("stale-gradient", project.line())], done.err


# Left to itself, Python seldom changes threads inside the recorder.
JOSTLED = """
import random, threading, time
from torch.utils.hooks import RemovableHandle
coin = random.Random(0).random
def jostle(frame, event, argument):
    if frame.f_globals.get("__name__", "").startswith("gradwhy."):
        if coin() < 0.05 or frame.f_code.co_name == "<genexpr>":
            time.sleep(1e-6)
        return jostle
threading.settrace(jostle)
{work}
threads = [threading.Thread(target=work) for _ in range(3)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(RemovableHandle.next_id < 1000)
"""
ADVERSARIAL = """
def work():
    net, loader = nn.Linear(4, 1), torch.utils.data.DataLoader(torch.randn(60, 4), 2)
    optimizer = torch.optim.SGD(net.parameters(), 1e-3)
    for epoch in range(2):
        for x in loader:
            x.requires_grad_()
            for attack in range(2):
                [slope] = torch.autograd.grad(net(x).sum(), x)
                with torch.no_grad():
                    x += 0.01 * slope.sign()
            optimizer.zero_grad()
            (net(x.detach()).pow(2) + 1e-12).sqrt().mean().backward()
            optimizer.step()
        net.eval(), net.train()
"""


def test_threads_that_interrupt_the_recorder_anywhere(project):
    done = project.write(JOSTLED.format(work=ADVERSARIAL)).report()
    assert (done.status, done.out, done.findings) == (0, "True\n", []), done.err


# `meanwhile()` runs a whole step of another training, in a thread that lives on.
TWO_TRAININGS = """
from concurrent.futures import ThreadPoolExecutor
other, pool = nn.Linear(4, 1), ThreadPoolExecutor(1)
others_optimizer = torch.optim.SGD(other.parameters(), 1e-3)
meanwhile = lambda *_: pool.submit(train, other, others_optimizer).result()
net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))
optimizer = torch.optim.SGD(net.parameters(), 1e-3)
"""
ONE_STEP = """
def train(net, optimizer):
    optimizer.zero_grad()
    net(torch.randn(5, 4)).pow(2).mean().backward()
    optimizer.step()
"""


def test_a_gradient_is_not_read_while_another_thread_frees_it(project):
    skips_a_batch = """
class Slow:
    __del__ = meanwhile
for step in range(6):
    loss = net(torch.randn(5, 4)).mean() * (float("inf") if step == 2 else 1)
    loss.backward()
    if loss.isfinite():
        optimizer.step()
    net[2].bias.grad.holds = Slow()
    optimizer.zero_grad()
print("done")
"""
    done = project.write(ONE_STEP + TWO_TRAININGS + skips_a_batch).report()
    assert (done.status, done.out, done.findings) == (0, "done\n", []), done.err


def test_a_finalizer_may_wait_for_a_thread_in_the_middle_of_a_note(project):
    done = project.write("""
        import gc, threading, traceback
        ended = []
        def joins_its_thread(*_):  # as that of a `DataLoader` does
            if not ended and any(frame.f_code.co_name == "attempt" for frame, _ in traceback.walk_stack(None)):
                ended.append(False)
                thread = threading.Thread(target=lambda: torch.zeros(1).zero_())
                thread.start(), thread.join(30)
                ended[0] = not thread.is_alive()
        net = nn.Linear(4, 1)
        gc.callbacks.append(joins_its_thread), gc.set_threshold(1)
        net(torch.randn(4)).backward()
        gc.callbacks.remove(joins_its_thread), gc.set_threshold(700)
        print(ended)
    """).report()
    assert done.out == "[True]\n", done.err


def test_a_nan_is_followed_while_another_thread_trains(project):
    spoils_the_weights = """
for step in range(6):
    optimizer.zero_grad()
    loss = (net(torch.randn(5, 4)) - 100 * (step == 2) + 9).log().mean()  # to blame
    loss.backward()
    meanwhile()
    optimizer.step()
"""
    done = project.write(ONE_STEP + TWO_TRAININGS + spoils_the_weights).report()
    assert done.places == [("nan-loss", project.line())], done.err


ROW_BY_ROW = """
features = net[0](torch.randn(5, 4))  # to blame
for step in range(30):
    rows = net[1:]({features}).mean(0).repeat(4)
    optimizer.zero_grad()
    for at, row in enumerate(rows, 1):
        row.backward(retain_graph={keeps_all} or at < len(rows))
        meanwhile()
    optimizer.step()
"""


def test_the_steps_of_another_thread_do_not_age_a_graph(project):
    loop = ROW_BY_ROW.format(features="net[0](torch.randn(5, 4))", keeps_all=False)
    done = project.write(ONE_STEP + TWO_TRAININGS + loop).report()
    assert done.findings == [], done.err


def test_a_graph_that_is_old_in_its_own_thread(project):
    done = project.write(ONE_STEP + TWO_TRAININGS + ROW_BY_ROW.format(features="features", keeps_all=True)).report()
    assert done.places == [("stale-precompute", project.line())], done.err


@pytest.mark.parametrize(
    "turns",
    ["A.clear B.clear A.back A.step B.back B.step", "A.clear A.back B.clear B.back A.step B.step"],
    ids=["both use one gradient", "one wipes the other's"],
)
def test_threads_that_share_their_gradients(project, turns):
    done = project.write(f"""
        from concurrent.futures import ThreadPoolExecutor
        net = nn.Linear(4, 1)
        def work():
            optimizer = torch.optim.SGD(net.parameters(), 1e-3)
            while True:
                yield optimizer.zero_grad()
                yield net(torch.randn(5, 4)).pow(2).mean().backward()
                yield optimizer.step()
        workers = {{name: (ThreadPoolExecutor(1), work()) for name in "AB"}}
        for turn in "{turns}".split() * 20:
            thread, steps = workers[turn[0]]
            thread.submit(next, steps).result()
    """).report()
    assert done.findings == [], done.err


def test_a_line_search_is_one_update_whatever_runs_meanwhile(project):
    tries_three_sizes = """
weight = nn.Parameter(torch.ones(4))
for step in range(10):
    weight.grad = None
    weight.pow(2).sum().backward()
    start, slope = weight.detach().clone(), weight.grad
    for size in (0.4, 0.2, 0.1):
        with torch.no_grad():
            weight.copy_(start - size * slope)
        meanwhile()
"""
    done = project.write(ONE_STEP + TWO_TRAININGS + tries_three_sizes).report()
    assert done.findings == [], done.err


def test_one_look_ahead_serves_the_networks_of_three_threads(project):
    project.write((labelled.CASES / "reweighting-grad-over-spare-head/fixed.py").read_text(), "work.py", prelude="")
    work = 'def work():\n    exec(compile(open("work.py").read(), "work.py", "exec"), {"__name__": "__main__"})\n'
    done = project.write(JOSTLED.format(work=work)).report()
    assert done.out.count("result") == 3 and done.findings == [], done.err


def test_a_crash_has_the_same_cause_beside_another_training(project, runs):
    goes_through_twice = """
for step in range(6):
    y = net(torch.randn(5, 4))
    for column in range(3):
        y[:, column].mean().backward()
        {between}
    optimizer.step()
"""
    program = ONE_STEP + TWO_TRAININGS + goes_through_twice
    alone = runs.watched_source(program.format(between="pass"))
    done = project.write(program.format(between="meanwhile()")).report()
    assert [rule for rule, _ in done.places] == ["shared-graph"], done.err
    assert done.places == alone.places


def test_the_map_runs_no_extra_pass_beside_another_training(project):
    has_two_terms = """
for step in range(6):
    meanwhile()
    optimizer.zero_grad()
    y = net(torch.randn(5, 4))
    fit, size = y.pow(2).mean(), y.abs().mean()
    (fit + size).backward()
    optimizer.step()
"""
    done = project.write(ONE_STEP + TWO_TRAININGS + has_two_terms).gradwhy("map", "train.py")
    assert "an extra pass would disturb another thread's training" in " ".join((done.out + done.err).split())
