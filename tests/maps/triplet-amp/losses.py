import torch
import torch.nn.functional as F


def pairwise_distances(e):
    return (e[:, None] - e[None]).pow(2).sum(-1).sqrt()


def batch_hard_triplet(e, ids, margin=0.3):
    dist = pairwise_distances(e.float())
    same = ids[:, None] == ids[None]
    hardest_pos = (dist * same).amax(1)
    hardest_neg = dist.masked_fill(same, torch.inf).amin(1)
    return F.relu(hardest_pos - hardest_neg + margin).mean()
