"""Short programs for `check`. Each faulty one marks its line with the rule, as the labelled programs do."""

SETUP = """
import argparse, collections, copy, dataclasses, functools, itertools, json
import torch.nn.functional as F
cell, head = nn.GRUCell(2, 4), nn.Linear(4, 1)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.1)
x, h = torch.randn(3, 2), torch.zeros(3, 4)
def learn(loss, optimizer=optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
_STEPS = "for step in range(30):\n    "
_CARRIES = _STEPS + "h = cell(x, h)  # cause: carried-state\n    learn(head(h).sum())\n"


def _written_after(operation, target="y"):
    return (
        f"{_STEPS}y = cell(x).clone()\n    z = {operation}\n    {target}.mul_(2)  # cause: inplace-write\n"
        "    learn(head(z).sum())"
    )


def _module(making, forward):
    return (
        f"class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        {making}\n"
        f"    def forward(self, y):\n        {forward}\n"
        "net = Net()\noptimizer = torch.optim.SGD([*net.parameters(), *cell.parameters()], lr=0.1)\n"
        f"{_STEPS}learn(net(cell(x)).square().mean(), optimizer)"
    )


def _under_eval(ending):
    return (
        "parser = argparse.ArgumentParser()\nparser.add_argument('--eval', action='store_true')\n"
        f"if parser.parse_args().eval:\n    torch.set_grad_enabled(False)\n    {ending}\n"
        f"{_STEPS}learn(head(cell(x)).sum())"
    )


def _with_a_centre(after_each_step):
    making = "self.out = nn.Linear(4, 1)\n        self.register_buffer('centre', torch.zeros(4))"
    forward = "self.centre = 0.9 * self.centre + 0.1 * y.mean(0)\n        return self.out(y - self.centre)"
    return f"{_module(making, forward)}\n    {after_each_step}"


def _joining(change, test):
    return f"share = 1.0\n{_STEPS}{change}\n    y = cell(x)\n    if {test}:\n        y = head(y)\n    learn(y.sum())"


def _cleared_by(statement):
    return (
        f"{_STEPS}head(cell(x)).sum().backward()\n    optimizer.step()\n"
        f"    for p in [*cell.parameters(), *head.parameters()]:\n        {statement}"
    )


def _full_batch(batches):
    return (
        f"{_STEPS}optimizer.zero_grad()\n    for rows in {batches}:\n        head(cell(rows)).sum().backward()\n"
        "        optimizer.step()"
    )


# Torch runs these, and `run` must name the same rule on the same line.
FAULTS = {
    "a second phase of each epoch that clears last": (
        "for epoch in range(9):\n    for step in range(3):\n        learn(head(cell(x)).sum())\n"
        "    for step in range(3):\n        head(cell(x)).sum().backward()\n"
        "        optimizer.step()  # cause: stale-gradient\n        optimizer.zero_grad()"
    ),
    "counted parameters": "print(sum(p.numel() for p in cell.parameters() if p.requires_grad))\n" + _CARRIES,
    "initialised parameters": "for p in cell.parameters():\n    nn.init.normal_(p)\n" + _CARRIES,
    "loaded weights": "cell.load_state_dict(copy.deepcopy(cell).state_dict())\n" + _CARRIES,
    "a default of argparse": (
        "parser = argparse.ArgumentParser()\nparser.add_argument('--kind', default='gru')\n"
        "cell = {'gru': cell, 'rnn': nn.RNNCell(2, 4)}[parser.parse_args().kind]\n" + _CARRIES
    ),
    "a default of a dataclass": (
        "@dataclasses.dataclass\nclass Settings:\n    cuts: bool = False\nsettings = Settings()\n"
        + _CARRIES
        + "    if settings.cuts:\n        h = h.detach()"
    ),
    "a distribution": (
        f"{_STEPS}policy = torch.distributions.Normal(head(cell(x)), 1.0)\n    action = policy.sample()\n"
        "    policy.log_prob(action).sum().backward()  # cause: shared-graph\n    learn(policy.rsample().sum())"
    ),
    "a generator": (
        "def states(h):\n    while True:\n        h = cell(x, h)  # cause: carried-state\n        yield h\n"
        "for state in states(h):\n    learn(head(state).sum())"
    ),
    "layers from a generator": _module(
        "self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))",
        "for layer in self.layers:\n            y = layer(y).sigmoid()\n"
        "            y += 1  # cause: inplace-write\n        return y",
    ),
    "a buffer": _module(
        "self.out = nn.Linear(4, 1)\n        self.register_buffer('centre', torch.zeros(4))",
        "self.centre = 0.9 * self.centre + 0.1 * y.mean(0)  # cause: carried-state\n"
        "        return self.out(y - self.centre)",
    ),
    "a layer made in forward": _module("pass", "return nn.Linear(4, 1)(y)  # cause: untrained-parameter"),
    "dropout in place": _module(
        "self.out = nn.Linear(4, 1)",
        "return self.out(F.dropout(y.relu(), 0.5, inplace=True))  # cause: inplace-write",
    ),
    "a result written with out=": (
        f"{_STEPS}torch.mul(cell(x), 2, out=h)  # cause: inplace-write\n    learn(head(h).sum())"
    ),
    "a write after a square": _written_after("y * y"),
    "a write after a norm layer": _written_after("nn.LayerNorm(4, elementwise_affine=False)(y)"),
    "a write to a chunk": _written_after("y + 1", "y.chunk(2, 1)[0]"),
    "a write after a recurrent layer": (
        f"{_STEPS}y = x.clone()\n    z = cell(y)\n    y.mul_(2)  # cause: inplace-write\n    learn(head(z).sum())"
    ),
    "a match": (
        "kind = 'gru'\nmatch kind:\n    case 'rnn' | None:\n        cell = nn.RNNCell(2, 4)\n"
        "    case _:\n        pass\n" + _CARRIES
    ),
    "a cut after each time step": (
        "rnn, rows = nn.GRU(2, 4), torch.randn(9, 3, 2)\noptimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)\n"
        f"{_STEPS}h = None\n    for t in range(9):\n        out, h = rnn(rows[t : t + 1], h)\n"
        "        h = h.detach()  # cause: cut-recurrence\n    learn(out.sum(), optimizer)"
    ),
    "weights that are frozen by name": (
        "for name, p in head.named_parameters():\n    p.requires_grad = name != 'weight'\n"
        f"y = head(h).tanh()  # cause: stale-precompute\n{_STEPS}learn((y * cell(x)).sum())"
    ),
    "a late round": (
        "for step in range(300):\n    h = cell(x, h)  # cause: carried-state\n    learn(head(h).sum())\n"
        "    if step < 200:\n        h = h.detach()"
    ),
    "a gradient of a computed tensor": (
        "scale = torch.ones(4, requires_grad=True) * 2  # cause: non-leaf\ntorch.optim.SGD([scale], lr=0.1)\n"
        "learn(head(cell(x) * scale).sum())"
    ),
    "an unreduced loss": f"{_STEPS}learn(F.mse_loss(h + cell(x), h, reduction='none'))  # cause: non-scalar-loss",
    "a graph handed to NumPy": (
        f"{_STEPS}y = head(cell(x))\n    learn(y.sum())\n    print(y.numpy())  # cause: attached-export"
    ),
}

# Torch runs these to their end, and neither `check` nor `run` may find anything.
LOOK_ALIKES = {
    "one clearing that is skipped": (
        f"{_STEPS}head(cell(x)).sum().backward()\n    optimizer.step()\n"
        "    if step != 3:\n        optimizer.zero_grad()"
    ),
    "a second loop that clears last": (
        f"{_STEPS}learn(head(cell(x)).sum())\n"
        f"{_STEPS}head(cell(x)).sum().backward()\n    optimizer.step()\n    optimizer.zero_grad()"
    ),
    "a critic that only a penalty trains": (
        "optimizer, critic = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (cell, head))\n"
        f"{_STEPS}learn(head(cell(x)).sum(), optimizer)\n    point = h.clone().requires_grad_()\n"
        "    slope = torch.autograd.grad(head(point).tanh().sum(), point, create_graph=True)[0]\n"
        "    learn(slope.square().sum(), critic)"
    ),
    "a window of a counter": (
        "total = 0\nfor step in range(40):\n    h = cell(x, h)\n    total = total + head(h).sum()\n"
        "    if (step + 1) % 5 == 0:\n        learn(total)\n        h, total = h.detach(), 0"
    ),
    "a cut by a generator's consumer": (
        "def states():\n    global h\n    for _ in range(30):\n        h = cell(x, h)\n        yield h\n"
        "for state in states():\n    learn(head(state).sum())\n    h = h.detach()"
    ),
    "a sample without a graph": (
        f"{_STEPS}policy = torch.distributions.Normal(head(cell(x)), 1.0)\n    action = policy.sample()\n"
        "    action.mul_(1)\n    learn(policy.log_prob(action).sum())"
    ),
    "a buffer written without a graph": _module(
        "self.out = nn.Linear(4, 1)\n        self.register_buffer('centre', torch.zeros(4))",
        "with torch.no_grad():\n            self.centre.lerp_(y[0], 0.1)\n        return self.out(y - self.centre)",
    ),
    "dropout in place where nothing is saved": _module(
        "self.out = nn.Linear(4, 1)", "return self.out(F.dropout(y + 1, 0.5, inplace=True))"
    ),
    "a write after a sum": _written_after("y + y").replace("  # cause: inplace-write", ""),
    "a write after a product with a number": _written_after("y * 3").replace("  # cause: inplace-write", ""),
    "an error that is caught by another name": (
        "y = head(cell(x))\ntry:\n    torch.optim.SGD([y], lr=0.1)\nexcept ValueError:\n    pass\nlearn(y.sum())"
    ),
    "an error that a break in finally drops": (
        "loss = head(cell(x)).sum()\nlearn(loss)\nfor _ in range(3):\n    try:\n        loss.backward()\n"
        "    finally:\n        break"
    ),
    "two options that exclude each other": (
        "parser = argparse.ArgumentParser()\nparser.add_argument('--mode', choices=['a', 'b'], default='a')\n"
        f"mode = parser.parse_args().mode\n{_STEPS}y = head(cell(x)).sum()\n    if mode == 'a':\n        learn(y)\n"
        "    if mode == 'b':\n        learn(y)"
    ),
    "a setting that the parser refuses": _under_eval("parser.error('no')"),
    "a setting that ends the process": _under_eval("import os\n    os._exit(0)"),
    "buffers that are detached in a loop": _with_a_centre("for one in net.buffers():\n        one.detach_()"),
    "buffers that are replaced in their dict": _with_a_centre("net._buffers['centre'] = net.centre.detach()"),
    "a class that says how it is copied": (
        "class Keeps(nn.Module):\n    def __getstate__(self):\n        return {**vars(self), 'last': None}\n"
        f"net = Keeps()\n{_STEPS}net.last = head(cell(x))\n    learn(net.last.sum())\n    copy.deepcopy(net)"
    ),
    "a method that a base class wraps": (
        "class Base:\n    def __init_subclass__(cls):\n        cls.predict = torch.no_grad()(cls.predict)\n"
        "class Own(Base):\n    def predict(self):\n        return head(h).numpy()\n"
        f"Own().predict()\n{_STEPS}learn(head(cell(x)).sum())"
    ),
    "a loader of one batch": _full_batch("torch.utils.data.DataLoader(x, batch_size=len(x))"),
    "a split into one piece": _full_batch("x.split(3)"),
    "a dataset that resets the state": (
        "kept = {'h': h}\nclass Data(torch.utils.data.IterableDataset):\n    def __iter__(self):\n"
        "        for _ in range(30):\n            kept['h'] = h\n            yield x\n"
        "for rows in torch.utils.data.DataLoader(Data(), batch_size=None):\n"
        "    kept['h'] = cell(rows, kept['h'])\n    learn(head(kept['h']).sum())"
    ),
    "a break in the middle of the last round": (
        f"{_STEPS}loss = head(cell(x)).sum()\n    if step == 20:\n        break\n    learn(loss)\nlearn(loss)"
    ),
    "a break on a quotient of the counter": (
        f"{_STEPS}loss = head(cell(x)).sum()\n    if step // 2 == 5:\n        break\n    learn(loss)\nlearn(loss)"
    ),
    "a detach_ after the loss was computed": (
        "y = cell(x).float()\nloss = y.sum()\ny.detach_()\ntorch.autograd.grad(loss, cell.weight_ih)\n"
        "z = (head.weight + 1).float()\nloss = z.sum()\nz.detach_()\ntorch.autograd.grad(loss, head.weight)"
    ),
    "cuts between windows": (
        "rnn = nn.GRU(2, 4)\noptimizer = torch.optim.SGD(rnn.parameters(), lr=0.1)\n"
        f"{_STEPS}h, loss = None, 0\n    for window in torch.randn(40, 3, 2).split(10):\n"
        "        out, h = rnn(window, h)\n        h, loss = h.detach(), loss + out.sum()\n    learn(loss, optimizer)"
    ),
    "a dataclass that is no configuration": (
        "@dataclasses.dataclass\nclass Batch:\n    rows: object\n    is_eval: bool = False\n"
        f"{_STEPS}with torch.set_grad_enabled(not Batch(x).is_eval):\n        loss = head(cell(x)).sum()\n"
        "    learn(loss)"
    ),
    "a layer that joins as a number is annealed": _joining("share *= 0.9", "share < 0.5"),
    "a layer that joins as a number runs out": _joining("share = max(0, share - 0.25)", "share == 0"),
    "a layer that joins by a table": _joining("share = {10: 0}.get(step, share)", "share == 0"),
    "a layer that joins in a later stage": _joining("pass", "share == 0").replace("1.0", "1")
    + "\n    if step == 10:\n        share = 0",
    "a reset in an override of train": (
        "class Net(nn.Module):\n    def train(self, mode=True):\n        self.h = h\n"
        "        return super().train(mode)\n"
        f"net = Net().train()\n{_STEPS}net.h = cell(x, net.h)\n    learn(head(net.h).sum())\n    net.eval()"
    ),
    "weights that are put into a group": (
        "optimizer = torch.optim.SGD(head.parameters(), lr=0.1)\n"
        f"optimizer.param_groups[0]['params'] += list(cell.parameters())\n{_STEPS}learn(head(cell(x)).sum(), optimizer)"
    ),
    "whole numbers that are exported": (
        f"{_STEPS}y = head(cell(x))\n    learn(y.sum())\n    y.round().type_as(torch.arange(2)).tolist()\n"
        "    y.type('torch.LongTensor').numpy()"
    ),
    "losses from a generator expression": "for loss in (head(cell(x)).sum() for _ in range(3)):\n    learn(loss)",
    "losses from a map": "for loss in map(lambda rows: head(cell(rows)).sum(), [x, x]):\n    learn(loss)",
    "gradients that are deleted": _cleared_by("del p.grad"),
    "gradients whose data is replaced": _cleared_by("p.grad.data = torch.zeros_like(p)"),
    "gradients that are initialised": _cleared_by("nn.init.zeros_(p.grad)"),
    "a kept loss that is replaced": (
        f"log = []\n{_STEPS}log.append(head(cell(x)).sum())\n    learn(log[-1])\n    log[-1] = log[-1].item()"
    ),
    "no_grad entered by hand": (
        "mode = torch.no_grad()\nmode.__enter__()\nhead(h).numpy()\nmode.__exit__(None, None, None)\n"
        f"{_STEPS}learn(head(cell(x)).sum())"
    ),
    "a subclass of no_grad": (
        "class Quiet(torch.no_grad):\n    def __enter__(self):\n        super().__enter__()\n"
        f"with Quiet():\n    head(h).numpy()\n{_STEPS}learn(head(cell(x)).sum())"
    ),
    "a reset of what fits a protocol": (
        "import typing\n@typing.runtime_checkable\nclass Resets(typing.Protocol):\n    def reset(self): ...\n"
        "class Memory:\n    def reset(self):\n        self.h = h\nmemory = Memory()\nmemory.h = h\n"
        f"{_STEPS}memory.h = cell(x, memory.h)\n    learn(head(memory.h).sum())\n"
        "    if isinstance(memory, Resets):\n        memory.reset()"
    ),
    "a value from one estimate and a gradient from another": (
        f"{_STEPS}y = head(cell(x))\n    smooth, exact = y.square().mean(), y.abs().mean()\n"
        "    with torch.no_grad():\n        shift = exact - smooth\n    learn(smooth + shift)"
    ),
    "a surrogate beside a plain number": (
        f"{_STEPS}y = head(cell(x))\n    surrogate = y.square().mean()\n"
        "    learn(y.abs().mean().item() + (surrogate - surrogate.detach()))"
    ),
    "a setting that an assertion rules out": (
        "parser = argparse.ArgumentParser()\nparser.add_argument('--keep', action='store_true')\n"
        f"args = parser.parse_args()\nassert not args.keep\n{_STEPS}h = cell(x, h)\n    learn(head(h).sum())\n"
        "    if not args.keep:\n        h = h.detach()"
    ),
}

_LIGHTNING = """
import lightning
class Model(lightning.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.cell, self.state = nn.GRUCell(2, width), None
    def training_step(self, batch, index):
        self.state = self.cell(batch, self.state)  # cause: carried-state
        return self.state.sum()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
"""
_TRAINER = """
import transformers
class Averaging(transformers.Trainer):
    total = 0
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        self.total = self.total + model(**inputs).loss  # cause: accumulated-loss
        return self.total
"""


def _foreign(importing, making, features):
    return (
        f"{importing}\nnet = {making}\nfeatures = {features}  # cause: stale-precompute\n"
        f"optimizer = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1)\n"
        f"{_STEPS}learn(head(features).sum(), optimizer)"
    )


# These need packages or weights that the tests lack, so they are only checked.
UNRUN_FAULTS = {
    "torchvision": _foreign("import torchvision", "torchvision.models.resnet18()", "net(x)"),
    "timm": _foreign("import timm", "timm.create_model('resnet18')", "net(x)"),
    "Transformers": _foreign(
        "from transformers import AutoModel", "AutoModel.from_pretrained('a')", "net(x).last_hidden_state"
    ),
    "a Lightning module without a fit": _LIGHTNING,
    "a Lightning module in a fit": _LIGHTNING + "lightning.Trainer(max_epochs=2).fit(Model(4), load())",
    "a Trainer without a train": _TRAINER,
    "a function that nothing calls": (
        "def fit(batches):\n    net, h = nn.GRUCell(2, 4), None\n    for batch in batches:\n"
        "        h = net(batch, h)  # cause: carried-state\n        h.sum().backward()"
    ),
}
_FREEZING = "\nfor p in net.parameters():\n    p.requires_grad = False\nfeatures ="
_CUTTING = (
    "class Cuts(lightning.Callback):\n    def on_train_batch_end(self, trainer, model, *_):\n"
    "        model.state = model.state.detach()\n"
)
_WITH_A_SECOND_LAYER = (
    _LIGHTNING.replace("batch, self.state)  # cause: carried-state", "self.first(batch))")
    .replace("self.parameters())", "self.cell.parameters())  # cause: untrained-parameter")
    .replace("super().__init__()", "super().__init__()\n        self.first = nn.Linear(2, 2)")
)


def _fit(callbacks=""):
    return f"lightning.Trainer(max_epochs=3, callbacks=[{callbacks}]).fit(Model(4), load())"


UNRUN_FAULTS["a layer that Lightning's optimizer lacks"] = _WITH_A_SECOND_LAYER + _fit()
UNRUN_LOOK_ALIKES = {
    "a target that is copied anew": (
        "net = nn.ModuleDict({'own': head, 'target': copy.deepcopy(head)})\n"
        f"optimizer = torch.optim.SGD(net.parameters(), lr=0.1)\n{_STEPS}"
        "learn(F.mse_loss(head(h), net.target(h).detach()), optimizer)\n    net.target = copy.deepcopy(head)"
    ),
    "a callback that cuts": _LIGHTNING + _CUTTING + _fit("Cuts()"),
    "a callback of the module's own": (
        _LIGHTNING + "    def configure_callbacks(self):\n        return Cuts()\n" + _CUTTING + _fit()
    ),
    "a callback that cannot be read": _LIGHTNING + "import elsewhere\n" + _fit("elsewhere.Resets()"),
    "a reset as the batch is moved": (
        _LIGHTNING + "    def on_after_batch_transfer(self, batch, _):\n        self.state = None\n        return batch"
    ),
    "Lightning's fine-tuning": _WITH_A_SECOND_LAYER + _fit("lightning.pytorch.callbacks.BackboneFinetuning(1)"),
    "a group that is added through the trainer": (
        _WITH_A_SECOND_LAYER + "    def on_train_start(self):\n"
        "        self.trainer.optimizers[0].add_param_group({'params': self.first.parameters()})\n" + _fit()
    ),
    "a Trainer that starts afresh with each batch": (
        _TRAINER + "    def _prepare_inputs(self, inputs):\n        self.total = 0\n        return inputs"
    ),
    "a method that is left to a subclass": (
        "class Base:\n    def after_step(self):\n        pass\n    def fit(self, batches):\n"
        "        net, self.h = nn.GRUCell(2, 4), None\n        for batch in batches:\n"
        "            self.h = net(batch, self.h)\n            self.h.sum().backward()\n            self.after_step()"
    ),
    "a frozen foreign network": UNRUN_FAULTS["torchvision"].replace("\nfeatures =", _FREEZING),
    "a Lightning module that cuts in a hook": _LIGHTNING
    + "    def on_train_batch_end(self, *_):\n        self.state = self.state.detach()",
    "a Lightning module whose scheduler starts at 0": _LIGHTNING.replace("batch, self.state", "batch").replace(
        "return torch.optim.Adam(self.parameters())",
        "own = torch.optim.Adam(self.parameters())\n"
        "        return [own], [torch.optim.lr_scheduler.LambdaLR(own, lambda step: step / 10)]",
    ),
}
CUTTING_SUBCLASS = """
import lightning
from model import Model
class Cuts(Model):
    def on_train_batch_end(self, *_):
        self.state = self.state.detach()
lightning.Trainer().fit(Cuts(4), load())
"""
