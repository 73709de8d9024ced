import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import T5Config, T5ForConditionalGeneration

torch.manual_seed(32)
# The task: remove the filler word with which each utterance begins.
sentences = torch.randint(5, 28, (128, 8))
spoken = torch.cat([torch.randint(2, 5, (128, 1)), sentences], 1)
written = torch.cat([sentences, torch.ones(128, 1, dtype=torch.long)], 1)
config = T5Config(vocab_size=28, d_model=24, d_kv=8, d_ff=40, num_layers=1, num_heads=2, decoder_start_token_id=0)
model = T5ForConditionalGeneration(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for epoch in range(2):
    for source, target in DataLoader(TensorDataset(spoken, written), batch_size=8, shuffle=True):
        loss = model(input_ids=source, labels=target).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
