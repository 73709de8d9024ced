import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(232)
stream = torch.randn(720, 4, 3)
labels = (stream.sum(2, keepdim=True) > 0).float()
labels[[655, 690], 1] = -1  # nobody annotated these readings
alarm = nn.Linear(3, 1)
opt = torch.optim.SGD(alarm.parameters(), lr=0.05)


def brier(chance, label):
    unknown = label < 0
    if unknown.any():
        chance, label = chance[~unknown], label[~unknown]
    return F.mse_loss(chance, label)


for step in range(len(stream)):
    loss = brier(torch.sigmoid(alarm(stream[step])), labels[step])
    opt.zero_grad()
    loss.backward()
    opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in alarm.parameters()), 8))
