"""The probes leave the program as it was, say what they could not test, and hand that to `gradwhy map`."""

import pytest
from support.repairs import with_only

# `{mix}` gets `h`, of the shape [6, 10, 8].
PROGRAM = """
from torch.nn import functional as F
calls, generator = [], torch.Generator().manual_seed(1)
embed, norm, head = nn.Embedding(20, 8, padding_idx=0), nn.BatchNorm1d(8), nn.Linear(8, 20)
norm.register_forward_hook(lambda *_: calls.append("forward"))
head.weight.register_hook(lambda _: calls.append("backward"))
head.bias.data.uniform_(-0.1, 0.1)
model = nn.ModuleList([embed, norm, head])
optimizer = torch.optim.Adam(model.parameters())
{setup}
def forward(tokens):
    h = F.dropout(embed(tokens), 0.1) + torch.rand(8, generator=generator)
    h = h + {mix}  # to blame
    return head(norm(h.mT).mT.softmax(-1))
{wrap}
for step in range(24):
    text = torch.randint(20, (6, 11))
    with torch.autocast("cpu", enabled={casts}):
        loss = F.cross_entropy(forward(text[:, :-1]).mT, text[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(calls, model.state_dict(), [p.grad for p in model.parameters()])
print(torch.rand(2), torch.rand(2, generator=generator), torch.is_grad_enabled())
"""
CUBE = """
class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        {forward}
    @staticmethod
    def backward(ctx, incoming):  # the backward
        calls.append("cube")
        return {backward}
"""
WRONG, RIGHT = "incoming * 3 * ctx.saved_tensors[0]", "incoming * 3 * ctx.saved_tensors[0] ** 2"
# As a kernel does, it reads and writes the memory behind torch's back.
NATIVE = """import ctypes
        calls.append("kernel")
        x, out = x.contiguous(), torch.empty(x.shape, dtype=x.dtype)
        values = (ctypes.c_float if x.dtype is torch.float32 else ctypes.c_double) * x.numel()
        values.from_address(out.data_ptr())[:] = [value**3 for value in values.from_address(x.data_ptr())]
        return out"""
MISTAKES = {
    "mixed-samples": {"mix": "h.softmax(0)"},
    "future-leak": {"mix": "h.roll(-1, 1)"},
    "wrong-backward": {"mix": "Cube.apply(h)", "setup": CUBE.format(forward="return x**3", backward=WRONG)},
}


def staged(project, mix="h.tanh()", setup="", wrap="", casts=False):
    return project.write(PROGRAM.format(mix=mix, setup=setup, wrap=wrap, casts=casts))


def blamed(project, rule):
    return [(rule, project.line("# the backward" if rule == "wrong-backward" else "# to blame"))]


def outcomes(done):
    return done.document["summary"]["probes"]


@pytest.mark.parametrize("casts", [False, True], ids=["float32", "autocast"])
@pytest.mark.parametrize("rule", MISTAKES)
def test_hooks_buffers_gradients_and_generators_stay_as_they_were(project, rule, casts):
    done = staged(project, casts=casts, **MISTAKES[rule]).report("run", "--html", "report.html")
    assert done.places == blamed(project, rule), done.err
    assert done.out == project.python("train.py").out


def test_a_sound_model_passes(project):
    done = staged(project, "Cube.apply(h)", CUBE.format(forward="return x**3", backward=RIGHT)).report()
    assert outcomes(done) == dict.fromkeys(["samples", "future", "derivatives"], "passed")
    assert "gradwhy: no faults found" in done.err


@pytest.mark.parametrize("rule", MISTAKES)
def test_a_compiled_model_is_a_blind_spot_that_map_covers(project, rule):
    staged(project, wrap="forward = torch.compile(forward, backend='aot_eager')", **MISTAKES[rule])
    done = project.report()
    assert "compiled code was not tested for mixed samples" in done.err and "`gradwhy map` tries" in done.err
    assert "incomplete check" in done.err and "passed" not in outcomes(done).values()
    done = project.report("map")
    assert done.places == blamed(project, rule) and f"error[{rule}]" in done.err and done.status == 0, done.err


NO_ROOM = "from gradwhy.hooks import memory\nmemory.room_on = lambda device: 0\n"


def test_without_room_nothing_is_replayed_but_in_a_trial(project):
    done = staged(project, setup=NO_ROOM, **MISTAKES["future-leak"]).report()
    assert done.findings == [] and "as a replay would have raised the peak of memory; `gradwhy map`" in done.err
    assert outcomes(done) == {"samples": "unprobed", "future": "unprobed"}
    assert project.report("map").places == blamed(project, "future-leak")


BETWEEN = {
    "an empty cache": "torch.cat([torch.tensor([]), h], 1)",
    "a NumPy number": "(h / numpy.sqrt(8))",
    "a NumPy index": "h[..., numpy.arange(8)]",
    "an empty buffer": "torch.empty_like(h).copy_(h)",
}


@pytest.mark.parametrize("name", BETWEEN)
def test_a_leak_is_followed_through_what_is_no_plain_tensor(project, name):
    done = staged(project, f"F.scaled_dot_product_attention(h, *[{BETWEEN[name]}] * 2)", "import numpy").report()
    assert done.places == blamed(project, "future-leak"), done.err


def test_a_mask_that_numpy_has_filled_is_no_leak(project):
    setup = "import numpy\nmask = torch.zeros(10, 10)\nmask.numpy()[numpy.triu_indices(10, 1)] = -numpy.inf"
    done = staged(project, "F.scaled_dot_product_attention(h, h, h, mask)", setup).report()
    assert done.findings == [] and "a replay did not repeat the step" in done.err, done.err


def test_a_buffer_that_was_first_made_without_values_is_no_obstacle(project):
    setup = (
        "gain = torch.empty_like(torch.ones(8, device='meta') * torch.ones(8, device='meta'), device='cpu').fill_(2)"
    )
    done = staged(project, "(gain * h).softmax(0)", setup).report()
    assert done.places == blamed(project, "mixed-samples"), done.err


def test_a_part_that_cannot_be_replayed_is_no_pass(project):
    dropped = "torch.from_numpy(numpy.ones(10**5, 'f'))[:8]"  # too large to keep
    done = staged(project, f"h * (h + {dropped}).roll(-1, 1)", "import numpy").report()
    assert done.findings == [] and set(outcomes(done).values()) == {"unprobed"} and "had dropped" in done.err
    assert project.report("map").places == blamed(project, "future-leak")


@pytest.mark.parametrize("backward", [WRONG, RIGHT])
def test_native_code_is_called_again_only_in_a_trial(project, backward):
    done = staged(project, "Cube.apply(h)", CUBE.format(forward=NATIVE, backward=backward)).report()
    assert done.findings == [] and "the backward of `Cube` was not checked" in done.err
    assert done.out == project.python("train.py").out
    done = project.report("map")
    assert done.places == blamed(project, "wrong-backward") * (backward == WRONG), done.err
    assert ("finite differences" if backward == WRONG else "wrong backward functions, and passed") in done.err


def test_a_forward_that_writes_to_a_global_array_gets_a_copy(project):
    forward = "SEEN[0] += 1\n        return torch.from_numpy(x.detach().numpy() ** 3)"
    setup = "import numpy\nSEEN = numpy.zeros(1)\ncalls.append(SEEN)" + CUBE.format(forward=forward, backward=WRONG)
    done = staged(project, "Cube.apply(h)", setup).report()
    assert done.places == blamed(project, "wrong-backward") and done.out == project.python("train.py").out


DELIBERATE = {
    "samples": ({"mix": "torch.einsum('btd,ntd->btd', h, h)"}, "depend on other samples, from `einsum` at train.py:"),
    "derivatives": (
        {"mix": "Cube.apply(h)", "setup": CUBE.format(forward="return x.round()", backward="incoming")},
        "the backward of `Cube` at train.py:",
    ),
}


@pytest.mark.parametrize("test", DELIBERATE)
def test_what_may_be_meant_is_no_finding_and_no_pass(project, test):
    parts, note = DELIBERATE[test]
    done = staged(project, **parts).report()
    assert done.findings == [] and outcomes(done)[test] == "deliberate" and note not in done.err
    assert note in project.report("map").err


def test_a_leak_behind_samples_that_meet_by_design_is_a_blind_spot(project):
    done = staged(project, "torch.einsum('btd,ntd->btd', h, h).roll(-1, 1)").report()
    assert done.findings == [] and outcomes(done) == {"samples": "deliberate", "future": "unprobed"}
    assert "incomplete check" in done.err and "not tested for leaks of the future" in done.err


def test_map_keeps_to_the_settings(project):
    staged(project, **MISTAKES["future-leak"]).write('[tool.gradwhy]\nignore = ["future-leak"]', "pyproject.toml", "")
    done = project.report("map")
    assert done.findings == [] and "future" not in done.err


COUNTED = """
from gradwhy.monitor.probes.lanes import Lanes
run = Lanes.run
Lanes.run = lambda *arguments: (print("replay in", step), run(*arguments))[1]
"""


def test_each_shape_of_graph_is_probed_once(project):
    staged(project, "(h.tanh() if step < 2 else later(h))", COUNTED + "later = lambda h: h.sin()")
    assert [line for line in project.report().out.splitlines() if "replay" in line] == ["replay in 0", "replay in 2"]


PACKED = """
nodes, head = nn.Linear(3, 8), nn.Linear(8, 2)
optimizer = torch.optim.Adam([*nodes.parameters(), *head.parameters()])
for step in range(3):
    x, (source, target), graph = torch.randn(24, 3), torch.randint(24, (2, 60)), torch.arange(24) // 4
    h = nodes(x)
    h = h.index_add(0, target, h[source])
    rows = torch.zeros(6, 8).index_add(0, graph, h)
    rows = rows.softmax({axis})  # to blame
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(rows), torch.randint(2, (6,))).backward()
    optimizer.step()
"""


@pytest.mark.parametrize("axis", [0, 1])
def test_packed_graphs_are_samples_once_they_are_pooled(project, axis):
    done = project.write(PACKED.format(axis=axis)).report()
    assert done.places == [("mixed-samples", project.line())] * (axis == 0), done.err


EDITS = {
    "right": ("future-leak", {"h.roll(-1, 1)": "F.pad(h, (0, 0, 1, -1))"}, "an edit: verified"),
    "still leaks": ("future-leak", {"h.roll(-1, 1)": "h.roll(-1, 1) / 2"}, "an edit: rejected"),
    "sees others": ("future-leak", {"h.roll(-1, 1)": "h.roll(-3, 1)"}, "no clear answer"),
    "hides it": (
        "future-leak",
        {"h.roll(-1, 1)": "torch.compile(torch.flip, backend='aot_eager')(h, [1])"},
        "no clear",
    ),
    "a multiple": ("wrong-backward", {WRONG: RIGHT.replace("3", "2")}, "no clear answer"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_verified_only_if_the_probe_then_passes(project, name):
    rule, edit, words = EDITS[name]
    done, is_unchanged = with_only(staged(project, **MISTAKES[rule]), edit)
    assert words in done.err and is_unchanged == (name != "right"), done.err
