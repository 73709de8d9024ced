"""Follow the weights that a program reads from a checkpoint, until a model is used."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import readings, values
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.sharding import if_whole
from gradwhy.hooks.wrapping import after_each_call
from gradwhy.monitor.procedure.state_dicts import Weights, address_of, named_weights, weights_in
from gradwhy.monitor.windows import Windows
from gradwhy.observe import naming
from gradwhy.record.records import Records
from gradwhy.source.ownership import is_users
from gradwhy.trace.events import Event
from gradwhy.trace.leaves import LayerCall, Leaf
from gradwhy.trace.places import Site, Stack
from gradwhy.trace.procedure import Unloaded

_FILLS = frozenset({"normal_", "uniform_", "zero_", "fill_"})  # in which every initialiser of `nn.init` begins
_MOST = 0.8  # of the values; "nearly all"
_MARKED, _MARK = 16, 4  # matrices of a checkpoint, and the values by which each is recognised
_MOST_PENDING = 8
Shape = tuple[int, ...]


@dataclass(eq=False, repr=False)
class _Read:
    """A checkpoint, since which no pass has trained. It keeps none of its tensors."""

    site: Site
    entry: str | None
    shapes: Counter[Shape]
    marks: dict[Shape, list[list[float]]]
    is_sought: bool = False
    idle_load: Site | None = None  # a `load_state_dict` since then, that brought none of it
    receivers: list[Leaf] = field(default_factory=list)


class _Loaded(NamedTuple):
    site: Site
    calls: tuple[LayerCall, ...]  # of the leaf, by then


class Checkpoints:
    def __init__(self, records: Records, windows: Windows, emit: Callable[[Event], None]) -> None:
        self._records, self._windows, self._emit = records, windows, emit
        self._reads: list[_Read] = []
        self._doubts: list[tuple[_Read, Unloaded]] = []  # a later model may yet get these
        self._mismatches: list[Unloaded] = []
        self._loaded: dict[Leaf, _Loaded] = {}  # weights that no update has touched
        self._wiped: dict[Leaf, Site] = {}
        self._filled: set[Leaf] = set()  # from anywhere, while a checkpoint was pending

    def install(self, patches: Patches, guard: Guard) -> None:
        after_each_call(patches, guard, [torch, torch.serialization], "load", self._note_read)

    def _note_read(self, result: object, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> None:
        found = list(weights_in(result)) if is_users(frame.f_code.co_filename) else []
        if not found:
            return
        entry, weights = max(found, key=lambda pair: _size(pair[1].values()))
        marks: dict[Shape, list[list[float]]] = {}
        matrices = [tensor for tensor in weights.values() if tensor.dim() > 1]
        for tensor in matrices[:: max(1, len(matrices) // _MARKED)]:
            if any(mark := _mark_of(tensor)):
                marks.setdefault(tuple(tensor.shape), []).append(mark)
        if marks:
            site, shapes = self._records.sites.at(frame), Counter(tuple(one.shape) for one in weights.values())
            self._reads = [*self._reads[-_MOST_PENDING:], _Read(site, entry, shapes, marks)]
            self._windows.show(site)

    def note_interest(self, frame: FrameType) -> None:
        """The function that has read a checkpoint goes on to a `state_dict()`, or loads an optimizer's."""
        for read in self._reads:
            read.is_sought |= (read.site.frame.file, read.site.frame.function) == self._function_of(frame)

    def _function_of(self, frame: FrameType) -> tuple[str, str]:
        place = self._records.sites.near(frame).frame
        return place.file, place.function

    def note_load(self, module: torch.nn.Module, state: object, has_gaps: bool, frame: FrameType) -> None:
        """After a `load_state_dict()`. Some programs make one in each step, for a target network."""
        if not (has_gaps or self._records.schedule.tracing or self._reads or self._doubts or self._mismatches):
            return
        site, own = self._records.sites.at(frame), named_weights(module)
        given = next((weights for entry, weights in weights_in(state) if entry is None), {})
        new = {key: one for key, one in own.items() if key in given and not _is_same(one, given[key])}
        leaves = [self._records.leaves.track(tensor).fact for tensor in new.values()]
        self._note_filled(leaves)
        for leaf in leaves if self._records.schedule.tracing else ():
            self.note_loaded(leaf, site)
        self._doubts = [pair for pair in self._doubts if not any(_is_from(pair[0], one) for one in new.values())]
        for read in self._reads:
            if any(_is_from(read, tensor) for tensor in new.values()):
                read.receivers += leaves
            elif not new:
                read.idle_load, read.is_sought = site, True
        if site.stack and "framework" not in site.via and not own.keys() <= given.keys():
            self._match_keys(site, own, given, max((one for _, one in weights_in(state)), key=len, default={}))

    def _match_keys(self, site: Site, own: Weights, given: Weights, offered: Weights) -> None:
        passed_over = {key: tensor for key, tensor in offered.items() if key not in own or key not in given}
        missing = {key: tensor for key, tensor in own.items() if key not in given}
        arrived, pairs = _size(own.values()) - _size(missing.values()), _pairs(passed_over, missing, 2)
        loose = [] if arrived else _pairs(passed_over, missing, 1)
        if _size(own[key] for _, key in loose) > _MOST * _size(offered.values()):
            pairs = loose
        lost = _size(own[key] for _, key in pairs)
        if lost > _MOST * (lost + arrived) and 2 * lost >= min(_size(missing.values()), _size(offered.values())):
            leaves = tuple(self._records.leaves.track(own[key]).fact for _, key in pairs)
            self._filled -= set(leaves)
            naming.name_leaves(sys._getframe(), self._records.leaves, self._records.namespace)  # it may be dropped
            found = Unloaded("keys", site, site, arrived, _size(offered.values()), leaves, pairs[0])
            self._mismatches = [*self._mismatches[-_MOST_PENDING:], found]
            self._windows.show(site)

    def _note_filled(self, leaves: Iterable[Leaf]) -> None:
        if self._reads or self._mismatches:
            self._filled.update(leaves)

    def note_loaded(self, leaf: Leaf, site: Site) -> None:
        if not leaf.stepped and site.stack:
            self._loaded[leaf] = _Loaded(site, tuple(leaf.calls.values()))
            self._wiped.pop(leaf, None)

    def note_write(self, leaf: Leaf, operation: str, site: Site) -> None:
        """Before any write to a weight but an optimizer's."""
        if not (self._loaded or self._reads or self._mismatches or "pretrained" in site.via):
            return
        is_init = operation in _FILLS or (site.library is not None and site.library.file.endswith("init.py"))
        if "pretrained" in site.via:
            self.note_loaded(leaf, site)
        elif is_init and (loaded := self._loaded.get(leaf)):
            if _was_called(leaf, loaded) or not self._records.schedule.tracing:
                del self._loaded[leaf]  # it has served
            else:
                self._wiped.setdefault(leaf, site)
        elif not is_init and "load" not in site.via and "move" not in site.via:
            self._note_filled([leaf])
            self._wiped.pop(leaf, None)

    def review(self, trained: Collection[Leaf], backward: Site) -> None:
        """After a pass that has reached these weights."""
        if not (self._reads or self._mismatches or self._loaded):
            return
        living = dict(self._records.leaves.living())
        mismatches = [one for one in self._mismatches if self._filled.isdisjoint(one.leaves)]
        found = [*mismatches, *self._wipes(living), *self._unused(trained)]
        for read in self._reads if not mismatches else ():
            if (event := self._unapplied(read, trained, living)) and event.is_sought:
                found.append(event)
            elif event:
                naming.name_leaves(sys._getframe(), self._records.leaves, self._records.namespace)
                self._doubts = [*self._doubts[-_MOST_PENDING:], (read, replace(event, backward=backward))]
        self._reads, self._mismatches, self._loaded, self._wiped, self._filled = [], [], {}, {}, set()
        for event in found:
            self._emit(replace(event, backward=backward))

    def finish(self) -> None:
        """In a notebook the training may yet follow, so all else stays pending."""
        mismatches = (one for one in self._mismatches if self._filled.isdisjoint(one.leaves))
        for event in (
            *mismatches,
            *self._wipes(dict(self._records.leaves.living())),
            *(one for _, one in self._doubts),
        ):
            self._emit(event)

    def _wipes(self, living: dict[Leaf, torch.Tensor]) -> Iterable[Unloaded]:
        """A fresh vector or table says little, so it goes by the matrices that compute."""
        by_load: dict[Stack, list[Leaf]] = {}
        for leaf, loaded in self._loaded.items() if self._wiped else ():
            if leaf in living and _was_called(leaf, loaded):
                by_load.setdefault(loaded.site.stack, []).append(leaf)
        for leaves in by_load.values():
            matrices = [leaf for leaf in leaves if len(leaf.shape) > 1 and not _is_a_table(leaf)]
            wiped = [leaf for leaf in matrices if leaf in self._wiped]
            if len(wiped) > 1 and _elements(wiped) > _MOST * _elements(matrices):
                lost, read = tuple(leaf for leaf in leaves if leaf in self._wiped), self._loaded[wiped[0]].site
                total = _elements(leaves)
                yield Unloaded("wiped", read, self._wiped[wiped[0]], total - _elements(lost), total, lost)

    def _unused(self, trained: Collection[Leaf]) -> Iterable[Unloaded]:
        """`from_pretrained` has made a model that never runs, and a fresh one of the same form is trained."""
        by_load: dict[Stack, list[Leaf]] = {}
        for leaf, loaded in self._loaded.items():
            if "pretrained" in loaded.site.via and leaf.is_parameter:
                by_load.setdefault(loaded.site.stack, []).append(leaf)
        for leaves in (leaves for leaves in by_load.values() if not any(leaf.calls for leaf in leaves)):
            fitting, read = _fitting(Counter(leaf.shape for leaf in leaves), trained), self._loaded[leaves[0]].site
            is_fresh = not any(one.stepped or one.loaded or one in self._loaded for one in fitting)
            if fitting and len(fitting) == len(trained) and is_fresh:
                yield Unloaded("dropped", read, read, 0, _elements(fitting), tuple(fitting), is_sought=False)

    def _unapplied(self, read: _Read, trained: Collection[Leaf], living: dict[Leaf, torch.Tensor]) -> Unloaded | None:
        if any(leaf in living or leaf.calls for leaf in read.receivers):
            return None
        fitting = _fitting(read.shapes, trained)
        total = sum(math.prod(shape) * count for shape, count in read.shapes.items())
        is_fresh = not any(leaf.stepped or leaf.last_write or leaf in self._filled for leaf in fitting)
        others = (
            tensor for leaf, tensor in living.items() if leaf in self._filled or not leaf.stepped
        )  # not its source
        if not is_fresh or 2 * _elements(fitting) < total or any(_is_from(read, tensor) for tensor in others):
            return None
        cause, is_sought = read.idle_load or read.site, read.is_sought or bool(read.receivers)
        reason = "dropped" if read.receivers else "unapplied"
        return Unloaded(reason, read.site, cause, 0, total, tuple(fitting), None, is_sought, read.entry)  # type: ignore[arg-type]


def _pairs(passed_over: Weights, missing: Weights, names: int) -> list[tuple[str, str]]:
    """The keys of tensors and weights that have the same shape, and agree in so many of their last names."""
    waiting: dict[tuple[object, ...], list[str]] = {}
    for key, tensor in passed_over.items():
        waiting.setdefault((tensor.shape, *key.split(".")[-names:]), []).append(key)
    fitting = ((waiting.get((tensor.shape, *key.split(".")[-names:])), key) for key, tensor in missing.items())
    return [(keys.pop(0), key) for keys, key in fitting if keys]


def _fitting(shapes: Counter[Shape], trained: Collection[Leaf]) -> list[Leaf]:
    """The trained weights for which a checkpoint has a tensor of the right shape."""
    left, fitting = shapes.copy(), []
    for leaf in sorted((leaf for leaf in trained if leaf.is_parameter), key=lambda leaf: leaf.serial):
        if left[leaf.shape] > 0:
            left[leaf.shape] -= 1
            fitting.append(leaf)
    return fitting


def _mark_of(tensor: torch.Tensor) -> list[float]:
    tensor = if_whole(tensor)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not readings.has_plain_values(tensor):
        return []
    with values.unseen():
        return tensor[(0,) * (tensor.dim() - 2)][:_MARK, :_MARK].flatten().tolist() if tensor.numel() else []


def _is_from(read: _Read, tensor: torch.Tensor) -> bool:
    """Within the rounding of bfloat16. One that cannot be read may be."""
    if torch.nn.parameter.is_lazy(tensor) or not (marks := read.marks.get(tuple(tensor.shape))):
        return False
    own = _mark_of(tensor)
    return any(all(math.isclose(*pair, rel_tol=0.01) for pair in zip(own, mark, strict=False)) for mark in marks)


def _is_same(weight: torch.Tensor, given: torch.Tensor) -> bool:
    """As after `state = model.state_dict()`, for the keys that the program has not replaced."""
    return bool(address_of(weight)) and address_of(weight) == address_of(given)


def _was_called(leaf: Leaf, loaded: _Loaded) -> bool:
    return any(all(call is not known for known in loaded.calls) for call in leaf.calls.values())


def _is_a_table(leaf: Leaf) -> bool:
    return any(call.site.library and call.site.library.function == "embedding" for call in leaf.calls.values())


def _size(tensors: Iterable[torch.Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def _elements(leaves: Iterable[Leaf]) -> int:
    return sum(math.prod(leaf.shape) for leaf in leaves)
