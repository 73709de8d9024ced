"""Find where the forward pass made a value that is not finite, from what its graph has saved.

Autograd keeps some values and not others. The search goes down from the loss through those that are kept and bad, to a
stretch of the graph with only finite ones beneath it. There it looks for proof of one operation.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf, isnan, prod
from typing import NamedTuple

import torch

from gradwhy.hooks import torch_api
from gradwhy.hooks.readings import has_plain_values, item, sample_of
from gradwhy.hooks.saved import SavedTensors
from gradwhy.hooks.torch_api import AutogradNode
from gradwhy.monitor.finite import recomputing
from gradwhy.observe.walks import Walk
from gradwhy.operations.slopes import FILLING, MASKING, NORMALISING, is_steep, stem_of
from gradwhy.trace.facts import Node
from gradwhy.trace.nan_origins import Named, NanOrigin, Origin, Sample

Variables = Callable[[], Sequence[tuple[Named, torch.Tensor]]]

_RESULTS = ("result", "result0", "output")
_NO_OPERANDS = ("result", "output", "logsumexp", "running", "attn_mask", "attn_bias", "total_weight")
_GARBAGE = 1e15  # no initial value is as large


class Stretch(NamedTuple):
    """A node that is known to be bad, and those beneath it of which nothing is known."""

    nodes: list[Node]
    bad: list[Node]  # just beneath them
    finite: list[Node]
    masked: set[Node]  # of all these, the ones that a mask may keep from the first


class Autopsy:
    """Use it inside `values.unseen`. It holds live nodes, and so must not outlive the call that made it."""

    def __init__(self, walk: Walk, saved: SavedTensors, variables: Variables) -> None:
        self._walk, self._variables = walk, variables
        self._live = {node: live for live, node in walk.facts.items()}
        self._kept: dict[Node, dict[str, torch.Tensor]] = {}
        self._results: dict[Node, list[torch.Tensor]] = {}
        self._constants: dict[Node, list[torch.Tensor]] = {}
        self._samples: dict[Node, Sample | None] = {}
        self.opaque: list[Node] = []  # where the origin may lie, if no proof was found
        for live, node in walk.facts.items():
            if node.leaf is not None:
                self._know(node, walk.tensors[node.leaf])
            elif node.saves:
                self._read(live, node, saved)

    def _read(self, live: AutogradNode, node: Node, saved: SavedTensors) -> None:
        for entry in saved.of(live):
            for tensor in () if entry.overwritten else entry.tensors:
                if torch_api.is_emptied(tensor):
                    continue
                self._kept.setdefault(node, {}).setdefault(entry.name, tensor)
                maker = self._walk.facts.get(torch_api.quiet_grad_fn(tensor))
                if maker is node and not torch_api.is_custom(live) and entry.name not in _RESULTS:
                    continue
                if maker is not None:
                    self._know(maker, tensor)
                elif not tensor.requires_grad and not entry.name.startswith(_NO_OPERANDS):
                    if has_plain_values(tensor) and not torch_api.is_custom(live):
                        self._constants.setdefault(node, []).append(tensor)

    def _know(self, node: Node, result: torch.Tensor) -> None:
        if has_plain_values(result) and not torch_api.is_written_view(result):
            self._results.setdefault(node, []).append(result)

    def _bad_values(self, node: Node) -> Sample | None:
        if node not in self._samples:
            self._samples[node] = next(filter(None, map(sample_of, self._results.get(node, ()))), None)
        return self._samples[node]

    @cached_property
    def _data(self) -> list[tuple[Named, torch.Tensor]]:
        """The program's tensors without a graph that are not finite. Those with one tell what autograd did not keep."""
        found = []
        for named, tensor in self._variables():
            maker = self._walk.facts.get(torch_api.quiet_grad_fn(tensor))
            if maker is not None and maker not in self._results:
                self._know(maker, tensor)
            elif not tensor.requires_grad and has_plain_values(tensor) and sample_of(tensor):
                found.append((named, tensor))
        return found

    def nan_origin(self, root: Node, value: torch.Tensor) -> tuple[NanOrigin, Node]:
        """Where this value, the result of `root`, first went bad. The node gives the origin its line."""
        self._results[root] = [value]
        _ = self._data
        top, turned = root, None
        while top.leaf is None:
            stretch = self._stretch(top)
            made_nan = self._proven(stretch, accepts_infinity=True)
            if made_nan and made_nan[0].gave and isnan(made_nan[0].gave.value):
                turned = made_nan
            beneath = sorted(
                stretch.bad, key=lambda node: (node in stretch.masked, self._is_filler(node), node.sequence)
            )
            if not beneath or beneath[0] in stretch.masked or self._is_filler(beneath[0]):
                if found := self._within(stretch, bool(beneath)):
                    is_deliberate = found[0].origin in ("unseen", "first-seen", "data") and self._is_filler(top)
                    return turned if turned and is_deliberate else found
            top = beneath[0]
        if turned and self._is_filler(top):
            return turned
        return NanOrigin("parameter", False, gave=self._bad_values(top), leaf=top.leaf), top

    def _is_filler(self, node: Node) -> bool:
        """Whether its only bad values are -inf, with which programs mask scores on purpose."""
        sample = self._bad_values(node)
        return sample is not None and sample.value == -inf

    def _stretch(self, top: Node) -> Stretch:
        stretch = Stretch([], [], [], set())
        pending, seen = deque([(top, False)]), set()
        while pending:  # the masked ones last, so that a node with any open way to the top counts as open
            node, is_masked = pending.popleft()
            if node in seen:
                continue
            seen.add(node)
            if is_masked:
                stretch.masked.add(node)
            if node is not top and node in self._results:
                (stretch.bad if self._bad_values(node) else stretch.finite).append(node)
                continue
            stretch.nodes.append(node)
            hides = is_masked or stem_of(node.kind) in MASKING
            for child in filter(None, node.inputs):
                pending.append((child, True)) if hides else pending.appendleft((child, False))
        stretch.nodes.sort(key=lambda node: (node in stretch.masked, node.sequence))
        return stretch

    def _within(self, stretch: Stretch, has_more: bool) -> tuple[NanOrigin, Node] | None:
        """The origin in a stretch. With `has_more`, something bad lies beneath it too, so only proof counts."""
        top = max(stretch.nodes, key=lambda node: node in self._results)
        if found := self._garbage(stretch) or self._proven(stretch) or self._masked_row(top, stretch):
            return found
        if has_more:
            return None
        since = max((node for node in stretch.finite if node.site), key=lambda node: node.sequence, default=None)
        gave = self._bad_values(top)
        nan_origin = NanOrigin("unseen", False, top.kind, gave=gave, since=since.site if since else None)
        if found := self._unkept_data(stretch, gave):
            return found
        opaque = self.opaque = [node for node in stretch.nodes if torch_api.is_custom(self._live[node])]
        if len(opaque) == 1 and not any(self._may_spoil(node) for node in stretch.nodes if node is not opaque[0]):
            origin = origin_of_custom(opaque[0].kind)
            return replace(nan_origin, origin=origin, kind=opaque[0].kind, gave=self._bad_values(opaque[0])), opaque[0]
        if len(stretch.nodes) == 1 and (all(top.inputs) or top in self._constants or len(top.inputs) == 1):
            return replace(nan_origin, origin="operation", got=self._operand(top, self._results[top][0], stretch)), top
        if self._may_spoil(top) or stem_of(top.kind) in NORMALISING:
            return replace(nan_origin, origin="first-seen"), top
        if any(None in node.inputs and node not in self._constants for node in stretch.nodes):
            nan_origin = replace(nan_origin, variables=tuple(named for named, _ in self._data))
        return nan_origin, top

    def _may_spoil(self, node: Node) -> bool:
        """Whether a node can make a bad value of finite ones, and computing it again has not cleared it."""
        return is_steep(node.kind) and self._recomputed(node) is None

    def _recomputed(self, node: Node) -> torch.Tensor | None:
        try:
            return recomputing.result_of(self._live[node], self._kept.get(node, {}))
        except RuntimeError:
            return None

    def _proven(self, stretch: Stretch, accepts_infinity: bool = False) -> tuple[NanOrigin, Node] | None:
        """The first node that got bad data, or that gives a bad result for finite operands."""
        for node in stretch.nodes:
            kept = self._kept.get(node, {})
            operands = [sample_of(t) for name, t in kept.items() if not name.startswith(_NO_OPERANDS)]
            worst = [sample for sample in operands if sample]
            if not accepts_infinity and (data := self._kept_data(node)):
                return data, node
            if any(isnan(sample.value) or not accepts_infinity for sample in worst):
                continue
            if not torch_api.is_custom(self._live[node]) and recomputing.averages_nothing(self._live[node], kept):
                return NanOrigin("empty", False, node.kind), node
            if self._has_too_few(node):
                return NanOrigin("one-value", False, node.kind), node
            result = self._recomputed(node)
            if result is not None and (gave := sample_of(result)):
                is_stand_in = stem_of(node.kind) == "Div" and "self" not in kept
                got = self._operand(node, result, stretch)
                return NanOrigin("operation", False, node.kind, got=got, gave=None if is_stand_in else gave), node
        return None

    def _has_too_few(self, node: Node) -> bool:
        live = self._live[node]
        arguments = {**self._kept.get(node, {}), "correction": torch_api.saved_number(live, "correction")}
        return recomputing.has_too_few(node.kind, arguments, prod(torch_api.result_shape_of(live) or ()))

    def _operand(self, node: Node, result: torch.Tensor, stretch: Stretch) -> Sample | None:
        bad, kept = sample_of(result), dict(self._kept.get(node, {}))
        if len(node.inputs) == 1 and node.inputs[0] in stretch.finite:
            kept = {"self": self._results[node.inputs[0]][0]}
        return None if bad is None else recomputing.operand_at(node.kind, kept, bad, result.shape)

    def _kept_data(self, node: Node) -> NanOrigin | None:
        for constant in self._constants.get(node, ()):
            if gave := sample_of(constant):
                sharing = [(named, one.numel()) for named, one in self._data if _shares_storage(one, constant)]
                same = [named for named, size in sharing if size == gave.total] + [named for named, _ in sharing]
                names, position = tuple(same or self._like(gave)), _position(node)
                if names and position is None and (own := self._sample_of(names[0])) and own[:2] == gave[:2]:
                    gave = own  # a layer may have transposed it
                return NanOrigin("data", False, node.kind, gave=gave, position=position, variables=names)
        return None

    def _sample_of(self, variable: Named) -> Sample | None:
        return next(sample_of(tensor) for named, tensor in self._data if named is variable)

    def _like(self, sample: Sample) -> list[Named]:
        """The data with as many bad values, as a cast or a copy of it has."""
        return [named for named, tensor in self._data if (own := sample_of(tensor)) and own[:2] == sample[:2]]

    def _unkept_data(self, stretch: Stretch, gave: Sample | None) -> tuple[NanOrigin, Node] | None:
        """A sum keeps neither operand. Data counts if it has as many bad values as the first result that is kept."""
        takers = [node for node in stretch.nodes if None in node.inputs and node not in self._constants]
        if not takers or gave is None or gave.total == 1 or any(map(self._may_spoil, stretch.nodes)):
            return None
        if like := self._like(gave):
            taker = max(takers, key=lambda node: node.sequence)
            own = self._sample_of(like[0])
            return NanOrigin(
                "data", False, taker.kind, gave=own, position=_position(taker), variables=tuple(like)
            ), taker
        return None

    def _garbage(self, stretch: Stretch) -> tuple[NanOrigin, Node] | None:
        """A parameter that still holds what lay in memory, which need not be NaN."""
        for node in stretch.finite:
            leaf = node.leaf
            if leaf is not None and leaf.is_weight and not leaf.stepped and leaf.last_write is None:
                tensor = self._results[node][0]
                if gave := sample_of(tensor, lambda piece: torch.abs(piece) > _GARBAGE):
                    return NanOrigin("parameter", False, gave=gave, leaf=leaf), node
        return None

    def _masked_row(self, top: Node, stretch: Stretch) -> tuple[NanOrigin, Node] | None:
        if stem_of(top.kind) not in NORMALISING or not self._bad_values(top):
            return None
        axis, result = torch_api.axis_of(self._live[top]), self._results[top][0]
        for node in stretch.nodes:
            mask = next((t for t in self._kept.get(node, {}).values() if t.dtype is torch.bool), None)
            if mask is None or stem_of(node.kind) not in FILLING:
                continue
            try:
                mask = torch.broadcast_to(mask, result.shape)
            except RuntimeError:
                continue
            rows = ~mask.any(axis) if stem_of(node.kind) == "Where" and node.inputs[-1] is None else mask.all(axis)
            if item(rows.any()) and item(result.select(axis, 0)[rows].isnan().all()):
                got = sample_of(rows, torch.clone)
                return NanOrigin(
                    "masked-row", False, top.kind, got=got, gave=self._bad_values(top), mask=node.site
                ), top
        return None


def origin_of_custom(kind: str) -> Origin:
    return "region" if kind.startswith(("CompiledFunction", "CheckpointFunction")) else "custom"


def _position(node: Node) -> int | None:
    return node.inputs.index(None) if node.inputs.count(None) == 1 and len(node.inputs) == 2 else None


def _shares_storage(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch_api.address_of(other) in (torch_api.storage_of(one) or ())
