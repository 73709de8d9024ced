"""See whether a `DataLoader` draws its batches at random, and on which axis their samples are."""

from __future__ import annotations

from collections import Counter, UserDict
from collections.abc import Iterator
from itertools import islice
from types import FrameType
from typing import Any

import torch
from torch.utils import data

from gradwhy.hooks import torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.wrapping import after_each_call
from gradwhy.observe.tape import Drawn, Tape
from gradwhy.record.records import Records

_RANDOM = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_MOST_PLACES = 64
_MOST_TENSORS = 32  # of a batch


def _shuffles(sampler: object) -> bool:
    return isinstance(sampler, _RANDOM) or (isinstance(sampler, data.DistributedSampler) and sampler.shuffle)


def watch_loaders(patches: Patches, records: Records, guard: Guard) -> None:
    def note(loader: Any, operation: str, frame: FrameType) -> None:
        fields = vars(loader)
        shuffles = _shuffles(getattr(fields.get("batch_sampler"), "sampler", fields.get("sampler")))
        site = records.sites.at(frame)
        if records.sweeps[0] != records.ledger.tick:
            records.sweeps = records.ledger.tick, Counter()
        records.sweeps[1][site] += 1
        records.loaders.pop(site, None)
        records.loaders[site] = shuffles
        if len(records.loaders) > _MOST_PLACES:
            del records.loaders[next(iter(records.loaders))]

    intercept(patches, guard, data.DataLoader, "__iter__", note)


def watch_batches(patches: Patches, records: Records, guard: Guard, tape: Tape) -> None:
    def note(batch: Any, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> None:
        if (sampler := torch_api.sampler_of(arguments[0])) is None:
            return
        tensors = [one for one in islice(_tensors_in(batch), _MOST_TENSORS) if not one.is_nested and one.dim()]
        size, is_stacked = getattr(sampler, "batch_size", 0), torch_api.collates_by_default(arguments[0])
        size = len(tensors[0]) if is_stacked and tensors else size
        drawn = Drawn(records.sites.at(frame), size, _shuffles(getattr(sampler, "sampler", None)))
        # The program's own `collate_fn` may put time first, or pack the samples.
        for tensor in tensors:
            axes = [axis for axis, length in enumerate(tensor.shape[: 1 if is_stacked else 2]) if length == size]
            if len(axes) == 1:
                tape.note_drawn(tensor, drawn, axes[0])

    after_each_call(patches, guard, [torch_api.LOADER_ITERATOR], "__next__", note, lambda: records.schedule.tracing)


def _tensors_in(batch: Any, depth: int = 3) -> Iterator[torch.Tensor]:
    """It runs none of the program's code, as a container of its own might."""
    batch = vars(batch).get("data") if isinstance(batch, UserDict) else batch
    if type(batch) is torch.Tensor:
        yield batch
    elif depth and (isinstance(batch, dict | tuple) or type(batch) is list):
        items = dict.values(batch) if isinstance(batch, dict) else batch
        for item in islice(items, _MOST_TENSORS):
            yield from _tensors_in(item, depth - 1)
