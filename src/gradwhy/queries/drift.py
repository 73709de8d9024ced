"""Whether two ranks' weights have parted, and what only one of them did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradwhy.trace.replicas import Deed, Key, RankLog

_ROUNDING = 1e-6  # of a weight's size; unlike devices may round an update differently
_IN_A_ROW = 2  # comparisons, unless a line explains the difference
_OF_ALL = ("bypassed", "frozen")  # deeds that part the ranks though all do them


class Drift(NamedTuple):
    keys: list[Key]
    ranks: tuple[int, int]
    equal_after: int  # updates; -1 if they never were
    differ_after: int
    compared_after: int
    gap: float
    deed: Deed | None
    only_on: tuple[int, ...]
    rates_differ: bool


def drift_among(own: RankLog, logs: Sequence[RankLog]) -> Drift | None:
    others = sorted((log for log in logs if log.rank != own.rank), key=lambda log: log.rank)
    return next(filter(None, (_drift(own, other, [own, *others]) for other in others)), None)


def _drift(own: RankLog, other: RankLog, logs: list[RankLog]) -> Drift | None:
    last = max(own.values.keys() & other.values.keys(), default=None)
    if last is None:
        return None
    ours, theirs = own.values[last], other.values[last]
    gaps = {key: _gap(ours[key], theirs[key]) for key in _in_common(own, other) if key in ours and key in theirs}
    keys = sorted(key for key, gap in gaps.items() if gap)
    keys = [key for key in keys if key.is_outside == keys[0].is_outside]
    times = sorted(time for time in own.checksums.keys() & other.checksums.keys() if time <= last)
    equal = [time for time in times if all(own.checksums[time].get(k) == other.checksums[time].get(k) for k in keys)]
    apart = [time for time in times if time > max(equal, default=-1)]
    if not apart or any(time not in equal for time in times if time < apart[0]):
        return None
    if keys[0] == min(own.first) and _meet_again(own, other, apart[0]):
        return None
    doers: dict[tuple[object, ...], tuple[Deed, set[int]]] = {}
    for log in logs:
        for deed in (deed for deed, touched in log.deeds.items() if not touched.isdisjoint(keys)):
            doers.setdefault((deed.kind, *deed.site.frame[:2]), (deed, set()))[1].add(log.rank)
    pair = {own.rank, other.rank}
    if any(deed.kind == "writes" and pair <= ranks for deed, ranks in doers.values()):
        return None  # all write to them, as training does that averages them from time to time
    suspects = [(deed, ranks) for deed, ranks in doers.values() if deed.kind in _OF_ALL or len(pair & ranks) == 1]
    cause, ranks = min(suspects, key=lambda one: (one[0].kind, one[0].site.frame[:2]), default=(None, pair))
    if cause is None and len(apart) < _IN_A_ROW:
        return None
    return Drift(
        keys,
        (min(pair), max(pair)),
        max(equal, default=-1),
        apart[0],
        last,
        max(gaps[key] for key in keys),
        cause,
        () if pair <= ranks else tuple(sorted(ranks)),
        any(own.rates[time] != other.rates[time] for time in apart),
    )


def _in_common(own: RankLog, other: RankLog) -> list[Key]:
    """Those outside a wrapper count if all of them began alike. Shards and experts do not."""
    outside = [key for key in own.first if key.is_outside]
    began_alike = not own.has_subgroups and all(own.first[key] == other.first.get(key) for key in outside)
    return [key for key in own.first if other.rank in key.peers or (key.is_outside and began_alike)]


def _gap(ours: Sequence[float], theirs: Sequence[float]) -> float:
    gap = max(abs(one - other) for one, other in zip(ours, theirs, strict=False))
    return gap if gap > _ROUNDING * max(map(abs, ours)) else 0.0


def _meet_again(own: RankLog, other: RankLog, since: int) -> bool:
    """At whatever count of updates, as ranks with uneven inputs count differently."""
    ours, theirs = ({checksum for time, checksum in log.trail.items() if time > since} for log in (own, other))
    return not ours.isdisjoint(theirs)
