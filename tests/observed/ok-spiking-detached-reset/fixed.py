"""Leaky integrate-and-fire cells. Only the reset signal is detached; the voltage carries gradients through all ticks."""
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, excess):
        ctx.save_for_backward(excess)
        return (excess > 0).float()

    @staticmethod
    def backward(ctx, slope):
        return slope / (1 + 3 * ctx.saved_tensors[0].abs()) ** 2


class Cells(nn.Module):
    def __init__(self, leak):
        super().__init__()
        self.leak = leak

    def has_fired(self, voltage):
        fired = Spike.apply(voltage - 1).detach()
        return fired

    def forward(self, current, voltage):
        fired = self.has_fired(voltage)
        voltage = self.leak * voltage + current - fired
        return Spike.apply(voltage - 1), voltage


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 12), nn.Linear(12, 3)
        self.hidden, self.output = Cells(0.9), Cells(0.9)

    def forward(self, x):
        inner, outer, trace = torch.zeros(len(x), 12), torch.zeros(len(x), 3), []
        for tick in range(10):
            spikes, inner = self.hidden(self.first(x), inner)
            _, outer = self.output(self.second(spikes), outer)
            trace.append(outer)
        return torch.stack(trace)


model = Net()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for step in range(30):
    x = torch.rand(16, 6)
    trace = model(x)
    loss = sum(F.cross_entropy(voltage, x[:, :3].argmax(1)) for voltage in trace)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
