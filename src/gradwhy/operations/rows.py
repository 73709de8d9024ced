"""What a row of the table can say about an operation."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class Gives(Enum):
    """The result, for an input that has a graph."""

    # With a graph:
    VIEW = auto()  # it shares the input's values
    SUM = auto()
    JOINED = auto()  # its operands side by side
    SCALED = auto()  # a constant times the sum of the input's values
    CONVERTED = auto()  # the same values, and the input itself where nothing has to change
    COMPUTED = auto()
    LOSS = auto()  # one number, from a prediction that comes first and a target
    PIECES = auto()  # several views
    WITH_INDICES = auto()  # values with a graph, and their positions without
    OVERWRITTEN = auto()  # the input, with other values; there is no form that makes a new tensor

    # Without:
    DETACHED = auto()  # a tensor that shares the input's values
    NUMBERS = auto()  # the values, outside torch
    COPY = auto()  # the values, in a new tensor
    DISCRETE = auto()  # a choice or a rounding that takes the place of the values
    CHECK = auto()  # an answer about the values
    FACT = auto()  # an answer that does not depend on the values
    FRESH = auto()  # a tensor that is computed from no other
    FRESH_LIKE = auto()  # the same, with the input's type or shape
    FLAGGED = auto()  # the input, with a changed flag; no write, though its name looks like one


class Saves(Enum):
    """What the backward pass needs from the forward pass."""

    NOTHING = auto()  # so its part of a graph may be used any number of times
    VARIES = auto()  # with its options or with torch's version; nothing may be concluded
    RESULT = auto()
    INPUT = auto()  # the first operand
    OPERANDS = auto()  # each one, for the gradients of the others
    EACH = auto()  # the first two operands, whichever of them needs a gradient
    SOMETHING = auto()


class Trait(Enum):
    LINEAR = auto()  # in one operand, while the others are constants
    ELEMENTWISE = auto()  # each value of the result comes from the values at its place
    FLAT = auto()  # its derivative is 0 wherever it has one
    STRIDING = auto()  # its result need not be contiguous
    REDUCES = auto()  # to one number
    OPERATOR = auto()  # Python has an arithmetic operator for it
    COMPARISON = auto()  # and a comparison operator for it
    STATISTIC = auto()  # one number or a mask, as a log would show
    RECEIVER_ONLY = auto()  # its other arguments lend only their type or shape
    LITERAL = auto()  # from literal arguments, it makes a constant
    INTEGER = auto()  # its result is one
    IN_CHAINS = auto()  # it keeps values and graph, and stands in chains such as `.detach().cpu().numpy()`
    IN_OPTIMIZERS = auto()  # their steps call its in-place form for every parameter
    OF_DISTRIBUTIONS = auto()  # a method of theirs, not of tensors


class Operation(NamedTuple):
    name: str
    gives: Gives
    saves: Saves
    traits: frozenset[Trait]
    node: str  # how the name of its node begins, where a rule needs to know
