"""What the models of libraries may ask of the interpreter, and the services that they share with it."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod

from gradwhy.symbolic.autograd import Autograd
from gradwhy.symbolic.containers import Containers
from gradwhy.symbolic.doubt import Doubt
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.numbers import as_truth, current, decided, some_index
from gradwhy.symbolic.options import Options
from gradwhy.symbolic.pacing import Pacing
from gradwhy.symbolic.state import State
from gradwhy.symbolic.tensors import Tensors
from gradwhy.symbolic.values import (
    Absent,
    Choice,
    Entries,
    Import,
    Invocation,
    Items,
    Namespace,
    Series,
    Value,
    Varying,
)
from gradwhy.symbolic.writes import TensorWrites


class Machine(ABC):
    # With more than 30 fields in an interpreter's dict, Python would look up each of its methods the slow way.
    __slots__ = ("autograd", "containers", "doubt", "gradients", "options", "pacing", "state", "tensors", "writes")

    def __init__(self, options: Options) -> None:
        self.state, self.options = State(), options
        self.doubt, self.tensors, self.gradients = Doubt(self.state), Tensors(self.state), GradientBook(self.state)
        self.writes = TensorWrites(self.tensors, self.gradients, self.doubt)
        self.autograd = Autograd(self.tensors, self.gradients)
        self.pacing = Pacing(self.state, self.doubt)
        self.containers = Containers(self.tensors, self.doubt, self.pacing)

    @abstractmethod
    def call(self, callee: Value, call: Invocation) -> Value: ...

    @abstractmethod
    def unfollowed(self, callee: Value, call: Invocation) -> Value:
        """The result of a call that cannot be read. All that it gets is given up."""

    @abstractmethod
    def attribute(self, owner: Value, name: str, node: ast.AST) -> Value: ...

    @abstractmethod
    def own_attribute(self, owner: Value, name: str, node: ast.AST) -> Value | Absent:
        """An attribute that the user's code has given an object or its class."""

    @abstractmethod
    def set_attribute(self, owner: Value, name: str, node: ast.AST, value: Value) -> None: ...

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def number(self, value: Value) -> Value: ...

    @abstractmethod
    def names_of(self, module: Namespace) -> Entries: ...

    @abstractmethod
    def resolve(self, wanted: Import) -> Value: ...

    @abstractmethod
    def series(self, source: Value, node: ast.AST) -> Series:
        """What a loop over a value sees."""

    @abstractmethod
    def listed(self, source: Value, node: ast.AST) -> Items:
        """The same, all at once."""

    def settled(self, value: Value, node: ast.AST) -> Value:
        """A value on which a library's behaviour turns, as a constant. Its other values are followed in their turn."""
        if type(value) is Choice:
            others = [one for one in value.option.choices if one != value.value] if value.others is None else None
            turned = decided(value, bool(value.value), bool, 0) if not others else value._replace(others=tuple(others))
            self.options.consider(turned, True)
            return value.value
        if type(value) is Varying:
            known = as_truth(value) if value.flips is not None else current(value)
            if type(known) is not Varying or known.flips is None:
                return some_index()
            self.pacing.watch([known], node, bool(known.value), None)
            return bool(known.value)
        return value

    def setting(self, call: Invocation, position: int, name: str, default: Value = None) -> Value:
        return self.settled(call.given(position, name, default), call.node)
