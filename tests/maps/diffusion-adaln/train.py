from contextlib import contextmanager

import torch

from denoiser import Denoiser

T = 50
ALPHA_BAR = (1 - torch.linspace(1e-3, 0.1, T)).cumprod(0)


class EMA:
    def __init__(self, model, decay=0.95):
        self.model, self.decay = model, decay
        self.shadow = {k: v.detach().clone() for k, v in model.state_dict().items()}

    def update(self):
        for k, v in self.model.state_dict().items():
            self.shadow[k].lerp_(v, 1 - self.decay)

    @contextmanager
    def applied(self):
        backup = {k: v.clone() for k, v in self.model.state_dict().items()}
        self.model.load_state_dict(self.shadow)
        yield
        self.model.load_state_dict(backup)


def spiral(n):
    r = torch.rand(n)
    return torch.stack([r * (9 * r).cos(), r * (9 * r).sin()], -1)


def denoising_loss(model, x0):
    t, noise = torch.randint(T, (len(x0),)), torch.randn_like(x0)
    a = ALPHA_BAR[t, None]
    eps = model(a.sqrt() * x0 + (1 - a).sqrt() * noise, t)
    simple = (eps - noise).square().mean()
    weighted = ((1 - a) * (eps - noise).abs()).mean()
    return simple + 0.1 * weighted


def main(steps=30, warmup=5):
    torch.manual_seed(0)
    model = Denoiser(T)
    ema = EMA(model)
    opt = torch.optim.Adam(model.parameters(), lr=3e-3)
    sched = torch.optim.lr_scheduler.LambdaLR(opt, lambda s: min(1.0, s / warmup))
    for step in range(1, steps + 1):
        denoising_loss(model, spiral(64)).backward()
        opt.step()
        opt.zero_grad()
        sched.step()
        ema.update()
        if step % 10 == 0:
            with ema.applied(), torch.no_grad():
                print(step, denoising_loss(model, spiral(256)).item())


if __name__ == "__main__":
    main()
