"""See whether a `DataLoader` draws its batches at random."""

from __future__ import annotations

from collections import Counter
from types import FrameType
from typing import Any

from torch.utils import data

from gradwhy.hooks.guard import Guard
from gradwhy.hooks.interception import intercept
from gradwhy.hooks.patches import Patches
from gradwhy.record.records import Records

_RANDOM = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_MOST_PLACES = 64


def watch_loaders(patches: Patches, records: Records, guard: Guard) -> None:
    def note(loader: Any, operation: str, frame: FrameType) -> None:
        fields = vars(loader)
        sampler = getattr(fields.get("batch_sampler"), "sampler", fields.get("sampler"))
        shuffles = isinstance(sampler, _RANDOM) or (isinstance(sampler, data.DistributedSampler) and sampler.shuffle)
        site = records.sites.at(frame)
        if records.sweeps[0] != records.ledger.tick:
            records.sweeps = records.ledger.tick, Counter()
        records.sweeps[1][site] += 1
        records.loaders.pop(site, None)
        records.loaders[site] = shuffles
        if len(records.loaders) > _MOST_PLACES:
            del records.loaders[next(iter(records.loaders))]

    intercept(patches, guard, data.DataLoader, "__iter__", note)
