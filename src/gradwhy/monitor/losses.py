"""The loss at the start and at the end of a run."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from gradwhy.hooks import readings, torch_api, values
from gradwhy.monitor.finite.calls import BackwardCall
from gradwhy.observe.scalers import NEAR_THE_ROOT, scales
from gradwhy.observe.walks import Walk
from gradwhy.trace.events import Graph
from gradwhy.trace.places import Site

_MOST_CALLS = 64


@dataclass(eq=False, repr=False, slots=True)
class CallLosses:
    """The losses of one backward call."""

    site: Site
    accumulates: bool
    first: float
    last: tuple[int, float]  # after its step
    scaled_at: int | None  # the position of a `GradScaler`'s product, counted from the root


class Losses:
    def __init__(self) -> None:
        self._plans: dict[Site, CallLosses] = {}

    def note(self, walk: Walk, graph: Graph, roots: tuple[object, ...]) -> None:
        """Before an inspected pass."""
        backward, loss = graph.backward, roots[0] if len(roots) == 1 else None
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not readings.has_plain_values(loss):
            return
        plan = self._plans.get(backward.site)
        near = graph.nodes[:NEAR_THE_ROOT]
        scaled_at = plan.scaled_at if plan else next((at for at, node in enumerate(near) if scales(node.site)), None)
        with values.unseen():
            value = float(readings.item(loss))
            if scaled_at is not None:
                live = next((live for live, node in walk.facts.items() if node in near[scaled_at:][:1]), None)
                scale = torch_api.saved_number(live, "other")
                value /= float(readings.item(scale)) or math.nan if isinstance(scale, torch.Tensor) else math.nan
        if plan is not None and math.isfinite(value):
            plan.last = backward.step, value
        elif math.isfinite(value) and len(self._plans) < _MOST_CALLS:
            last = backward.step, value
            self._plans[backward.site] = CallLosses(backward.site, backward.accumulates, value, last, scaled_at)

    def main(self, calls: dict[Site, BackwardCall]) -> tuple[CallLosses, bool] | None:
        """The first call that trains, and whether it is the only one. `calls` has the losses between windows."""
        plans = [plan for plan in self._plans.values() if plan.accumulates] or list(self._plans.values())
        if not plans:
            return None
        plan = plans[0]
        # One line may be reached by several ways, as from a warm-up and from the main loop.
        same = [other for other in plans if other.site.frame == plan.site.frame]
        later = (calls[one.site].losses for one in same if one.site in calls and one.scaled_at is None)
        ends = [*(other.last for other in same), *(losses[-1] for losses in later if losses)]
        plan.last = max(reversed(ends), key=lambda end: end[0])
        return plan, len(same) == len(plans)
