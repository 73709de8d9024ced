"""Gather the facts of an autograd error, while the failing graph and the program's variables are still there."""

from __future__ import annotations

from dataclasses import replace
from types import FrameType

import torch

from gradwhy.model.events import Crash, CrashKind
from gradwhy.model.facts import Skipped
from gradwhy.record import distributed, naming, torch_api
from gradwhy.record.records import Records
from gradwhy.record.running import RunningPass
from gradwhy.record.torch_api import SavedTensors

_MOST_STORAGES = 64


def crash_in_backward(
    records: Records, saved: SavedTensors, running: RunningPass, kind: CrashKind, message: str, frame: FrameType
) -> Crash:
    backward, leaves = running.backward, records.leaves
    walk, graph = running.copy_graph(leaves, None)
    walk.examine(graph.nodes, saved)
    described = torch_api.overwritten_in(message)
    storages = {item.storage for node in graph.nodes for item in node.overwritten if item.storage}
    holders = naming.find_holders(frame, walk, list(storages)[:_MOST_STORAGES], records.namespace)
    naming.name_leaves(frame, leaves, records.namespace)
    records.stamps.recall(list(walk.facts.values()))
    for tracked in leaves.optimizers():
        leaves.enrol(tracked)
    trainable = [tensor.requires_grad for leaf, tensor in leaves.living() if leaf.optimizers]
    return Crash(
        kind,
        message,
        backward.site,
        backward.step,
        records.history(),
        replace(graph, holders=tuple(holders)),
        described and walk.identify(described),
        grad_enabled=torch.is_grad_enabled(),
        all_frozen=bool(trainable) and not any(trainable),
        in_window=records.schedule.covers(backward.number),
    )


def crash_outside_backward(records: Records, error: BaseException) -> Crash | None:
    """The facts of an error that was raised in the forward pass or before recording began; None if not autograd's."""
    kind = torch_api.crash_kind(error)
    if kind is None:
        return None
    skipped: list[Skipped] = []
    if kind == "unreduced" and (wrapper := distributed.wrapper_in(error.__traceback__)) is not None:
        skipped = distributed.skipped_parameters(wrapper, f"{error} {error.__context__}", records.leaves)
    site, step = records.sites.of_traceback(error.__traceback__), records.ledger.step + records.ledger.updated
    return Crash(kind, str(error), site, step, records.history(), skipped=tuple(skipped))
