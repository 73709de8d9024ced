"""Note the user's line on each new node, and recall it for nodes made while that was off."""

from __future__ import annotations

import itertools
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

from gradwhy.hooks import function_mode
from gradwhy.hooks.clock import date, here
from gradwhy.hooks.torch_api import next_number
from gradwhy.record.ledger import Ledger, Shape
from gradwhy.record.sites import Sites
from gradwhy.trace.calls import Call
from gradwhy.trace.facts import Node, Pile
from gradwhy.trace.leaves import Pass, Update
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Piles

if TYPE_CHECKING:
    from gradwhy.trace.measurements import Mention

MOST_STAMPS = 100_000  # between two events; beyond it the cost would be felt
_MOST_REMEMBERED = 200_000  # nodes, over all templates
_MOST_ALIGNED = 2000
_PATIENCE = 256  # ticks


@dataclass(eq=False, repr=False)
class Interval:
    """The nodes that one thread made between two events, with no other thread's among them."""

    tick: int
    thread: int
    start: int  # the number of the first
    offset: int  # from their numbers to their sequence numbers
    sites: list[Site] = field(default_factory=list)
    step: int | None = None
    kinds: dict[int, str] | None = None  # by position, once it serves as a template


class Stamp(list[str]):
    """A node's line, which lives in its metadata and so dies with it. A list, because anomaly mode expects one."""

    __slots__ = ("__weakref__", "call", "interval", "mentions", "site")
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    site: Site
    interval: Interval
    call: Call | None
    mentions: tuple[Mention, ...]  # only where a gradient map is made, and the node may be a sum


@dataclass(eq=False, repr=False)
class Usage:
    alive: set[weakref.ref[Stamp]] = field(default_factory=set)
    peak: int = 0
    ticks: int = 0  # the most intervals that had a result alive at once
    last_tick: int = 0
    entered: bool = False


class Stamps:
    """`stamp` runs without the guard's lock, as torch may hold one of its own. So what it fills is read as a copy."""

    def __init__(self, sites: Sites, ledger: Ledger, counts_piles: bool) -> None:
        self._sites, self._ledger, self._counts_piles = sites, ledger, counts_piles
        self._open: dict[int, Interval] = {}
        self._undated: list[Interval] = []
        self._templates: dict[Shape, Interval] = {}
        self._remembered = 0
        self._usage: dict[Site, Usage] = {}
        self.made = 0  # since the last event
        self.only_dates = False  # between windows
        self.annotate: Callable[[Stamp, FrameType], None] | None = None
        self.piled_up: Callable[[int], None] = lambda results: None

    def stamp(self, frame: FrameType) -> list[str]:
        number, line = next_number() - 1, here.line
        interval = self._open.get(line.thread)
        expected = interval.start + len(interval.sites) if interval else self._floor(line.thread)
        if number < expected:
            return []  # a leaf's node, which takes no number
        offset = date(line, number, 1) - number
        if interval is None or number > expected or interval.tick != self._ledger.tick or interval.offset != offset:
            interval = self._open[line.thread] = Interval(self._ledger.tick, line.thread, number, offset)
            self._undated.append(interval)
        stamp = Stamp()
        stamp.interval = interval
        noted = function_mode.here.mode.noted
        call = stamp.call = noted and noted[0]
        site = stamp.site = call.site if call else (self._sites.near if self.only_dates else self._sites.at)(frame)
        repeated = bool(interval.sites) and interval.sites[-1] is site
        interval.sites.append(site)
        self.made += 1
        usage = self._usage.get(site) or self._usage.setdefault(site, Usage())
        usage.last_tick = interval.tick
        if self.only_dates:
            return stamp
        if self.annotate is not None:
            self.annotate(stamp, function_mode.caller_of(frame))
        if not usage.entered and not repeated and self._counts_piles:
            # A callback written in C: Ctrl-C inside a Python one would be swallowed.
            usage.alive.add(weakref.ref(stamp, usage.alive.discard))
            count = len(usage.alive)
            if count > usage.peak:
                usage.peak = count
                if not count & (count - 1):  # at each doubling, which keeps the cost linear
                    usage.ticks = len({kept.interval.tick for ref in list(usage.alive) if (kept := ref()) is not None})
                    self.piled_up(count)
        return stamp

    def note_entered(self, nodes: Iterable[Node]) -> None:
        for site in {node.site for node in nodes}:
            if site in self._usage:
                self._usage[site].entered = True

    def piles(self) -> Piles:
        usages = self._usage.copy().items()
        by_site = {site: Pile(usage.peak, usage.ticks) for site, usage in usages if not usage.entered}
        return Piles(by_site, [site for site, usage in usages if usage.entered])

    def _floor(self, thread: int) -> int:
        latest = self._ledger.latest.get(thread)
        return latest.end_number if latest else self._ledger.origins.get(thread, 0)

    def close(self, event: Pass | Update) -> None:
        """End this thread's interval, and keep it as a template if it is the first of its shape."""
        shape = self._ledger.latest[event.thread].shape
        interval = self._open.pop(event.thread, None)
        if interval and len(interval.sites) == shape[2] and shape not in self._templates:
            if self._remembered + shape[2] <= _MOST_REMEMBERED:
                self._remembered += shape[2]
                interval.kinds = {}
                self._templates[shape] = interval
        if self._undated and isinstance(event, Pass):
            self._date(event)
        self.made = 0

    def _date(self, backward: Pass) -> None:
        """Another thread that runs passes dates its own nodes, unless it has been silent for a long time."""
        trains, undated, self._undated = self._ledger.latest, self._undated, []
        for waiting in undated:
            if (
                waiting.thread != backward.thread
                and waiting.thread in trains
                and backward.tick < waiting.tick + _PATIENCE
            ):
                self._undated.append(waiting)
            else:
                waiting.step = backward.step
                if waiting.thread not in trains:
                    self._open.pop(waiting.thread, None)

    def last_run(self) -> dict[Site, int]:
        last = {site: usage.last_tick for site, usage in self._usage.copy().items()}
        pairs = itertools.pairwise(self._ledger.of_this_thread())
        latest = {row.shape: before.event.tick for before, row in pairs}
        for shape, tick in latest.items():
            for site in set(self._templates[shape].sites if shape in self._templates else ()):
                last[site] = max(last[site], tick)
        return last

    def recall(self, nodes: list[Node]) -> None:
        """Date the nodes that carry no stamp, and give them the lines of a step that ran the same operations."""
        rows = self._ledger.of_this_thread()
        events = [row.event for row in rows]
        starts = [event.sequence for event in events]
        groups: dict[int, list[Node]] = {}
        for node in nodes:
            if node.site is None and node.leaf is None:
                groups.setdefault(bisect_right(starts, node.sequence), []).append(node)
        for position, group in groups.items():
            previous = rows[position - 1] if position else None
            following = next((event for event in events[position:] if isinstance(event, Pass)), None)
            for node in group:
                node.tick = previous.event.tick if previous else 0
                node.step = following.step if following and (previous or following.number == 1) else None
                if previous and node.sequence < previous.end_sequence:  # made by `create_graph=True`
                    node.site, node.step = previous.event.site, previous.event.step
            group = sorted((node for node in group if node.site is None), key=lambda node: node.sequence)
            if group and previous and position < len(events):
                self._match(group, previous.end_number, rows[position].shape)
            elif group and previous:
                self._match_unfinished(group, previous.end_number, previous.event.site)

    def _match_unfinished(self, group: list[Node], start: int, opener: Site) -> None:
        """The same for nodes that no pass has followed yet."""
        for shape, template in self._templates.items():
            kinds = template.kinds or {}
            if shape[0] is opener and all(kinds.get(node.number - start) == node.kind for node in group):
                self._match(group, start, shape)
                return

    def _match(self, group: list[Node], start: int, shape: Shape) -> None:
        template = self._templates.get(shape)
        kinds = template.kinds or {} if template else {}
        fits = all(0 <= n.number - start < shape[2] and kinds.get(n.number - start, n.kind) == n.kind for n in group)
        if is_exact := bool(template and fits):
            assert template is not None
            found = [(node, template.sites[node.number - start]) for node in group]
        else:
            similar = [known for (_, closer, _), known in self._templates.items() if closer is shape[1]]
            found = max((_align(group[-_MOST_ALIGNED:], known) for known in similar[-8:]), key=len, default=[])
        for node, site in found:
            node.site, node.recalled, node.guessed = site, True, not is_exact


def _align(group: list[Node], template: Interval) -> list[tuple[Node, Site]]:
    """The nodes in runs of equal operations, each with its site. A lone match proves nothing."""
    from difflib import SequenceMatcher

    kinds = template.kinds or {}
    offsets = sorted(kinds)[-_MOST_ALIGNED:]
    matcher = SequenceMatcher(None, [node.kind for node in group], [kinds[at] for at in offsets], autojunk=False)
    placed = {
        ours + along: offsets[theirs + along]
        for ours, theirs, length in matcher.get_matching_blocks()
        if length > 1
        for along in range(length)
    }
    # Results that no loss used have no kind on record, but they keep their distance from a neighbour that has.
    for index in range(1, len(group)):
        if index not in placed and index - 1 in placed:
            offset = placed[index - 1] + group[index].number - group[index - 1].number
            if 0 <= offset < len(template.sites) and offset not in kinds:
                placed[index] = offset
    return [(group[index], template.sites[offset]) for index, offset in placed.items()]
