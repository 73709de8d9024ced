"""What an accelerator changes, imitated on the CPU: late answers, reused addresses, captures and replays."""

import pytest
from support import internals
from support.speed import sampled

FLAT = """
import collections
net, x = nn.Sequential(*[nn.Linear(4, 4) for _ in range(10)]), torch.randn(3, 4)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-5)
flat = torch.zeros(sum(p.numel() for p in net.parameters()))
for p, part in zip(net.parameters(), flat.split([p.numel() for p in net.parameters()])):
    p.grad = part.view_as(p).data
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
    for step in range(60):
        if step % {passes} == 0:
            {clear}
        net(x).sum().backward()
        if step % {passes} == {passes} - 1:
            optimizer.step()  # to blame
print(collections.Counter(event.name for event in profile.events())["aten::item"])
"""
# It lists every read of a gradient's values that a device would have to be waited for.
LATE = (
    internals.READ_AS_ON_AN_ACCELERATOR.format(wait=1)
    + """
import sys
def note(frame, event, called):
    is_ours = frame.f_code.co_filename.endswith(("gradients.py", "zeros.py"))
    if event == "c_call" and is_ours and called.__qualname__ in ("Tensor.any", "Tensor.item"):
        waits.append(called)
sys.setprofile(note)
"""
)


@pytest.mark.parametrize(
    ("device", "passes"),
    sampled([("waits = []", 1), ("waits = []", 3), (LATE, 1), (LATE, 3)], 3),
    ids={"waits = []": "at once", LATE: "late"}.get,
)
@pytest.mark.parametrize("clear", ["flat.zero_()", "torch._foreach_zero_([flat])", "pass"])
def test_gradients_in_a_flat_buffer_are_judged_without_a_wait(project, clear, device, passes):
    done = project.write(device + FLAT.format(clear=clear, passes=passes) + "print(waits)").report()
    assert done.places == [("stale-gradient", project.line())] * (clear == "pass"), done.err
    assert done.out == "0\n[]\n"


def test_an_address_that_is_used_again_does_not_inherit_an_old_cut(project):
    project.write("""
        import gradwhy
        memory = bytearray(16)  # as a caching allocator would, this hands out one address twice
        class Placed(torch.autograd.Function):
            forward = staticmethod(lambda context, x: torch.frombuffer(memory, dtype=x.dtype).copy_(x))
        with gradwhy.watch():
            net = nn.Linear(4, 4)
            net(torch.ones(4)).sum().backward()
            kept = Placed.apply(net(torch.ones(4))).detach()
            print(repr(gradwhy.why(kept).cause))
            del kept
            print(repr(gradwhy.why(torch.frombuffer(memory, dtype=torch.float32)).cause))
    """)
    done = project.python("train.py")
    first, second = done.out.splitlines()
    assert "detach" in first and "detach" not in second, done.err


CUDA_GRAPH = """
import contextlib, sys
from torch import cuda
capturing, reads = [], []
cuda.is_initialized = cuda.is_current_stream_capturing = lambda: bool(capturing)
def note(frame, event, called):
    if event == "c_call" and called.__name__ in ("item", "tolist", "crc32", "tobytes", "count_nonzero"):
        reads.extend([frame.f_code.co_name] * ("/gradwhy/" in frame.f_code.co_filename))
    elif event == "call" and frame.f_code.co_name in ("query", "synchronize", "_sample"):
        reads.append(frame.f_code.co_name)
assert {{"capture_begin", "capture_end", "replay"}} <= vars(cuda.CUDAGraph).keys()
cuda.CUDAGraph = type("CUDAGraph", (), {{"replay": lambda self: None}})
cuda.CUDAGraph.capture_begin = lambda self: (capturing.append(self), sys.setprofile(note))
cuda.CUDAGraph.capture_end = lambda self: (sys.setprofile(None), capturing.clear())

import gradwhy
with gradwhy.watch() as watch:
    net, spare = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1)), nn.Linear(3, 1)
    optimizer, x = torch.optim.SGD([*net.parameters(), *spare.parameters()], 0.01), torch.randn(4, 3)
    def step():
        optimizer.zero_grad()
        (net(x).exp().log().mean() + spare(x).mean()).backward()
        optimizer.step()
    for _ in range({warm_up}):
        step()
    optimizer.zero_grad()
    graph = cuda.CUDAGraph()
    graph.capture_begin()
    {captured}
    graph.capture_end()
    for _ in range(40):
        graph.replay()
        {outside}
print(reads, [finding.rule for finding in watch.findings], watch.summary.recording_failed)
print(*watch.summary.blind_spots)
"""


@pytest.mark.parametrize(
    ("captured", "outside", "hidden"),
    [
        ("step()", "pass", "backward passes and updates"),
        ("net(x).sum().backward()", "optimizer.step()", "backward passes and updates"),
        ("torch.autograd.grad(net(x).sum(), net[0].weight)", "step()", "operations and the values"),
    ],
    ids=["whole step", "update outside", "graphed module"],
)
@pytest.mark.parametrize("warm_up", [3, 150], ids=["in a window", "between windows"])
def test_nothing_is_read_during_a_capture_and_a_replay_is_a_blind_spot(project, captured, outside, hidden, warm_up):
    late = internals.READ_AS_ON_AN_ACCELERATOR.format(wait=1)
    done = project.write(late + CUDA_GRAPH.format(captured=captured, outside=outside, warm_up=warm_up)).python(
        "train.py"
    )
    assert done.out.startswith("[] [] False\na CUDA graph was replayed") and hidden in done.out, done.err
