"""A replay runs none of the program's code, changes none of its state, and takes no memory above its peak."""

import sys

import pytest

# The NaN is born where autograd keeps nothing, so that only a replay finds it. The program skips that update.
PROGRAM = """
import warnings
calls, generator = [], torch.Generator().manual_seed(1)
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.ReLU(inplace=True), nn.Linear(8, 4))
net[0].register_forward_hook(lambda *_: calls.append("forward"))
net[0].weight.register_hook(lambda _: calls.append("backward"))
optimizer, seen = torch.optim.SGD(net.parameters(), 0.01), torch.zeros(())
{setup}
for step in range(1, 4):
    x = torch.randn(16, 4) + torch.rand(4, generator=generator)
    seen += 1
    with torch.autocast("cpu", enabled={casts}):
        y = net(x).float() * seen
    {middle}
    z = y + 3e38 * (step == 2) * (y > y.median())
    z, y = z + z, None  # to blame
    optimizer.zero_grad()
    z.sum().backward()
    optimizer.step()
print(calls, seen, net.state_dict(), [p.grad for p in net.parameters()])
print(torch.rand(2), torch.rand(2, generator=generator), torch.is_grad_enabled(), len(warnings.filters))
"""


def staged(project, setup="", middle="", casts=False):
    return project.write(PROGRAM.format(setup=setup, middle=middle, casts=casts))


@pytest.mark.parametrize("casts", [False, True], ids=["float32", "autocast"])
def test_weights_gradients_buffers_and_generators_stay_as_they_were(project, casts):
    done = staged(project, casts=casts, middle="print((y > y.median()).nonzero()[0].tolist())").report()
    assert done.places == [("nan-loss", project.line())], done.err
    assert done.findings[0]["evidence"]["origin"] == "operation"
    assert str(done.findings[0]["evidence"]["index"]) == done.out.splitlines()[1], "it drew other numbers"
    assert done.out == project.python("train.py").out


def test_a_warning_comes_no_second_time(project):
    done = staged(project, "warnings.simplefilter('always')", "y = y + y[:1, :1].detach().std().isnan()").report()
    assert done.places == [("nan-loss", project.line())] and done.err.count("degrees of freedom") == 3, done.err


OPERATOR = """
@torch.library.custom_op("own::counted", mutates_args=())
def counted(x: torch.Tensor) -> torch.Tensor:
    calls.append("operator")
    return x.clone()
"""
LIMITS = {
    "an operator of the program's": (OPERATOR, "y = y + counted(x)", "code that is not PyTorch's"),
    "data that is overwritten": (
        "noise = torch.ones(4)",
        "y = y + noise; noise.mul_(2)",
        "gone or overwritten",
    ),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_the_true_reason_is_given_where_there_is_no_replay(project, limit):
    setup, middle, words = LIMITS[limit]
    done = staged(project, setup, middle).report()
    (finding,) = done.findings
    assert finding["evidence"]["origin"] == "unseen" and words in done.err, done.err
    assert done.out == project.python("train.py").out


PEAK = """
import re
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
weight = nn.Parameter(torch.ones(1))
optimizer = torch.optim.SGD([weight], 0.01)
for step in range(1, 4):
    large = torch.ones(40_000_000)
    z = weight + large.mul(3e38 if step == 2 else 1).max()
    z = z + z  # to blame
    {after}
    optimizer.zero_grad()
    z.sum().backward()
    optimizer.step()
    large = more = None
print(peak())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("has_room", [True, False])
def test_a_replay_stays_under_the_programs_own_peak(project, has_room):
    after = "torch.ones(100_000_000)" if has_room else "more = torch.ones(40_000_000)"
    done = project.write(PEAK.format(after=after)).report()
    assert done.findings[0]["evidence"]["origin"] == ("operation" if has_room else "unseen"), done.err
    assert ("more memory than the program's own peak" in done.err) is not has_room
    assert float(done.out) < float(project.python("train.py").out) + 60  # MB; a copy of `large` has 160
