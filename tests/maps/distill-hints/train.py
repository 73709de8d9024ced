import torch
from torch import nn

from criterion import DistillationLoss
from utils import AverageMeter, build_optimizer, set_trainable


def conv_bn(i, o, stride=1):
    return nn.Sequential(nn.Conv2d(i, o, 3, stride, 1, bias=False), nn.BatchNorm2d(o), nn.ReLU(inplace=True))


class WideTeacher(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide_stages = nn.Sequential(conv_bn(3, 16), conv_bn(16, 24, 2))
        self.wide_fc = nn.Linear(24, 5)

    def forward(self, x):
        f = self.wide_stages(x)
        return {"features": f, "logits": self.wide_fc(f.mean((2, 3)))}


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = conv_bn(3, 8, 2)
        self.classifier = nn.Linear(8, 5)

    def forward(self, x):
        f = self.stem(x)
        return {"features": f, "logits": self.classifier(f.mean((2, 3)))}


def train_one_epoch(student, teacher, criterion, optimizer, loader):
    meter = AverageMeter()
    for images, labels in loader:
        loss = criterion(student(images), teacher(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        meter.update(loss.item(), len(images))
    return meter.avg


def main():
    torch.manual_seed(42)
    labels = torch.randint(5, (192,))
    images = torch.randn(5, 3, 1, 1)[labels] + torch.randn(192, 3, 12, 12)
    loader = torch.utils.data.DataLoader(list(zip(images, labels)), batch_size=24, shuffle=True)
    teacher = set_trainable(WideTeacher(), False)
    student = set_trainable(Student(), True)
    criterion = DistillationLoss(8, 24)
    optimizer = build_optimizer(student, lr=0.05)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2])
    for epoch in range(3):
        print("epoch", epoch, "loss", train_one_epoch(student, teacher, criterion, optimizer, loader))
        scheduler.step()


if __name__ == "__main__":
    main()
