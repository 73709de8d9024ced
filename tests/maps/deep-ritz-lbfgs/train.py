"""Deep Ritz method for -u'' = pi^2 sin(pi x) on (0, 1)."""
import numpy as np
import torch


class Sine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.omega = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return torch.sin(self.omega * x)


def quadrature(n):
    nodes, weights = np.polynomial.legendre.leggauss(n)
    return torch.tensor((nodes[:, None] + 1) / 2, requires_grad=True), torch.from_numpy(weights[:, None] / 2)


def fit(net, outer=12, penalty=50.0):
    x, w = quadrature(32)
    ends = torch.tensor([[0.0], [1.0]], dtype=torch.float64)
    f = torch.from_numpy(np.pi**2 * np.sin(np.pi * x.detach().numpy()))
    lbfgs = torch.optim.LBFGS(net.parameters(), max_iter=3, max_eval=10, line_search_fn="strong_wolfe")

    def closure():
        lbfgs.zero_grad()
        u = net(x)
        (du,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        stiffness = (w * du**2).sum()
        work = (w * f * u).sum()
        boundary = net(ends).square().sum()
        energy = 0.5 * stiffness - work + penalty * boundary
        energy.backward()
        return energy

    for k in range(outer):
        print(k, lbfgs.step(closure).item())
    with torch.no_grad():
        return (net(x) - torch.sin(torch.pi * x)).abs().max().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(1, 16), Sine(), torch.nn.Linear(16, 16), Sine(), torch.nn.Linear(16, 1)).double()
    print("max error", fit(net))
