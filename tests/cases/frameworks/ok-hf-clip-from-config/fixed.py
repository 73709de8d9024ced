import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import CLIPConfig, CLIPModel

torch.manual_seed(63)
small = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2)
config = CLIPConfig(
    text_config=dict(small, vocab_size=20, max_position_embeddings=6, bos_token_id=18, eos_token_id=19, pad_token_id=0),
    vision_config=dict(small, image_size=8, patch_size=4),
    projection_dim=12,
)
model = CLIPModel(config)
words = torch.randint(1, 18, (128, 4))
pictures = torch.randn(18, 3, 8, 8)[words].mean(1)
captions = torch.cat([torch.full((128, 1), 18), words, torch.full((128, 1), 19)], 1)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
for epoch in range(2):
    for pixel_values, input_ids in DataLoader(TensorDataset(pictures, captions), batch_size=8, shuffle=True):
        model(input_ids=input_ids, pixel_values=pixel_values, return_loss=True).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))
