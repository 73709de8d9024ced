"""Hook into torch, keep the ledger, and hand facts to a listener."""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from threading import RLock, get_ident
from types import FrameType
from typing import Any, Protocol, TypeVar

import torch

from gradwhy.model.facts import (
    Cleared,
    Crash,
    CrashKind,
    Event,
    Gap,
    Graph,
    History,
    Leaf,
    Optimizer,
    Pass,
    Pile,
    Update,
)
from gradwhy.model.places import Site
from gradwhy.record import compiling, distributed, names, torch_api
from gradwhy.record.accesses import Accesses
from gradwhy.record.graphs import Mark, TooLarge, Walk
from gradwhy.record.interception import Switch, intercept
from gradwhy.record.leaves import Leaves
from gradwhy.record.ledger import Ledger
from gradwhy.record.patches import Patches
from gradwhy.record.schedule import Schedule
from gradwhy.record.sites import Sites
from gradwhy.record.stamps import MOST_STAMPS, Stamps
from gradwhy.record.updates import Updates
from gradwhy.source import ownership

_MOST_INSPECTED = 200_000  # nodes of a healthy pass; a failed one is walked whatever its size
_CANARY_EVERY = 8  # passes
_CANARY_KEY = "gradwhy-canary"
_MARKS_KEPT = 2048
_NAMINGS = 32

Result = TypeVar("Result")


class Listener(Protocol):
    update_limit: float

    @property
    def suspicious(self) -> bool:
        """Whether more inspected steps would settle something."""

    def observe(self, event: Event) -> None: ...

    def crashed(self, error: BaseException, site: Site, gather: Callable[[], Crash]) -> None: ...

    def recording_failed(self, error: Exception) -> None: ...

    def limit_reached(self) -> None:
        """Called outside our guard, so that it may raise to stop the program."""


@dataclass(eq=False, slots=True)
class Running:
    """A backward pass between its start and its end."""

    fact: Pass
    roots: tuple[Any, ...]
    inputs: tuple[Any, ...]
    walk: Walk | None = None
    graph: Graph | None = None
    during: list[Event] = field(default_factory=list)


class Recorder:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.active = False
        self.sites, self.ledger, self.leaves, self.schedule = Sites(), Ledger(), Leaves(), Schedule()
        self.stamps = Stamps(self.sites, self.ledger)
        self.switch = Switch(self.fail)
        self.accesses = Accesses(self.sites, self.ledger, self.leaves, self.switch, self.emit, self.begin_update)
        self.updates = Updates(self)
        self.namespace: dict[str, Any] | None = None  # variables to search beside those of running frames
        self.inspected = self.largest = self.too_large = 0
        self._patches, self._call_patches = Patches(), Patches()
        self._lock = RLock()
        self._running: dict[int, Running] = {}
        self._marks: deque[tuple[Pass, weakref.ref[Mark], weakref.ref[Mark]]] = deque(maxlen=_MARKS_KEPT)
        self._canaries: deque[weakref.ref[Mark]] = deque(maxlen=2)
        self._finished: Running | None = None
        self._reads_wanted = self._confirming = False
        self._calls_until = 0
        self._namings = 0

    def start(self) -> None:
        ownership.add_library(os.path.dirname(torch.__file__))
        self.active = True
        self.switch.quiet = False
        self.guard(self._install)

    def _install(self) -> None:
        patches = self._patches
        compiling.hide_the_recorder()
        self._node_hook = torch_api.NodeHook(patches, self._stamp)
        self._saved = torch_api.SavedTensors(patches)
        torch_api.wrap_engine(patches, self._wrap_engine)
        self.accesses.install(patches)
        self.updates.install(patches)
        intercept(patches, self.switch, torch.nn.Module, "eval", self._evaluates)
        self._apply_schedule()

    def stop(self) -> None:
        self.active = False
        self.switch.quiet = True
        if hasattr(self, "_node_hook"):
            self._node_hook.enable(False)
        self.accesses.stop()
        self.updates.attend(False)
        self._call_patches.undo()
        self._patches.undo()

    def fail(self, error: Exception) -> None:
        if self.active:
            self.stop()
            self.listener.recording_failed(error)

    def guard(self, action: Callable[..., Result], *arguments: Any) -> Result | None:
        """Run our own code so that nothing it does, or fails to do, reaches the program."""
        if not self.active:
            return None
        dynamo = compiling.set_eval_frame(None)
        try:
            with self._lock, torch_api.without_overrides():
                return action(*arguments)
        except Exception as error:
            self.fail(error)
            return None
        finally:
            compiling.set_eval_frame(dynamo)

    def _stamp(self) -> list[str]:
        try:
            if self.stamps.made >= MOST_STAMPS:
                self._node_hook.enable(False)
            return [] if compiling.is_compiling() else self.stamps.stamp(sys._getframe(2))
        except Exception as error:
            self.fail(error)
            return []

    def _evaluates(self, module: torch.nn.Module, name: str, frame: FrameType) -> None:
        """Evaluation that forgot `no_grad` makes nodes; one that did not costs nothing to watch."""
        self.request("evaluation")

    def request(self, reason: str) -> None:
        if not self.schedule.open:
            self.schedule.request(reason, self.ledger.step, self.ledger.passes)
            self._apply_schedule()

    def _apply_schedule(self) -> None:
        self.accesses.attend(self.schedule.open, self._reads_wanted)
        self.updates.attend(self.schedule.open)
        self._node_hook.enable(self.schedule.stamping and not self._running and not torch_api.inside_backward())

    def emit(self, event: Event) -> None:
        running = self._running.get(get_ident()) or self._outer_pass()
        if running is not None:
            running.during.append(event)  # a hook's doing; it follows the pass that caused it
        else:
            with self._lock:
                self.listener.observe(event)

    def _outer_pass(self) -> Running | None:
        """The pass that we are inside. An accelerator runs it in a thread of its own."""
        if not self._running or not torch_api.inside_backward():
            return None
        return self._running.get(get_ident()) or next(iter(self._running.values()), None)

    def begin_update(self, site: Site, optimizer: Optimizer | None = None) -> Update:
        update = self.ledger.add_update(site, optimizer)
        if self.schedule.open:
            self.stamps.close(update)
            if optimizer is None:
                self.emit(update)
        return update

    def _wrap_engine(self, engine: Callable[..., Any]) -> Callable[..., Any]:
        # Between a loop's operations the caches are cold and every Python call costs about a microsecond,
        # so a pass that is not inspected makes as few as it can.
        ledger, schedule = self.ledger, self.schedule

        @wraps(engine)
        def run(roots: Any, *arguments: Any, **options: Any) -> Any:
            if ledger.updates >= self.listener.update_limit:
                self.listener.limit_reached()
            fact = running = None
            try:
                if not self.active or (roots and type(roots[0]) is not torch.Tensor and compiling.is_compiling()):
                    pass
                elif torch_api.current_task() != -1:
                    self.guard(self._nested, roots, options)
                else:
                    fact = self._note_pass(roots, arguments, options, sys._getframe(1))
                    if schedule.open:
                        running = self.guard(self._begin, Running(fact, tuple(roots), tuple(arguments[3] or ())))
            except Exception as error:
                self.fail(error)
            try:
                result = engine(roots, *arguments, **options)
            except BaseException as error:
                if fact is not None:
                    running = running or Running(fact, tuple(roots), tuple(arguments[3] or ()))
                    self.guard(self._failed, running, error, sys._getframe(1))
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            if fact is not None:
                fact.end_sequence = torch_api.next_sequence()
                if running is not None:
                    self.guard(self._end, running)
                elif fact.step >= schedule.due_step or fact.number >= schedule.due_pass:
                    self.guard(self._reopen)
            return result

        return run

    def _note_pass(self, roots: Any, arguments: tuple[Any, ...], options: dict[str, Any], frame: FrameType) -> Pass:
        in_closure = bool(self.updates.stepping or self.updates.versions) and self.guard(
            self.updates.before_pass, frame
        )
        retains, ledger = arguments[1], self.ledger
        fact = ledger.add_pass(self.sites.at(frame), retains, arguments[2], options["accumulate_grad"])
        fact.in_closure = bool(in_closure)
        if (ledger.shape, retains) not in self.schedule.seen and self.schedule.is_new((ledger.shape, retains)):
            self.request("new call" if self.schedule.is_new((fact.site, retains)) else "new graph")
        if len(roots) == 1 and type(roots[0]) is torch.Tensor and not torch_api.overrides_functions(roots[0]):
            root = roots[0].grad_fn
            if root is not None:
                fact.root_sequence = torch_api.sequence_of(root)
                if not fact.number % _CANARY_EVERY:
                    self._leave_canary(root, fact)
        return fact

    def _nested(self, roots: Any, options: dict[str, Any]) -> None:
        """Reentrant checkpointing runs a pass within the pass."""
        outer = self._outer_pass()
        if outer is not None and outer.walk is not None and options["accumulate_grad"]:
            inner = Walk(self.leaves)
            for root in roots:
                inner.add_root(root)
            outer.fact.leaves |= {leaf for leaf in inner.tensors if leaf.is_parameter or leaf.optimizers}

    def _begin(self, running: Running) -> Running:
        self._running[running.fact.thread] = running
        self.stamps.close(running.fact)
        self._node_hook.enable(False)  # in a backward pass, anomaly mode prints and keeps nodes alive
        if not torch_api.inside_transform():
            self._inspect(running)
        return running

    def _reopen(self) -> None:
        self.schedule.reopen(self.ledger.step, self.ledger.passes)
        self._apply_schedule()

    def _leave_canary(self, root: Any, fact: Pass) -> None:
        """A loss that is still alive several passes later is worth a closer look."""
        if len(self._canaries) == 2 and all(canary() for canary in self._canaries):
            self.request("kept loss")
        canary = root.metadata[_CANARY_KEY] = Mark(fact)
        self._canaries.append(weakref.ref(canary))

    def _walk(self, running: Running, limit: int | None) -> tuple[Walk, Graph]:
        walk = Walk(self.leaves, limit)
        roots = [node for root in running.roots if (node := walk.add_root(root))]
        scalar = all(isinstance(root, torch.Tensor) and root.numel() == 1 for root in running.roots)
        return walk, Graph(running.fact, roots, walk.needed(running.inputs), scalar)

    def _inspect(self, running: Running) -> None:
        try:
            walk, graph = self._walk(running, _MOST_INSPECTED)
        except TooLarge:
            self.too_large += 1
            return
        running.walk, running.graph = walk, graph
        fact = running.fact
        fact.inspected, fact.size = True, len(graph.nodes)
        fact.leaves = frozenset(node.leaf for node in graph.nodes if node.leaf)
        walk.find_silent_overwrites(graph.nodes, self._saved)
        if fact.accumulates:
            grads = {leaf: torch_api.read_grad(walk.tensors[leaf]) for leaf in fact.leaves}
            empty = frozenset(leaf for leaf, grad in grads.items() if self.is_empty(grad))
            if empty:
                self.listener.observe(Cleared(empty, None, certain=False))
        else:
            cut = self.accesses.cut_at(fact.site, "grad")
            cut.leaves, cut.spent = frozenset(walk.tensors), fact.creates_graph

    def is_empty(self, grad: torch.Tensor | None) -> bool:
        if grad is None:
            return True
        return self._confirming and bool(torch_api.address_of(grad)) and not grad.any()

    def _end(self, running: Running) -> None:
        fact, graph = running.fact, running.graph
        del self._running[fact.thread]
        if running.walk is not None and graph is not None:
            self._record_inspected(running, running.walk, graph)
            self.updates.after_pass(running.walk)
        else:
            self.listener.observe(Gap())
        for event in running.during:
            self.listener.observe(event)
        self.schedule.review(self.ledger.step, self.ledger.passes, fact.size, self.listener.suspicious)
        if self.ledger.step >= self._calls_until or not self.schedule.open:
            self._call_patches.undo()
        if not self.schedule.open:
            self._confirming = False
            self.listener.observe(Gap())
        self._apply_schedule()

    def _record_inspected(self, running: Running, walk: Walk, graph: Graph) -> None:
        fact, usage = running.fact, self.stamps.usage
        self.inspected += 1
        self.largest = max(self.largest, fact.size)
        for node in graph.nodes:
            if node.site is not None:
                usage[node.site].entered = True
            if node.entered_by is not None and node.saves:
                node.entered_by.reentered = True
        own, other = Mark(fact), Mark(fact)
        walk.mark(graph.nodes, own, other)
        self._marks.append((fact, weakref.ref(own), weakref.ref(other)))
        del own, other
        self._finished = running
        try:
            self.listener.observe(graph)
        finally:
            self._finished = None

    def _failed(self, running: Running, error: BaseException, frame: FrameType) -> None:
        running.fact.end_sequence = torch_api.next_sequence()
        running.fact.inspected = False  # it freed nodes, but left no marks
        self._running.pop(running.fact.thread, None)
        self.listener.observe(Gap())
        kind = torch_api.crash_kind(error)
        if kind is not None:
            self.listener.crashed(error, running.fact.site, lambda: self._gather(running, kind, error, frame))
        self._apply_schedule()

    def _gather(self, running: Running, kind: CrashKind, error: BaseException, frame: FrameType) -> Crash:
        fact = running.fact
        walk, graph = self._walk(running, None)
        walk.examine(graph.nodes, self._saved)
        described = torch_api.overwritten_in(str(error))
        storages = [item.storage for node in graph.nodes for item in node.overwritten if item.storage]
        graph.holders = names.find_holders(frame, walk, list(set(storages))[:64], self.namespace)
        names.name_leaves(frame, self.leaves, self.namespace)
        self.stamps.recall(list(walk.facts.values()))
        for tracked in self.leaves.optimizers():
            self.leaves.enrol(tracked)
        trainable = [tensor.requires_grad for leaf, tensor in self.leaves.living() if leaf.optimizers]
        return Crash(
            kind,
            str(error),
            fact.site,
            fact.step,
            self.history(),
            graph,
            described and walk.identify(described),
            grad_enabled=torch.is_grad_enabled(),
            tapped=self.schedule.covers(fact.number),
            all_frozen=bool(trainable) and not any(trainable),
        )

    def crash_outside_backward(self, error: BaseException) -> Crash | None:
        """The facts of an autograd error that was raised in the forward pass, or before recording began."""
        kind = torch_api.crash_kind(error)
        if kind is None:
            return None
        step = self.ledger.step + self.ledger.updated
        crash = Crash(kind, str(error), self.sites.of_traceback(error.__traceback__), step, self.history())
        if kind == "unreduced" and (wrapper := distributed.wrapper_in(error.__traceback__)) is not None:
            crash.skipped = distributed.skipped_parameters(wrapper, f"{error} {error.__context__}", self.leaves)
        return crash

    # What follows answers `model.facts.Probe`.

    def history(self) -> History:
        return History(
            list(self.ledger.events),
            list(self.accesses.writes),
            list(self.accesses.cuts.values()),
            self.stamps.last_run(),
            self.optimizers(),
        )

    def optimizers(self) -> list[Optimizer]:
        return [tracked.fact for tracked in self.leaves.optimizers()]

    def with_holders(self, graph: Graph) -> Graph:
        running = self._finished
        if running is not None and running.walk is not None and running.graph is graph and not graph.holders:
            graph.holders = names.find_holders(sys._getframe(), running.walk, [], self.namespace)
            self.stamps.recall(list(running.walk.facts.values()))
        return graph

    def alive(self) -> list[Pass]:
        living = [entry for entry in self._marks if entry[1]() or entry[2]()]
        self._marks = deque(living, maxlen=_MARKS_KEPT)
        return [fact for fact, _, _ in living]

    def held(self) -> list[Pass]:
        return [fact for fact, own, _ in self._marks if own()]

    def piles(self) -> dict[Site, Pile]:
        return {site: Pile(usage.peak, usage.ticks) for site, usage in self.stamps.usage.items() if not usage.entered}

    def entered_sites(self) -> list[Site]:
        return [site for site, usage in self.stamps.usage.items() if usage.entered]

    def describe(self, leaves: Iterable[Leaf]) -> None:
        if self._namings < _NAMINGS and any(leaf.name is None for leaf in leaves):
            self._namings += 1
            names.name_leaves(sys._getframe(), self.leaves, self.namespace)

    def watch_calls(self, leaves: Iterable[Leaf]) -> None:
        wanted = set(leaves)

        def note(module: torch.nn.Module, frame: FrameType) -> None:
            for parameter in torch_api.parameters_of(module).values():
                tracked = None if parameter is None else self.leaves.find(parameter)
                if tracked and tracked.fact in wanted and not torch.is_grad_enabled():
                    tracked.fact.called_without_grad = self.sites.at(frame)

        self._calls_until = self.ledger.step + 2
        self._call_patches.undo()
        torch_api.hook_module_calls(self._call_patches, lambda module, _: self.guard(note, module, sys._getframe(1)))

    @property
    def compiled(self) -> bool:
        return compiling.was_used()

    def watch_reads(self, wanted: bool) -> None:
        self._reads_wanted = wanted

    def confirm_leftovers(self) -> None:
        self._confirming = True
