import torch
import torch.nn.functional as F
from torch import nn
from transformers import BertConfig, BertModel


class Denoiser(nn.Module):
    """A diffusion model that predicts all clean frames of a clip at once from the noisy ones."""

    def __init__(self):
        super().__init__()
        config = BertConfig(vocab_size=2, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
                            intermediate_size=32, max_position_embeddings=12)
        self.encoder = BertModel(config, add_pooling_layer=False)
        self.encoder.get_input_embeddings().requires_grad_(False)
        self.frames, self.level, self.out = nn.Linear(4, 16), nn.Embedding(10, 16), nn.Linear(16, 4)

    def forward(self, noisy, level):
        x = self.frames(noisy) + self.level(level)[:, None]
        return self.out(self.encoder(inputs_embeds=x).last_hidden_state)


torch.manual_seed(74)
signal = torch.linspace(0.98, 0.3, 10)
model = Denoiser()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=4e-3)
for step in range(40):
    clean = torch.sin(0.5 * torch.arange(12.0)[:, None] + 6 * torch.rand(8, 1, 4))
    level = torch.randint(10, (8,))
    kept = signal[level].view(-1, 1, 1)
    loss = F.mse_loss(model(kept.sqrt() * clean + (1 - kept).sqrt() * torch.randn_like(clean), level), clean)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
