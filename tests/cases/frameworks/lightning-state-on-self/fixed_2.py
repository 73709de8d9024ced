import lightning as L
import torch
from torch import nn

torch.manual_seed(0)
class Forecaster(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(1, 4, batch_first=True)
        self.hidden = None

    def training_step(self, batch, index):
        out, self.hidden = self.rnn(batch)
        return (out - batch).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


model = Forecaster()
trainer = L.Trainer(max_epochs=1, accelerator="cpu", barebones=True)
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(160, 5, 1), 4))

print(f"result {sum(p.detach().double().abs().sum().item() for p in model.parameters()):.8f}")
