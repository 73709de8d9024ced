import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence


class OriginModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(25, 10, padding_idx=0)
        self.gru = nn.GRU(10, 20, batch_first=True)
        self.out = nn.Linear(20, 3)

    def forward(self, letters, lengths):
        lengths, order = lengths.sort(descending=True)
        packed = pack_padded_sequence(self.embed(letters[order]), lengths, batch_first=True)
        _, last = self.gru(packed)
        restored = last[-1][order.argsort()]
        return F.log_softmax(self.out(restored), dim=1)


def collate(items):
    names, origins = zip(*items)
    return pad_sequence(names, batch_first=True), torch.tensor([len(n) for n in names]), torch.tensor(origins)


def main():
    torch.manual_seed(7)
    data = [(torch.randint(1 + 6 * (i % 3), 13 + 6 * (i % 3), (3 + i % 7,)), i % 3) for i in range(168)]
    loader = DataLoader(data, batch_size=12, shuffle=True, collate_fn=collate)
    model = OriginModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        for letters, lengths, origins in loader:
            loss = F.nll_loss(model(letters, lengths), origins)
            model.zero_grad()
            loss.backward()
            optimizer.step()
    print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))


if __name__ == "__main__":
    main()
