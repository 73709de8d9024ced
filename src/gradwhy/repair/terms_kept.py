"""No term may lose anything: each must go on giving a gradient to every weight that it trained."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import NamedTuple

from gradwhy.model.evidence import AllowedChanges
from gradwhy.model.trials import TrialTerm
from gradwhy.repair.fates import Fates, fates_of, updated_after
from gradwhy.repair.pairing import Pairing, Sighting

_NOTHING = 1e-6  # of a pass's largest gradient: what is left when two equal ones cancel
_OFTEN_ZERO = 1 / 3


class Breach(NamedTuple):
    """Something that an edit changes, though its finding is not about that."""

    text: str
    pairs: int  # of a term and a weight
    is_fatal: bool = True  # else the author may want it
    is_offerable: bool = True  # if the candidate says that it means it


class TermCheck:
    def __init__(self, pairing: Pairing, allowed_changes: AllowedChanges, values_changed: bool) -> None:
        self._pairing, self._allowed_changes, self._values_changed = pairing, allowed_changes, values_changed
        self._before, self._after = pairing.before, pairing.after
        self._fault = pairing.fault(allowed_changes)
        self._old_fates = cache(partial(fates_of, self._before.losses))
        self._new_fates = cache(partial(fates_of, self._after.losses))
        self._updated_after = cache(partial(updated_after, self._after.losses))
        self._trained = cache(self._trained_by)
        self.compared = 0  # terms

    def breaches(self) -> Iterator[Breach]:
        for call, terms in self._before.sightings.items():
            for key, seen in terms.items():
                if sightings := [one for one in seen if self._is_comparable(one[0])]:
                    self.compared += 1
                    yield from self._of_term(sightings, self._pairing.successors(call, key))
        yield from self._of_whole_losses()

    def _is_comparable(self, at: int) -> bool:
        partner = self._pairing.partners.get(at)
        if partner is None:  # its call has gone, or the edited program did not come so far
            return self._before.calls[at] not in self._after.sightings and not self._after.crashed
        return bool(self._after.losses[partner].terms) or not self._after.losses[partner].reaches

    def _trained_by(self, at: int) -> frozenset[int]:
        """The weights that a pass of the original is there to train. After a crash the edited program tells."""
        own, partner = self._old_fates(at), self._pairing.partners.get(at)
        if partner is None:
            theirs = Fates(self._before.losses[at].reaches, frozenset(), frozenset())
        else:
            theirs = self._new_fates(partner)
        trained = (own.used | (theirs.used - own.known)) & self._pairing.surviving
        if self._before.losses[at].stack == self._allowed_changes.leak:
            others = {
                w for loss in self._before.losses if loss.stack != self._allowed_changes.leak for w in loss.reaches
            }
            return trained - others
        return trained

    def _of_term(self, sightings: list[Sighting], later: list[Sighting]) -> Iterator[Breach]:
        is_late = [self._fault is not None and at >= self._fault for at, _ in sightings]
        lost: set[int] = set()
        for phase in (False, True):
            own = [one for one, late in zip(sightings, is_late, strict=True) if late is phase]
            lost |= self._lost(own, later) if own else set()
        name, listing = f"`{sightings[0][1].name}`", self._pairing.listing
        if lost:
            yield Breach(f"{name} no longer trains {listing(lost)}", len(lost))
        elif dead := self._dead(sightings, later):
            yield Breach(f"{name} then gives {listing(dead)} a gradient of zero", len(dead))
        elif thinned := self._thinned(sightings, later):
            if self._allowed_changes.truncates:
                yield Breach(f"it also cuts paths from {name} to {listing(thinned)} inside one step", len(thinned))
            elif not self._allowed_changes.may_be_constant:
                yield Breach(f"part of {name} no longer trains {listing(thinned)}", len(thinned), is_fatal=False)

    def _lost(self, own: list[Sighting], later: list[Sighting]) -> set[int]:
        if self._allowed_changes.truncates and all(term.is_old for _, term in own):
            return set()  # it has had its own step
        had: dict[int, dict[int, bool]] = defaultdict(dict)  # a path, in each pass that is there for a weight
        for at, term in own:
            for weight in self._trained(at):
                had[weight][at] = weight in term.routes.paths
        reached, ever = _by_pass(later), set().union(*(term.routes.paths for _, term in later))
        lost = set()
        for weight, paths in had.items():
            if 2 * sum(paths.values()) < len(paths):
                continue  # a rare path may not recur
            partners = [self._pairing.partners.get(at, -1) for at, has_one in paths.items() if has_one]
            if not self._before.crashed and all(weight in reached.get(at, ()) for at in partners):
                continue  # as before, also for a weight that lives only a few steps
            start = self._pairing.partners.get(min(paths), 0)
            passes = [at for at in reached if at >= start]
            # One call may serve the members of a team in turn.
            passes = [at for at in passes if weight in self._updated_after(at)] or passes
            has = [weight in reached[at] for at in passes]
            goes_on = passes[:1] == [start] and has[0] and (any(has[1:]) or len(has) == 1)
            is_a_start = self._allowed_changes.is_recurrent and all(weight not in term.routes.fresh for _, term in own)
            if not (goes_on or 2 * sum(has) >= len(has) > 0 or (is_a_start and weight in ever)):
                lost.add(weight)
        return lost

    def _dead(self, sightings: list[Sighting], later: list[Sighting]) -> set[int]:
        """The weights to which a term has a path, and gives nothing. So it is once it compares a tensor with itself."""
        at, last = sightings[-1]
        start = self._pairing.partners.get(self._fault or 0, 0)
        measured = [(when, term) for when, term in later if term.norms is not None and when >= start]
        if len(measured) < 2:
            return set()
        given = set().union(*(_given(term, self._after.losses[when].terms) for when, term in measured))
        gave = [_given(term, self._before.losses[when].terms) for when, term in sightings if term.norms is not None]
        wanted = self._trained(at).intersection(last.routes.paths, *(term.routes.paths for _, term in measured))
        is_remade = self._values_changed and bool(last.routes.behind) and not last.is_old
        if is_remade and wanted.isdisjoint(given):
            return set(wanted)
        return set(wanted.intersection(*gave) - given) if gave else set()

    def _thinned(self, sightings: list[Sighting], later: list[Sighting]) -> set[int]:
        """The weights to which a term has fewer paths, in the steps that the edit has not led elsewhere yet."""
        thinned: set[int] = set()
        for at, term in sightings[:1] if self._fault is None else sightings:
            partner = self._pairing.partners.get(at)
            successors = [other for when, other in later if when == partner]
            is_later = self._fault is not None and at >= self._fault + (not self._allowed_changes.truncates)
            if is_later or not successors:
                continue
            kind = "fresh" if self._allowed_changes.truncates else "paths"
            for weight in self._trained(at):
                had: Mapping[int, float] = getattr(term.routes, kind)
                has = sum(other.routes.paths.get(weight, 0) for other in successors)
                thinned |= {weight} if has < had.get(weight, 0) else set()
        return thinned

    def _of_whole_losses(self) -> Iterator[Breach]:
        partners, before, after = self._pairing.partners, self._before.losses, self._after.losses
        dropped: dict[int, int] = defaultdict(int)
        for at, partner in partners.items():
            if before[at].then is not None and after[partner].then is not None:
                for weight in self._old_fates(at).used & self._new_fates(partner).cleared & after[partner].reaches:
                    dropped[weight] += weight in self._trained(at)
        if often := [weight for weight, count in dropped.items() if count > (not self._before.crashed)]:
            yield Breach(f"gradients of {self._pairing.listing(often)} are then cleared unused", len(often))
        if self._fault in partners and (rare := self._rarely_fed(self._fault, partners[self._fault])):
            yield Breach(f"in many later steps, {self._pairing.listing(rare)} get a gradient of zero", len(rare))

    def _rarely_fed(self, fault: int, partner: int) -> set[int]:
        """The weights behind the old graph that now get a gradient only by luck, as from a buffer's newest rows."""
        call, losses = self._before.calls[fault], self._before.losses
        earlier = [loss.norms for at, loss in enumerate(losses) if loss.norms and self._before.calls[at] == call]
        later = [
            loss.norms
            for at, loss in enumerate(self._after.losses)
            if at >= partner and loss.norms and any(loss.norms.values()) and self._after.calls[at] == call
        ]
        behind = self._trained(fault) & set().union(*(term.routes.behind for term in losses[fault].terms))
        return {
            weight
            for weight in (behind if earlier and self._allowed_changes.truncates else ())
            if all(norms.get(weight) for norms in earlier)
            if sum(norms.get(weight) == 0 for norms in later) > max(2, _OFTEN_ZERO * len(later))
        }


def _by_pass(sightings: list[Sighting]) -> dict[int, set[int]]:
    reached: dict[int, set[int]] = defaultdict(set)
    for at, term in sightings:
        reached[at].update(term.routes.paths)
    return dict(reached)


def _given(term: TrialTerm, fellows: tuple[TrialTerm, ...]) -> set[int]:
    """The weights to which a measured term gave more than rounding leaves."""
    norms = term.norms or {}
    largest = {w: max((other.norms or {}).get(w, 0.0) for other in fellows) for w in norms}
    return {weight for weight, norm in norms.items() if not norm <= _NOTHING * largest[weight] or norm != norm}
