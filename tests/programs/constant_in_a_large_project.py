import importlib
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

FILES, HELPERS = 20, 25
PART = """
import torch
from torch import nn

class Part(nn.Module):
    def __init__(self, prior):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.offset{n} = prior.offset{before} + prior.scale{before}
        self.scale{n} = prior.scale{before} * 0.5

    def forward(self, x):
        return x + 0.1 * self.layer(x).tanh()
"""
HELPER = """
def describe{k}(options, seen, extra):
    table = dict(options)
    table.update(extra)
    seen.add(len(table))
    return table
"""


class Start:
    offset0, scale0 = torch.tensor(0.5), torch.tensor(1.0)


folder = tempfile.TemporaryDirectory()
sys.path.insert(0, folder.name)
sys.dont_write_bytecode = True
torch.manual_seed(0)
parts = [Start()]
for n in range(1, FILES + 1):
    text = PART.format(n=n, before=n - 1) + "".join(HELPER.format(k=k) for k in range(HELPERS))
    Path(folder.name, f"part{n}.py").write_text(text)
    importlib.invalidate_caches()
    parts.append(importlib.import_module(f"part{n}").Part(parts[-1]))

model, last = nn.Sequential(*parts[1:]), parts[-1]
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(5):
    x = torch.randn(8, 4)
    loss = model(x).pow(2).mean() + last.offset20
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
