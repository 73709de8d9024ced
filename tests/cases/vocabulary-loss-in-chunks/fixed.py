import torch
import torch.nn.functional as F
from torch import nn

VOCAB, CHUNKS = 40, 3
torch.manual_seed(207)
embed, mixer, unembed = nn.Embedding(VOCAB, 10), nn.GRU(10, 10), nn.Linear(10, VOCAB)
model = nn.ModuleList([embed, mixer, unembed])
opt = torch.optim.AdamW(model.parameters(), lr=0.01)

for step in range(30):
    text = (torch.randint(VOCAB, (1, 4)) + torch.arange(10)[:, None]) % VOCAB
    hidden, _ = mixer(embed(text[:-1]))
    opt.zero_grad()
    # never hold all the logits at once
    for k, (piece, wanted) in enumerate(zip(hidden.chunk(CHUNKS), text[1:].chunk(CHUNKS))):
        loss = F.cross_entropy(unembed(piece).flatten(0, 1), wanted.flatten()) / CHUNKS
        loss.backward(retain_graph=k + 1 < CHUNKS)
    opt.step()

print("result %.8f" % sum(float(w.detach().double().norm()) for w in model.parameters()))
