import lightning.pytorch as pl
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm


class Translator(pl.LightningModule):
    def __init__(self, dim=6, r1_gamma=1.0):
        super().__init__()
        self.automatic_optimization = False
        self.r1_gamma = r1_gamma
        self.generator = nn.Sequential(nn.Linear(dim, 24), nn.ReLU(), nn.Linear(24, dim))
        self.discriminator = nn.Sequential(spectral_norm(nn.Linear(dim, 24)), nn.Softplus(), nn.Linear(24, 1))

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters(), 1e-3, betas=(0.0, 0.99)) for net in (self.generator, self.discriminator)]

    def apply_update(self, optimizer, loss):
        self.manual_backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        self.untoggle_optimizer(optimizer)

    def training_step(self, batch, _):
        source, target = batch
        opt_g, opt_d = self.optimizers()

        self.toggle_optimizer(opt_d)
        with torch.no_grad():
            fake = self.generator(source)
        real = target.detach().requires_grad_(True)
        score = self.discriminator(real)
        (slope,) = torch.autograd.grad(score.sum(), real, create_graph=True)
        err_real = (score - 1).square().mean()
        err_fake = self.discriminator(fake).square().mean()
        r1 = slope.square().sum(1).mean()
        self.apply_update(opt_d, 0.5 * (err_real + err_fake) + self.r1_gamma / 2 * r1)

        self.toggle_optimizer(opt_g)
        fake = self.generator(source)
        fool = (self.discriminator(fake) - 1).square().mean()
        paired = (fake - target).abs().mean()
        self.apply_update(opt_g, fool + 10 * paired)
        self.log("paired", paired)


if __name__ == "__main__":
    pl.seed_everything(8)
    a = torch.randn(256, 6)
    data = torch.utils.data.TensorDataset(a, torch.tanh(a @ torch.randn(6, 6)))
    trainer = pl.Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(Translator(), torch.utils.data.DataLoader(data, batch_size=16))
    print(trainer.callback_metrics)
