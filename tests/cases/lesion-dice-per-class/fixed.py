"""Three-class segmentation trained with a class-weighted soft Dice loss."""
import torch
import torch.nn.functional as F
from torch import nn

CONFIG = {"classes": 3, "size": 12, "batch": 6, "iterations": 40, "lr": 1e-2, "class_weights": [0.2, 1.0, 1.0]}


class SoftDice(nn.Module):
    def __init__(self, class_weights, smooth=1.0):
        super().__init__()
        self.register_buffer("class_weights", torch.tensor(class_weights))
        self.smooth = smooth

    def one_class(self, probability, mask):
        overlap = (probability * mask).sum()
        return 1 - (2 * overlap + self.smooth) / (probability.sum() + mask.sum() + self.smooth)

    def forward(self, logits, target):
        probabilities = logits.softmax(1)
        scores = [self.one_class(probabilities[:, c], (target == c).float()) for c in range(logits.size(1))]
        scores = torch.stack(scores)
        return (scores * self.class_weights).sum() / self.class_weights.sum()


class TinyUNet(nn.Module):
    def __init__(self, classes, width=8):
        super().__init__()
        self.top = nn.Conv2d(1, width, 3, padding=1)
        self.bottom = nn.Conv2d(width, width, 3, padding=1)
        self.out = nn.Conv2d(2 * width, classes, 1)

    def forward(self, image):
        skip = F.relu(self.top(image))
        deep = F.relu(self.bottom(F.max_pool2d(skip, 2)))
        return self.out(torch.cat([skip, F.interpolate(deep, scale_factor=2.0)], 1))


def make_scans(batch, size):
    tissue = F.interpolate(torch.randn(batch, 1, 4, 4), size=size, mode="bilinear")
    target = (tissue[:, 0] > 0.5).long() + 2 * (tissue[:, 0] < -0.5).long()
    return tissue + 0.1 * torch.randn_like(tissue), target


def train(config):
    model, criterion = TinyUNet(config["classes"]), SoftDice(config["class_weights"])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    for iteration in range(config["iterations"]):
        image, target = make_scans(config["batch"], config["size"])
        logits = model(image)
        loss = criterion(logits, target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if iteration % 10 == 9:
            accuracy = (logits.argmax(1) == target).float().mean().item()
            print(f"iteration {iteration} dice loss {loss.item():.4f} accuracy {accuracy:.3f}")
    return model


torch.manual_seed(17)
net = train(CONFIG)
print(f"result {sum(p.detach().double().abs().sum().item() for p in net.parameters()):.8f}")
