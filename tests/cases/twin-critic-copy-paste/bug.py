import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
np.random.seed(0)


def regression_data(n, dim=8):
    features = torch.randn(n, dim)
    signal = features @ torch.linspace(-1, 1, dim) + torch.sin(2 * features[:, 0])
    return features, signal + 0.1 * torch.randn(n)


def mlp(n_in, n_out, hidden=32):
    return nn.Sequential(nn.Linear(n_in, hidden), nn.ReLU(), nn.Linear(hidden, n_out))


class Critics:
    def __init__(self):
        self.q1, self.q2 = mlp(8, 1), mlp(8, 1)
        self.opt1 = torch.optim.Adam(self.q1.parameters(), 3e-3)
        self.opt2 = torch.optim.Adam(self.q2.parameters(), 3e-3)

    def learn(self, state_action, returns):
        loss1 = F.mse_loss(self.q1(state_action), returns)
        self.opt1.zero_grad()
        loss1.backward()
        nn.utils.clip_grad_norm_(self.q1.parameters(), 1.0)
        self.opt1.step()

        loss2 = F.mse_loss(self.q2(state_action), returns)
        self.opt2.zero_grad()
        loss2.backward()
        nn.utils.clip_grad_norm_(self.q1.parameters(), 1.0)  # cause: ineffective-clipping
        self.opt2.step()


critics = Critics()
transitions, returns = regression_data(500)
for step in range(80):
    idx = np.random.randint(500, size=32)
    critics.learn(transitions[idx], 4 * returns[idx, None])
print("result", sum(p.detach().double().abs().sum().item() for part in (critics.q1, critics.q2) for p in part.parameters()))
