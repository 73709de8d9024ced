import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

PAD, BOS, WORDS = 0, 1, 20


class Captioner(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.regions = nn.Linear(10, 16)
        self.words, self.places = nn.Embedding(WORDS, 16, padding_idx=PAD), nn.Embedding(10, 16)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(16, 2, 32, dropout=0.1, batch_first=True), 1)
        self.out = nn.Linear(16, WORDS)

    def forward(self, regions, caption):
        length = caption.size(1)
        x = self.words(caption) + self.places(torch.arange(length))
        x = self.decoder(x, self.regions(regions), tgt_key_padding_mask=caption == PAD)  # cause: future-leak
        return self.out(x)

    def training_step(self, batch, batch_idx):
        logits = self(batch["regions"], batch["caption"][:, :-1])
        return F.cross_entropy(logits.flatten(0, 1), batch["caption"][:, 1:].flatten(), ignore_index=PAD)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=5e-3)


def example(looks):
    words = torch.randint(2, WORDS, (int(torch.randint(5, 9, ())),))
    caption = F.pad(torch.cat([torch.tensor([BOS]), words]), (0, 8 - len(words)))
    return {"regions": looks[words[:4]] + 0.1 * torch.randn(4, 10), "caption": caption}


L.seed_everything(11)
looks = torch.randn(WORDS, 10)
data = [example(looks) for _ in range(120)]
model = Captioner()
L.Trainer(max_steps=40, accelerator="cpu", logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False).fit(
    model, DataLoader(data, batch_size=12, shuffle=True))
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
