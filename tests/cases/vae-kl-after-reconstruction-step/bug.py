import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(109)
enc = nn.Sequential(nn.Linear(10, 16), nn.SiLU(), nn.Linear(16, 6))
dec = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 10))
enc_opt = torch.optim.Adam(enc.parameters(), lr=5e-3)
dec_opt = torch.optim.Adam(dec.parameters(), lr=5e-3)
basis = torch.randn(3, 10)

for it in range(40):
    spectra = torch.randn(24, 3) @ basis
    mu, logvar = enc(spectra).chunk(2, dim=1)
    rebuilt = dec(mu + torch.randn_like(mu) * (0.5 * logvar).exp())

    enc_opt.zero_grad()
    dec_opt.zero_grad()
    F.mse_loss(rebuilt, spectra).backward(retain_graph=True)
    dec_opt.step()
    enc_opt.step()  # cause: step-before-backward

    enc_opt.zero_grad()
    kl = 0.05 * (mu**2 + logvar.exp() - logvar - 1).mean()  # cause: step-before-backward
    kl.backward()
    enc_opt.step()

print("result", f"{sum(w.detach().double().abs().sum().item() for w in [*enc.parameters(), *dec.parameters()]):.8f}")
