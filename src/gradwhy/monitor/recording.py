"""What the rules may read of the recorder. `trace.recording.Recording` says what each method gives."""

from __future__ import annotations

import sys
from collections.abc import Collection

from gradwhy.hooks import torch_api, values
from gradwhy.monitor.inspection import Inspection
from gradwhy.monitor.lifetimes import Lifetimes
from gradwhy.monitor.stalls import Stalls
from gradwhy.observe import naming
from gradwhy.observe.tracer import Tracer
from gradwhy.record.records import Records
from gradwhy.trace.facts import EmptyRead
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.recording import Piles

_NAMINGS = 32  # searches of the heap, in a whole run


class LiveRecording:
    def __init__(
        self, records: Records, inspection: Inspection, lifetimes: Lifetimes, stalls: Stalls | None, tracer: Tracer
    ) -> None:
        self._records, self._lifetimes, self._namings = records, lifetimes, 0
        self.history, self.optimizers = records.history, records.optimizers
        self.with_holders, self.saved_bytes = inspection.with_holders, inspection.weigh
        self.live_passes, self.retained_graphs = lifetimes.live_passes, lifetimes.census
        self.stalls = stalls.present if stalls else list
        self.coarse_weights = stalls.coarse if stalls else list
        self.last_calls = tracer.last_calls
        self.switch_of_recurrent_layers = tracer.details.modes.switch_of_recurrent_layers

    def find_names(self, leaves: Collection[Leaf]) -> None:
        if self._namings < _NAMINGS and any(leaf.name is None for leaf in leaves):
            self._namings += 1
            naming.name_leaves(sys._getframe(), self._records.leaves, self._records.namespace)

    def gradient_norms(self, leaves: Collection[Leaf]) -> dict[Leaf, float]:
        wanted = set(leaves)
        gradients = {leaf: torch_api.read_grad(one) for leaf, one in self._records.leaves.living() if leaf in wanted}
        with values.unseen():
            norms = {leaf: values.norm_of(gradient) for leaf, gradient in gradients.items() if gradient is not None}
        return {leaf: norm for leaf, norm in norms.items() if norm is not None}

    def piles(self) -> Piles:
        return self._records.stamps.piles()._replace(retained_graphs=self._lifetimes.retained_graphs)

    def empty_reads(self) -> list[EmptyRead]:
        return list(self._records.empty_reads.values())
