"""`gradwhy map`: each state, and the line behind it."""

import pytest
from support.maps import Map

PROGRAM = """
import numpy as np
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = nn.Linear(4, 4){made}
        self.table = nn.Embedding(4, 4)
        self.head = nn.Linear(4, 1)
        {more}

    def forward(self, x):
        {forward}
        return self.head(h + self.table(torch.arange(4)).mean(0) + x)

def main():
    net, x = Net(), torch.randn(8, 4)
    {setup}
    optimizer = torch.optim.SGD({held}, lr=0.1){optimizer}
    {schedule}
    for step in range(200):
        optimizer.zero_grad()
        loss = net(x).float().pow(2).mean()
        {backward}
        {update}

main()
"""
USUAL = dict.fromkeys(("made", "more", "setup", "optimizer", "schedule"), "") | {
    "forward": "h = self.part(x)",
    "held": "net.parameters()",
    "backward": "loss.backward()",
    "update": "optimizer.step()",
}
BLAME = "  # to blame"
OTHERS = "[*net.table.parameters(), *net.head.parameters()]"


def forward(*lines):
    return {"forward": "\n        ".join(lines)}


def staged(project, **changes):
    return project.write(PROGRAM.format(**USUAL | changes))


CAUSES = {
    "frozen": {
        "module": ({"setup": "net.part.requires_grad_(False)" + BLAME}, "frozen on line"),
        "flag": ({"setup": "for p in net.part.parameters():\n        p.requires_grad = False" + BLAME}, "frozen on"),
        "twice": ({"setup": f"net.part.requires_grad_(False){BLAME}\n    net.part.requires_grad_(False)"}, "frozen"),
        "all, then some thawed": (
            {"setup": f"net.requires_grad_(False){BLAME}\n    for p in {OTHERS}: p.requires_grad_()"},
            "frozen on",
        ),
        "by a helper": (
            {"setup": f"def hold(m):\n        m.requires_grad_(False){BLAME}\n    hold(net.part)"},
            "called from line",
        ),
        "by a library": (
            {"more": "self.part = nn.Embedding.from_pretrained(torch.eye(4))" + BLAME}
            | forward("h = self.part(x.argmax(1))"),
            "by `nn.Embedding.from_pretrained()`",
        ),
    },
    "no-gradient": {
        "detach": (forward("h = self.part(x)", "h = h.detach()" + BLAME), "`.detach()` on line"),
        "data": (forward("h = self.part(x)", "h = h.data" + BLAME), "`.data`"),
        "weights' data": (forward("h = F.linear(x, self.part.weight.data, self.part.bias.data)" + BLAME), "`.data`"),
        "no_grad": (forward("with torch.no_grad():" + BLAME, "    h = self.part(x)"), "`torch.no_grad()`"),
        "index": (
            forward("i = self.part(x).sigmoid()", "h = self.table(i.round().long()).mean(1)" + BLAME),
            "`.long()`",
        ),
        "argmax": (forward("s = self.part(x)", "h = self.table(s.argmax(1))" + BLAME), "`.argmax()`"),
        "torch.argmax": (
            forward("s = self.part(x)", "i = torch.argmax(s, 1)" + BLAME, "h = self.table.weight[i]"),
            "`torch.argmax()` on line",
        ),
        "cast": (forward("s = self.part(x).sigmoid()", "h = self.table(s.to(torch.long)).mean(1)" + BLAME), "`.to()`"),
        "comparison": (forward("s = self.part(x)", "h = (s > 0).float()" + BLAME), "`s > 0`"),
        "numpy": (forward("s = self.part(x).detach().numpy()" + BLAME, "h = torch.from_numpy(np.sin(s))"), "detach"),
        "beside a log": (
            forward("h = self.part(x)", "self.seen = h.mean().item()", "h = h.detach()" + BLAME),
            "`.detach()`",
        ),
        "never called": ({"made": BLAME} | forward("h = x"), "never called"),
        "result unused": (forward("self.part(x)" + BLAME, "h = x"), "no loss depends on it"),
        "reentrant checkpoint": (forward("h = checkpoint(self.part, x, use_reentrant=True)" + BLAME), "checkpoint"),
        "not an input": ({"backward": f"loss.backward(inputs={OTHERS})" + BLAME}, "among its inputs"),
        "a Function returns None": (
            {
                "more": "self.stop = type('Stop', (torch.autograd.Function,), dict(forward=staticmethod("
                "lambda _, t: t.clone()), backward=staticmethod(lambda _, g: None))).apply"
            }
            | forward("h = self.part(x)", "h = self.stop(h)" + BLAME),
            "returns none",
        ),
    },
    "zero-gradient": {
        "round": (forward("h = self.part(x)", "h = h.round()" + BLAME, "h = h * 2"), "`.round()` on line"),
        "sign": (forward("h = self.part(x)", "h = torch.sign(h)" + BLAME), "`torch.sign()`"),
        "dead relu": (forward("h = self.part(x) - 100", "h = F.relu(h)" + BLAME), "gives 0 for all its inputs"),
        "relu module": (
            {"more": "self.act = nn.Sequential(nn.ReLU())"}
            | forward("h = self.part(x) - 100", "h = self.act(h)" + BLAME),
            "`relu`",
        ),
        "clamp": (forward("h = self.part(x) + 100", "h = h.clamp(0, 1)" + BLAME), "flat part"),
        "saturated": (forward("h = self.part(x) + 1000", "h = h.tanh()" + BLAME), "saturated"),
        "weight 0": (forward("h = self.part(x)", "h = 0.0 * h" + BLAME), "multiplies it by zeros"),
        "softmax of one": (
            forward("h = self.part(x)[..., None]", "h = h.softmax(-1)" + BLAME, "h = h[..., 0]"),
            "softmax",
        ),
        "minus itself": (forward("h = self.part(x)", "h = h - h" + BLAME), "cancels out"),
        "inside a reentrant checkpoint": (
            forward(
                "h = checkpoint(lambda t: self.part(t).floor(), x.clone().requires_grad_(), use_reentrant=True)" + BLAME
            ),
            "floor",
        ),
    },
    "not-updated": {
        "not held": ({"held": OTHERS, "optimizer": BLAME}, "does not hold it"),
        "rate 0": (
            {"held": f"[dict(params={OTHERS}), dict(params=net.part.parameters(), lr=0)]", "optimizer": BLAME},
            "its rate is 0",
        ),
        "scheduler": (
            {"schedule": "torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: n / 10)"}
            | {"update": "optimizer.step()" + BLAME},
            "scheduler holds its rate at 0",
        ),
        "rounding": (
            {"setup": "net, x = net.bfloat16(), x.bfloat16()", "schedule": "optimizer.param_groups[0]['lr'] = 1e-7"}
            | {"update": "optimizer.step()" + BLAME},
            "lost to rounding in bfloat16",
        ),
        "cleared": (
            {"update": f"optimizer.zero_grad(){BLAME}\n        optimizer.step()"},
            "clears its gradient before",
        ),
        "cleared, though decay moves it": (
            {"schedule": "optimizer.param_groups[0]['weight_decay'] = 0.1"}
            | {"update": f"optimizer.zero_grad(set_to_none=False){BLAME}\n        optimizer.step()"},
            "clears its gradient before",
        ),
        "zeroed by hand": (
            {"update": f"for p in net.part.parameters(): p.grad *= 0{BLAME}\n        optimizer.step()"},
            "clears its",
        ),
        "clipped to nothing": (
            {"update": "nn.utils.clip_grad_norm_(net.parameters(), 0)\n        optimizer.step()" + BLAME},
            "gone, or zero",
        ),
        "made after the optimizer": (
            {"optimizer": BLAME, "schedule": "net.part = nn.Linear(4, 4)"},
            "it was made later",
        ),
        "only logged and decayed": (
            {"held": OTHERS, "backward": "loss.backward(); size = [p.grad.norm() for p in net.parameters()]"}
            | {
                "update": "for p in net.part.parameters():\n            if p.grad is not None: p.data.mul_(0.9)" + BLAME
            },
            "without using its gradient",
        ),
        "no step": ({"update": "pass", "optimizer": BLAME}, "did not step"),
        "step not reached": ({"update": "if step < 0: optimizer.step()" + BLAME}, "did not run"),
        "every step skipped": (
            {"schedule": "scaler = torch.amp.GradScaler('cpu')", "backward": "scaler.scale(loss).backward()"}
            | forward("h = self.part(x) + (self.head.bias * 0).sqrt()")
            | {"update": f"scaler.step(optimizer){BLAME}\n        scaler.update()"},
            "skips every step",
        ),
        "NaN": (forward("h = (self.part(x) * 0).sqrt()") | {"backward": "loss.backward()" + BLAME}, "NaN"),
        "overwritten from elsewhere": (
            {
                "held": OTHERS,
                "update": "optimizer.step()\n        for p in net.part.parameters(): p.data.mul_(0.9)" + BLAME,
            },
            "without using its gradient",
        ),
    },
}


@pytest.mark.parametrize(("state", "name"), [(state, name) for state in CAUSES for name in CAUSES[state]])
def test_a_state_and_its_line(project, state, name):
    changes, words = CAUSES[state][name]
    found = Map(staged(project, **changes))
    got, line, message = found.cause("net.part")
    assert (got, line) == (state, project.line()), found.done.out
    assert words in message, found.done.out
    if state != "not-updated":
        assert found.states("net.head") == {"trained"}, found.done.out


HEALTHY = {
    "plain": {},
    "a zero start that wakes up": {"setup": "nn.init.zeros_(net.head.weight)"},
    "a long warm-up": {
        "schedule": "rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: max(0, n - 20) / 100)",
        "update": "optimizer.step(); rates.step()",
    },
    "straight through": forward("h = self.part(x)", "h = h + (h.round() - h).detach()"),
    "a scaler that starts too high": {
        "schedule": "scaler = torch.amp.GradScaler('cpu', init_scale=2.0**127)",
        "backward": "scaler.scale(1000 * loss).backward()",
        "update": "scaler.unscale_(optimizer); nn.utils.clip_grad_norm_(net.parameters(), 1); scaler.step(optimizer);"
        " scaler.update()",
    },
    "by hand": {"update": "with torch.no_grad():\n            for p in net.parameters(): p -= 0.01 * p.grad"},
    "by foreach": {
        "update": "with torch.no_grad(): "
        "torch._foreach_sub_([*net.parameters()], [0.01 * p.grad for p in net.parameters()])"
    },
    "by autograd.grad": {
        "backward": "grads = torch.autograd.grad(loss, [*net.parameters()])",
        "update": "for p, g in zip(net.parameters(), grads): p.data -= 0.01 * g",
    },
    "a closure": {
        "schedule": "optimizer = torch.optim.LBFGS(net.parameters(), lr=0.01, max_iter=2)",
        "backward": "def closure():\n            optimizer.zero_grad(); "
        "loss = net(x).pow(2).mean(); loss.backward(); return loss",
        "update": "optimizer.step(closure)",
    },
    "steps inside the backward pass": {
        "schedule": "each = {p: torch.optim.SGD([p], 0.01) for p in net.parameters()}; optimizer = net\n    "
        "for p in each: p.register_post_accumulate_grad_hook(lambda p: each[p].step())",
        "update": "pass",
    },
    "fused": {"schedule": "optimizer = torch.optim.Adam(net.parameters(), fused=True)"},
    "sparse": {"more": "self.table = nn.Embedding(400, 4, sparse=True)"},
    "lazy": {"more": "self.part = nn.LazyLinear(4)"},
    "in every tenth step": forward("self.n = getattr(self, 'n', 0) + 1", "h = self.part(x) if self.n % 10 == 0 else x"),
    "compiled": {"setup": "net.compile(fullgraph=True)"},
    "inside watch()": {"setup": "__import__('gradwhy').watch().__enter__()"},
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_learns_is_trained(project, name):
    found = Map(staged(project, **HEALTHY[name]))
    assert found.states() == {"trained"} and len(found.parameters) == 5, found.done.out
    assert all(row["changed"] and row["updated_by"] and row["cause"] is None for row in found.parameters.values())


def test_plain_tensors_are_weights_and_inputs_are_not(project):
    found = Map(
        project.write("""
        w, forgotten = torch.randn(3, requires_grad=True), torch.ones(1, requires_grad=True)
        x = torch.randn(5, 3, requires_grad=True)
        for _ in range(30):
            u = (x @ w * forgotten).tanh()
            (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
            residual = slope.pow(2).mean()
            residual.backward()
            w.data -= 0.1 * w.grad
            w.grad = None
        """)
    )
    assert {name: row["state"] for name, row in found.parameters.items()} == {
        "w": "trained",
        "forgotten": "not-updated",
    }
    assert list(found.terms) == ["residual"]


def test_a_loss_that_reaches_no_weight(project):
    again = "again = torch.tensor(loss.item(), requires_grad=True)" + BLAME + "\n        again.backward()"
    found = Map(staged(project, backward=again))
    assert found.cause("net.")[:2] == ("no-gradient", project.line())


RECURRENT = """
cell, head = {cell}, nn.Linear(4, 1)
u = nn.Parameter(torch.eye(4))
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters(), u], lr=0.01)
for series in torch.randn(30, 20, 2, 4):
    h, loss, out = torch.zeros(2, 4), 0, torch.zeros(2, 1)
    for t, now in enumerate(series):
        {step}
        {cut}
        out = head(h)
        loss = loss + out.pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
CELL = {"cell": "nn.GRUCell(4, 4)", "step": "h = cell(now, h)", "cut": ""}
BY_HAND = {"cell": "nn.Linear(4, 4)", "step": "h = torch.tanh(cell(now) + h @ u)"}


@pytest.mark.parametrize(
    ("changes", "name", "reach"),
    [
        ({}, "cell.weight_hh", (20, 20)),
        ({"step": "h = cell(now, h.detach())" + BLAME}, "cell.weight_hh", (1, 20)),
        ({"step": f"if t % 5 == 0: h = h.detach(){BLAME}\n        h = cell(now, h)"}, "cell.weight_ih", (5, 20)),
        ({"step": "h = cell(now + out.detach(), h)"}, "cell.weight_hh", (20, 20)),
        (BY_HAND, "u", (20, 20)),
        (BY_HAND | {"step": "h = torch.tanh(cell(now) + h.data @ u)" + BLAME}, "u", (1, 20)),
        ({"cell": "nn.LSTM(4, 4)", "step": "h = cell(series)[0][-1]"}, "cell.weight_hh_l0", (20, 20)),
        ({"cell": "nn.GRU(4, 4)", "step": "h = cell(series)[0][-1]"}, "cell.weight_hh_l0", (20, 20)),
        ({"step": "h = cell(now)"}, "cell.weight_hh", None),
    ],
)
def test_how_many_time_steps_the_gradient_reaches(project, changes, name, reach):
    found = Map(project.write(RECURRENT.format(**CELL | changes)))
    got = found.parameters[name]["recurrence"]
    assert (got and (got["reached"], got["time_steps"])) == reach, found.done.out
    assert found.parameters["head.weight"]["recurrence"] is None
    if reach and reach[0] < reach[1]:
        assert got["cut"]["line"] == project.line() and f"{reach[0]} of 20 time steps" in " ".join(
            found.done.out.split()
        )


ENSEMBLE = """
members = [nn.Linear(3, 1) for _ in range(4)]
optimizers = [torch.optim.SGD(member.parameters(), 0.1) for member in members]
for x in torch.randn(20, 5, 3):
    for member, optimizer in zip(members, optimizers):
        fit, size = member(x).pow(2).mean(), member(x).abs().mean()
        (fit + size).backward()
        optimizer.step()
"""


def test_each_member_of_an_ensemble_is_measured_under_a_name_that_stays_its_own(project):
    found = Map(project.write(ENSEMBLE))
    assert list(found.parameters) == [f"members[{at}].{name}" for at in range(4) for name in ("weight", "bias")]
    assert {type(norm) for row in found.parameters.values() for norm in row["gradients"].values()} == {float}


def test_a_pass_that_fails_is_the_cause_for_what_it_would_have_reached(project):
    twice = "trunk, head = nn.Linear(2, 2), nn.Linear(2, 1)\nh = trunk(torch.ones(2)).tanh()\nh.sum().backward()\n"
    found = Map(project.write(twice + "head(h).sum().backward()" + BLAME))
    assert found.cause("head")[:2] == ("no-gradient", project.line()) and "failed" in found.cause("head")[2]
