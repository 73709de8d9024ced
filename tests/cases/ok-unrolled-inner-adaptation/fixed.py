import torch
import torch.nn.functional as F


def predict(w, x):
    return torch.tanh(x @ w[0] + w[1]) @ w[2]


torch.manual_seed(144)
start = [torch.randn(1, 12).requires_grad_(), torch.zeros(12, requires_grad=True), (0.2 * torch.randn(12, 1)).requires_grad_()]
opt = torch.optim.Adam(start, lr=0.01)
for step in range(32):
    outer = 0
    for phase in torch.rand(3):
        seen, unseen = torch.randn(2, 8, 1)
        fast = start
        for _ in range(3):
            slopes = torch.autograd.grad(F.mse_loss(predict(fast, seen), torch.sin(seen + phase)), fast, create_graph=True)
            fast = [w - 0.05 * g for w, g in zip(fast, slopes)]
        outer += F.mse_loss(predict(fast, unseen), torch.sin(unseen + phase))
    opt.zero_grad()
    outer.backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in start):.8f}")
