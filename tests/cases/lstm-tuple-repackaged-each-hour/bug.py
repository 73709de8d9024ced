import torch
from torch import nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


def repackage(state):
    if isinstance(state, torch.Tensor):
        return state.detach()  # cause: cut-recurrence
    return tuple(repackage(part) for part in state)  # cause: cut-recurrence


class RunoffModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 16, num_layers=2, batch_first=True)
        self.out = nn.Linear(16, 1)

    def forward(self, rain):
        state, flow = None, []
        for hour in range(rain.size(1)):
            output, state = self.lstm(rain[:, hour:hour + 1], state)
            state = repackage(state)  # cause: cut-recurrence
            flow.append(self.out(output))
        return torch.cat(flow, dim=1), repackage(state)


torch.manual_seed(15)
rain = torch.rand(128, 10, 1)
river = F.pad(rain, (0, 0, 3, 0))[:, :10]
loader = DataLoader(TensorDataset(rain, river), batch_size=32, shuffle=True)
model = RunoffModel()
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

for epoch in range(15):
    for x, y in loader:
        predicted, _ = model(x)
        loss = F.mse_loss(predicted, y)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
