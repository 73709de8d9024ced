import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, index):
        ctx.save_for_backward(index)
        ctx.shape = table.shape
        return table[index]

    @staticmethod
    def backward(ctx, grad_rows):
        (index,) = ctx.saved_tensors
        grad_table = grad_rows.new_zeros(ctx.shape)
        grad_table.index_add_(0, index, grad_rows)
        return grad_table, None


class Factorisation(nn.Module):
    def __init__(self, users, films, rank=6):
        super().__init__()
        self.users = nn.Parameter(0.3 * torch.randn(users, rank))
        self.films = nn.Parameter(0.3 * torch.randn(films, rank))
        self.mean = nn.Parameter(torch.tensor(3.0))

    def forward(self, user, film):
        return self.mean + (Lookup.apply(self.users, user) * Lookup.apply(self.films, film)).sum(1)


torch.manual_seed(20)
user, film = torch.randint(50, (640,)), torch.randint(30, (640,))
rating = (3 + torch.randn(50, 2) @ torch.randn(2, 30))[user, film].clamp(1, 5)
model = Factorisation(50, 30)
optimizer = torch.optim.Adagrad(model.parameters(), lr=0.1)
for epoch in range(3):
    for u, f, r in DataLoader(TensorDataset(user, film, rating), batch_size=40, shuffle=True):
        optimizer.zero_grad()
        F.mse_loss(model(u, f), r).backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
