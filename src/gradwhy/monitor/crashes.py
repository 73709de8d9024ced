"""Gather the facts of an autograd error, while the failing graph and the program's variables are still there."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from types import FrameType

import torch

from gradwhy.hooks import error_words, torch_api
from gradwhy.hooks.saved import SavedTensors
from gradwhy.observe import distributed, heap, naming
from gradwhy.observe.census import take_census
from gradwhy.observe.running import RunningPass
from gradwhy.observe.tracer import Tracer
from gradwhy.observe.walks import Walk, node_of
from gradwhy.record.records import Records
from gradwhy.trace.events import Crash, CrashKind
from gradwhy.trace.facts import Node, Offender, Overwritten
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site

_MOST_STORAGES = 64
_MOST_SHAPES = 256  # of the nodes nearest to a loss
# The tensors whose names help to explain each kind of error that is raised outside the engine.
_OF_INTEREST: dict[CrashKind, Callable[[torch.Tensor], bool]] = {
    "inference": lambda tensor: tensor.is_inference(),
    "exported": lambda tensor: tensor.requires_grad,
    "none-used": lambda tensor: torch_api.has_no_gradient_of_its_own(tensor),
    **dict.fromkeys(("optimized", "deep-copied", "flag-set", "sent"), lambda tensor: not tensor.is_leaf),
}


def crash_in_backward(
    records: Records,
    saved: SavedTensors,
    running: RunningPass,
    kind: CrashKind,
    error: BaseException,
    frame: FrameType,
    tracer: Tracer,
) -> Crash:
    backward, leaves = running.backward, records.leaves
    site = _where_it_failed(records, backward.site, error) if kind in ("in-backward", "eval-mode") else backward.site
    crash = Crash(kind, str(error), site, backward.step, records.history())
    if kind == "out-of-memory":
        return replace(crash, retained_graphs=tuple(take_census(frame, records, saved)))
    for file in heap.users_files() if kind == "no-graph" and not torch.is_grad_enabled() else ():
        records.source.include(file)  # one may have switched gradients off as it was imported
    walk, graph = running.copy_graph(leaves, None)
    unreached = [(at, value) for at, value in enumerate(running.inputs) if not _is_reached(value, walk, records)]
    whole = sorted(walk.facts.values(), key=lambda node: -node.sequence)
    walk.examine(graph.nodes, saved)
    failed = None if backward.retains else _first_not_run(walk, graph.nodes, saved)
    offenders = [_offender(value, walk, records, at) for at, value in unreached if isinstance(value, torch.Tensor)]
    described = error_words.overwritten_in(crash.message)
    storages = {item.storage for node in graph.nodes for item in node.overwritten if item.storage}
    holders = naming.find_holders(frame, walk, list(storages)[:_MOST_STORAGES], records.namespace)
    if described is not None and not storages:  # an older torch tells only the shape and the version
        alike = naming.find_holders(frame, walk, [], records.namespace, partial(_could_be, described))
        holders += [replace(holder, may_be_overwritten=True) for holder in alike]
    if kind in ("freed", "overwritten"):
        holders += naming.find_in_libraries(walk, set(graph.nodes) - {holder.node for holder in holders})
    naming.name_leaves(frame, leaves, records.namespace)
    records.stamps.recall(list(walk.facts.values()))
    return replace(
        crash,
        graph=replace(graph, nodes=tuple(whole) if kind == "unreached" else graph.nodes, holders=tuple(holders)),
        overwritten=described and walk.identify(described),
        grad_enabled=torch.is_grad_enabled(),
        frozen=_all_frozen(records),
        traced_sites=frozenset() if running.trace else tracer.sites,
        switch=tracer.switch,
        offenders=tuple(offenders),
        inputs=_as_leaves(running.inputs, records),
        failed=_custom_node(error, walk) or failed,
    )


def _could_be(overwritten: Overwritten, tensor: torch.Tensor) -> bool:
    """The saved tensor, or one of which that is a view."""
    is_alike = not tensor.is_nested and tensor.numel() >= math.prod(overwritten.shape)
    return is_alike and torch_api.version_of(tensor) == overwritten.version


def crash_outside_backward(records: Records, saved: SavedTensors, error: BaseException) -> Crash | None:
    """The facts of an error that was raised in the forward pass or before recording began; None if not autograd's."""
    kind, frames = error_words.crash_kind(error), _frames_of(error)
    if kind is None or not frames:
        return None
    site, step = records.sites.of_traceback(error.__traceback__), records.ledger.step + records.ledger.updated
    crash = Crash(kind, str(error), site, step, records.history(), grad_enabled=torch.is_grad_enabled())
    if kind == "unreduced" and (wrapper := distributed.wrapper_in(error.__traceback__)) is not None:
        skipped = distributed.skipped_parameters(wrapper, f"{error} {error.__context__}", records.leaves)
        return replace(crash, skipped=tuple(skipped))
    if kind == "out-of-memory":
        return replace(crash, retained_graphs=tuple(take_census(frames[-1], records, saved)))
    walk = Walk(records.leaves)
    tensor = torch_api.refused_in(frames[-1])
    offenders = [_offender(tensor, walk, records)] if tensor is not None else []
    walk.read_shapes(_MOST_SHAPES)
    wanted = _OF_INTEREST.get(kind)
    holders = naming.find_holders(frames[-1], walk, [], records.namespace, wanted) if wanted else []
    naming.name_leaves(frames[-1], records.leaves, records.namespace)
    records.leaves.enrol_new()
    records.stamps.recall(list(walk.facts.values()))
    asked = _as_leaves(torch_api.asked_about(frames[-1]), records)
    return replace(crash, offenders=tuple(offenders), holders=tuple(holders), inputs=asked)


def _frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _where_it_failed(records: Records, call: Site, error: BaseException) -> Site:
    """The call, or the line of the user's hook or `backward` method that raised."""
    inner = records.sites.of_traceback(error.__traceback__)
    return Site((*call.stack, *inner.stack)) if inner.stack else call


def _as_leaves(inputs: Iterable[object], records: Records) -> tuple[Leaf | None, ...]:
    leaves = records.leaves
    return tuple(leaves.track(one).fact if isinstance(one, torch.Tensor) and one.is_leaf else None for one in inputs)


def _is_reached(value: object, walk: Walk, records: Records) -> bool:
    tracked = records.leaves.find(value) if isinstance(value, torch.Tensor) else None
    return node_of(value) in walk.facts or (tracked is not None and tracked.fact in walk.tensors)


def _offender(tensor: torch.Tensor, walk: Walk, records: Records, position: int = 0) -> Offender:
    leaf = records.leaves.track(tensor).fact if tensor.is_leaf else None
    node = None if leaf else walk.add_root(tensor)
    return Offender(node, leaf, tuple(tensor.shape), tensor.requires_grad, torch_api.address_of(tensor), position)


def _first_not_run(walk: Walk, nodes: Iterable[Node], saved: SavedTensors) -> Node | None:
    """A pass runs its newest nodes first, and frees each one that it gets through."""
    lives = {node: live for live, node in walk.facts.items()}
    waiting = (node for node in nodes if node.saves and not node.freed)
    return next((node for node in waiting if any(True for _ in saved.stored_by(lives[node]))), None)


def _custom_node(error: BaseException, walk: Walk) -> Node | None:
    """The `Function` whose `backward` was running, or that the error names."""
    customs = {live: node for live, node in walk.facts.items() if torch_api.is_custom(live)}
    running = (torch_api.context_in(frame) for frame in reversed(_frames_of(error)))
    named = (node for node in customs.values() if f" {node.kind} " in str(error))
    node = next((customs[live] for live in running if live in customs), None) or next(named, None)
    return node and replace(node, is_custom=True)


def _all_frozen(records: Records) -> tuple[Leaf, ...]:
    """The parameters, newest first, if none is left to train: the optimizers hold none, or only frozen ones."""
    leaves = records.leaves
    optimizers = [tracked for tracked in leaves.optimizers() if tracked.optimizer() is not None]
    for tracked in optimizers:
        leaves.enrol(tracked)
    living = [(leaf, tensor) for leaf, tensor in leaves.living() if leaf.is_parameter or leaf.optimizers]
    held = {leaf for tracked in optimizers for leaf in tracked.fact.leaves}
    newest = max(optimizers, key=lambda tracked: tracked.fact.serial, default=None)
    is_empty = newest is not None and not newest.members
    if newest is None or (not is_empty and any(tensor.requires_grad for leaf, tensor in living if leaf in held)):
        return ()
    return tuple(sorted((leaf for leaf, tensor in living if not tensor.requires_grad), key=lambda leaf: -leaf.serial))
