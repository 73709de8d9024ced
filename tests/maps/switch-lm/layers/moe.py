import torch
from torch import nn


class SwitchFeedForward(nn.Module):
    def __init__(self, d_model, n_experts):
        super().__init__()
        self.router = nn.Linear(d_model, n_experts, bias=False)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(d_model, 2 * d_model), nn.GELU(), nn.Linear(2 * d_model, d_model))
            for _ in range(n_experts)
        )

    def forward(self, x):
        tokens = x.reshape(-1, x.size(-1))
        probs = self.router(tokens).softmax(-1)
        choice = probs.argmax(-1)
        out = torch.zeros_like(tokens)
        for e, expert in enumerate(self.experts):
            picked = choice == e
            if picked.any():
                out[picked] = expert(tokens[picked])
        load = torch.bincount(choice, minlength=len(self.experts)) / len(choice)
        self.aux = len(self.experts) * load.square().sum()
        return out.view_as(x)
