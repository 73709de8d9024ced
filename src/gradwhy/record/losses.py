"""The loss at the start and at the end of a run."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from gradwhy.model.events import Graph
from gradwhy.model.places import Site
from gradwhy.record import torch_api, values
from gradwhy.record.finite import readings
from gradwhy.record.finite.calls import BackwardCall
from gradwhy.record.scalers import NEAR_THE_ROOT, scales
from gradwhy.record.walks import Walk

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
        self._courses: dict[Site, CallLosses] = {}

    def note(self, walk: Walk, graph: Graph, roots: tuple[object, ...]) -> None:
        """Before an inspected pass."""
        backward, loss = graph.backward, roots[0] if len(roots) == 1 else None
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or not readings.has_plain_values(loss):
            return
        course = self._courses.get(backward.site)
        near = graph.nodes[:NEAR_THE_ROOT]
        scaled_at = (
            course.scaled_at if course else next((at for at, node in enumerate(near) if scales(node.site)), None)
        )
        with values.unseen():
            value = float(readings.item(loss))
            if scaled_at is not None:
                live = next((live for live, node in walk.facts.items() if node in near[scaled_at:][:1]), None)
                scale = torch_api.saved_number(live, "other")
                value /= float(readings.item(scale)) or math.nan if isinstance(scale, torch.Tensor) else math.nan
        if course is not None and math.isfinite(value):
            course.last = backward.step, value
        elif math.isfinite(value) and len(self._courses) < _MOST_CALLS:
            last = backward.step, value
            self._courses[backward.site] = CallLosses(backward.site, backward.accumulates, value, last, scaled_at)

    def main(self, calls: dict[Site, BackwardCall]) -> tuple[CallLosses, bool] | None:
        """The first call that trains, and whether it is the only one. `calls` has the losses between windows."""
        courses = [course for course in self._courses.values() if course.accumulates] or list(self._courses.values())
        if not courses:
            return None
        course = courses[0]
        # One line may be reached by several ways, as from a warm-up and from the main loop.
        same = [other for other in courses if other.site.frame == course.site.frame]
        later = (calls[one.site].losses for one in same if one.site in calls and one.scaled_at is None)
        ends = [*(other.last for other in same), *(losses[-1] for losses in later if losses)]
        course.last = max(reversed(ends), key=lambda end: end[0])
        return course, len(same) == len(courses)
