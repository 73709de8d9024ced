import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class SentenceVAE(L.LightningModule):
    def __init__(self, words=16):
        super().__init__()
        self.embed = nn.Embedding(words, 12)
        self.encoder, self.decoder = nn.GRU(12, 16, batch_first=True), nn.GRU(12, 16, batch_first=True)
        self.posterior, self.start, self.out = nn.Linear(16, 8), nn.Linear(4, 16), nn.Linear(16, words)

    def forward(self, sentence):
        x = self.embed(sentence)
        mean, log_var = self.posterior(self.encoder(x)[1][0]).chunk(2, -1)
        z = mean + torch.randn_like(mean) * (0.5 * log_var).exp()
        h, _ = self.decoder(x[:, :-1], self.start(z).tanh()[None])
        return self.out(h), mean, log_var

    def training_step(self, sentence, batch_idx):
        logits, mean, log_var = self(sentence)
        reconstruction = F.cross_entropy(logits.transpose(1, 2), sentence[:, 1:], reduction="sum")
        kl = 0.5 * (mean.square() + log_var.exp() - 1 - log_var).sum()
        return (reconstruction + min(1.0, (self.global_step + 1) / 20) * kl) / len(sentence)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


L.seed_everything(71)
sentences = F.pad(1 + (torch.randint(15, (168, 1)) + torch.randint(1, 4, (168, 1)) * torch.arange(8)) % 15, (1, 0))
model = SentenceVAE()
trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(model, DataLoader(sentences, batch_size=12, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
