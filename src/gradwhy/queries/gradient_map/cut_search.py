"""Put into words the cut between the traced losses and something that they do not reach."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gradwhy.model.gradient_map import Cause
from gradwhy.queries import calls
from gradwhy.queries.cuts import Cut, Cuts
from gradwhy.queries.gradient_map.places import Places
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.leaves import Leaf


class CutSearch:
    def __init__(self, places: Places, traces: Iterable[Trace], leaves: Collection[Leaf]) -> None:
        self._places = places
        self._each = [Cuts(places.source, trace) for trace in traces]
        self._before = {leaf: (one, cut) for one in self._each for leaf, cut in one.before(leaves).items()}

    @property
    def cut_off(self) -> Collection[Leaf]:
        return self._before.keys()

    def before(self, leaf: Leaf) -> Cause | None:
        return cause_of(self._places, *self._before[leaf]) if leaf in self._before else None

    def after(self, made: Call | None) -> Cause | None:
        """The cut that keeps the losses from the result of a call, or from that of the same line in another step."""
        for cuts in self._each if made else ():
            for cut in cuts.behind(cuts.trace.losses, through=True):
                if any(made and one.call and one.call.site is made.site for one in calls.in_graph(cut.value.inputs)):
                    return cause_of(self._places, cuts, cut)
        return None

    def behind(self, value: Value) -> Cause | None:
        """What took the graph from a value that has none."""
        cuts = Cuts(self._places.source, self._each[-1].trace if self._each else Trace((), (), 0))
        return next((cause_of(self._places, cuts, cut) for cut in cuts.behind([value])), None)


def cause_of(places: Places, cuts: Cuts, cut: Cut) -> Cause:
    frame = cuts.frame_of(cut)
    if cut.kind == "checkpoint":
        return places.cause(frame, "the reentrant checkpoint on {line} has no input that requires one")
    if node := places.source.file(frame.file).node_at(frame):
        return places.cause(frame, f"{places.spelled(frame, node)} on {{line}}")
    return places.cause(
        frame, f"`{cut.call.name}` on {{line}}" if cut.call.grad_enabled else "gradients are off on {line}"
    )
