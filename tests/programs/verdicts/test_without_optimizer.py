"""A correct test that compares gradients, and has no optimizer."""

import copy

import torch
import torch.nn as nn


def test_accumulation_matches():
    a, x = nn.Linear(8, 1), torch.randn(16, 8)
    b = copy.deepcopy(a)
    a(x).pow(2).mean().backward()
    for row in x.split(1):
        (b(row).pow(2).mean() / 16).backward()
    torch.testing.assert_close(a.weight.grad, b.weight.grad)
