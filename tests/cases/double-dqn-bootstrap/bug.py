"""Double DQN on logged transitions of a small inventory problem."""
import copy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Hyper:
    gamma: float = 0.9
    batch_size: int = 32
    sync_every: int = 15
    updates: int = 90
    lr: float = 3e-3


def logged_transitions(n):
    stock, action = torch.rand(n, 3), torch.randint(3, (n,))
    after = (stock + 0.4 * F.one_hot(action, 3) - 0.25 * torch.rand(n, 3)).clamp(0, 1)
    reward = -(after - 0.5).abs().sum(1)
    return {"state": stock, "action": action, "reward": reward, "next": after, "done": (torch.rand(n) < 0.1).float()}


class Learner:
    def __init__(self, hp):
        self.hp = hp
        self.online = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
        self.target = copy.deepcopy(self.online).eval()
        self.optimizer = torch.optim.Adam(self.online.parameters(), lr=hp.lr)
        self.updates = 0

    def td_target(self, batch):
        greedy = self.online(batch["next"]).argmax(1, keepdim=True)
        bootstrap = self.target(batch["next"]).gather(1, greedy).squeeze(1)  # cause: wasted-backward
        return batch["reward"] + self.hp.gamma * (1 - batch["done"]) * bootstrap  # cause: wasted-backward

    def update(self, batch):
        q = self.online(batch["state"]).gather(1, batch["action"][:, None]).squeeze(1)
        loss = F.smooth_l1_loss(q, self.td_target(batch))  # cause: wasted-backward
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % self.hp.sync_every == 0:
            self.target.load_state_dict(self.online.state_dict())
        return loss.item()


torch.manual_seed(14)
hp = Hyper()
replay, learner = logged_transitions(600), Learner(hp)
while learner.updates < hp.updates:
    index = torch.randint(600, (hp.batch_size,))
    td_error = learner.update({key: value[index] for key, value in replay.items()})
    if learner.updates % 30 == 0:
        print(f"update {learner.updates} td {td_error:.4f}")
print(f"result {sum(p.detach().double().abs().sum().item() for p in learner.online.parameters()):.8f}")
