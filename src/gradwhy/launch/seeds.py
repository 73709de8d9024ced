"""Make a program draw the same random numbers in every trial, whether it is seeded, unseeded or seeded by the clock."""

from __future__ import annotations

import _random
import functools
import os
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.source import ownership

_SEEDS_KEPT = 4096


class Seeds:
    """The first run notes each seed that the program chooses; later runs are given the same ones, in order."""

    def __init__(self, earlier: Sequence[int]) -> None:
        self.chosen: list[int] = []
        self._earlier = earlier
        self._entropy = random.Random(0)
        self._nested = False  # one seeding function calls another

    def pin(self) -> None:
        random.seed(0)
        generator: Any = random.Random
        generator.seed = self._replaying(generator.seed, 1, "a", fill=True)
        vars(random)["seed"] = vars(random)["_inst"].seed
        _pin_system_random()
        after_import("tempfile", _free_temporary_names)
        after_import("torch", self._pin_torch)
        after_import("numpy.random", self._pin_numpy)

    def _pin_torch(self) -> None:
        torch: Any = sys.modules["torch"]
        manual_seed = torch.manual_seed
        manual_seed(0)

        def seed() -> int:
            return int(manual_seed(self._entropy.getrandbits(32)).initial_seed())

        torch.manual_seed = torch.random.manual_seed = self._replaying(manual_seed, 0, "seed")
        torch.cuda.manual_seed = self._replaying(torch.cuda.manual_seed, 0, "seed")
        torch.cuda.manual_seed_all = self._replaying(torch.cuda.manual_seed_all, 0, "seed")
        torch.seed = torch.random.seed = seed

    def _pin_numpy(self) -> None:
        numpy_random: Any = sys.modules["numpy.random"]
        numpy_random.seed(0)
        numpy_random.bit_generator.randbits = self._entropy.getrandbits  # what an unseeded generator starts from
        numpy_random.seed = self._replaying(numpy_random.seed, 0, "seed")
        numpy_random.default_rng = self._replaying(numpy_random.default_rng, 0, "seed")

    def _replaying(self, original: Callable[..., Any], position: int, name: str, fill: bool = False) -> Any:
        @functools.wraps(original)
        def call(*arguments: Any, **options: Any) -> Any:
            seed = arguments[position] if len(arguments) > position else options.get(name)
            if self._nested or not (type(seed) is int or (seed is None and fill)):
                return original(*arguments, **options)
            options.pop(name, None)
            self._nested = True
            try:
                return original(*arguments[:position], self._next(seed), *arguments[position + 1 :], **options)
            finally:
                self._nested = False

        return call

    def _next(self, seed: int | None) -> int:
        if seed is None:
            return self._entropy.getrandbits(64)
        if len(self.chosen) < _SEEDS_KEPT:
            self.chosen.append(self._earlier[len(self.chosen)] if len(self.chosen) < len(self._earlier) else seed)
            return self.chosen[-1]
        return seed


def _free_temporary_names() -> None:
    """`tempfile` uses an unseeded `Random`, which would be pinned with the program's."""
    vars(sys.modules["tempfile"]).update(_Random=random.SystemRandom, _name_sequence=None)


def _pin_system_random() -> None:
    """Only the program's own generators are pinned: `secrets` and libraries make keys and unique names with theirs."""
    system: Any = random.SystemRandom
    initialize = system.__init__
    draws, forks = _random.Random(1), _random.Random(2)  # the base class, whose seeds are not noted as the program's

    @functools.wraps(initialize)
    def create(self: Any, *arguments: Any, **options: Any) -> None:
        initialize(self, *arguments, **options)
        self._gradwhy_pinned = ownership.is_users(sys._getframe(1).f_code.co_filename)

    def pin(name: str, pinned: Callable[..., Any]) -> None:
        original = getattr(system, name)

        @functools.wraps(original)
        def draw(self: Any, *arguments: Any, **options: Any) -> Any:
            if getattr(self, "_gradwhy_pinned", False):
                return pinned(*arguments, **options)
            return original(self, *arguments, **options)

        setattr(system, name, draw)

    system.__init__ = create
    pin("random", draws.random)
    pin("getrandbits", lambda k: draws.getrandbits(k))
    pin("randbytes", lambda n: draws.getrandbits(8 * n).to_bytes(n, "little"))
    if hasattr(os, "register_at_fork"):  # DataLoader workers must not all draw the same numbers

        def part_ways() -> None:
            draws.seed(forks.getrandbits(64))
            forks.seed(draws.getrandbits(64))

        os.register_at_fork(before=forks.random, after_in_child=part_ways)
