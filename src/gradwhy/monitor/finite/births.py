"""Watch a replay for the operation that first makes a value which is not finite, or that stands at a pole."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf, isfinite, isnan
from typing import Any, NamedTuple

import torch

from gradwhy.hooks.readings import has_plain_values, item, sample_of
from gradwhy.monitor.finite import poles, recomputing
from gradwhy.observe.replay import Arguments, Refused, replay, storage_key, tensors_in
from gradwhy.observe.tape import Entry, Excerpt
from gradwhy.operations.slopes import BLOCKING, NORMALISING, is_steep, kind_of, stem_of
from gradwhy.record.records import Records
from gradwhy.trace.nan_origins import Limit, NanOrigin, Sample
from gradwhy.trace.places import Site


class Birth(NamedTuple):
    is_filler: bool  # a constant -inf, with which programs mask scores on purpose
    number: int
    nan_origin: NanOrigin | Limit  # or why the replay began too late to see it


def site_of(records: Records, entry: Entry) -> Site:
    if not isinstance(entry.site, str):
        return entry.site
    lines = re.findall(r'^ *File "(.*)", line (\d+), in (.*)$', entry.site, re.MULTILINE)
    return records.sites.of_lines((file, int(line), function) for file, line, function in lines)


def _kind_of(operation: Any) -> str:
    return kind_of(operation.overloadpacket.__name__)


def _floats_in(value: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors_in(value) if has_plain_values(tensor)]


def birth_in(records: Records, excerpt: Excerpt) -> NanOrigin:
    """Where the bad values of an excerpt's results came from. Raises `Refused`."""
    births = _Births(records, excerpt)
    found = births.among(replay(excerpt, births, lambda: None))
    if found is None:
        raise Refused("not-repeated")
    if isinstance(found.nan_origin, str):
        raise Refused(found.nan_origin)
    return found.nan_origin


class _Births:
    """Each bad storage carries the birth of its values, so one that a mask drops is never blamed."""

    def __init__(self, records: Records, excerpt: Excerpt) -> None:
        self._records, self._operations = records, 0
        self._starts = {storage_key(one): one for one in _floats_in(list(excerpt.starts.values()))}
        computed = [one for slot, one in excerpt.starts.items() if slot.is_result]  # from what is no longer there
        self._computed = set(map(storage_key, _floats_in(computed)))
        self._bad: dict[int, Birth] = {}

    def among(self, values: Any) -> Birth | None:
        found = filter(None, map(self._birth_of, _floats_in(values)))
        return min(found, key=lambda birth: birth[:2], default=None)

    def _birth_of(self, tensor: torch.Tensor) -> Birth | None:
        key = storage_key(tensor)
        if (key not in self._bad and key not in self._starts) or (bad := sample_of(tensor)) is None:
            return None
        if (start := self._starts.get(key)) is None:
            return self._bad[key]
        tracked = self._records.leaves.find(start)
        if tracked is not None and tracked.fact.is_weight:
            return Birth(bad.value == -inf, 0, NanOrigin("parameter", False, gave=sample_of(start), leaf=tracked.fact))
        limit: Limit | None = "unkept" if key in self._computed else None
        if start.requires_grad:
            return Birth(bad.value == -inf, 0, limit or "untraced")
        return Birth(bad.value == -inf, 0, NanOrigin("data", False, gave=bad, limit=limit))

    def __call__(self, entry: Entry, operation: Any, arguments: Arguments, run: Callable[[], Any]) -> Any:
        if operation.is_view:
            return run()
        kind, writes = _kind_of(operation), operation._schema.is_mutable
        is_unread = ("running_",) if arguments.get("training") else ("self",) if kind.startswith("Copy") else ()
        operands = {name: value for name, value in arguments.items() if not name.startswith(is_unread)}
        before = self._inherited(entry, kind, operands)
        result = run()
        self._operations += 1
        for tensor in _floats_in(result):
            if "Empty" not in kind and (gave := sample_of(tensor)):
                is_own = before is None or (before.is_filler and isnan(gave.value))
                kept = {name: value for name, value in operands.items() if not (writes and name == "self")}
                born = self._born(entry, kind, kept, result, tensor, gave, before) if is_own else before
                assert born is not None
                self._bad[storage_key(tensor)] = born
            elif not writes:
                self._bad.pop(storage_key(tensor), None)
        return result

    def _inherited(self, entry: Entry, kind: str, operands: Arguments) -> Birth | None:
        """Data is described where it enters the graph."""
        birth = self.among(list(operands.values()))
        if birth is None or isinstance(data := birth.nan_origin, str):
            return birth
        if data.origin != "data" or data.site is not None or not entry.has_graph:
            return birth
        tensors = tensors_in(list(operands.values()))
        at = next(at for at, one in enumerate(tensors) if (own := self.among(one)) and own[:2] == birth[:2])
        site, position = site_of(self._records, entry), at if len(tensors) == 2 else None
        return birth._replace(
            nan_origin=replace(data, kind=kind, site=site, gave=sample_of(tensors[at]), position=position)
        )

    def _born(
        self,
        entry: Entry,
        kind: str,
        kept: Arguments,
        result: Any,
        tensor: torch.Tensor,
        gave: Sample,
        fill: Birth | None,
    ) -> Birth:
        found, stem = NanOrigin("operation", False, kind, site_of(self._records, entry), gave=gave), stem_of(kind)
        tensors = {name: value for name, value in kept.items() if isinstance(value, torch.Tensor)}
        if fill is not None and stem in NORMALISING:
            rows = sample_of(kept["self"].amax(kept["dim"]) == -inf, torch.clone)
            found = replace(
                found,
                origin="masked-row",
                got=rows,
                mask=None if isinstance(fill.nan_origin, str) else fill.nan_origin.site,
            )
        elif _averages_nothing(stem, tensors, result):
            found = replace(found, origin="empty")
        elif recomputing.has_too_few(kind, kept, tensor.numel()):
            found = replace(found, origin="one-value")
        else:
            found = replace(found, got=recomputing.operand_at(kind, tensors, gave, tensor.shape))
        constant = next((value for value in kept.values() if type(value) is float and not isfinite(value)), None)
        if constant is not None and isnan(constant):
            found = replace(found, got=gave._replace(value=constant))
        return Birth(constant is not None and gave.value == -inf, self._operations, found)


def _averages_nothing(stem: str, tensors: Arguments, result: Any) -> bool:
    if stem.startswith("NllLoss"):  # its second result is the weight of the targets that count
        return not item(result[1]) and not result[0].dim()
    return "self" in tensors and not tensors["self"].numel()


def pole_in(records: Records, excerpt: Excerpt) -> NanOrigin | None:
    """The last operation of an excerpt whose slope is not finite, and that no mask stands under. Raises `Refused`."""
    found: list[NanOrigin] = []
    steep: list[tuple[Entry, Any, Arguments]] = []
    blocked: dict[int, bool] = {}

    def note(entry: Entry, operation: Any, arguments: Arguments, run: Callable[[], Any]) -> Any:
        kind, result = _kind_of(operation), run()
        is_blocked = any(blocked.get(storage_key(one)) for one in tensors_in(list(arguments.values()))[-1:])
        if is_steep(kind) and entry.has_graph and not is_blocked and not operation._schema.is_mutable:
            steep.append((entry, operation, arguments))
        if not operation.is_view:
            blocked.update(dict.fromkeys(map(storage_key, tensors_in(result)), stem_of(kind) in BLOCKING))
        return result

    def measure() -> None:
        """Between calls, as no graph is made inside a dispatch mode."""
        for entry, operation, arguments in steep:
            with suppress(poles.Unknown):
                if pole := poles.pole_at(operation, arguments, kind := _kind_of(operation)):
                    site = site_of(records, entry)
                    found.append(NanOrigin("operation", True, kind, site, got=pole.got, slope=pole.slope))
        steep.clear()

    replay(excerpt, note, measure)
    return found[-1] if found else None
