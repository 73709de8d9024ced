"""Measure every backward pass of a trial. This reads values and walks graphs, which a watched run must not."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.hooks import torch_api, values
from gradwhy.hooks.compiling import is_compiling
from gradwhy.hooks.patches import Patches
from gradwhy.model.trials import Loss
from gradwhy.model.wrappers import unseen_by_warnings
from gradwhy.monitor.trial.handlings import Handlings
from gradwhy.monitor.trial.roster import Roster
from gradwhy.monitor.trial.term_measures import TermMeasures
from gradwhy.observe.probes import Probe
from gradwhy.observe.walks import Walk
from gradwhy.source.workspace import Workspace
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import Leaf, Pass, Update
from gradwhy.trace.measurements import Norm
from gradwhy.trace.places import Site

if TYPE_CHECKING:
    from gradwhy.monitor.recorder import Recorder

_FIRST_STEPS, _FIRST_PASSES = 32, 512  # that are all inspected
_BEFORE, _AFTER = 3, 16  # steps around a late fault, likewise
_MOST_WEIGHINGS = 400_000  # norms of weights, over the whole trial
_NOISY = ("dropout", "rsample", "gumbel_softmax")  # torch's functions


class Measures:
    """Made before the recorder starts, so that it stands between the recorder and the engine."""

    def __init__(self, source: Workspace, before_pass: Callable[[], None], looks_at: int = 0) -> None:
        """`looks_at` is a step that is to be inspected, with those around it."""
        self.losses: list[Loss] = []
        self.recorder: Recorder | None = None
        self.roster = Roster()
        self.handlings = Handlings(self.roster)
        self._terms = TermMeasures(source, self.roster, looks_at)
        self._before_pass, self._looks_at = before_pass, looks_at
        self._last_pass: dict[Site, int] = {}
        self._last_update = -1
        self._weighings = 0
        torch_api.wrap_engine(Patches(), self._wrap)

    def _wrap(self, engine: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(engine)
        @unseen_by_warnings
        def run(roots: Any, *arguments: Any, **options: Any) -> Any:
            recorder = self.recorder
            is_unreal = torch_api.inside_transform() or is_compiling() or values.is_capturing()
            if not recorder or torch_api.inside_backward() or is_unreal:
                return engine(roots, *arguments, **options)
            self._before_pass()
            measured = recorder.guard.attempt(self._measure, recorder, roots, arguments[3] or ())
            if measured is None:
                return engine(roots, *arguments, **options)
            loss, walk, nodes = measured
            self._terms.measure_apart(recorder, loss, walk, nodes, engine, roots, arguments[0])
            probe = Probe(recorder.inspection.saved, False, 1.0)
            probe.attach(walk, nodes, walk.tensors if loss.accumulates else ())
            try:
                result = engine(roots, *arguments, **options)
            finally:
                probe.remove()
            self._note_norms(loss, probe.norms)
            return result

        return run

    def _note_norms(self, loss: Loss, norms: Mapping[Leaf, Norm]) -> None:
        if loss.accumulates:
            loss.norms = self.roster.numbered({leaf: norm for leaf, norm in norms.items() if norm is not None})
            if len(loss.terms) == 1:
                loss.terms = (loss.terms[0]._replace(norms=loss.norms),)

    def _measure(self, recorder: Recorder, roots: Any, inputs: Any) -> tuple[Loss, Walk, list[Node]] | None:
        """Note a pass. What it returns is needed only for one whose terms are known."""
        records = recorder.records
        fact = records.ledger.own_latest and records.ledger.own_latest.event
        assert isinstance(fact, Pass)
        walk = Walk(records.leaves)
        tops = [top for root in roots if (top := walk.add_root(root))]
        nodes = walk.needed(inputs)
        living = self.roster.enrol(records, sys._getframe())
        boundary = max(self._latest_update(recorder), self._last_pass.get(fact.site, -1))
        self._last_pass[fact.site] = fact.sequence
        with values.unseen():
            loss = Loss(
                fact.site.stack,
                fact.step,
                records.ledger.updates,
                _value(recorder, roots),
                len(nodes),
                self.roster.numbers(node.leaf for node in nodes),
                any(node.leaf is None and node.sequence < boundary for node in nodes),
                fact.accumulates,
                self._weigh(living),
                _draws(nodes) if records.schedule.open else None,
            )
        self.losses.append(loss)
        self.handlings.follow(loss if records.schedule.open else None)
        self._plan_inspection(recorder, fact)
        if not records.schedule.open or len(tops) != len(roots):
            return None
        loss.terms = self._terms.of(fact, tops, nodes, boundary)
        return loss, walk, nodes

    def _latest_update(self, recorder: Recorder) -> int:
        previous = recorder.records.ledger.previous
        if previous is not None and isinstance(previous.event, Update):
            self._last_update = previous.event.sequence
        return self._last_update

    def _weigh(self, living: dict[int, torch.Tensor]) -> dict[int, float] | None:
        trainable = {number: tensor for number, tensor in living.items() if tensor.requires_grad}
        self._weighings += len(trainable)
        if self._weighings > _MOST_WEIGHINGS:
            return None
        return {number: norm for number, tensor in trainable.items() if (norm := values.norm_of(tensor)) is not None}

    def _plan_inspection(self, recorder: Recorder, now: Pass) -> None:
        schedule, first = recorder.records.schedule, self._looks_at - _BEFORE
        is_early = now.step <= _FIRST_STEPS and now.number <= _FIRST_PASSES
        schedule.is_held = is_early or (first > 0 and first <= now.step <= self._looks_at + _AFTER)
        schedule.due_by, schedule.stamps_throughout = first if now.step < first else 0, True


def _value(recorder: Recorder, roots: Any) -> float:
    quiet, recorder.guard.quiet = recorder.guard.quiet, True
    try:
        return sum(abs(root.detach().sum().item()) for root in roots if isinstance(root, torch.Tensor))
    finally:
        recorder.guard.quiet = quiet


def _draws(nodes: Iterable[Node]) -> int | None:
    libraries = {node.site.library for node in nodes if node.site}
    if any(library and library.function.startswith(_NOISY) for library in libraries):
        return None
    return hash(values.checksum(torch.get_rng_state()))


def preload() -> None:
    """Pay once, before forking, for what every trial imports. The first optimizer imports dynamo."""
    import torch._dynamo  # noqa: F401
