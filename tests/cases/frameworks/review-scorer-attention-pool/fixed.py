import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from transformers import BertConfig, BertModel


class ReviewScorer(nn.Module):
    def __init__(self):
        super().__init__()
        config = BertConfig(vocab_size=40, hidden_size=24, num_hidden_layers=1, num_attention_heads=2,
                            intermediate_size=48, max_position_embeddings=16)
        self.bert = BertModel(config, add_pooling_layer=False)
        self.score = nn.Sequential(nn.Linear(24, 12), nn.Tanh(), nn.Linear(12, 1, bias=False))
        self.out = nn.Linear(24, 1)

    def forward(self, input_ids, attention_mask):
        hidden = self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        scores = self.score(hidden).squeeze(-1).masked_fill(attention_mask == 0, -1e4)
        weights = torch.softmax(scores, dim=1)
        return self.out((weights.unsqueeze(-1) * hidden).sum(1)).squeeze(-1)


def collate(rows):
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    stars = torch.stack([(row > 20).float().mean() for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": stars}


torch.manual_seed(3)
reviews = [torch.randint(1, 40, (int(n),)) for n in torch.randint(7, 13, (160,))]
model = ReviewScorer()
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
model.train()
for epoch in range(2):
    for batch in DataLoader(reviews, batch_size=8, shuffle=True, collate_fn=collate):
        labels = batch.pop("labels")
        F.mse_loss(model(**batch), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
