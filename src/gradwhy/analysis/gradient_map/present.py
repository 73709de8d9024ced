"""The part of a tally that still holds. A trial's all does; a running program may have moved on to another loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gradwhy.analysis.gradient_map.tally import Call, Fate, Steps, Tally
from gradwhy.model.events import History, Pass
from gradwhy.model.facts import CallMode, LayerCall, Leaf, Optimizer

_PAUSE = 8  # updates that a call or an optimizer may sit out, beyond twice its longest pause


class Present:
    def __init__(self, tally: Tally, history: History, optimizers: Sequence[Optimizer]) -> None:
        self.tally, self.history = tally, history
        over = set() if tally.in_trial else _over(history, [*tally.calls, *(o for o in optimizers if o.updates)])
        measured = [call for call in tally.calls.values() if call.passes]
        latest = max(measured, key=lambda call: call.backward.tick, default=None)
        self.calls = [call for call in measured if call.backward.site not in over or call is latest]
        self.optimizers = [optimizer for optimizer in optimizers if optimizer not in over]
        self.retired = over
        self.since = 0 if tally.in_trial else min((call.began_after[0] for call in self.calls), default=0)

    def fates(self, leaf: Leaf) -> list[tuple[Call, Fate]]:
        pairs = ((call, call.fates.get(leaf)) for call in self.calls)
        return [(call, fate) for call, fate in pairs if fate and self.tally.is_recent(fate.reached, call.passes)]

    def having(self, leaf: Leaf, what: str) -> list[tuple[Call, Fate]]:
        """The calls from which a leaf has lately had a gradient that was `received`, `useful` or `spoilt`."""
        return [
            (call, fate) for call, fate in self.fates(leaf) if self.tally.is_recent(getattr(fate, what), call.passes)
        ]

    def holders(self, leaf: Leaf) -> list[Optimizer]:
        """The user's own optimizers come before a framework's wrappers."""
        held = [optimizer for optimizer in leaf.optimizers if optimizer not in self.retired]
        return sorted(held, key=lambda optimizer: optimizer.site is None)

    def steps(self, leaf: Leaf) -> Iterator[tuple[Optimizer, Steps]]:
        for optimizer in self.holders(leaf):
            if (steps := self.tally.steps.get(optimizer)) and leaf in steps.effects:
                yield optimizer, steps

    def teachers(self, leaf: Leaf) -> list[Optimizer]:
        """The optimizers that were seen to change a leaf while it had a gradient."""
        return [one for one, steps in self.steps(leaf) if self.tally.is_recent(steps.learnt.get(leaf, 0), steps.count)]

    def layer_call(self, leaf: Leaf, mode: CallMode) -> LayerCall | None:
        call = leaf.calls.get(mode)
        return call if call and call.tick >= self.since else None


def _over(history: History, candidates: Sequence[object]) -> set[object]:
    """The sites of backward calls, and the optimizers, that have not run for long, by their own habits."""
    runs: dict[object, list[int]] = {}
    updates = 0
    for event in history.events:
        updates += not isinstance(event, Pass)
        runs.setdefault(event.site if isinstance(event, Pass) else event.optimizer, []).append(updates)
    pauses = {key: max((b - a for a, b in pairwise(times)), default=0) for key, times in runs.items()}
    return {key for key in candidates if key not in runs or updates - runs[key][-1] > _PAUSE + 2 * pauses[key]}
