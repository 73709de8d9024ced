"""Put the candidates of several ideas together, so that a failure in one costs none of the others."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count, takewhile

from gradwhy.model.repairs import Candidate

Ideas = Iterator[Candidate]


def independently(*ideas: Iterable[Candidate]) -> Ideas:
    """The candidates of each idea in turn. Unlike a generator, this goes on with the next idea after one has raised."""
    return chain(*ideas)


def at_most(limit: int, ideas: Ideas) -> Ideas:
    """The first few candidates. Unlike `islice`, this too goes on after an exception."""
    taken = count()
    return takewhile(lambda _: next(taken) < limit, ideas)


def surviving(make: Callable[[], Iterable[Candidate]], failed: Callable[[Exception], None]) -> list[Candidate]:
    """All the candidates that can be had. Each exception on the way goes to `failed`."""
    found: list[Candidate] = []
    remaining: Ideas | None = None
    while True:
        try:
            remaining = remaining or iter(make())
            for candidate in remaining:
                found.append(candidate)
            return found
        except Exception as error:
            failed(error)
            if remaining is None:
                return found
