"""What an accelerator changes, imitated on the CPU: late answers, errors, reused addresses and CUDA graphs."""

import pytest
from support import internals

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


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("clear", ["flat.zero_()", "torch._foreach_zero_([flat])", "pass"])
def test_gradients_in_a_flat_buffer_are_judged_unseen_by_a_profiler(project, clear, passes):
    done = project.write(FLAT.format(clear=clear, passes=passes)).report()
    assert done.places == [("stale-gradient", project.line())] * (clear == "pass"), done.err
    assert done.out == "0\n"


# The guard of `set_sync_debug_mode`, and a device that fails in one step and at every read from then on.
DEVICE = """
import sys
from torch import cuda
mode, step = [0], 0
cuda.is_initialized, cuda.is_current_stream_capturing, cuda.default_generators = lambda: True, lambda: False, ()
cuda.get_sync_debug_mode, cuda.set_sync_debug_mode = lambda: mode[0], lambda value: mode.__setitem__(0, value)
ASSERT = getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: device-side assert triggered")
def note(frame, event, called):
    if event == "c_call" and called.__name__ in ("item", "tolist", "cpu") and "/gradwhy/" in frame.f_code.co_filename:
        if mode[0] and frame.f_code.co_name not in ("is_finite", "starts_off_zero"):  # these read only the CPU's
            raise RuntimeError("called a synchronizing CUDA operation")
        if step >= {fails}:
            raise {error}
net = nn.Linear(4, 3)
optimizer = torch.optim.Adam(net.parameters(), torch.tensor(0.01))
mode[0] = {mode}
for step in range(1, 200):
    sys.setprofile(note)
    optimizer.zero_grad()
    (net(torch.randn(8, 4)) * float(step != {bad})).pow(2).mean().sqrt().backward()  # to blame
    if step >= {fails} and {error} is ASSERT:
        raise ASSERT
    optimizer.step()
print(mode)
"""


def on_a_device(project, **parts):
    parts = {"fails": 999, "error": "ASSERT", "mode": 0, "bad": 0} | parts
    return project.write(internals.READ_AS_ON_AN_ACCELERATOR.format(wait=0) + DEVICE.format(**parts)).report()


def test_a_program_that_forbids_waits_is_checked_and_keeps_its_setting(project):
    done = on_a_device(project, mode=2, bad=150)
    assert (done.places, done.out) == ([("nan-gradient", project.line())], "[2]\n"), done.err
    assert "recording stopped" not in done.err


@pytest.mark.parametrize("step", [2, 137], ids=["in a window", "between windows"])
def test_the_error_of_a_device_is_the_programs(project, step):
    done = on_a_device(project, fails=step)
    assert (done.status, done.findings) == (1, []) and "device-side assert triggered" in done.err
    assert "bug in gradwhy" not in done.err and "no faults found" not in done.err and "/gradwhy/" not in done.err


def test_a_read_that_finds_no_memory_ends_only_the_recording(project):
    done = on_a_device(project, fails=137, error="torch.cuda.OutOfMemoryError('CUDA out of memory.')")
    assert (done.status, done.out) == (0, "[0]\n") and "no memory was left for a read" in done.err, done.err
    assert "bug in gradwhy" not in done.err and "no faults found" not in done.err


def test_a_long_wait_gives_way_to_a_late_read_and_a_short_one_does_not(project):
    loop = """
net = nn.Linear(4, 3)
optimizer = torch.optim.SGD(net.parameters(), 0.01)
for step in range(330):
    if step == 290:
        late.clear(), waits.clear()
    optimizer.zero_grad()
    net(torch.randn(8, 4)).pow(2).mean().backward()
    optimizer.step()
print(len(late), len(waits) // 2)
"""
    (slow, quick) = (
        project.write(internals.READ_AS_ON_AN_ACCELERATOR.format(wait=wait) + loop).report() for wait in (1, 0)
    )
    (late, waited), (none, timed) = (map(int, done.out.split()) for done in (slow, quick))
    assert late >= 38 and waited <= 1 and none == 0 and 1 <= timed <= 3, slow.out + quick.out
    assert "no faults found in 330 steps" in slow.err and slow.err == quick.err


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
cuda.get_sync_debug_mode = lambda: 0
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
