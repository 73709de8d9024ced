"""Real frameworks with tiny models: correct programs are left alone, and planted faults are blamed and repaired."""

import itertools
import re

import pytest
from support.frameworks import needing
from support.speed import sampled, slow_except

RESULT = '\nprint("result", [w.detach().double().sum().item() for w in net.parameters()])\n'
LIGHTNING = """
import lightning as L

class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)
        self.head = nn.Linear(4, 1)
        self.h, self.outputs = torch.zeros(2, 4), []
        self.automatic_optimization = {automatic}
    def training_step(self, batch, index):
        h = self.cell(batch, self.h)
        {state}
        loss = self.head(h).pow(2).mean()
        self.log("loss", loss)
        {keep}
        {extra}
        if self.automatic_optimization:
            return loss
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()
    def on_train_epoch_end(self):
        print(torch.stack(self.outputs).mean().item())
        self.outputs.clear()
    def validation_step(self, batch, index):
        self.log("checked", self.head(self.cell(batch)).mean())
    def configure_optimizers(self):
        return torch.optim.Adam({held}, lr=0.01){blame}

net, data = Net(), torch.utils.data.DataLoader(torch.randn(80, 3), 2)
quiet = dict(enable_progress_bar=False, enable_model_summary=False, logger=False, accelerator="cpu")
L.Trainer(max_epochs=2, {options} **quiet).fit(net, data, data)
"""
GPT = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
net = GPT2LMHeadModel(config)
{adapt}
data = [dict(input_ids=row, labels=row) for row in torch.randint(20, (96, 6))]

class Mine(Trainer):
    h, outputs = 0.0, []
    def compute_loss(self, model, inputs, return_outputs=False, **options):
        out = model(**inputs)
        h = 0.5 * self.h + out.logits.tanh().mean()
        {state}
        loss = out.loss + h.pow(2)
        {keep}
        {extra}
        return loss

arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, num_train_epochs=1, use_cpu=True, report_to=[], disable_tqdm=True, {options}
)
optimizer = torch.optim.AdamW({held}, lr=0.01){blame}
with __import__("contextlib").redirect_stdout(None):
    Mine(net, arguments, train_dataset=data, optimizers=(optimizer, None)).train()
"""
ACCELERATE = """
from accelerate import Accelerator
accelerator = Accelerator(cpu=True, {options})

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)
        self.head = nn.Linear(4, 1)
        self.h, self.outputs = torch.zeros(2, 4), []
    def forward(self, batch):
        h = self.cell(batch, self.h)
        {state}
        loss = self.head(h).pow(2).mean()
        {keep}
        {extra}
        return loss
    def optimizer(self):
        return torch.optim.Adam({held}, lr=0.01){blame}

net = Net()
net, optimizer, data = accelerator.prepare(net, net.optimizer(), torch.utils.data.DataLoader(torch.randn(160, 3), 2))
for batch in data:
    with accelerator.accumulate(net):
        accelerator.backward(net(batch))
        optimizer.step()
        optimizer.zero_grad()
"""
SCALER = (
    ACCELERATE[ACCELERATE.index("class Net") : ACCELERATE.index("net, optimizer")].replace(
        "self.cell(batch, self.h)", "torch.utils.checkpoint.checkpoint(self.cell, batch, self.h, use_reentrant=False)"
    )
    + """
import torch.utils.checkpoint
optimizer, scaler = net.optimizer(), torch.amp.GradScaler("cpu")
for index, batch in enumerate(torch.randn(160, 3).split(2)):
    with torch.autocast("cpu", torch.bfloat16):
        loss = net(batch)
    scaler.scale(loss / 2).backward()
    if index % 2:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
"""
)
LORA = """
from peft import LoraConfig, get_peft_model
net = get_peft_model(net, LoraConfig(r=2, target_modules=["c_attn", "c_fc"], fan_in_fan_out=True))
"""
SOUND = {
    "state": "self.h = h.detach()",
    "keep": "self.outputs.append(loss.detach())",
    "extra": "",
    "held": "self.parameters()",
    "blame": "",
    "options": "",
    "adapt": "",
    "automatic": True,
}
WHOLE = {"held": "net.parameters()"}
STACKS = {
    "lightning": ("lightning", LIGHTNING, {"options": "accumulate_grad_batches=2, gradient_clip_val=1.0,"}),
    "lightning-manual": ("lightning", LIGHTNING, {"automatic": False}),
    "trainer": ("transformers", GPT, WHOLE | {"options": "gradient_accumulation_steps=2, gradient_checkpointing=True"}),
    "lora": ("peft", GPT, WHOLE | {"adapt": LORA}),
    "accelerate": ("accelerate", ACCELERATE, {"options": "gradient_accumulation_steps=2"}),
    "scaler": (None, SCALER, {}),
}
FAULTS = {
    "carried-state": {"state": "self.h = h  # to blame"},
    "held-graph": {"keep": "self.outputs.append(loss)  # to blame"},
    "untrained-parameter": {"held": "self.head.parameters()", "blame": "  # to blame"},
    "shared-graph": {"extra": "loss.backward()  # to blame"},
}
LEFT_OUT = {"trainer": "net.transformer.h.parameters()", "lora": "net.transformer.h[0].attn.parameters()"}


def stage(project, stack, **changes):
    package, program, parts = STACKS[stack]
    needing(project, package)
    return project.write(program.format(**SOUND | parts | changes) + RESULT)


@pytest.mark.parametrize("stack", slow_except(STACKS, ["lightning", "trainer", "scaler"]))
def test_a_correct_program_is_quiet_and_unchanged(project, stack):
    done = stage(project, stack).report()
    assert (done.status, done.findings) == (0, []), done.err
    assert "no faults found in" in done.err and "steps" in done.err
    assert done.out == project.python("train.py").out


QUICK = [("lightning", "carried-state"), ("accelerate", "carried-state")]
PLANTED = sampled(itertools.product(STACKS, FAULTS), 3, QUICK)  # each stack and each fault, in some pair


@pytest.mark.parametrize("planted", slow_except(PLANTED, QUICK), ids="-".join)
def test_a_planted_fault_is_blamed_on_the_users_line_and_repaired(project, planted):
    stack, rule = planted
    fault = dict(FAULTS[rule])
    if rule == "untrained-parameter" and stack in LEFT_OUT:
        fault["held"] = LEFT_OUT[stack]
    blamed = stage(project, stack, **fault).line()
    done = project.report("fix", "--apply")
    assert done.places == [(rule, blamed)], done.err
    assert done.status == 0 and done.document["repairs"]["applied"], done.err


FROM_THE_SEVENTH = "loss = loss + (h.square() * float(len(self.outputs) < 7)).{}().mean()  # to blame"
CUT_SHORT = """s = torch.zeros(2, 4)
        for x in torch.randn(5, 2, 3):
            s = self.cell(x, s)
            loss = loss + (self.head(s) - x.mean()).square().mean()
            s = s.detach()  # to blame"""
ON_VALUES = {
    "nan-loss": {"extra": FROM_THE_SEVENTH.format("log")},
    "nan-gradient": {"extra": FROM_THE_SEVENTH.format("sqrt")},
    "zero-gradient": {"state": "self.h = h.detach(); h = h.sign()  # to blame"},
    "stalled-update": {"held": "[dict(params=net.parameters(), lr=0.0)]", "blame": "  # to blame"},
    "cut-recurrence": {"extra": CUT_SHORT},
}


@pytest.mark.parametrize("rule", slow_except(ON_VALUES, ["nan-gradient"]))
@pytest.mark.parametrize("stack", ["lightning", "trainer", "scaler"])
def test_a_fault_in_the_values_is_blamed_on_the_users_line(project, stack, rule):
    fault = ON_VALUES[rule]
    if (stack, rule) == ("trainer", "cut-recurrence"):
        adapt = "net.cell, net.head = nn.GRUCell(3, 4), nn.Linear(4, 1)"
        fault = {"adapt": adapt, "extra": fault["extra"].replace("self.", "net.")}
    done = stage(project, stack, **fault).report()
    blamed = project.line("scaler.step" if (stack, rule) == ("scaler", "stalled-update") else "# to blame")
    assert done.places == [(rule, blamed)], done.err


COMPILED = """
import torch._dynamo
from torch._dynamo.utils import counters
graphs = []
def backend(graph, inputs):
    graphs.append(graph)
    return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("seen", torch.zeros(4))
    def forward(self, x, h):
        x = self.a(x + h)
        x += 1
        self.seen.add_(x.detach().mean(0) + x.data.mean(0))
        {inside}
        x[0] = 0
        return self.b(x * (x > 0)).tanh()

net = Net()
model = torch.compile(net, backend=backend)
optimizer = torch.optim.Adam(net.parameters())
update = {update}
h = torch.zeros(2, 4)
for step in range(400):
    h = model(torch.randn(2, 4), {state})  # to blame
    optimizer.zero_grad()
    h.pow(2).mean().backward()
    update()
print(len(graphs), sum(counters["graph_break"].values()))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inside", "update"),
    [
        ("", "optimizer.step"),
        ("torch._dynamo.graph_break(); x.mul_(x.sum().item() > 0)", "optimizer.step"),
        ("", "torch.compile(lambda: optimizer.step(), backend=backend)"),
    ],
    ids=["whole", "with its own breaks", "compiled update"],
)
def test_no_graph_break_and_no_recompilation(project, inside, update):
    done = project.write(COMPILED.format(inside=inside, update=update, state="h.detach()") + RESULT).report()
    assert (done.status, done.findings) == (0, []), done.err
    watched, plain = (run.out.split(maxsplit=2) for run in (done, project.python("train.py")))
    assert watched[0] == plain[0], "graphs compiled"
    assert int(watched[1]) <= int(plain[1]), "graph breaks"
    assert watched[2] == plain[2], "results"
    assert "torch.compile" in done.err


def test_a_fault_across_a_compiled_region(project):
    done = project.write(COMPILED.format(inside="", update="optimizer.step", state="h")).report()
    assert done.places == [("carried-state", project.line())], done.err
    assert any("compiled" in note for note in done.findings[0]["notes"])


@pytest.mark.parametrize("stack", slow_except(["lightning", "trainer"], ["lightning"]))
def test_a_report_stands_in_the_users_method(project, stack):
    done = stage(project, stack, **FAULTS["carried-state"]).report("run", "--html", "page.html")
    call, handing_over = project.line(".fit(" if stack == "lightning" else ".train()"), project.line("return loss")
    lines = {place["role"]: place["line"] for place in done.findings[0]["related"]}
    assert lines["needed"] == lines["freed"] == handing_over and call not in lines.values()
    picture = re.search(r"(?s)<svg[^>]*picture.*?</svg>", project.read("page.html"))[0]
    assert "return loss" in picture and "Trainer(" not in picture and "Mine(" not in picture
    assert not re.search(r"\._[a-z]\w+", project.read("page.html").partition('id="parameters"')[2])


def test_updates_by_hand_in_lightning_are_counted_once(project):
    done = stage(project, "lightning-manual", extra="print('update', self.global_step)").report("run", "--steps", "5")
    assert (done.out.count("update"), done.document["summary"]["updates"]) == (5, 5)


def test_a_comment_on_the_frameworks_call_still_silences_what_its_update_is_blamed_for(project):
    extra = "self.optimizer_zero_grad = lambda *arguments: None"
    done = stage(project, "lightning", extra=extra).report()
    assert done.places == [("stale-gradient", project.line("return loss"))]
    text = project.read().replace(".fit(net, data, data)", ".fit(net, data, data)  # gradwhy: ignore[stale-gradient]")
    assert project.write(text, prelude="").report().findings == []
