"""Edits that depend on the shape of the program around the fault. Each must come as a help too."""

import pytest
from support import repairs

TRAIN = """
def fit(model, optimizer):
    for step in range(30):
        optimizer.zero_grad()
        model(torch.randn(8, 3)).square().mean().backward()
        optimizer.step()
"""
EDITS = {
    "a new optimizer in the method that replaces the model": (
        """
class Learner:
    def __init__(self):
        self.model = nn.Linear(3, 2)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01)
    def retarget(self, width):
        self.model = nn.Linear(3, width)
learner = Learner()
learner.retarget(3)
fit(learner.model, learner.optimizer)
""",
        "width)\n        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01)\n",
    ),
    "a new optimizer for each fold": (
        """
model = nn.Linear(3, 2)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for fold in range(2):
    model = nn.Linear(3, 2)
    fit(model, optimizer)
""",
        "2)\n    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)\n    fit",
    ),
    "lists that a local is another name for": (
        """
class Agent:
    def __init__(self):
        self.net, self.scores, self.rewards = nn.Linear(2, 2), [], []
agent = Agent()
optimizer = torch.optim.SGD(agent.net.parameters(), lr=0.1)
def finish():
    scores = agent.scores
    optimizer.zero_grad()
    sum(-score * reward for score, reward in zip(scores, agent.rewards)).backward()
    optimizer.step()
for episode in range(30):
    for _ in range(3):
        agent.scores.append(agent.net(torch.randn(2)).log_softmax(0)[0])
        agent.rewards.append(float(torch.rand(())))
    finish()
""",
        "    agent.scores.clear()\n",
    ),
    "a state that only one option has": (
        """
kind, cell = "recurrent", nn.GRUCell(3, 3)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
h = None
for step in range(30):
    if kind == "plain":
        out = cell(torch.randn(1, 3))
    else:
        h = cell(torch.randn(1, 3), h)
        out = h * 2
    optimizer.zero_grad()
    out.square().sum().backward()
    optimizer.step()
""",
        "    if kind != 'plain':\n        h = h.detach()\n",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_fix_and_the_help_make_the_edit(project, name):
    program, wanted = EDITS[name]
    done = project.write(TRAIN + program).gradwhy("fix", "--apply", "train.py")
    repaired = project.read()
    assert done.status == 0 and wanted in repaired, done.err
    (finding,) = project.write(TRAIN + program).report().findings
    repairs.paste(project.folder, finding["help"][0]["edits"])
    assert project.read() == repaired


def test_a_leak_that_the_crash_hid_is_repaired_with_it(project):
    project.write("""
        maker, critic = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizers = [torch.optim.SGD(net.parameters(), lr=0.05) for net in (maker, critic)]
        for step in range(30):
            optimizers[0].zero_grad()
            optimizers[1].zero_grad()
            made = maker(torch.randn(8, 2))
            score = critic(made)
            (score.mean() - critic(torch.randn(8, 3)).mean()).backward(retain_graph=True)
            optimizers[1].step()
            (-score.mean()).backward()
            optimizers[0].step()
    """)
    done = project.gradwhy("fix", "--apply", "train.py")
    assert done.status == 0 and project.report().findings == [], done.err
    assert project.read().count("score = critic(made") == 2 and "made.detach()" in project.read()
