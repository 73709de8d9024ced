"""Hold two trials side by side: which pass, term and weight of the edited program is which of the original."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

from gradwhy.model.evidence import AllowedChanges
from gradwhy.model.trials import Loss, Routes, SeenUpdate, Trial, TrialTerm, Weight
from gradwhy.repair.lines import Lines, Place
from gradwhy.trace.places import Stack

CallPath = tuple[Place, ...]
Sighting = tuple[int, TrialTerm]  # with the position of its pass
UNMOVED = Lines({}, {})
Value = TypeVar("Value")


class TermKey(NamedTuple):
    lines: CallPath
    operation: str
    ordinal: int  # among those of the same lines, from the left


class Side:
    """The passes of one trial, with its places and weights as the original program has them."""

    def __init__(self, losses: list[Loss], lines: Lines, crashed: bool) -> None:
        self.losses, self.crashed = losses, crashed
        origins = cache(lines.origins)
        self.calls = [origins(loss.stack) for loss in losses]
        rivals: dict[tuple[CallPath, str], set[Stack]] = defaultdict(set)
        for term in (term for loss in losses for term in loss.terms):
            rivals[origins(term.stack), term.operation].add(term.stack)
        self._keys: dict[tuple[Stack, str], TermKey] = {}
        for (place, operation), stacks in rivals.items():
            columns = {stack: [frame.span[1::2] if frame.span else () for frame in stack] for stack in stacks}
            ranks = sorted(set(map(tuple, columns.values())))
            for stack in stacks:
                self._keys[stack, operation] = TermKey(place, operation, ranks.index(tuple(columns[stack])))
        self.known = set(self._keys.values())
        self.sightings: dict[CallPath, dict[TermKey, list[Sighting]]] = {call: {} for call in self.calls}
        for at, call in enumerate(self.calls):
            for key, term in self.terms(at).items():
                self.sightings[call].setdefault(key, []).append((at, term))

    def terms(self, at: int) -> dict[TermKey, TrialTerm]:
        return {self._keys[term.stack, term.operation]: term for term in self.losses[at].terms}


class Pairing:
    def __init__(self, before: Trial, after: Trial) -> None:
        self.lines = Lines(before.sources, after.sources)
        numbers = _matched(before.weights, after.weights, self.lines)
        self._names = {numbers[at]: weight.name for at, weight in enumerate(after.weights)}
        self._names |= {at: weight.name for at, weight in enumerate(before.weights)}
        self.surviving = frozenset(numbers)  # a weight that the edit makes elsewhere, or once only, is another
        self.original = frozenset(range(len(before.weights)))
        is_same = numbers == list(range(len(numbers)))
        self.before = Side(before.losses, UNMOVED, before.crashed)
        self.after = Side(
            after.losses if is_same else [_renumbered(loss, numbers) for loss in after.losses],
            self.lines,
            after.crashed,
        )
        self.partners = _partners(self.before.calls, self.after.calls)

    def fault(self, allowed_changes: AllowedChanges) -> int | None:
        """The position of the first pass of the original that goes through a graph which it should not."""
        losses = self.before.losses
        if allowed_changes.call is None or not losses:
            return None
        own = [at for at, loss in enumerate(losses) if loss.stack == allowed_changes.call]
        if self.before.crashed and own[-1:] == [len(losses) - 1]:
            return next((at for at in own if losses[at].reaches_back and allowed_changes.truncates), own[-1])
        return next((at for at in own if losses[at].reaches_back), None)

    def successors(self, call: CallPath, key: TermKey) -> list[Sighting]:
        """What takes the place of a term of one call's loss, in the edited program. The call itself may have gone."""
        theirs = self.after.sightings
        found: list[Sighting] = []
        for other in [call] if call in theirs else theirs:
            found += theirs[other].get(key, ())
        for other in () if found else [call] if call in theirs else theirs:
            new = theirs[other].keys() - self.before.sightings.get(other, {}).keys()
            nearest = max((_likeness(key, heir) for heir in new), default=0)
            for heir in (heir for heir in new if _likeness(key, heir) == nearest):
                found += theirs[other][heir]
        return sorted(found, key=lambda sighting: sighting[0])

    def listing(self, weights: Iterable[int]) -> str:
        shown = [name if " " in name else f"`{name}`" for name in sorted(self._names[number] for number in weights)]
        return ", ".join(shown) if len(shown) <= 3 else f"{', '.join(shown[:2])} and {len(shown) - 2} more parameters"


def _likeness(key: TermKey, other: TermKey) -> int:
    """How much of its place a term has kept: its last line, the calls that lead there, and its rank among those."""
    is_same_path = key.lines == other.lines
    return (key.lines[-1:] == other.lines[-1:]) + is_same_path + (is_same_path and key.ordinal == other.ordinal)


def _partners(before: list[CallPath], after: list[CallPath]) -> dict[int, int]:
    """The position of each call's n-th pass after the edit, by its position before."""
    waiting: dict[CallPath, deque[int]] = defaultdict(deque)
    for at, call in enumerate(after):
        waiting[call].append(at)
    return {at: waiting[call].popleft() for at, call in enumerate(before) if waiting[call]}


def _matched(before: list[Weight], after: list[Weight], lines: Lines) -> list[int]:
    """For each weight of the edited program its number in the original, or a new one."""
    numbers: dict[int, int] = {}
    for old, new in zip(_signs(before, UNMOVED), _signs(after, lines), strict=True):
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for number in sorted(set(range(len(before))) - set(numbers.values())):
            free[old[number]].append(number)
        for at, sign in enumerate(new):
            if at not in numbers and (twins := free[sign]):
                numbers[at] = twins.popleft()
    return [numbers.get(at, len(before) + at) for at in range(len(after))]


def _signs(weights: list[Weight], lines: Lines) -> list[Sequence[Hashable]]:
    """Ways to know each weight again, the surest first. Its name may be that of a loop's variable."""
    kinds = [(weight.made and lines.origin(weight.made), weight.shape) for weight in weights]
    counts, named = Counter(kinds), [(weight.name, weight.shape) for weight in weights]
    with_counts = [(kind, counts[kind]) for kind in kinds]
    return [with_counts, list(zip(kinds, named, strict=True)), kinds, named, [weight.shape for weight in weights]]


def _renumbered(loss: Loss, numbers: list[int]) -> Loss:
    def each(weights: frozenset[int]) -> frozenset[int]:
        return frozenset(numbers[weight] for weight in weights)

    def keyed(by_weight: Mapping[int, Value]) -> dict[int, Value]:
        return {numbers[weight]: value for weight, value in by_weight.items()}

    def term_of(term: TrialTerm) -> TrialTerm:
        paths, fresh, weighting, behind = term.routes
        routes = Routes(keyed(paths), keyed(fresh), each(weighting), each(behind))
        return term._replace(routes=routes, norms=term.norms and keyed(term.norms))

    return replace(
        loss,
        reaches=each(loss.reaches),
        weights=loss.weights and keyed(loss.weights),
        terms=tuple(map(term_of, loss.terms)),
        norms=loss.norms and keyed(loss.norms),
        then=loss.then and [SeenUpdate(each(held), keyed(fed)) for held, fed in loss.then],
        used=keyed(loss.used),
        cleared=each(loss.cleared),
    )
