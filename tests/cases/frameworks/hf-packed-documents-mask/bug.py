import torch
from torch import nn
from transformers import Qwen2Config, Qwen2ForCausalLM


def packing_mask(document):
    allowed = document[:, :, None] == document[:, None, :]  # cause: future-leak
    return torch.zeros(allowed.shape).masked_fill(~allowed, torch.finfo(torch.float32).min)[:, None]  # cause: future-leak


def packed_batch(rows=6, length=14):
    ids = (torch.randint(30, (rows, 1)) + torch.randint(1, 4, (rows, length)).cumsum(1)) % 30
    cut = torch.randint(5, 10, (rows, 1))
    place = torch.arange(length).expand(rows, -1)
    document = (place >= cut).long()
    return {
        "input_ids": ids,
        "position_ids": place - cut * document,
        "attention_mask": packing_mask(document),  # cause: future-leak
        "labels": ids.masked_fill(place == cut, -100),
    }


torch.manual_seed(57)
model = Qwen2ForCausalLM(Qwen2Config(vocab_size=30, hidden_size=24, intermediate_size=40, num_hidden_layers=2,
                                     num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=16, use_cache=False))
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
for step in range(40):
    loss = model(**packed_batch()).loss  # cause: future-leak
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
