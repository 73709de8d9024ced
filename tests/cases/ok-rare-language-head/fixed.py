import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(247)
trunk = nn.Sequential(nn.EmbeddingBag(30, 8), nn.Tanh())
heads = nn.ModuleDict({"english": nn.Linear(8, 3), "faroese": nn.Linear(8, 2)})
model = nn.ModuleList([trunk, heads])
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(260):
    head = heads["faroese" if step % 110 == 109 else "english"]
    words = torch.randint(30, (8, 3))
    opt.zero_grad()
    F.cross_entropy(head(trunk(words)), words[:, 0] % head.out_features).backward()
    opt.step()
print("result", f"{sum(w.detach().double().abs().sum().item() for w in model.parameters()):.8f}")
