"""A traced step computes, warns and fails as under plain Python."""

import re

import pytest

# It prints the bits of a result, and on standard error whether the step was traced.
START = """
import hashlib, sys, threading, warnings
from torch.overrides import TorchFunctionMode
net = nn.Linear(8, 8)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
x = torch.randn(2, 5, 8)
def show(*tensors):
    print([hashlib.sha256(t.detach().contiguous().numpy().tobytes()).hexdigest()[:16] for t in tensors])
    print("modes:", torch._C._len_torch_function_stack(), file=sys.stderr)
def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    show(loss, net.weight)
learn(net(x).sum())
"""
PROGRAMS = {
    "the fast path of attention": """
layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
encoder, padding = nn.TransformerEncoder(layer, 2).eval(), torch.arange(5) >= torch.tensor([[3], [5]])
with torch.no_grad(), torch.profiler.profile() as profile, warnings.catch_warnings():
    warnings.simplefilter("ignore")
    show(layer(x), layer.self_attn(x, x, x)[0], encoder(x, src_key_padding_mask=padding))
fast = {event.name for event in profile.events() if "_native_multi" in event.name or "_layer_fwd" in event.name}
assert len(fast) == 2
""",
    "arguments that a mode would lose": """
weights = torch.rand(2, 5, 8)
options = {"weight": weights} if torch.__version__ >= "2.6" else {}
learn(sum(loss(net(x), x, **options) for loss in (nn.functional.l1_loss, nn.functional.huber_loss)))
""",
    "a default device": """
for _ in range(400):
    torch.set_default_device("cpu")
    learn(net(x).tanh().sum())
    with torch.device("meta"):
        assert torch.ones(1).is_meta
torch.set_default_device(None)
""",
    "a window that opens under a device": """
for step in range(400):
    if step == 300:
        with torch.device("meta"):
            spare = nn.Linear(2, 2)
    learn(net(x).tanh().sum() + torch.ones(()))
""",
    "a mode of the program's that outlasts a window": """
class Counting(TorchFunctionMode):
    calls = []
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls.append(getattr(function, "__name__", ""))
        return function(*args, **(kwargs or {}))
with Counting():
    for _ in range(200):
        learn(nn.functional.gelu(net(x)).split(1)[0].sum())
print(Counting.calls)
""",
    "a dispatch mode": """
from torch.utils._python_dispatch import TorchDispatchMode
class Listing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        print(function)
        return function(*args, **(kwargs or {}))
with Listing():
    loss = net(x).add_(1)[0].pow(2).sum()
learn(loss)
""",
    "a subclass": """
class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        print(getattr(function, "__name__", ""))
        return super().__torch_function__(function, types, args, kwargs)
for _ in range(200):
    learn(nn.functional.relu(net(x.as_subclass(Loud))).sum())
""",
    "threads": """
from concurrent.futures import ThreadPoolExecutor
pool, results = ThreadPoolExecutor(1), []
for step in range(200):
    thread = threading.Thread(target=lambda: results.append(net(x).tanh().sum()))
    thread.start(), thread.join()
    learn(results.pop() + pool.submit(lambda: net(x).sigmoid().sum()).result())
""",
    "a compiled function": """
graphs = []
def backend(graph, inputs):
    graphs.append([str(node.target) for node in graph.graph.nodes])
    return graph
attention = nn.MultiheadAttention(8, 2)
compiled = torch.compile(lambda y: nn.functional.relu(attention(y, y, y)[0]), backend=backend)
for _ in range(200):
    learn(compiled(net(x)).sum())
print(len(graphs), [len(graph) for graph in graphs])
""",
    "script, trace and transforms": """
layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    scripted, traced = torch.jit.script(layer), torch.jit.trace(net, x)
symbolic = torch.fx.symbolic_trace(nn.Sequential(net, nn.ReLU()))
slopes = torch.func.vmap(torch.func.grad(lambda row: net(row).tanh().sum()))(x)
learn((scripted(net(x)) + traced(x) + symbolic(x) + slopes).sum())
""",
    "warnings": """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    y = net(x)
    y.T, y.grad, torch.tensor(y), y.sum().std(), nn.functional.softmax(y), nn.functional.mse_loss(y, x[0])
    nn.MSELoss()(y, x[0])
print([(one.filename, one.lineno, str(one.message)[:40]) for one in caught])
assert len(caught) >= 6
learn(y.sum())
""",
    "errors": """
import traceback
y = net(x)
for action in (lambda: y @ x, lambda: nn.functional.cross_entropy(y, x[0]), lambda: y[7], lambda: 1 - y + None):
    try:
        action()
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        print([frame[:3] for frame in frames if sys.version_info >= (3, 11) or "gradwhy" not in frame[0]], error)
with torch.autograd.set_detect_anomaly(True):
    print(net(x).grad_fn.metadata["traceback_"][-4:])
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_cannot_tell(project, name):
    alone, watched = project.write(START + PROGRAMS[name]).python("train.py"), project.report()
    assert (alone.status, watched.status) == (0, 0), alone.err + watched.err
    assert watched.out.replace(f"{project.folder}/", "") == alone.out.replace(f"{project.folder}/", "")
    assert [re.findall(r"modes: (\d)", done.err)[0] for done in (alone, watched)] == ["0", "1"], "the step is traced"


def test_the_mode_and_its_patches_are_gone_between_windows(project):
    done = project.write(
        START
        + """
tests = nn.functional.has_torch_function_unary, torch.overrides.has_torch_function
for _ in range(200):
    learn(net(x).sum())
print(tests[0] is torch._C._has_torch_function_unary, torch._C._len_torch_function_stack())
print(nn.functional.has_torch_function_unary is torch._C._has_torch_function_unary)
"""
    ).report()
    assert done.out.splitlines()[-2:] == ["False 0", "True"]


def test_a_long_stretch_without_a_graph_is_not_traced(project):
    done = project.write(START + "for _ in range(20_000):\n    nn.functional.relu(x)\nshow()\nshow(net(x))").report()
    assert [line for line in done.err.splitlines() if line.startswith("modes")][-2:] == ["modes: 0", "modes: 1"]
