"""Random sequence models, with one mistake planted on a random line that only a probe shows."""

import tempfile
from pathlib import Path

from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st
from support.projects import Project

# `h` is [B, T, 8] throughout. Each has the right way beside it.
PLANTS = {
    "h.transpose(0, 1).reshape(B, T, 8)": ("mixed-samples", "h.transpose(0, 1).permute(1, 0, 2)"),
    "h.permute(2, 0, 1).reshape(B, T, 8)": ("mixed-samples", "h.permute(2, 0, 1).movedim(0, 2)"),
    "h.softmax(0)": ("mixed-samples", "h.softmax(2)"),
    "time_first(h)[0]": ("mixed-samples", "time_first(h.transpose(0, 1))[0].transpose(0, 1)"),
    "h.mean(1, keepdim=True)": ("future-leak", "h.cumsum(1) / T"),
    "F.scaled_dot_product_attention(h, h, h)": (
        "future-leak",
        "F.scaled_dot_product_attention(h, h, h, is_causal=True)",
    ),
    "F.conv1d(F.pad(h.mT, (1, 1)), taps).mT": ("future-leak", "F.conv1d(F.pad(h.mT, (2, 0)), taps).mT"),
    "incoming * x.sin()": ("wrong-backward", "incoming * x.cos()"),
    "x.cos()": ("wrong-backward", "x.cos() * incoming"),
    "(incoming * x.cos()).flip(-1)": ("wrong-backward", "(incoming.flip(-1) * x.flip(-1).cos()).flip(-1)"),
}
LAYERS = [
    "h + layers[{at}](h).tanh()",
    "F.layer_norm(layers[{at}](h), (8,))",
    "F.dropout(h, 0.1) + layers[{at}](h).softmax(-1)",
    "layers[{at}](h.reshape(B * T, 8)).view(B, T, 8) + h",
    "h + F.scaled_dot_product_attention(*[layers[{at}](h).view(B, T, 2, 4).transpose(1, 2)] * 3, is_causal=True)"
    ".transpose(1, 2).flatten(2)",
    "h + time_first(layers[{at}](h).transpose(0, 1))[0].transpose(0, 1)",
    "h + layers[{at}](h.transpose(0, 1).flatten(0, 1)).view(T, B, 8).transpose(0, 1)",
]
BATCHES = [
    "for text in torch.utils.data.DataLoader(texts, B, shuffle=True):",
    "for text in (texts[torch.randint(len(texts), (B,))] for _ in range(3)):",
    "for text in texts.split(B):",
]
LOSSES = [
    "F.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())",
    "F.nll_loss(logits.log_softmax(-1).mT, text[:, 1:])",
    "-logits.log_softmax(-1).gather(-1, text[:, 1:, None]).mean()",
]
PROGRAM = """
from torch.nn import functional as F
B, T = {batch}, {length}
class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()
    @staticmethod
    def backward(ctx, incoming):
        (x,) = ctx.saved_tensors
        return {backward}
texts, taps = torch.randint(30, (3 * B, T + 1)), torch.randn(8, 8, 3) / 4
embed, head, time_first = nn.Embedding(30, 8), nn.Linear(8, 30), nn.GRU(8, 8)
layers = nn.ModuleList(nn.Linear(8, 8) for _ in range({depth}))
optimizer = torch.optim.Adam(nn.ModuleList([embed, head, time_first, layers]).parameters())
{batches}
    h = embed(text[:, :-1])
    {body}
    logits = head(h)
    loss = {loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item(), embed.weight.tolist(), torch.rand(1).item())
"""


def build(code, is_in_backward, layers, position, **parts):
    body = [f"h = {layer.format(at=at)}" for at, layer in enumerate(layers)]
    planted = "h = h + Sine.apply(h)" if is_in_backward else f"h = h + {code}  # to blame"
    body.insert(position % (len(body) + 1), planted)
    backward = f"{code}  # to blame" if is_in_backward else "incoming * x.cos()"
    return PROGRAM.format(body="\n    ".join(body), backward=backward, depth=len(layers), **parts)


@seed(29)
@settings(max_examples=60, deadline=None, database=None)
@given(
    plant=st.sampled_from(list(PLANTS)),
    layers=st.lists(st.sampled_from(LAYERS), max_size=4),
    position=st.integers(0, 4),
    batch=st.sampled_from([2, 3, 4, 8, 12]),  # some sizes are equal, or divide each other
    length=st.sampled_from([8, 9, 12, 16]),
    batches=st.sampled_from(BATCHES),
    loss=st.sampled_from(LOSSES),
)
def test_the_planted_line_is_found_and_the_right_way_is_quiet(plant, **shape):
    rule, right = PLANTS[plant]
    assume(shape["batch"] != shape["length"] or "reshape" not in plant)  # or it would do nothing
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder)).write(build(plant, rule == "wrong-backward", **shape))
        done, alone = project.report(), project.python("train.py")
        assert (done.status, done.out) == (0, alone.out)
        assert done.places == [(rule, project.line())], project.read() + done.err
        done = project.write(build(right, rule == "wrong-backward", **shape)).report()
        assert done.findings == [], project.read() + done.err
        assert set(done.document["summary"]["probes"].values()) == {"passed"}, project.read() + done.err
