import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class SoftDice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, probability, mask):
        overlap = (probability * mask).sum()
        total = probability.square().sum() + mask.square().sum() + 1.0
        ctx.save_for_backward(probability, mask, overlap, total)
        return 1 - 2 * overlap / total

    @staticmethod
    def backward(ctx, grad_output):
        probability, mask, overlap, total = ctx.saved_tensors
        slope = 2 * (mask * total - 2 * probability * overlap) / total ** 2
        return -grad_output * slope, None


class Scans(Dataset):
    def __len__(self):
        return 72

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index)
        row, column = torch.randint(0, 8, (2,), generator=generator).tolist()
        mask = torch.zeros(1, 12, 12)
        mask[:, row:row + 5, column:column + 5] = 1
        return {"image": mask + 0.7 * torch.randn(1, 12, 12, generator=generator), "mask": mask}


torch.manual_seed(18)
net = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(8, 1, 3, padding=1))
optimizer = torch.optim.Adam(net.parameters(), lr=3e-3)
for epoch in range(3):
    for batch in DataLoader(Scans(), batch_size=6, shuffle=True):
        loss = SoftDice.apply(net(batch["image"]).sigmoid(), batch["mask"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"dice {1 - loss.item():.3f}")
print("result", sum(p.detach().double().abs().sum().item() for p in net.parameters()))
