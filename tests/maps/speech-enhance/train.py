import torch
import torch.nn as nn
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader, TensorDataset

import dsp


class Enhancer(nn.Module):
    def __init__(self, bins=17):
        super().__init__()
        self.mask_estimator = nn.Sequential(nn.Linear(bins, 32), nn.PReLU(), nn.Linear(32, bins), nn.Sigmoid())
        self.postnet = nn.Sequential(nn.Linear(bins, 32), nn.ELU(), nn.Linear(32, bins))
        self.residual_gate = nn.Parameter(torch.zeros(1))

    def forward(self, noisy):
        mask = dsp.smooth_bands(self.mask_estimator(noisy.log1p()))
        coarse = mask * noisy
        return coarse + self.postnet(coarse) + torch.relu(self.residual_gate) * noisy


def tones(n):
    clean = torch.sin(torch.arange(128) * (0.3 + 2 * torch.rand(n, 1)))
    return TensorDataset(dsp.magnitude(clean + 0.5 * torch.randn_like(clean)), dsp.magnitude(clean))


def main():
    set_seed(6)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = Enhancer()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(tones(128), batch_size=8, shuffle=True))
    for epoch in range(2):
        for noisy, clean in loader:
            with accelerator.accumulate(model):
                estimate = model(noisy)
                convergence = torch.linalg.norm(estimate - clean) / torch.linalg.norm(clean)
                magnitude_l1 = (estimate - clean).abs().mean()
                accelerator.backward(convergence + magnitude_l1)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 5.0)
                optimizer.step()
                optimizer.zero_grad()
        accelerator.print(epoch, convergence.item(), magnitude_l1.item())


if __name__ == "__main__":
    main()
