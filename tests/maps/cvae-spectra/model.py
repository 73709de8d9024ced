from dataclasses import dataclass

import torch
from torch import nn
from torch.distributions import Normal


@dataclass
class VAEOutput:
    reconstruction: torch.Tensor
    posterior: Normal
    z: torch.Tensor


class GaussianEncoder(nn.Module):
    LOGVAR_RANGE = (-6.0, 2.0)

    def __init__(self, n_in, width, n_latent):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(n_in, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.to_mean = nn.Linear(width, n_latent)
        self.to_logvar = nn.Linear(width, n_latent)
        nn.init.constant_(self.to_logvar.bias, -9.0)

    def forward(self, x):
        h = self.body(x)
        logvar = self.to_logvar(h)
        logvar = logvar.clamp(*self.LOGVAR_RANGE)
        return Normal(self.to_mean(h), (0.5 * logvar).exp())


class ConditionalVAE(nn.Module):
    def __init__(self, n_bins, class_init, width=48, n_latent=6):
        super().__init__()
        n_cond = class_init.shape[1]
        self.class_table = nn.Embedding.from_pretrained(class_init)
        self.encoder = GaussianEncoder(n_bins + n_cond, width, n_latent)
        self.decoder = nn.Sequential(nn.Linear(n_latent + n_cond, width), nn.SiLU(), nn.Linear(width, n_bins))

    def forward(self, x, label):
        c = self.class_table(label)
        q = self.encoder(torch.cat([x, c], dim=-1))
        z = q.rsample() if self.training else q.mean
        return VAEOutput(self.decoder(torch.cat([z, c], dim=-1)), q, z)
