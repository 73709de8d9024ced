import torch

torch.manual_seed(122)
w_in = (0.4 * torch.randn(3, 10)).requires_grad_()
b_in = torch.zeros(10, requires_grad=True)
w_out = (0.4 * torch.randn(10, 1)).requires_grad_()
b_out = torch.zeros(1, requires_grad=True)

rooms = torch.randn(80, 3)
rent = 3 + rooms[:, :1] - 0.5 * rooms[:, 1:2] ** 2

for it in range(60):
    guess = torch.tanh(rooms @ w_in + b_in) @ w_out + b_out
    ((guess - rent) ** 2).mean().backward()
    with torch.no_grad():
        for w in (w_in, b_in, w_out, b_out):
            w -= 0.03 * w.grad
            w.grad.zero_()

print("result", round(sum(w.detach().double().square().sum().item() for w in (w_in, b_in, w_out, b_out)), 8))
