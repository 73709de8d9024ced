import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Windows(Dataset):
    def __init__(self, count=192, length=20):
        self.labels = torch.randint(4, (count,))
        phase = torch.rand(count, 1, 3) * 6.28
        time = torch.arange(length).view(1, -1, 1)
        self.signals = torch.sin(0.3 * (self.labels.view(-1, 1, 1) + 1) * time + phase)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.signals[index], self.labels[index]


class ActivityNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 24, num_layers=2)  # cause: mixed-samples
        self.drop = nn.Dropout(0.1)
        self.fc = nn.Linear(24, 4)

    def forward(self, x):
        out, _ = self.lstm(x)  # cause: mixed-samples
        return self.fc(self.drop(out[:, -1]))


def main():
    torch.manual_seed(1)
    loader = DataLoader(Windows(), batch_size=16, shuffle=True)
    model, criterion = ActivityNet(), nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    for epoch in range(4):
        total = 0.0
        for signals, labels in loader:
            optimizer.zero_grad()
            loss = criterion(model(signals), labels)
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: {total / len(loader):.3f}")
    print("result", sum(p.detach().double().abs().sum().item() for p in model.parameters()))


if __name__ == "__main__":
    main()
