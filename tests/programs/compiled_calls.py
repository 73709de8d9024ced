"""Call everything that gradwhy patches inside compiled functions, and print what the compiler made of each.

With `list` it writes the statements to calls.json. With `watch` it runs them in a `watch()` block. It prints JSON.
"""

import contextlib
import json
import os
import sys
import warnings
from pathlib import Path

import torch
from torch import nn

OWNERS = {
    "Tensor": torch.Tensor,
    "Parameter": nn.Parameter,
    "Module": nn.Module,
    "Optimizer": torch.optim.Optimizer,
    "LRScheduler": torch.optim.lr_scheduler.LRScheduler,
    "DataLoader": torch.utils.data.DataLoader,
    "batches": torch.utils.data.dataloader._BaseDataLoaderIter,
    "DDP": nn.parallel.DistributedDataParallel,
    "hooks": torch.autograd.graph.saved_tensors_hooks,
    "TracingContext": torch._guards.TracingContext,
    "CUDAGraph": torch.cuda.CUDAGraph,
    "torch": torch,
    "autograd": torch.autograd,
    "utils": torch.utils,
    "traceback": torch.fx.traceback,
}
# Statements about the computed tensor `y`. The other methods of a tensor get the first ARGUMENTS that they accept.
CALLS = {
    "Tensor.data": "y = y + y.data; y.data.mul_(2); spare.weight.data = spare.weight.data + 1",
    "Tensor.grad": "y = y + net.weight.grad.sum(); spare.weight.grad = None",
    "Tensor.register_hook": "y.register_hook(lambda gradient: gradient * 2)",
    "Tensor.__setitem__": "y[0] = 1",
    "Parameter.__new__": "y = y + nn.Parameter(torch.ones(2))",
    "Parameter.requires_grad": "y = y * net.weight.requires_grad; spare.bias.requires_grad = False",
    "Parameter.requires_grad_": "spare.weight.requires_grad_(False)",
    "Module.eval": "spare.eval(); y = spare(y)",
    "Module.state_dict": "y = y + spare.state_dict()['bias']",
    "Module.load_state_dict": "spare.load_state_dict(net.state_dict())",
    "Module.__setstate__": "y = __import__('copy').copy(spare)(y)",
    **dict.fromkeys(("torch.save", "torch.load"), "torch.save(other, 'kept.pt'); y = y + torch.load('kept.pt')"),
    **dict.fromkeys(("DDP.no_sync", "DDP._ddp_init_helper"), "with parallel.no_sync(): y = parallel(y)"),
    "Optimizer.zero_grad": "idle.zero_grad()",
    "Optimizer.add_param_group": "torch.optim.SGD(spare.parameters(), 0.1)",
    "Optimizer.load_state_dict": "idle.load_state_dict(idle.state_dict())",
    "Optimizer.step": "optimizer.step()",
    "LRScheduler._initial_step": "torch.optim.lr_scheduler.StepLR(idle, 5)",
    "DataLoader.__iter__": "y = y + sum(batch for batch in loader)",
    "batches.__next__": "y = y + next(iter(loader))",
    "DDP._sync_buffers": "y = parallel(y)",
    **dict.fromkeys(("hooks.__enter__", "hooks.__exit__"), "with torch.autograd.graph.save_on_cpu(): y = y.sin()"),
    "autograd.has_torch_function": "y = y + torch.overrides.has_torch_function((y,))",
    "torch.compile": "y = torch.compile(torch.cos, backend=backend)(y)",
    "torch.set_anomaly_enabled": "torch.set_anomaly_enabled(False)",
    "torch.is_anomaly_enabled": "y = y + torch.is_anomaly_enabled()",
    "torch.is_anomaly_check_nan_enabled": "y = y + torch.is_anomaly_check_nan_enabled()",
    "autograd._engine_run_backward": "y = y + torch.autograd.grad(y.sum(), net.bias, retain_graph=True)[0]",
    "utils.swap_tensors": "torch.utils.swap_tensors(first, second)",
    "traceback.format_stack": "torch.fx.traceback.format_stack()",
    "whole step": "net(x).sum().backward(); optimizer.step(); optimizer.zero_grad(set_to_none=False)",
    "TracingContext.__init__": "pass",
    **{
        f"CUDAGraph.{name}": f"y = y + callable(torch.cuda.CUDAGraph.{name})"
        for name in ("capture_begin", "capture_end", "replay")
    },
    "through the class": "y = torch.Tensor.add_(y * 2, 1) + torch.Tensor.detach(y); nn.Module.eval(spare)",
    "on a subclass": "y = y.as_subclass(Tagged).mul(2).add_(1).detach() + tagged.detach().clone().add_(1)",
    "warning of a read": "(y * 2).grad",
    "warning after a break": "torch._dynamo.graph_break(); y.grad",
    "warning of a number": "y = y + float(y.sum())",
    "warning of a write": "y.add_(2, other)",
    "warning of a pass": "y.sum().backward(create_graph=True); net.weight.grad = other.clone(); net.bias.grad = None",
    "warning of an optimizer": "torch.optim.SGD([first, first], 0.1)",
    "warning of a scheduler": "torch.optim.lr_scheduler.StepLR(idle, 5).step()",
}
ARGUMENTS = (
    *(
        "",
        "other",
        "other, other",
        "2",
        "0, 1",
        "0",
        "0.5",
        "index",
        "other, other[0]",
        "flags, 1.0",
        "flags, other",
        "0, index, other",
        "0, index[0], other",
    ),
    *("0, index[0], 1.0", "(index,), other[0]", "index, other", "0, index[0], other, 'prod'", "2, 0, 1.0"),
    *("0, index, other, 'sum'", "other[0], other[0]", "other[None], other[None]", "(2, 2), (2, 1)"),
    *("abs", "other, max", "other, other, max", "(2, 2), 2, 0"),
)
RECEIVERS = ("y", "y.detach()", "y.sum()", "y[0]", "y[None]", "y.double()", "index.clone()", "y.detach().to_sparse()")


class Tagged(torch.Tensor):
    pass


def attributes():
    return {
        f"{name}.{key}": value
        for name, owner in OWNERS.items()
        for key, value in vars(owner).items()
        if callable(value) or hasattr(value, "__get__")
    }


def function_of(statement):
    source = f"def call(x):\n    y = net(x).sigmoid()\n    {statement}\n    return y.sum().detach() * 2"
    exec(compile(source, "<the user's file>", "exec"), globals())
    return globals().pop("call")


def statement_for(name):
    method = name.removeprefix("Tensor.")
    for statement in (f"{one}.{method}({given})" for one in RECEIVERS for given in ARGUMENTS):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function_of(statement)(other)
            return statement
    return f"y.{method}()"  # it raises, and must do so alike


def backend(graph, inputs):
    graphs.append([f"{node.op} {getattr(node.target, '__name__', node.target)}" for node in graph.graph.nodes])
    return graph


def observe(function):
    counters = torch._dynamo.utils.counters
    graphs.clear(), counters["graph_break"].clear(), torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(function(other).item())
        except Exception as error:
            result = type(error).__name__
    told = [f"{one.filename}:{one.lineno}: {str(one.message)[:80]}" for one in caught]
    return {"result": result, "graphs": graphs[:], "breaks": sum(counters["graph_break"].values()), "warnings": told}


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        net(other).pow(2).mean().backward()
        optimizer.step()


def list_calls():
    import gradwhy

    before = attributes()
    with gradwhy.watch(quiet=True):
        patched = [name for name, value in attributes().items() if value is not before.get(name)]
    unknown = [name for name in patched if name not in CALLS and not name.startswith("Tensor.")]
    assert "Tensor.add_" in patched and not unknown, f"no call for {unknown}"
    others = [name for name in patched if name not in CALLS]
    # One patch serves all the methods that write, so a sample of those will do.
    alike = [name for name in others if name[-1] == "_" != name[-2] and not os.environ.get("ALL_CASES")]
    chosen = [name for name in others if name not in alike or name in alike[::8]]
    Path("calls.json").write_text(json.dumps({name: statement_for(name) for name in chosen}))


def run_calls():
    """Eagerly, compiled in a window, and again when that has closed."""
    calls, seen = CALLS | json.loads(Path("calls.json").read_text()), {}
    train(2)
    eager = {name: function_of(statement) for name, statement in calls.items()}
    seen |= {f"{name}, eager": observe(function) for name, function in eager.items()}
    compiled = {name: torch.compile(function_of(statement), backend=backend) for name, statement in calls.items()}
    for moment, steps in (("first", 300), ("later", 0)):
        seen |= {f"{name}, {moment}": observe(function) for name, function in compiled.items()}
        train(steps)
    print(json.dumps(seen))


torch.manual_seed(0)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
net, spare, parallel = nn.Linear(2, 2), nn.Linear(2, 2), nn.parallel.DistributedDataParallel(nn.BatchNorm1d(2))
optimizer, idle = torch.optim.SGD(net.parameters(), 0.01), torch.optim.SGD(spare.parameters(), 0.01)
other, index, flags = torch.rand(2, 2), torch.tensor([[0, 1], [1, 0]]), torch.eye(2).bool()
first, second, loader = torch.ones(1), torch.zeros(1), torch.utils.data.DataLoader([1.0, 2.0])
graphs, tagged = [], other.as_subclass(Tagged)

if "list" in sys.argv:
    list_calls()
elif "watch" in sys.argv:
    import gradwhy

    with gradwhy.watch():
        run_calls()
else:
    run_calls()
