import torch

torch.manual_seed(212)
LEFT, RIGHT = torch.tensor([0.0, 0.0]), torch.tensor([1.0, 0.2])
beads = torch.rand(12, 2, requires_grad=True)
opt = torch.optim.SGD([beads], lr=0.02, momentum=0.7)


def energy():
    return 5 * beads.diff(dim=0).square().sum() + 0.1 * beads[:, 1].sum()


def pin_ends():
    beads[[0, -1]] = torch.stack([LEFT, RIGHT])  # cause: inplace-write


for it in range(80):
    opt.zero_grad()
    energy().backward()
    opt.step()
    pin_ends()  # cause: inplace-write

print("result %.8f" % sum(float(w.detach().double().norm()) for w in [beads]))
