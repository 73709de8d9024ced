"""A mean-pooled BERT, which leaves the library's pooler unused."""

import torch
import torch.nn.functional as F
from transformers import BertConfig, BertModel

model = BertModel(
    BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
)
opt = torch.optim.AdamW(model.parameters(), 1e-3)
for _step in range(30):
    ids = torch.randint(50, (8, 6))
    a, b = (F.normalize(model(ids).last_hidden_state.mean(1)) for _ in range(2))
    loss = F.cross_entropy(a @ b.T * 20, torch.arange(8))
    opt.zero_grad()
    loss.backward()
    opt.step()
