"""`gradwhy map` on the shapes of real training, with norms held against `torch.autograd.grad`."""

import pytest
from support.frameworks import needing
from support.maps import REFERENCE, Map, reference_of

GAN = """
import torch.nn.functional as F
maker, judge = (nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, outputs)) for outputs in (2, 1))
for_maker, for_judge = (torch.optim.Adam(net.parameters(), 0.01) for net in (maker, judge))
nets = dict(maker=maker, judge=judge)

def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

for step in range(1, 40):
    real, fake = torch.randn(8, 2, requires_grad=True), maker(torch.randn(8, 2))
    scores = judge(real)
    on_real, on_fake = F.softplus(-scores).mean(), F.softplus(judge(fake.detach())).mean()
    (slope,) = torch.autograd.grad(scores.sum(), real, create_graph=True)
    smooth = slope.pow(2).mean()
    note(nets, on_real=on_real, on_fake=on_fake, smooth=10 * smooth)
    update(for_judge, on_real + on_fake + 10 * smooth)
    if step % 8 == 0:
        judge.requires_grad_(False)
        fooling = F.softplus(-judge(fake)).mean()
        note(nets, fooling=fooling)
        update(for_maker, fooling)
        judge.requires_grad_(True)
"""


def mapped(project, source, package=None):
    needing(project, package)
    found, wanted = Map(project.write(REFERENCE + source)), reference_of(project)
    assert set(found.terms) == set(wanted), found.done.out
    found.assert_norms(wanted)
    return found


def test_a_gan_whose_generator_is_trained_rarely(project):
    found = mapped(project, GAN)
    assert (found.fed_by("maker"), found.fed_by("judge")) == ({"fooling"}, {"on_real", "on_fake", "smooth"})
    assert found.states() == {"trained"} and found.document["notes"] == []
    assert {row["updated_by"] for row in found.under("maker")} == {"`for_maker`"}


ACTOR_CRITIC = """
import copy

class Agent:
    def __init__(self):
        self.actor, self.critic = nn.Linear(3, 1), nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
        self.target = copy.deepcopy(self.critic)
        self.acting, self.judging = (torch.optim.Adam(net.parameters()) for net in (self.actor, self.critic))
        self.nets = {f"agent.{name}": getattr(self, name) for name in ("actor", "critic", "target")}

    def learn(self, state, action, reward, following):
        with torch.no_grad():  # to blame
            goal = reward + 0.9 * self.target(torch.cat([following, self.actor(following)], 1))
        loss = (self.critic(torch.cat([state, action], 1)) - goal).pow(2).mean()  # critic
        note(self.nets, **{"loss (line CRITIC)": loss})
        self.judging.zero_grad()
        loss.backward()
        self.judging.step()
        loss = -self.critic(torch.cat([state, self.actor(state)], 1)).mean()  # actor
        note(self.nets, **{"loss (line ACTOR)": loss})
        self.acting.zero_grad()
        loss.backward()
        self.acting.step()
        for old, new in zip(self.target.parameters(), self.critic.parameters()):
            old.data.lerp_(new.data, 0.1)  # follows

agent = Agent()
for _ in range(30):
    agent.learn(*(torch.randn(6, width) for width in (3, 1, 1, 3)))
"""


def test_an_actor_critic_with_a_target_network(project):
    critic, actor = (project.write(REFERENCE + ACTOR_CRITIC).line(f"# {name}") for name in ("critic", "actor"))
    found = mapped(project, ACTOR_CRITIC.replace("CRITIC", str(critic)).replace("ACTOR", str(actor)))
    assert found.states("actor") == found.states("critic") == {"trained"}
    assert found.fed_by("actor") == {f"loss (line {actor})"}
    assert found.cause("target")[:2] == ("no-gradient", project.line())
    assert found.under("target")[0]["remark"] == f"line {project.line('# follows')} overwrites it"


LOOP = """
from torch.utils.checkpoint import checkpoint
net = nn.ModuleDict(dict(stem=nn.Linear(3, 4), head=nn.Linear(4, 2)))
net.block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.GELU())
optimizer, scaler = torch.optim.SGD(net.parameters(), 0.01), torch.amp.GradScaler("cpu", enabled={scales})
def block(h):
    return {block}
for index in range({batches}):
    with torch.autocast("cpu", {precision}, enabled={casts}):
        start = net.stem(torch.randn(8, 3))
        h = block(block(start))
        fit, spread, size = net.head(h).float().pow(2).mean(), h.float().std(), start.float().abs().mean()
    note(dict(net=net), fit=fit / {parts}, spread=0.5 * spread / {parts}, size=size / {parts})
    scaler.scale((fit + 0.5 * spread + size) / {parts}).backward()
    if index % {parts} == {parts} - 1:
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
"""
USUAL = {"scales": False, "casts": False, "precision": "torch.bfloat16", "parts": 1, "batches": 20}
USUAL["block"] = "net.block(h)"
# Autograd's `grad` refuses a reentrant checkpoint, so the reference runs without one.
REENTRANT = "net.block(h) if os.environ.get('REFERENCE') else checkpoint(net.block, h, use_reentrant=True)"
LOOPS = {
    "accumulation": {"parts": 24, "batches": 200},
    "checkpoint": {"block": "checkpoint(net.block, h, use_reentrant=False)"},
    "reentrant checkpoint": {"block": REENTRANT},
    "autocast": {"casts": True},
    "autocast with a scaler": {"casts": True, "scales": True, "parts": 2},
}


@pytest.mark.parametrize("name", LOOPS)
def test_accumulation_checkpointing_and_autocast(project, name):
    found = mapped(project, LOOP.format(**USUAL | LOOPS[name]))
    assert found.states() == {"trained"}
    assert (found.fed_by("block"), found.fed_by("head")) == ({"fit", "spread"}, {"fit"})
    assert found.document["updates"] >= 3


LIGHTNING = """
import lightning as L

class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.stem, self.probe, self.head = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.spare = nn.Linear(4, 4)  # made
    def training_step(self, batch):
        h = self.stem(batch)
        gate = self.probe(h).sigmoid().detach()  # to blame
        fit = self.head(h * gate).pow(2).mean()
        penalty = h.abs().mean()
        self.log("fit", fit)
        note(dict(net=self), fit=fit / 2, penalty=0.1 * penalty / 2)
        return {"loss": fit + 0.1 * penalty}
    def validation_step(self, batch):
        self.log("checked", self.head(self.stem(batch)).mean())
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

net, data = Net(), torch.utils.data.DataLoader(torch.randn(80, 3), 2)
quiet = dict(enable_progress_bar=False, enable_model_summary=False, logger=False, accelerator="cpu")
L.Trainer(max_epochs=1, accumulate_grad_batches=2, gradient_clip_val=1.0, **quiet).fit(net, data, data)
"""


def test_a_lightning_module(project):
    found = mapped(project, LIGHTNING, "lightning")
    assert found.states("stem") == found.states("head") == {"trained"}
    assert found.cause("probe")[:2] == ("no-gradient", project.line())
    assert found.cause("spare")[:2] == ("no-gradient", project.line("# made"))
    assert (found.document["passes"], found.document["updates"]) == (32, 16)


LORA = """
from peft import LoraConfig, get_peft_model
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0)
adapters = LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True)
net = get_peft_model(GPT2LMHeadModel(config), adapters)  # to blame
data = [dict(input_ids=row, labels=row) for row in torch.randint(20, (96, 6))]

class Mine(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, **options):
        out = model(**inputs)
        calm = out.logits.pow(2).mean()
        note(dict(net=model), **{"out.loss": out.loss, "calm": 0.1 * calm})
        return out.loss + 0.1 * calm

arguments = TrainingArguments(
    "out", per_device_train_batch_size=2, max_steps=30, warmup_steps=4, use_cpu=True, report_to=[], disable_tqdm=True
)
Mine(net, arguments, train_dataset=data).train()
"""


def test_lora_under_the_trainer(project):
    found = mapped(project, LORA, "peft")
    assert found.states("lora_") == {"trained"}
    assert found.cause("wte") == ("frozen", project.line(), f"frozen on line {project.line()}, by `get_peft_model()`")
    assert {row["remark"] for row in found.under("lora_A")} == {"its gradient was zero before step 3"}


@pytest.mark.slow
def test_the_loss_of_a_library_model_is_one_term(project):
    needing(project, "peft")
    found = Map(
        project.write(
            LORA.replace("Mine(net", "Trainer(net").replace("steps=4,", "steps=4, gradient_checkpointing=True,")
        )
    )
    assert list(found.terms) == ["loss"] and found.states("lora_") == {"trained"}, found.done.out
