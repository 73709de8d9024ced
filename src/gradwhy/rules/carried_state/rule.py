"""A tensor that each round makes and hands to the next."""

from gradwhy.queries.crossing import Kind
from gradwhy.rules.pairs import HandedOnRule


class CarriedState(HandedOnRule):
    name = "carried-state"
    kind = Kind.CARRIED


RULE = CarriedState
