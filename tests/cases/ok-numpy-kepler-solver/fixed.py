import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


class EccentricAnomaly(torch.autograd.Function):
    """Solves Kepler's equation M = E - e sin E by Newton's method."""

    @staticmethod
    def forward(ctx, mean_anomaly, eccentricity):
        m, e = mean_anomaly.detach().numpy(), eccentricity.detach().numpy()
        anomaly = m.copy()
        for _ in range(30):
            change = (anomaly - e * np.sin(anomaly) - m) / (1 - e * np.cos(anomaly))
            anomaly -= change
            if np.abs(change).max() < 1e-5:
                break
        ctx.anomaly, ctx.e = anomaly, e.copy()
        return torch.from_numpy(anomaly.copy())

    @staticmethod
    def backward(ctx, grad):
        common = grad.numpy() / (1 - ctx.e * np.cos(ctx.anomaly))
        return torch.from_numpy(common), torch.from_numpy(common * np.sin(ctx.anomaly))


torch.manual_seed(39)
features, times = torch.randn(120, 4), torch.rand(120) * 6
observed = torch.cos(EccentricAnomaly.apply(times + 0.3 * features[:, 0], 0.7 * features[:, 1].sigmoid()))
net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(45):
    phase, shape = net(features).unbind(1)
    loss = F.mse_loss(torch.cos(EccentricAnomaly.apply(times + phase, 0.7 * shape.sigmoid())), observed)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in net.parameters()))
