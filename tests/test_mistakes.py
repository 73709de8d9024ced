"""The mistakes that leave the graph whole, in forms that the labelled cases lack, and what only looks like them."""

import sys
import textwrap

import pytest
from support import labelled
from support.notebook_tools import cells_of, write_notebook

PROGRAM = """
import copy, io
from torch.nn import functional as F
clip = nn.utils.clip_grad_norm_
def make():
    return nn.Sequential(nn.Linear(6, 12), nn.Dropout(0.1), nn.Linear(12, 3))
def batch():
    x = torch.randn(16, 6)
    return x, x[:, :3].argmax(1)
def saved(value):
    torch.save(value, file := io.BytesIO())
    return io.BytesIO(file.getvalue())
net, test = make(), batch()
{before}
optimizer = torch.optim.Adam(net.parameters(), 0.01)
for step in range({steps}):
    x, y = batch()
    out = net(x)
    {loss}
    optimizer.zero_grad()
    loss.backward()
    {between}
    optimizer.step()
    {after}
{end}
print(sum(p.sum().item() for p in net.parameters()), torch.rand(1).item())
"""
SCORE = "with torch.no_grad(): print(F.cross_entropy(net(test[0]), test[1]).item())"
BLEND = "for t, p in zip(target.parameters(), net.parameters()): t.data.copy_(0.25 * p.data + 0.75 * t.data)"
BLAME = "  # to blame"
FAULTY = {
    "broadcast-loss": {
        "by a distribution": {
            "loss": "loss = -torch.distributions.Normal(out[:, :1], 1).log_prob(x[:, 0]).mean()" + BLAME
        },
        "in a target": {
            "loss": "wanted = x[:, 0][:, None] + x[:, 1]" + BLAME + "\nloss = F.mse_loss(out[:, :1], wanted)"
        },
    },
    "wrong-loss-input": {
        "logits": {"loss": "loss = F.nll_loss(out, y)" + BLAME},
        "a softmax by hand": {
            "loss": "p = out.exp() / out.exp().sum(1, True)" + BLAME + "\nloss = F.cross_entropy(p, y)"
        },
        "a loss by hand": {"loss": "loss = -(F.one_hot(y, 3) * out.log_softmax(0)).mean()" + BLAME},
        "from a table": {"loss": "p = {'a': torch.sigmoid}['a'](out)" + BLAME + "\nloss = [F.cross_entropy][0](p, y)"},
        "a target of logarithms": {
            "loss": "loss = F.kl_div(out.log_softmax(1), x[:, :3].softmax(1), None, None, 'sum', True)" + BLAME
        },
    },
    "wrong-mode": {
        "a late evaluation": {"steps": 400, "after": f"if step == 333:\n    {SCORE}{BLAME}"},
        "the last evaluation": {"steps": 400, "end": SCORE + BLAME},
        "a late switch": {"steps": 400, "after": f"if step == 333:\n    net.eval(){BLAME}\n    {SCORE}"},
        "a switch before the training": {"before": f"def score():\n    net.eval(){BLAME}\n    {SCORE}\nscore()"},
        "a layer made in forward": {
            "before": "class Noise(nn.Module):\n    def forward(self, x):\n        return nn.Dropout(0.2)(x)"
            + f"{BLAME}\nnet.append(Noise())",
            "end": f"net.eval()\n{SCORE}",
        },
    },
    "ineffective-clipping": {
        "before the pass": {
            "loss": "loss = F.cross_entropy(out, y); optimizer.zero_grad()\nclip(net.parameters(), 1)" + BLAME
        },
        "by hand": {"after": "for p in net.parameters(): p.grad.data.clamp_(-1, 1)" + BLAME},
        "another network": {"before": "target = make()", "between": "clip(target.parameters(), 1)" + BLAME},
        "a generator used once": {"before": "weights = net.parameters()", "between": "clip(weights, 1)" + BLAME},
    },
    "replaced-optimizer": {
        "a plateau scheduler": {
            "before": "old = torch.optim.SGD(net.parameters(), 1)\n"
            "plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(old, patience=1)",
            "after": "plateau.step(1.0)",
            "blamed": "optimizer = torch.optim.Adam",
        },
    },
    "aliased-copy": {
        "saved later": {
            "after": "if step == 9: best = {k: v.cpu() for k, v in net.state_dict().items()}" + BLAME,
            "end": "saved(best)",
        },
        "the first weights": {"before": "first = net.state_dict()" + BLAME, "end": "net.load_state_dict(first)"},
        "a second name": {"before": "target = net" + BLAME, "after": "target.load_state_dict(net.state_dict())"},
        "a blend with a second name": {"before": "target = net" + BLAME, "after": BLEND},
        "a shallow copy": {"before": "target = copy.copy(net)" + BLAME},
        "a difference": {
            "before": "first = net.state_dict()" + BLAME,
            "end": "delta = {key: value - first[key] for key, value in net.state_dict().items()}",
        },
    },
    "unloaded-weights": {
        "the whole file": {"before": "net.load_state_dict({'model': make().state_dict()}, strict=False)" + BLAME},
        "a result that is dropped": {"before": "torch.load(saved(make().state_dict()))" + BLAME},
        "a model made again": {
            "before": f"net.load_state_dict(torch.load(saved(make().state_dict()))){BLAME}\nnet = make()"
        },
    },
}
CORRECT = {
    "pairs on one line": {"loss": "loss = (1 - out[:, 0][:, None] + x[:, 0]).relu().mean()"},
    "as many levels as samples": {
        "loss": "levels = torch.linspace(0.1, 0.9, 16)\nerror = out[:, :1] - x[:, :1]\n"
        "loss = torch.max(levels * error, (levels - 1) * error).mean()"
    },
    "a grid of constants": {
        "loss": "grid = torch.arange(16.0)\nrows, columns = (grid / 16)[:, None], grid / 8\n"
        "loss = (out.mean() * (rows - columns).abs() - 1).square().mean()"
    },
    "a sum of means": {"loss": "loss = (out[:, :1].square() + out[:, 1:].square().sum(1)).mean()"},
    "nearest neighbours": {"loss": "near = out[:, :1]\nloss = (near - x[:, 0]).abs().min(1).values.mean()"},
    "nll_loss as a gather": {"loss": "loss = out.logsumexp(1).mean() + F.nll_loss(out, y)"},
    "a mean absolute error": {"loss": "loss = 1 + F.nll_loss(out.softmax(1), y)"},
    "scaled probabilities": {"loss": "loss = F.cross_entropy(20 * out.sigmoid(), y)"},
    "eval mode throughout": {"before": f"net.eval()\n{SCORE}"},
    "a switch and back": {"after": f"net.eval()\n{SCORE}\nnet.train()"},
    "samples that are not scored": {"after": "with torch.no_grad(): net(test[0])"},
    "several draws": {"end": "with torch.no_grad(): F.cross_entropy(sum(net(test[0]) for _ in range(3)), test[1])"},
    "a second clipping for the log": {"between": "clip(net.parameters(), 1)", "after": "clip(net.parameters(), 2)"},
    "a delayed update": {
        "before": "slow = make(); other = torch.optim.SGD(slow.parameters(), 0.1)",
        "after": "if step % 6 == 5: F.cross_entropy(slow(x), y).backward()\nclip(slow.parameters(), 1)\n"
        "if step % 6 == 5: other.step(); other.zero_grad()",
    },
    "state that is carried over": {
        "after": "old, optimizer = optimizer, torch.optim.Adam(net.parameters())\n"
        "optimizer.load_state_dict(old.state_dict())"
    },
    "plain SGD made anew": {"after": "optimizer = torch.optim.SGD(net.parameters(), 0.1)"},
    "a live view": {
        "before": "view, target = net.state_dict(), make()",
        "after": "target.load_state_dict(view); saved(view)",
    },
    "a real target": {"before": "target = copy.deepcopy(net)", "after": BLEND},
    "a decay by hand": {"after": "for p in net.parameters(): p.data.add_(p.data, alpha=-0.01)"},
    "a projection with nothing to do": {"after": "for p in net.parameters(): p.data.copy_(p.data.contiguous())"},
    "a second try at the keys": {
        "before": "state = {'module.' + key: value for key, value in make().state_dict().items()}\n"
        "net.load_state_dict(state, strict=False)\nnet.load_state_dict({k[7:]: v for k, v in state.items()})"
    },
    "a score that is looked up": {
        "before": "print(torch.load(saved({'net': make().state_dict(), 'score': 1}))['score'])"
    },
}


def written(project, steps=30, blamed=None, **parts):
    parts = (
        dict.fromkeys(("before", "between", "after", "end"), "pass")
        | {"loss": "loss = F.cross_entropy(out, y)"}
        | parts
    )
    inside = {key: textwrap.indent(parts[key], "    ").lstrip() for key in ("loss", "between", "after")}
    return project.write(PROGRAM.format(steps=steps, **parts | inside))


@pytest.mark.parametrize(("rule", "name"), [(rule, name) for rule, forms in FAULTY.items() for name in forms])
def test_it_is_named_and_the_program_undisturbed(rule, name, project):
    parts = FAULTY[rule][name]
    done = written(project, **parts).report()
    assert done.places == [(rule, project.line(parts.get("blamed", BLAME)))], done.err
    assert (done.status, done.out) == (0, project.python("train.py").out)


@pytest.mark.parametrize("name", CORRECT)
def test_a_look_alike_is_quiet(name, project):
    done = written(project, **CORRECT[name]).report()
    assert (done.status, done.findings) == (0, []), done.err


@pytest.mark.parametrize("name", labelled.WITH_A_WHOLE_GRAPH.values())
def test_it_is_found_however_its_calls_are_spelled(name, case):
    project = case(name)
    done = project.write(labelled.indirect(project.read()), prelude="").report()
    assert [bool(labelled.matched(one, labelled.labels(labelled.CASES / name))) for one in done.findings] == [True]


def test_a_checkpoint_is_followed_from_cell_to_cell(project):
    before = "state = torch.load(saved(make().state_dict()))\nnet.state_dict().update(state)"
    write_notebook(project.folder / "train.ipynb", cells_of(written(project, before=before).read())[0])
    source = "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
    source += f"for cell in {['%load_ext gradwhy', *cells_of(project.read())[0]]}: shell.run_cell(cell, True)"
    done = project.write(source, "main.py", prelude="").python("main.py")
    assert "error[unloaded-weights]" in done.out + done.err
    assert [finding["rule"] for finding in project.report(target="train.ipynb").findings] == ["unloaded-weights"]


def test_a_script_can_be_compiled_while_evaluations_are_watched(project):
    end = "@torch.jit.script\ndef halved(x):\n    with torch.no_grad():\n        return x / 2\nprint(halved(x).sum())"
    done = written(project, end=end).report()
    assert (done.status, done.out) == (0, project.python("train.py").out), done.err


def test_the_norm_in_the_report_is_the_one_that_the_updates_used(project):
    between = "if step < 3: print(torch.cat([p.grad.flatten() for p in net.parameters()]).norm().item())"
    done = written(project, between=between, after="clip(net.parameters(), 0.01)").report()
    norms = [float(line) for line in done.out.splitlines()[:3]]
    assert done.findings[0]["evidence"]["norm"] == pytest.approx(max(norms), rel=0.3), done.err


def test_the_error_of_cudnn_is_traced_to_its_switch(project):
    source = """
    def refuse(gradient):
        raise RuntimeError("cudnn RNN backward can only be called in training mode")
    net = nn.GRU(2, 2)
    net.eval()  # to blame
    out, _ = net(torch.ones(3, 2))
    out.register_hook(refuse)
    out.sum().backward()
    """
    done = project.write(source).report()
    assert (done.status, done.places) == (1, [("wrong-mode", project.line())]), done.err


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps the frame that raises again")
def test_an_error_in_a_load_or_a_save_reads_as_without_gradwhy(project):
    source = """
    import pickle, traceback
    for fail in (lambda: torch.load("none.pt"), lambda: nn.Linear(1, 1).load_state_dict({})):
        try:
            fail()
        except Exception as error:
            print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
    print(pickle.loads(pickle.dumps(torch.load)) is torch.load)
    """
    assert project.write(source).report().out == project.python("train.py").out


def test_a_report_does_not_bring_the_programs_warning_back(project):
    written(project, loss="loss = F.mse_loss(out[:, :1], x[:, 0])")
    alone, watched = project.spawn("train.py"), project.spawn("-m", "gradwhy", "run", "train.py")
    assert "error[broadcast-loss]" in watched.err
    assert watched.err.count("Using a target size") == alone.err.count("Using a target size") == 1


def test_a_key_of_a_checkpoint_never_becomes_code(project):
    before = """net.load_state_dict({'"+exit()+".' + k: v for k, v in make().state_dict().items()}, strict=False)"""
    (finding,) = written(project, before=before).report().findings
    assert finding["rule"] == "unloaded-weights" and not any(advice.get("edits") for advice in finding["help"])


def test_a_trial_that_stops_before_the_restore_verifies_nothing(project):
    end = "import time; time.sleep(60 * (best['0.bias'].data_ptr() != net[0].bias.data_ptr()))"
    written(project, after="if step == 9: best = net.state_dict()", end=end + "\nnet.load_state_dict(best)")
    done = project.gradwhy("fix", "--timeout", "3", "train.py")
    assert done.status == 1 and "no edit was verified" in done.err, done.err
