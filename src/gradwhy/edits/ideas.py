"""Make the candidates of an idea, and put several ideas together so that a failure in one costs no other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, takewhile
from typing import NamedTuple

from gradwhy.model.findings import Help
from gradwhy.model.repairs import WANTS_GUESSES, Candidate, Edit

Ideas = Iterator[Candidate]


def independently(*ideas: Iterable[Candidate]) -> Ideas:
    """The candidates of each idea in turn. Unlike a generator, this goes on with the next idea after one has raised."""
    return chain(*ideas)


def at_most(limit: int, ideas: Ideas) -> Ideas:
    """The first few candidates. Unlike `islice`, this too goes on after an exception."""
    taken = count()
    return takewhile(lambda _: next(taken) < limit, ideas)


class Spelling(NamedTuple):
    """One way to write an idea."""

    title: str
    edits: list[Edit]
    is_guess: bool = False


def spelled(idea: str, ways: Iterable[Spelling], effect: str, when: str = "", grounds: str = "") -> Ideas:
    for title, changes, is_guess in ways:
        yield Candidate(idea, title, effect, changes, when, grounds, is_guess)


def in_words(idea: str, advice: Help) -> Ideas:
    """The help for an idea of which no spelling is sure."""
    yield Candidate(idea, advice.text, advice.effect)


def as_guesses(ideas: Ideas) -> Ideas:
    return (replace(candidate, is_guess=True) for candidate in ideas) if WANTS_GUESSES.get() else iter(())
