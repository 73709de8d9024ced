"""`Frozen` makes dataclasses of its subclasses, and of nothing else."""

import pickle
from dataclasses import FrozenInstanceError, is_dataclass, replace
from typing import Generic, TypeVar

import pytest

from gradwhy.trace.frozen import Frozen


class Mixin(Generic[TypeVar("T")]):
    pass


class Parent(Mixin[int], Frozen):
    first: int


class Child(Parent):
    second: int = 2


def test_a_subclass_is_a_frozen_dataclass_with_its_parents_fields():
    child = Child(1)
    assert replace(child, second=3) == Child(1, 3) != child == pickle.loads(pickle.dumps(child))
    with pytest.raises(FrozenInstanceError):
        child.first = 0
    assert [base for base in Child.__mro__ if is_dataclass(base)] == [Child, Parent]
