"""A total whose earlier terms have already been backpropagated."""

from gradwhy.queries.crossing import Kind
from gradwhy.rules.pairs import HandedOnRule


class AccumulatedLoss(HandedOnRule):
    name = "accumulated-loss"
    kind = Kind.SUMMED


RULE = AccumulatedLoss
