"""Before a pass, pick what there is to probe in its step, and keep the values that a replay starts from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.monitor.probes.batches import Layout, layouts_of
from gradwhy.monitor.probes.flow import Flow, Scoring
from gradwhy.monitor.probes.meetings import may_mix
from gradwhy.monitor.probes.shifts import Pair, pairs_in
from gradwhy.observe.replay import Replay
from gradwhy.observe.tape import Entry, Excerpt, Slot, excerpt_of
from gradwhy.observe.traced_values import TracedValues
from gradwhy.queries.calls import DETACHES, before_rearranging, behind
from gradwhy.trace.places import Site

_MOST_SCORINGS = 3


class Subject(NamedTuple):
    scoring: Scoring
    layouts: list[Layout]
    pairs: list[Pair]
    may_mix: bool


def shape_of(tape: Sequence[Entry]) -> frozenset[Site | str]:
    """The places that add to the graph, whatever the sizes and however often."""
    return frozenset(entry.site for entry in tape if entry.has_graph and not entry.writes and entry.made[0].has_graph)


def subjects_in(flow: Flow, is_thorough: bool) -> list[Subject]:
    """Unless it `is_thorough`, a scoring has no need of a probe whose calls cannot be blamed, or were tested before."""
    found, covered = [], set[Entry]()
    for scoring in flow.scorings()[:_MOST_SCORINGS]:
        suspects = set(filter(may_mix, flow.before(scoring.prediction)))
        layouts = layouts_of(flow, scoring)
        found.append(Subject(scoring, layouts, pairs_in(flow, scoring), is_thorough or not suspects <= covered))
        covered |= suspects if layouts else set()
    return found


def kept_for(flow: Flow, subjects: Sequence[Subject]) -> Excerpt | None:
    """What a loader has given is not made again."""
    entries = [
        entry for entry in flow.entries if not any(slot.drawn and slot.live() is not None for slot in entry.made)
    ]
    predictions = [subject.scoring.prediction for subject in subjects]
    scores = [subject.scoring.entry.made[0] for subject in subjects]
    choices = [flow.loss, *scores], scores, predictions
    return next(filter(None, (excerpt_of(entries, results, Slot.live) for results in choices)), None)


def has_unseen_part(excerpt: Excerpt) -> bool:
    """Whether it starts from the result of compiled or native code."""
    nodes = (torch_api.quiet_grad_fn(start) for start in excerpt.starts.values() if not start.is_leaf)
    return any(torch_api.is_custom(node) or "Cpp" in type(node).__name__ for node in nodes)


def skips_a_part(excerpt: Excerpt, flow: Flow) -> bool:
    """Whether it starts from something that the model has computed, and which an altered input then does not reach."""
    return not excerpt.is_closed or any(slot in flow.maker and flow.is_learnt(slot) for slot in excerpt.starts)


def has_closed_gate(flow: Flow) -> bool:
    """Whether a weight that starts at zero hides what is behind it, until the first update."""
    for entry in flow.entries:
        for slot in entry.inputs:
            if slot.is_weight and slot.has_graph and (len(slot.shape) > 1 or entry.name in ("mul", "tanh")):
                if (weight := slot.live()) is not None and values.is_zero(weight):
                    return True
    return False


def states_in(whole: Excerpt, tape: Sequence[Entry], traced: TracedValues, since: int) -> Iterator[tuple[Slot, Site]]:
    """The values that a network computed before this tick, and now computes again from them. With where each is cut."""
    for slot, tensor in whole.starts.items():
        value = traced.known(tensor) if slot.is_float and not slot.is_weight and not slot.has_graph else None
        if value is None or value.call is None or (made := before_rearranging(value).call) is None:
            continue
        if made.tick < since and any(one.leaf is not None and one.leaf.is_weight for one in behind([value])):
            later = {slot}
            for entry in tape:
                if not later.isdisjoint(entry.inputs):
                    later.update(entry.made)
                    if isinstance(entry.site, Site) and entry.site.frame == made.site.frame:
                        cuts = (one.call for one in behind([value]) if one.call and one.call.name in DETACHES)
                        yield slot, next((cut for cut in cuts if cut.number > made.number), made).site
                        break


def identity_of(layout: Layout, whole: Excerpt | None) -> object:
    """What tells a batch that was drawn at random from the one before; None for any other."""
    if not isinstance(layout.draw, Slot):
        return layout.draw
    if whole is None or (drawn := excerpt_of(whole.entries, [layout.draw], whole.starts.get)) is None:
        index = layout.draw.live()
    else:
        with Replay(drawn) as replay:
            (index,) = replay.results()
    if index is None or index.dtype is torch.bool or bool((index[1:] >= index[:-1]).all()):
        return None
    return tuple(index.tolist())
