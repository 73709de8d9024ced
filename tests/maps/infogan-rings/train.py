import argparse
import math

import torch
import torch.nn.functional as F

from nets import Critic, Generator, Recognizer


class Solver:
    def __init__(self, opt):
        self.opt = opt
        self.G = Generator(opt.noise, opt.modes)
        self.D = Critic()
        self.Q = Recognizer(opt.modes)
        self.g_optim = torch.optim.Adam(self.G.parameters(), opt.lr, (0.5, 0.999))
        self.d_optim = torch.optim.Adam(self.D.parameters(), opt.lr, (0.5, 0.999))
        self.q_optim = torch.optim.Adam(self.Q.parameters(), opt.lr, (0.5, 0.999))

    def reset_grad(self):
        self.g_optim.zero_grad()
        self.d_optim.zero_grad()
        self.q_optim.zero_grad()

    def real(self):
        angle = torch.randint(self.opt.modes, (self.opt.batch,)) * 2 * math.pi / self.opt.modes
        return torch.stack([angle.cos(), angle.sin()], 1) + 0.05 * torch.randn(self.opt.batch, 2)

    def fake(self):
        k = torch.randint(self.opt.modes, (self.opt.batch,))
        return self.G(torch.randn(self.opt.batch, self.opt.noise), F.one_hot(k, self.opt.modes).float()), k

    def fit(self):
        for i in range(self.opt.iters):
            x_fake, k = self.fake()
            d_real = F.softplus(-self.D(self.real())).mean()
            d_fake = F.softplus(self.D(x_fake.detach())).mean()
            d_loss = d_real + d_fake
            self.reset_grad()
            d_loss.backward()
            self.d_optim.step()

            g_adv = F.softplus(-self.D(x_fake)).mean()
            info = F.cross_entropy(self.Q(x_fake), k)
            g_loss = g_adv + self.opt.lambda_info * info
            g_loss.backward()
            self.g_optim.step()
            self.reset_grad()
            self.q_optim.step()
            if i % 10 == 0:
                print(f"[{i}] D {d_loss.item():.3f} G {g_adv.item():.3f} I {info.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--iters", type=int, default=40)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--noise", type=int, default=4)
    parser.add_argument("--modes", type=int, default=6)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--lambda_info", type=float, default=0.5)
    torch.manual_seed(11)
    Solver(parser.parse_args()).fit()
