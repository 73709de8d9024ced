"""`gradwhy map`: the terms of a loss, their names, and their norms against `torch.autograd.grad`."""

import random
import sys

import pytest
from support.maps import REFERENCE, Map, reference_of
from support.speed import sampled, slow_except

PROGRAM = """
import functools, operator, types
net = nn.ModuleDict(dict(trunk=nn.Linear(3, 3), heads=nn.ModuleList(nn.Linear(3, 1) for _ in range(3))))
optimizer, x = torch.optim.SGD(net.parameters(), lr=0.01), torch.randn(5, 3)
weights, scaler = dict(fit=1.0, penalty=0.1), torch.amp.GradScaler("cpu")

def objective(step):
    h = net.trunk(x).tanh()
    fit = net.heads[0](h).pow(2).mean()  # fit
    penalty = h.abs().mean()  # penalty
    {}

for step in range(20):
    optimizer.zero_grad()
    objective(step).backward()
    optimizer.step()
"""
BOTH = ["fit", "penalty"]
SPELLINGS = {
    "plus": ("return fit + 0.1 * penalty", BOTH),
    "minus, over lines": ("return (\n        fit / 2\n        - penalty * weights['penalty']\n    )", BOTH),
    "scaled as a whole": ("loss = fit + penalty\n    loss = -loss / 4\n    return loss.mean()", BOTH),
    "running total": ("total = 0\n    total += fit\n    total += 0.1 * penalty\n    return total", BOTH),
    "from a zero tensor": (
        "total = torch.zeros(())\n    for t in (fit, penalty): total = total + t\n    return total",
        BOTH,
    ),
    "list": ("return sum([fit, 0.1 * penalty])", BOTH),
    "list in a variable": ("parts = [fit, penalty]\n    return sum(parts)", BOTH),
    "reduce": ("return functools.reduce(operator.add, [fit, penalty])", BOTH),
    "dict": ("parts = {'a': fit, 'b': penalty}\n    return sum(parts.values())", ["a", "b"]),
    "dict with weights": (
        "parts = dict(fit=fit, penalty=penalty)\n    return sum(weights[k] * v for k, v in parts.items())",
        BOTH,
    ),
    "dict in a loop": (
        "parts, total = {f'k{i}': head(h).abs().mean() for i, head in enumerate(net.heads)}, 0.0\n"
        "    for key, value in parts.items(): total = total + 2 * value\n    return total",
        ["k0", "k1", "k2"],
    ),
    "stack": ("return torch.stack([fit, penalty]).mean()", BOTH),
    "weighted stack": ("return (torch.tensor([1, 0.1]) * torch.stack([fit, penalty])).sum()", BOTH),
    "attributes": ("out = types.SimpleNamespace(a=fit, b=penalty)\n    return out.a + out.b", ["out.a", "out.b"]),
    "GradScaler": ("loss = fit + penalty\n    return scaler.scale(loss)", BOTH),
    "per sample": (
        "near, far = net.heads[0](h)[:, 0].abs(), h.pow(2).sum(1)\n    return (near + 3 * far).mean()",
        ["near", "far"],
    ),
    "a named sum of named terms": (
        "size = h.std()\n    extra = penalty + size\n    return fit + extra",
        [*BOTH, "size"],
    ),
    "a named sum of nameless terms": (
        "decay = sum(p.norm() for p in net.parameters())\n    return fit + decay",
        ["fit", "decay"],
    ),
    "a residual is no sum of terms": (
        "side = net.heads[1](h)\n    loss = (side + h).pow(2).mean()\n    return loss",
        ["loss"],
    ),
    "a copy to add to": ("loss = fit.clone()\n    loss += penalty\n    return loss", BOTH),
    "added to in place": ("loss = fit\n    loss += penalty\n    return loss", BOTH),
    "handed to a helper": ("def total(a, b):\n        return a + 0.1 * b\n    return total(fit, penalty)", BOTH),
    "one term": ("return 0.5 * fit", ["fit"]),
    "one line, the same weights": (
        "errors = [net.heads[0](row).abs().sum() for row in h]\n    return sum(errors)",
        ["errors"],
    ),
    "one line, other heads": (
        "errors = [head(h).abs().sum() for head in net.heads]\n    return torch.stack(errors).mean()",
        ["errors[0]", "errors[1]", "errors[2]"],
    ),
    "a term that another uses": (
        "both = fit + penalty\n    square = both**2\n    return both + square",
        ["both", "square"],
    ),
    "a term that comes later": ("return fit + penalty if step > 2 else fit", BOTH),
    "outputs of one node": ("a, b = torch.stack([fit, penalty]).exp().unbind()\n    return a + b", ["a", "b"]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_terms_have_the_users_names(project, name):
    body, wanted = SPELLINGS[name]
    found = Map(project.write(PROGRAM.format(body)))
    assert list(found.terms) == wanted, found.done.out
    assert not any(term["constant"] for term in found.terms.values())
    for term in set(wanted) & set(BOTH):
        assert found.terms[term]["line"] == project.line(f"# {term}")


def test_a_term_without_a_name_is_shown_as_written(project):
    found = Map(project.write(PROGRAM.format("return fit + 0.1 * net.heads[1](h).norm()")))
    assert list(found.terms) == [
        "fit",
        "net.heads[1](h).norm()" if sys.version_info >= (3, 11) else "linalg_vector_norm(...)",
    ]


CONSTANTS = {
    "item": "extra = penalty.item()  # to blame\n    return fit + 0.1 * extra",
    "first": "extra = penalty.detach()  # to blame\n    return extra * weights['penalty'] + fit",
    "no_grad": "with torch.no_grad():  # to blame\n        extra = h.std()\n    return fit + extra",
    "in place": "extra = penalty\n    return fit + extra.detach()  # to blame",
    "added on": "extra = penalty.data  # to blame\n    loss = fit.clone()\n    loss += extra\n    return loss",
    "dict": "parts = {\n'extra': penalty.item(),  # to blame\n'fit': fit}\n    return sum(parts.values())",
    "list": "extra = penalty.detach()  # to blame\n    parts = [fit, extra]\n    return torch.stack(parts).sum()",
    "dict from a helper": "def made():\n        return dict(fit=fit, extra=penalty.detach())  # to blame\n"
    "    parts = {**made()}\n    return sum(parts.values())",
    "display": "extra = penalty.detach()  # to blame\n    return sum([extra, fit])",
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_summand_without_a_graph_is_a_constant_term(project, name):
    found = Map(project.write(PROGRAM.format(CONSTANTS[name])))
    assert [name for name, term in found.terms.items() if term["constant"]] == ["extra"], found.done.out
    assert found.terms["extra"]["cause"]["line"] == project.line()
    assert len(found.terms) == 2 and "extra" not in found.fed_by("net") and "constant term" in found.done.out


@pytest.mark.parametrize(
    "body",
    [
        "return 1 - fit + 1e-8 + torch.tensor(2.0).log()",
        "return (h - x).pow(2).mean() + penalty",
        "parts = dict(fit=fit, hits=0.5, penalty=penalty)\n    return sum(v for k, v in parts.items() if k in weights)",
    ],
)
def test_what_is_no_constant_term(project, body):
    assert not any(term["constant"] for term in Map(project.write(PROGRAM.format(body))).terms.values())


LAYERS = [
    "nn.Linear(4, 4)",
    "nn.Sequential(nn.Linear(4, 7), nn.GELU(), nn.Dropout(0.3), nn.Linear(7, 4, bias=False))",
    "nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.Tanh())",
    "nn.Sequential(nn.BatchNorm1d(4), nn.PReLU())",
    "nn.GRUCell(4, 4)",
    "nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 1, 3, padding=1), nn.Flatten())",
    "nn.Sequential(nn.Linear(4, 3000), nn.ReLU(), nn.Linear(3000, 4))",
    "nn.TransformerEncoderLayer(4, 2, 8)",
]
INPUTS = ["{a}", "{a}", "{a} + {b}", "{a} * {b}.sigmoid()", "{a}.detach()", "{a} + {b}.round()"]
CALLS = ["net[{n}]({given})"] * 3 + ["checkpoint(net[{n}], {given}, use_reentrant=False)"]
TERMS = [
    "{a}.pow(2).mean()",
    "F.mse_loss({a}, {b})",
    "F.cross_entropy({a}, torch.arange(6) % 4)",
    "({a} - 0.5 * {b}).abs().sum()",
    "sum(p.pow(2).sum() for p in net[{n}].parameters())",
    "{a}.std() * {b}.exp().mean()",
]


def generated(seed):
    """A program with a random model and loss, and the names of its terms."""
    draw = random.Random(seed)
    layers = [draw.choice(LAYERS) for _ in range(draw.randint(2, 6))]
    values, lines = ["x"], []
    for n in range(len(layers)):
        given = draw.choice(INPUTS).format(a=draw.choice(values[-2:]), b=draw.choice(values))
        lines.append(f"h{n} = {draw.choice(CALLS).format(n=n, given=given)}")
        values.append(f"h{n}")
    names = draw.sample(["fit", "kl", "v0", "old_target_1", "reg", "adv"], draw.randint(1, 5))
    for name in names:
        a, b = draw.sample(values[1:], 2)
        lines.append(f"{name} = {draw.choice(TERMS).format(a=a, b=b, n=draw.randrange(len(layers)))}")
    factors = [draw.choice([1, 0.5, -2.0, 0.01]) for _ in names]
    weighted = [name if factor == 1 else f"{factor} * {name}" for name, factor in zip(names, factors, strict=True)]
    listed, keyed = ", ".join(weighted), ", ".join(f"{name}={name}" for name in names)
    loss, divisor = draw.choice(
        [
            (f"loss = {' + '.join(weighted)}", 1),
            (f"loss = sum([{listed}])", 1),
            (f"loss = torch.stack([{listed}]).mean()", len(names)),
            ("loss = 0; " + "; ".join(f"loss = loss + {one}" for one in weighted), 1),
            (f"parts = dict({keyed}); loss = sum(w * v for w, v in zip({factors}, parts.values()))", 1),
        ]
    )
    call, more = draw.choice([("{}.backward()", 1), ("({} / 4).backward()", 4), ("scaler.scale({}).backward()", 1)])
    truth = ", ".join(f"{name}={one} / {divisor * more}" for name, one in zip(names, weighted, strict=True))
    lines += [*loss.split("; "), f"note(dict(net=net), {truth})", "return loss"]
    body = "".join(f"    {line}\n" for line in lines)
    return names, (
        f"{REFERENCE}import torch.nn.functional as F\nfrom torch.utils.checkpoint import checkpoint\n"
        f"net = nn.ModuleList([{', '.join(layers)}])\n"
        "optimizer, scaler = torch.optim.SGD(net.parameters(), lr=1e-4), torch.amp.GradScaler('cpu', 1024.0)\n"
        f"def objective(x):\n{body}"
        f"for _ in range(2):\n    {call.format('objective(torch.randn(6, 4))')}\n    optimizer.step()\n"
    )


@pytest.mark.parametrize("seed", slow_except(sampled(range(100), 4, range(25)), range(25)))
def test_norms_are_those_of_autograd_on_each_term(project, seed):
    names, program = generated(seed)
    found = Map(project.write(program))
    assert list(found.terms) == names or (len(names), len(found.terms)) == (1, 1), program
    wanted = reference_of(project)
    found.assert_norms(dict(zip(found.terms, wanted.values(), strict=True)))
