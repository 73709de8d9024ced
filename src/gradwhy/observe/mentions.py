"""Note what a summing statement can see as it runs. By the backward pass, the variables of a loss are often gone."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.observe import heap
from gradwhy.observe.running import RunningPass
from gradwhy.observe.traced_values import TracedValues
from gradwhy.observe.walks import sequence_of
from gradwhy.record.records import Records
from gradwhy.record.stamps import Stamp
from gradwhy.source.ownership import is_users
from gradwhy.trace.facts import Node
from gradwhy.trace.measurements import Edge, Mention, Result, Variable
from gradwhy.trace.places import Frame, Site

_LOOKS = 32  # at one site, between two events
_ITEMS = 32  # at each end of a container


class Mentions:
    def __init__(
        self, records: Records, traced: TracedValues, summed_at: Callable[[Frame], Sequence[Variable]]
    ) -> None:
        self._records, self._traced, self._summed_at = records, traced, summed_at
        self._looks: Counter[Site] = Counter()
        self._tick = 0

    def annotate(self, stamp: Stamp, frame: FrameType) -> None:
        site = stamp.site
        if site.library is None and (variables := self._summed_at(site.frame)) and not torch_api.is_tracing():
            if self._tick != stamp.interval.tick:
                self._tick, self._looks = stamp.interval.tick, Counter()
            self._looks[site] += 1
            if self._looks[site] <= _LOOKS:
                stamp.mentions = self.seen_from(frame, variables)

    def seen_from(self, frame: FrameType | None, variables: Sequence[Variable]) -> tuple[Mention, ...]:
        """The tensors and numbers in these variables of the user's innermost frame."""
        while frame is not None and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        with values.unseen():
            return tuple(
                mention
                for variable, value in (heap.values_of(frame, variables) if frame else ())
                for key, item in _contents(value)
                if (mention := self._mention(".".join(variable), key, item))
            )

    def _mention(self, variable: str, key: str | int | None, value: Any) -> Mention | None:
        if type(value) in (int, float) or (type(value).__module__ == "numpy" and "float" in type(value).__name__):
            return Mention(variable, key, None, self._traced.known(value), not value)
        if not issubclass(type(value), torch.Tensor) or torch.nn.parameter.is_lazy(value):
            return None
        if not value.requires_grad:
            is_zero = value.numel() == 1 and value.device.type == "cpu" and values.is_zero(value)
            return Mention(variable, key, None, self._traced.known(value), is_zero)
        node = torch_api.quiet_grad_fn(value)
        if node is None:
            return Mention(variable, key, self._records.leaves.track(value).fact, self._traced.known(value))
        output = 0 if torch_api.is_written_view(value) else value.output_nr
        return Mention(variable, key, (sequence_of(node), output), self._traced.known(value))


def _contents(value: Any) -> Iterator[tuple[str | int | None, Any]]:
    yield None, value
    if issubclass(type(value), dict | list | tuple):
        yield from ((key, item) for key, item in heap.items_of(value, _ITEMS) if type(key) in (str, int))


class LiveLoss:
    """The `LossDetails` of a pass that is about to run."""

    def __init__(self, running: RunningPass, at_call: Sequence[Mention], is_scaled: bool) -> None:
        assert running.walk is not None and running.graph is not None
        self.is_scaled, self._tensors = is_scaled, running.walk.tensors.values()
        self.nodes = {node: live for live, node in running.walk.facts.items()}
        self._roots, self._root_nodes, self._at_call = running.roots, running.graph.roots, at_call

    @property
    def runs_own_code(self) -> bool:
        return any(map(torch_api.is_custom, self.nodes.values())) or any(map(torch_api.has_hooks, self._tensors))

    def mentions(self, node: Node | None) -> Sequence[Mention]:
        if node is None:
            return self._at_call
        return getattr(self.nodes[node].metadata.get(torch_api.STAMP_KEY), "mentions", ())

    def result_at(self, edge: Edge) -> Result:
        parent, position = edge
        node = parent.inputs[position] if parent else self._root_nodes[position]
        assert node is not None
        output = self.nodes[parent].next_functions[position][1] if parent else self._roots[position].output_nr
        return node.leaf or (node.sequence, output)

    def reduces(self, node: Node) -> bool:
        return math.prod(torch_api.input_shape_of(self.nodes[node])) != 1
