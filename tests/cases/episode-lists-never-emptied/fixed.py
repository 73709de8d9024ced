import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Linear(2, 2)
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
saved_actions, rewards = [], []
for episode in range(30):
    for _ in range(3):
        saved_actions.append(policy(torch.randn(2)).log_softmax(0)[0])
        rewards.append(float(torch.rand(())))
    gains = torch.tensor(rewards)
    gains = (gains - gains.mean()) / gains.std()
    optimizer.zero_grad()
    torch.stack([-chance * gain for chance, gain in zip(saved_actions, gains)]).mean().backward()
    optimizer.step()
    saved_actions.clear()
    rewards.clear()

print(f"result {sum(p.detach().double().abs().sum().item() for p in policy.parameters()):.8f}")
