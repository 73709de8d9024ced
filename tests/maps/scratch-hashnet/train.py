# learning binary codes for nearest-neighbour lookup, no nn / optim
import torch

g = torch.Generator().manual_seed(2147483647)
n_in, n_bits, n_hidden, n_out = 14, 16, 32, 4

centres = torch.randn(n_out, n_in, generator=g)
Y = torch.randint(n_out, (512,), generator=g)
X = centres[Y] + 0.7 * torch.randn(512, n_in, generator=g)


def init(*shape):
    return (torch.randn(*shape, generator=g) / shape[0] ** 0.5).requires_grad_()


W_hash = init(n_in, n_bits)
W_mid = init(n_bits, n_hidden)
b_mid = torch.zeros(n_hidden, requires_grad=True)
W_out = init(n_hidden, n_out)
b_out = torch.zeros(n_out, requires_grad=True)
parameters = [W_hash, W_mid, b_mid, W_out, b_out]
velocity = [torch.zeros_like(p) for p in parameters]


def forward(x):
    pre = x @ W_hash
    bits = torch.sign(pre)
    h = torch.tanh(bits @ W_mid + b_mid)
    return h @ W_out + b_out


for i in range(60):
    ix = torch.randint(len(X), (32,), generator=g)
    logits = forward(X[ix])
    data_loss = (logits.logsumexp(1) - logits[torch.arange(32), Y[ix]]).mean()
    reg_loss = (W_out**2).sum()
    loss = data_loss + 1e-3 * reg_loss

    for p in parameters:
        p.grad = None
    loss.backward()

    lr = 0.1 if i < 40 else 0.01
    for p, v in zip(parameters, velocity):
        v.mul_(0.9).add_(p.grad)
        p.data -= lr * v

    if i % 20 == 0:
        print(f"{i:3d} {loss.item():.4f}")

with torch.no_grad():
    print("accuracy", (forward(X).argmax(1) == Y).float().mean().item())
