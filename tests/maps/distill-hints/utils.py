import torch


class AverageMeter:
    def __init__(self):
        self.sum = self.count = 0

    def update(self, value, n=1):
        self.sum += value * n
        self.count += n

    @property
    def avg(self):
        return self.sum / self.count


def set_trainable(module, flag):
    for p in module.parameters():
        p.requires_grad = flag
    return module.train(flag)


def build_optimizer(model, lr, weight_decay=5e-4):
    decay = [p for p in model.parameters() if p.ndim > 1]
    rest = [p for p in model.parameters() if p.ndim <= 1]
    groups = [dict(params=decay, weight_decay=weight_decay), dict(params=rest)]
    return torch.optim.SGD(groups, lr=lr, momentum=0.9, nesterov=True)
