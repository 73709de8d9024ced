"""Meta-SGD: learn an initialisation and per-layer inner step sizes."""
import math
import random

import torch
from torch import nn
from torch.func import functional_call
from torch.nn.functional import mse_loss


class SineTask:
    def __init__(self):
        self.amplitude, self.phase = random.uniform(0.1, 3), random.uniform(0, math.pi)

    def draw(self, k=10):
        x = torch.empty(k, 1).uniform_(-4, 4)
        return x, self.amplitude * torch.sin(x + self.phase)


class MetaLearner(nn.Module):
    def __init__(self, inner_lr=0.01, inner_steps=2):
        super().__init__()
        self.learner = nn.Sequential(nn.Linear(1, 24), nn.Tanh(), nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 1))
        self.step_sizes = nn.ParameterList(torch.tensor(inner_lr) for _ in self.learner.parameters())
        self.inner_steps = inner_steps

    def adapt(self, x, y):
        fast = dict(self.learner.named_parameters())
        for _ in range(self.inner_steps):
            support_loss = mse_loss(functional_call(self.learner, fast, x), y)
            grads = torch.autograd.grad(support_loss, list(fast.values()), create_graph=True)
            fast = {
                name: torch.sub(w, g, alpha=lr.item())
                for (name, w), g, lr in zip(fast.items(), grads, self.step_sizes)
            }
        return fast

    def forward(self, task):
        fast = self.adapt(*task.draw())
        x, y = task.draw()
        return mse_loss(functional_call(self.learner, fast, x), y)


def main(iterations=20, meta_batch=4, seed=0):
    random.seed(seed)
    torch.manual_seed(seed)
    meta = MetaLearner()
    outer = torch.optim.Adam(meta.parameters(), lr=1e-3)
    for i in range(iterations):
        query_loss = torch.stack([meta(SineTask()) for _ in range(meta_batch)]).mean()
        shrink = torch.nn.utils.parameters_to_vector(meta.learner.parameters()).square().mean()
        meta_loss = query_loss + 1e-2 * shrink
        outer.zero_grad()
        meta_loss.backward()
        outer.step()
        if i % 5 == 0:
            print(i, query_loss.item())


if __name__ == "__main__":
    main()
