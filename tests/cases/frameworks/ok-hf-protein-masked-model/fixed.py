import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM

MASK, VOCAB = 1, 24


def mask_tokens(rows):
    ids = torch.stack(rows)
    chosen = torch.rand(ids.shape) < 0.25
    labels = ids.masked_fill(~chosen, -100)
    luck = torch.rand(ids.shape)
    inputs = ids.masked_fill(chosen & (luck < 0.8), MASK)
    inputs = torch.where(chosen & (luck > 0.9), torch.randint(2, VOCAB, ids.shape), inputs)
    return {"input_ids": inputs, "labels": labels}


torch.manual_seed(29)
proteins = list(2 + (torch.randint(22, (144, 1)) + torch.randint(0, 3, (144, 14)).cumsum(1)) % 22)
model = BertForMaskedLM(BertConfig(vocab_size=VOCAB, hidden_size=24, num_hidden_layers=1, num_attention_heads=2,
                                   intermediate_size=48, max_position_embeddings=14))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(2):
    for batch in DataLoader(proteins, batch_size=8, shuffle=True, collate_fn=mask_tokens):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
