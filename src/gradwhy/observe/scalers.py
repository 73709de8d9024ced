"""The factor by which a `GradScaler` has multiplied a loss."""

from __future__ import annotations

import math
import weakref
from types import FrameType

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.observe import heap
from gradwhy.trace.events import Graph
from gradwhy.trace.places import Site

NEAR_THE_ROOT = 4  # operations, as a framework may divide what was scaled


def scales(site: Site | None) -> bool:
    return site is not None and site.library is not None and site.library.file.endswith("grad_scaler.py")


class Scalers:
    def __init__(self) -> None:
        self._by_site: dict[Site, weakref.ref[torch.amp.GradScaler]] = {}

    def note(self, site: Site, frame: FrameType) -> None:
        """A node is being made in this frame."""
        if scales(site):
            for _, scaler in heap.values_of(frame, [("self",)]):
                self._by_site[site] = weakref.ref(scaler)

    def scale_of(self, graph: Graph) -> float | None:
        """A loss without lines counts as scaled if it ends in a product, and the program scales elsewhere."""
        nodes = graph.nodes[: NEAR_THE_ROOT * len(graph.roots)] if self._by_site else ()
        known = [self._by_site[node.site] for node in nodes if node.site in self._by_site]
        if nodes and nodes[0].site is None and nodes[0].kind.startswith("Mul"):
            known = list(self._by_site.values())
        scale = next((torch_api.scale_of(scaler) for ref in known if (scaler := ref())), None)
        with values.unseen():
            factor = None if scale is None else values.norm_of(scale)
        return factor if factor and math.isfinite(factor) else None
