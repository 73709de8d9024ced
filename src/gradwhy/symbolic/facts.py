"""Turn symbolic operations into the facts that the recorder would give for the same program."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from operator import attrgetter

from gradwhy.model.proofs import Point
from gradwhy.operations import OPERATIONS
from gradwhy.queries.calls import DETACHES
from gradwhy.queries.proven import occurrence_at
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.graph import Cutting, LeafOp, Op, possible_ancestry
from gradwhy.symbolic.values import Stepper
from gradwhy.trace.calls import Call, Value
from gradwhy.trace.facts import Node
from gradwhy.trace.leaves import UNKNOWN_SIZE, Leaf, Optimizer, Pass, Update
from gradwhy.trace.places import Site, Stack

_KINDS = {
    "": "View", "__getitem__": "Index", "reshape": "View", "to": "ToCopy", "log_prob": "Log", "Linear": "Addmm",
    "logsigmoid": "LogSigmoid",
}  # fmt: skip
_SEQUENCE, _TIME = attrgetter("sequence"), attrgetter("time")


class _PointSite(Site):
    """Its frames are worked out only if a rule asks, which it seldom does in a correct program."""

    def __init__(self, source: Workspace, point: Point) -> None:
        vars(self).update(_source=source, _point=point)

    @cached_property
    def stack(self) -> Stack:
        return occurrence_at(vars(self)["_source"], vars(self)["_point"]).stack

    @cached_property
    def via(self) -> frozenset[str]:
        return frozenset({"module"} if any(frame.function == "forward" for frame in self.stack) else ())


class Facts:
    def __init__(self, source: Workspace, optimizers: Sequence[Stepper]) -> None:
        self.events: list[Pass | Update] = []  # by which it dates an operation; the ledger fills it
        self.site: Callable[[Point], Site] = cache(partial(_PointSite, source))
        self.leaves: dict[LeafOp, Leaf] = {}
        self._values: dict[Op, Value] = {}
        self._cuts: dict[Cutting, Value] = {}
        self.optimizers = {one: Optimizer("", self.site(one.made), serial=one.time) for one in optimizers}
        for one, optimizer in self.optimizers.items():
            optimizer.leaves = list(map(self.leaf, one.leaves))

    def leaf(self, op: LeafOp) -> Leaf:
        if op not in self.leaves:
            self.leaves[op] = Leaf(
                (UNKNOWN_SIZE,) * (2 if op.owner else 1),
                op.is_parameter,
                self.site(op.at),
                in_eval_mode=op.owner is not None and op.owner.attributes.get("training", True) is not True,
                loaded=op.was_loaded,
                optimizers=[self.optimizers[one] for one in op.optimizers if one in self.optimizers],
                serial=op.time,
                requires_grad=True,
                trainable=True,
            )
        return self.leaves[op]

    def tick_at(self, time: int) -> int:
        return bisect(self.events, time, key=_SEQUENCE)

    def copy_graph(self, ops: Iterable[Op], nodes: dict[Op, Node]) -> list[Node]:
        """Add these operations to a copy, newest first. An edge to any other counts as a constant."""
        new = {op: self._node(op) for op in sorted(ops, key=_TIME, reverse=True) if not (op.is_data or op in nodes)}
        nodes |= new
        for op, node in new.items():
            node.inputs = list(map(nodes.get, op.inputs))
            for position, _ in op.constants:
                node.inputs.insert(position, None)
        return list(new.values())

    def _node(self, op: Op) -> Node:
        if isinstance(op, LeafOp):
            return Node("AccumulateGrad", op.time, leaf=self.leaf(op))
        tick, value = self.tick_at(op.time), self._values.get(op)
        step = self.events[min(tick, len(self.events) - 1)].step
        call = value.call if value else None
        return Node(_kind_of(op.name), op.time, site=self.site(op.at), tick=tick, step=step, saves=op.saves, call=call)

    def value(self, op: Op | None, cuts: Sequence[Cutting] = ()) -> Value:
        """The result of an operation as a trace has it, or else that of these cuts."""
        starts = [op] if op else [cut.source for cut in cuts]
        for one in sorted(possible_ancestry(starts, True, self._values), key=_TIME):
            self._values[one] = self._result_of(one)
        return self._values[op] if op else self._constant(cuts)

    def _result_of(self, op: Op) -> Value:
        if isinstance(op, LeafOp):
            call = self._call("requires_grad_", op.at, op.time, self._constant(op.cuts)) if op.cuts else None
            return Value(call, (), leaf=self.leaf(op), requires_grad=True)
        inputs = [self._values[source] for source in op.inputs if source in self._values]
        for position, constant in op.constants:
            inputs.insert(position, self._constant(constant.cuts))
        call = self._call(op.name, op.at, op.time, *inputs)
        if op.switch is not None:
            call.grad_enabled, call.switch = False, self.site(op.switch)
        return Value(call, (), has_graph=op.switch is None and not op.is_data)

    def _constant(self, cuts: Sequence[Cutting]) -> Value:
        known = [cut for cut in cuts if cut.source in self._values]
        if not known or (len(known) == 1 and self._cut(known[0]).shape is not None):
            return self._cut(known[0]) if known else Value(None, ())
        return Value(self._call("", known[0].at, known[0].time, *map(self._cut, known)), ())

    def _cut(self, cut: Cutting) -> Value:
        source = self._values[cut.source]
        if cut.kind == "no_grad":
            return source
        if cut not in self._cuts:
            name = {"rebuild": "tensor", "grad": "grad"}.get(cut.kind) or last_name(cut.at.node)
            call = self._call(name, cut.at, cut.time, source)
            if cut.kind == "checkpoint":
                call.in_function, call.site = True, Site(call.site.stack, via=frozenset({"checkpoint"}))
            shape = None if cut.kind == "detach" and name not in DETACHES else ()
            self._cuts[cut] = Value(call, shape, "int64" if cut.kind == "discrete" else "")
        return self._cuts[cut]

    def _call(self, name: str, at: Point, time: int, *inputs: Value) -> Call:
        return Call(name, self.site(at), inputs, self.tick_at(time), time)


@cache
def _kind_of(name: str) -> str:
    known = OPERATIONS[name].node if name in OPERATIONS else ""
    return (known or (_KINDS.get(name) or name.title().replace("_", "")) + "Backward") + "0"
