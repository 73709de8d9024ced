"""Autograd numbers its nodes by thread. Findings must not depend on which thread made a node."""

import itertools

import pytest
from support import devices, forking
from support.speed import sampled

PARALLEL = """
import threading
from concurrent.futures import ThreadPoolExecutor
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(8, 8), nn.Linear(8, 1)
    def forward(self, x, h):
        h = torch.tanh(self.body(x + h))
        return self.head(h), h

def fresh(calls):  # as nn.DataParallel does
    results = [None] * len(calls)
    threads = [threading.Thread(target=lambda at=at: results.__setitem__(at, calls[at]())) for at in range(len(calls))]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    return results
pool = ThreadPoolExecutor(2)
pooled = lambda calls: list(pool.map(lambda call: call(), calls))
inline = lambda calls: [call() for call in calls]

def parallel(module, *inputs):
    parts = zip(*(tensor.chunk(2) for tensor in inputs))
    return [torch.cat(pieces) for pieces in zip(*{threads}([lambda part=part: module(*part) for part in parts]))]

net, h = Net(), torch.zeros(16, 8)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for step in range(400):
    x = torch.randn(16, 8, requires_grad=True)
    y, h = parallel(net, x, {state})
    loss = y.pow(2).mean() + {penalty}
    optimizer.zero_grad()
    loss.backward({retain})
    {again}
    optimizer.step()
"""
CORRECT = {"state": "h.detach()", "penalty": "0", "retain": "", "again": ""}
SLOPE = "(slope := torch.autograd.grad(y.sum(), x, create_graph=True)[0]).pow(2).sum()"
CURVATURE = f"{SLOPE} + (bend := torch.autograd.grad(slope.sum(), x, create_graph=True)[0]).pow(2).sum()"
FAULTS = {
    "none": ({}, []),
    "none, with a penalty": ({"penalty": CURVATURE}, []),
    "carried": ({"state": "h"}, ["carried-state"]),
    "carried late": ({"state": "h if step == 333 else h.detach()"}, ["carried-state"]),
    "shared late": ({"again": "if step == 333: h.sum().backward()"}, ["shared-graph"]),
    "slope shared late": ({"penalty": SLOPE, "again": "if step == 333: slope.sum().backward()"}, ["shared-graph"]),
    "bend shared late": ({"penalty": CURVATURE, "again": "if step == 333: bend.sum().backward()"}, ["shared-graph"]),
    "retained": ({"retain": "retain_graph=True"}, ["needless-retain"]),
}


@pytest.mark.parametrize(("fault", "threads"), sampled(itertools.product(FAULTS, ["fresh", "pooled", "inline"]), 2))
def test_a_forward_pass_and_an_engine_in_other_threads(project, runs, fault, threads):
    parts, rules = FAULTS[fault]
    at_home = runs.watched_source(PARALLEL.format(threads="inline", **CORRECT | parts))
    project.write(PARALLEL.format(threads=threads, **CORRECT | parts))
    project.gradwhy = lambda *words, env: forking.forked(project.folder, devices.run_on, "thread", *words)
    done = project.report()
    assert [rule for rule, _ in done.places] == rules, done.err
    assert done.places == at_home.places
    assert [one["message"] for one in done.findings] == [one["message"] for one in at_home.findings]


def test_each_step_in_a_thread_of_its_own(project):
    done = project.write("""
        import threading
        net, kept, errors = nn.Linear(4, 4), {"h": torch.zeros(4)}, []
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        def step(keeps):
            h = net(kept["h"]).tanh()
            optimizer.zero_grad()
            h.sum().backward(retain_graph=True)  # to blame
            optimizer.step()
            kept["h"] = h.detach()
        for number in range(300):
            thread = threading.Thread(target=step, args=[number])
            thread.start(), thread.join()
    """).report()
    assert done.places == [("needless-retain", project.line())], done.err
