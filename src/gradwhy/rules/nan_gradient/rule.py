"""The loss is finite, and the backward pass makes a NaN or an infinity that reaches a weight."""

from gradwhy.rules.pairs import NonFiniteRule


class NanGradient(NonFiniteRule):
    name = "nan-gradient"
    in_backward = True


RULE = NanGradient
