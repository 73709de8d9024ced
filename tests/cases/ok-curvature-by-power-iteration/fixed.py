import torch
import torch.nn.functional as F

torch.manual_seed(249)
w = (0.1 * torch.randn(7)).requires_grad_()
x = torch.randn(60, 7)
y = (x @ torch.randn(7) + torch.randn(60) > 0).float()
direction = F.normalize(torch.randn(7), dim=0)
ROUNDS = 4

for it in range(35):
    loss = F.binary_cross_entropy_with_logits(x @ w, y) + 0.01 * w.square().sum()
    (slope,) = torch.autograd.grad(loss, w, create_graph=True)
    for k in range(ROUNDS):
        (bent,) = torch.autograd.grad(slope, w, direction, retain_graph=k < ROUNDS - 1)
        sharpness = bent.norm()
        direction = bent / sharpness
    w.data -= 0.5 * slope.data / sharpness
print("result", f"{sum(w.detach().double().abs().sum().item() for w in [w]):.8f}")
