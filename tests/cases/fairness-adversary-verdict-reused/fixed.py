import torch
from torch import nn

torch.manual_seed(210)
scorer = nn.Sequential(nn.Linear(5, 10), nn.ReLU(), nn.Linear(10, 1))
snoop = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))
scorer_opt = torch.optim.Adam(scorer.parameters(), lr=0.01)
snoop_opt = torch.optim.Adam(snoop.parameters(), lr=0.01)
bce = nn.BCEWithLogitsLoss()

for step in range(40):
    group = torch.randint(2, (32, 1)).float()
    applicant = torch.randn(32, 5) + 0.5 * group
    repaid = (applicant[:, :1] > 0.2).float()
    score = scorer(applicant)
    leak = bce(snoop(score.detach()), group)

    snoop_opt.zero_grad()
    leak.backward()
    snoop_opt.step()

    scorer_opt.zero_grad()
    leak = bce(snoop(score), group)
    objective = bce(score, repaid) - 0.5 * leak
    objective.backward(inputs=list(scorer.parameters()))
    scorer_opt.step()

print("result", round(sum(w.detach().double().square().sum().item() for w in [*scorer.parameters(), *snoop.parameters()]), 8))
