import torch.nn.functional as F
from torch import nn


class DistillationLoss(nn.Module):
    def __init__(self, student_dim, teacher_dim, temperature=4.0, alpha=0.7, beta=0.3):
        super().__init__()
        self.regressor = nn.Conv2d(student_dim, teacher_dim, kernel_size=1)
        self.T, self.alpha, self.beta = temperature, alpha, beta

    def forward(self, student, teacher, labels):
        hard = F.cross_entropy(student["logits"], labels)
        soft = F.kl_div(
            F.log_softmax(student["logits"] / self.T, dim=1),
            F.softmax(teacher["logits"] / self.T, dim=1),
            reduction="batchmean",
        )
        hint = F.mse_loss(self.regressor(student["features"]), teacher["features"])
        return (1 - self.alpha) * hard + self.alpha * self.T**2 * soft + self.beta * hint
