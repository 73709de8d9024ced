"""Random models, with one operation planted on a random line that goes wrong in one random step."""

import tempfile
from pathlib import Path

from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import internals
from support.projects import Project

# `a` is positive and below 1 throughout, except for one 0 in the bad step.
PLANTS = {
    "a.sqrt()": "nan-gradient",
    "a ** 0.3": "nan-gradient",
    "torch.acos(1 - a)": "nan-gradient",
    "torch.where(a > 0, a.log(), 0.0)": "nan-gradient",
    "a.log()": "nan-loss",
    "a.rsqrt()": "nan-loss",
    "{h} / a": "nan-loss",
    "(a - 0.05).sqrt()": "nan-loss",
    "(200 * (1 - 10 * a)).exp()": "nan-loss",
    "a * batch": "nan-loss",  # which has one NaN in the bad step
}
# Several of these are steep too, and are innocent.
LAYERS = [
    "layers[{at}]({h})",
    "{h} + layers[{at}]({h}).tanh()",
    "nn.functional.gelu(layers[{at}]({h}))",
    "nn.functional.layer_norm({h}, (4,)) * layers[{at}].bias",
    "{h} * ({h}.square().mean(-1, keepdim=True) + 1e-3).rsqrt()",
    "{h} / (1 + {h}.abs())",
    "{h} * layers[{at}]({h}).softmax(-1)",
    "(2 + {h}.sin()).log()",
]


def build(plant, layers, position, bad, after, optimizer, in_function, reuses_names, is_new, reads_late):
    """With `is_new`, the planted term runs only from the bad step on."""
    layers = [LAYERS[0], *layers, LAYERS[0]]
    body, h = [], "x"
    for at, layer in enumerate(layers):
        made = "h" if reuses_names else f"h{at}"
        body.append(f"{made} = {layer.format(at=at, h=h)}")
        h = made
        if at == position % (len(layers) - 1):
            term = [f"a = (0.2 + 0.6 * {h}.sigmoid()) * gate", f"{h} = {h} + 0.1 * ({plant.format(h=h)})  # to blame"]
            body += [f"if step >= {bad}:", *(f"    {line}" for line in term)] if is_new else term
    lines = [internals.READ_AS_ON_AN_ACCELERATOR.format(wait=1)] * reads_late
    lines += ["data = torch.randn(200, 5, 4)", f"data[{bad}, 2, 1] = float('nan')"]
    lines += [f"layers = nn.ModuleList(nn.Linear(4, 4) for _ in range({len(layers)}))"]
    lines += [f"optimizer = torch.optim.{optimizer}(layers.parameters(), lr=1e-3)"]
    lines += ["def forward(x, gate):", *(f"    {line}" for line in body), f"    return {h}"] * in_function
    step = ["x, gate = torch.randn(5, 4), torch.ones(5, 4)", f"gate[2, 1] = float(step != {bad})"]
    step += [f"{h} = forward(x, gate)"] if in_function else body
    step += [f"loss = ({h} - x).square().mean()", "optimizer.zero_grad()", "loss.backward()", "optimizer.step()"]
    lines += [
        f"for step in range(1, {max(bad, 1) + max(after, is_new) + 1}):",
        "    batch = data[step]",
        *(f"    {line}" for line in step),
    ]
    return "\n".join([*lines, "print([p.tolist() for p in layers.parameters()], torch.rand(1).item())\n"])


@seed(13)
@settings(max_examples=60, deadline=None, database=None)
@given(
    plant=st.sampled_from(list(PLANTS)),
    layers=st.lists(st.sampled_from(LAYERS), max_size=5),
    position=st.integers(0, 5),
    bad=st.integers(0, 150),  # there is no step 0
    after=st.integers(0, 10),
    optimizer=st.sampled_from(["SGD", "Adam"]),
    in_function=st.booleans(),
    reuses_names=st.booleans(),
    is_new=st.booleans(),
    reads_late=st.booleans(),
)
def test_the_planted_line_and_step_are_found_and_results_are_bit_identical(plant, bad, **shape):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).write(build(plant, bad=bad, **shape))
        done, alone = project.report("run", "--ignore", "starved-parameter"), project.python("train.py")
        assert (done.status, done.out) == (alone.status, alone.out)
        assert done.places == [(PLANTS[plant], project.line())] * bool(bad), project.read() + done.err
        assert [finding["evidence"]["step"] for finding in done.findings] == [bad] * bool(bad)
        assert [finding["evidence"]["index"] for finding in done.findings] == [[2, 1]] * bool(bad), done.err
