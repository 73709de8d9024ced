import torch
import torch.nn.functional as F

torch.manual_seed(219)
blur = torch.tensor([[[0.1, 0.2, 0.4, 0.2, 0.1]]])
observed = F.conv1d((torch.rand(1, 1, 60) > 0.8).float(), blur, padding=2) + 0.01 * torch.randn(60)
sharp = torch.zeros(1, 1, 60, requires_grad=True)
opt = torch.optim.LBFGS([sharp], lr=0.2, max_iter=2)


def closure():
    opt.zero_grad()
    misfit = (F.conv1d(sharp, blur, padding=2) - observed).square().sum()
    cost = misfit + 0.01 * (sharp.square() + 1e-2).sqrt().sum()
    cost.backward(retain_graph=True)  # cause: needless-retain
    return cost


for it in range(30):
    opt.step(closure)
print("result", f"{sum(w.detach().double().abs().sum().item() for w in [sharp]):.8f}")
