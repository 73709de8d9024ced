"""The forward pass, the data or a fresh parameter brings a NaN or an infinity to the loss."""

from gradwhy.rules.pairs import NonFiniteRule


class NanLoss(NonFiniteRule):
    name = "nan-loss"
    in_backward = False


RULE = NanLoss
