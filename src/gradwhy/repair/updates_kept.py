"""No update may gain or lose anything: each weight is updated as often as before, from the same terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gradwhy.model.evidence import AllowedChanges
from gradwhy.repair.fates import Feeding, fates_of, feedings, followed
from gradwhy.repair.pairing import Pairing, Side, TermKey
from gradwhy.repair.terms_kept import Breach

_MOST_UPDATES = 8  # of each weight, whose terms are compared
_LOOKED_AT = 16  # passes, for the gradients that nobody meant


class UpdateCheck:
    def __init__(self, pairing: Pairing, allowed_changes: AllowedChanges) -> None:
        self._pairing, self._allowed_changes = pairing, allowed_changes
        self._fault = pairing.fault(allowed_changes)
        self._start = self._first_pass()
        self._old = feedings(pairing.before.losses, self._start)
        self._new = feedings(pairing.after.losses, pairing.partners.get(self._start, 0))
        self.gained = 0  # pairs of a term and a weight, that the finding is about
        self.compared = bool(self._old and self._new)

    def _first_pass(self) -> int:
        """Where both trials began to be inspected without a break up to the fault."""
        partners, start = self._pairing.partners, self._fault or 0
        before, after = self._pairing.before.losses, self._pairing.after.losses
        while start - 1 in partners and before[start - 1].terms and after[partners[start - 1]].terms:
            start -= 1
        return start if start in partners and self._fault else 0

    def breaches(self) -> Iterator[Breach]:
        listing, after = self._pairing.listing, self._pairing.after
        if not after.crashed and self._new:
            ever = {weight for loss in after.losses for update in loss.then or () for weight in update.fed}
            if idle := (self._old.keys() & self._pairing.surviving) - ever:
                yield Breach(f"nothing updates {listing(idle)} any more", len(idle), is_offerable=False)
                return
        yield from self._remade()
        yield from self._as_often()
        yield from self._from_the_same_terms()
        yield from self._leaks()

    def _remade(self) -> Iterator[Breach]:
        """Parameters that are new in a later step, where the original went on with those that it had."""
        before, after = self._pairing.before.losses, self._pairing.after.losses
        listing = self._pairing.listing
        had: set[int] = set()
        has: set[int] = set()
        for at, partner in self._pairing.partners.items():
            new = after[partner].reaches - has - self._pairing.original
            old = before[at].reaches
            if new and before[at].updates and old <= had and old - after[partner].reaches:
                yield Breach(f"it makes {listing(new)} anew during training", len(new), is_offerable=False)
                return
            had |= before[at].reaches
            has |= after[partner].reaches

    def _as_often(self) -> Iterator[Breach]:
        before, after, partners = self._pairing.before, self._pairing.after, self._pairing.partners
        seen = set(followed(after.losses, partners.get(self._start, 0)))
        ends = [*followed(before.losses, self._start)]
        ends += [ends[-1] + 1] if ends else []
        last = max((at for at in ends if partners.get(at) in seen), default=None)
        if last is None or (after.crashed and partners[last] == len(after.losses) - 1):
            return
        fewer, more = set(), set()
        for weight in self._old.keys() & self._pairing.surviving:
            had = sum(feeding.after < last for feeding in self._old[weight])
            has = [feeding.after for feeding in self._new.get(weight, ())]
            # An update may wait for the pass at fault, which needs the old weights.
            fewer |= {weight} if sum(at <= partners[last] for at in has) < had else set()
            if self._allowed_changes.leak is not None:  # and one may come before the pass that leaked into it
                had = sum(feeding.after <= last for feeding in self._old[weight])
            more |= {weight} if sum(at < partners[last] for at in has) > had else set()
        if fewer and not self._allowed_changes.adds_gradients:
            yield Breach(f"{self._pairing.listing(fewer)} would be updated less often", len(fewer))
        if more and not self._allowed_changes.adds_gradients:
            yield Breach(f"{self._pairing.listing(more)} would be updated more often", len(more))

    def _from_the_same_terms(self) -> Iterator[Breach]:
        before, after = self._pairing.before, self._pairing.after
        gains: dict[tuple[str, bool], set[int]] = defaultdict(set)
        for weight, updates in self._new.items():
            olds = self._old.get(weight, [])
            self.gained += not olds and self._allowed_changes.adds_gradients
            for old, new in zip(olds[:_MOST_UPDATES], updates, strict=False):
                had = _sources(before, old, weight)
                if not (old.passes or self._allowed_changes.adds_gradients):
                    continue  # a gradient that came out as zero looks cleared
                for key, uses in _sources(after, new, weight).items():
                    if len(uses) > len(had.get(key, ())) and (
                        key in before.known or self._allowed_changes.adds_gradients
                    ):
                        is_leak = bool(had) and any(self._trains_others(at, weight, old) for at, _ in uses)
                        gains[uses[-1][1], is_leak].add(weight)
        for (name, is_leak), weights in gains.items():
            listing = self._pairing.listing(weights)
            if is_leak:
                yield Breach(f"`{name}` then leaks into the update of {listing}", len(weights), is_offerable=False)
            elif self._allowed_changes.adds_gradients:
                self.gained += len(weights)
            else:
                yield Breach(f"an update of {listing} then uses `{name}` too", len(weights))

    def _trains_others(self, at: int, weight: int, old: Feeding) -> bool:
        """Whether a pass is another than those that fed a weight before, and is there for another optimizer."""
        after = self._pairing.after
        if after.calls[at] in {self._pairing.before.calls[source] for source in old.passes}:
            return False
        updates = (one for loss in after.losses[at : at + 2] for one in loss.then or ())
        reaches = after.losses[at].reaches
        return any(weight not in update.fed and not reaches.isdisjoint(update.fed) for update in updates)

    def _leaks(self) -> Iterator[Breach]:
        """The gradients that the pass before the fault leaves in weights of the loss at fault. The crash hid them."""
        partners, after = self._pairing.partners, self._pairing.after
        if self._allowed_changes.truncates or self._fault not in partners or not self._pairing.before.crashed:
            return
        partner = partners[self._fault]
        for at in range(max(0, partner - 1), partner + 1):
            leaked = fates_of(after.losses, at).leaked & self._pairing.before.losses[self._fault].reaches
            for term in after.losses[at].terms:
                if weights := leaked.intersection(term.routes.paths):
                    text = f"`{term.name}` then also trains {self._pairing.listing(weights)}, in another loss's update"
                    yield Breach(text, len(weights), is_fatal=False)

    def through_advantages(self) -> int:
        """How many weights are still trained through what only weights a log-probability."""
        losses, start = self._pairing.after.losses, self._pairing.partners.get(self._fault or 0, 0)
        found: set[int] = set()
        for at in range(start, min(len(losses), start + _LOOKED_AT)):
            if weighting := frozenset().union(*(term.routes.weighting for term in losses[at].terms)):
                fates = fates_of(losses, at)
                found |= weighting & (fates.used | fates.leaked)
        return len(found)


def _sources(side: Side, feeding: Feeding, weight: int) -> dict[TermKey, list[tuple[int, str]]]:
    """The terms that an update uses, each with its passes and names. Two losses may have a term in common."""
    uses: dict[TermKey, list[tuple[int, str]]] = {}
    for at in feeding.passes:
        for key, term in side.terms(at).items():
            if weight in term.routes.paths or weight in term.routes.weighting:
                uses.setdefault(key, []).append((at, term.name))
    return uses
