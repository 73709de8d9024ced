"""Make a program draw the same random numbers in every trial, whether it is seeded, unseeded or seeded by the clock."""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from gradwhy.launch.imports import after_import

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
