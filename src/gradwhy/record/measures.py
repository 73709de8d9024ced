"""Measure every backward pass of a trial. This reads values and walks graphs, which a watched run must not."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import TYPE_CHECKING, Any

import torch

from gradwhy.model.events import Pass, Update
from gradwhy.model.facts import Leaf, Node
from gradwhy.model.places import Site
from gradwhy.model.trials import Loss
from gradwhy.record import naming, torch_api
from gradwhy.record.compiling import is_compiling
from gradwhy.record.patches import Patches
from gradwhy.record.walks import Walk

if TYPE_CHECKING:
    from gradwhy.record.recorder import Recorder

_NAMINGS = 32


class Measures:
    """Made before the recorder starts, so that it stands between the recorder and the engine."""

    def __init__(self, before_pass: Callable[[], None]) -> None:
        self.losses: list[Loss] = []
        self.recorder: Recorder | None = None
        self._before_pass = before_pass
        self._keys: dict[Leaf, str] = {}
        self.names: dict[str, str] = {}
        self._twins: Counter[str] = Counter()
        self._namings = 0
        self._shared: dict[frozenset[str], frozenset[str]] = {}
        self._waiting: list[Loss] = []  # for their update
        self._last_pass: dict[Site, int] = {}
        self._last_paths: dict[Site, dict[str, float]] = {}
        self._last_update = self._tick = -1
        torch_api.wrap_engine(Patches(), self._wrap)

    def _wrap(self, engine: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(engine)
        def run(roots: Any, *arguments: Any, **options: Any) -> Any:
            if self.recorder and not (torch_api.inside_backward() or torch_api.inside_transform() or is_compiling()):
                self._before_pass()
                self.recorder.guard.attempt(self._measure, self.recorder, roots, arguments[3] or ())
            return engine(roots, *arguments, **options)

        return run

    def _measure(self, recorder: Recorder, roots: Any, inputs: Any) -> None:
        fact = recorder.records.ledger.latest[get_ident()].event
        assert isinstance(fact, Pass)
        self.note_updates()
        walk = Walk(recorder.records.leaves)
        for root in roots:
            walk.add_root(root)
        nodes = walk.needed(inputs)
        self._name_new_leaves(recorder)
        boundary = max(self._last_update, self._last_pass.get(fact.site, -1))
        self._last_pass[fact.site] = fact.sequence
        loss = Loss(
            fact.site.stack,
            fact.step,
            recorder.records.ledger.updates,
            _value(recorder, roots),
            len(nodes),
            self._named([node.leaf for node in nodes if node.leaf]),
            any(node.leaf is None and node.sequence < boundary for node in nodes),
            self._paths(fact.site, nodes),
        )
        self.losses.append(loss)
        self._waiting.append(loss)

    def _paths(self, site: Site, nodes: list[Node]) -> dict[str, float]:
        counts = dict.fromkeys(nodes[:1], 1.0)
        for node in nodes:  # newest first, so a node's users come before it
            for child in filter(None, node.inputs):
                counts[child] = counts.get(child, 0.0) + counts.get(node, 1.0)
        paths = {self._keys[n.leaf]: counts.get(n, 1.0) for n in nodes if n.leaf and n.leaf in self._keys}
        if paths != self._last_paths.get(site):
            self._last_paths[site] = paths
        return self._last_paths[site]

    def note_updates(self) -> None:
        """Tell the passes since the last update which parameters they were run for."""
        updates = []
        for row in reversed(list(self.recorder.records.ledger.rows)[-64:] if self.recorder else ()):
            if row.event.tick > self._tick and isinstance(event := row.completed(), Update):
                updates.append(event)
        if updates:
            self._tick, self._last_update = updates[0].tick, updates[0].sequence
            served = self._named([leaf for u in updates for leaf in (u.optimizer.leaves if u.optimizer else u.leaves)])
            for loss in self._waiting:
                loss.serves = served
            self._waiting = []

    def _name_new_leaves(self, recorder: Recorder) -> None:
        recorder.records.leaves.enrol_new()
        new = [
            leaf for optimizer in recorder.records.optimizers() for leaf in optimizer.leaves if leaf not in self._keys
        ]
        if new and self._namings < _NAMINGS:
            self._namings += 1
            naming.name_leaves(sys._getframe(), recorder.records.leaves, recorder.records.namespace)
        for leaf in dict.fromkeys(new):
            # The variable that holds a network depends on where the pass is run from, so it is left out.
            place = f"{(leaf.name or '').removeprefix(leaf.network) if leaf.network else ''} {leaf.shape}"
            self._twins[place] += 1
            self._keys[leaf] = key = f"{place} {self._twins[place]}"
            self.names[key] = leaf.name or f"a parameter of shape {list(leaf.shape)}"

    def _named(self, leaves: list[Leaf]) -> frozenset[str]:
        found = frozenset(self._keys[leaf] for leaf in leaves if leaf in self._keys)
        return self._shared.setdefault(found, found)


def _value(recorder: Recorder, roots: Any) -> float:
    quiet, recorder.guard.quiet = recorder.guard.quiet, True
    try:
        return sum(abs(root.detach().sum().item()) for root in roots if isinstance(root, torch.Tensor))
    finally:
        recorder.guard.quiet = quiet


def preload() -> None:
    """Pay once, before forking, for what every trial imports. The first optimizer imports dynamo."""
    import torch._dynamo  # noqa: F401
