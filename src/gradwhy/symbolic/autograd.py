"""Backward passes and updates on symbolic graphs. What goes wrong in them is noted as a proof."""

from __future__ import annotations

import ast

from gradwhy.model.proofs import GradientsReused, LeafNotHeld, LeafWritten, LossCut, Proof, SavedOverwritten
from gradwhy.model.symbolic import Action, Kept, Op, ancestry
from gradwhy.symbolic.lifetimes import kept_losses, unused_retains
from gradwhy.symbolic.reuse import growing, reasons_for_spoiled
from gradwhy.symbolic.state import State
from gradwhy.symbolic.tensors import Tensors
from gradwhy.symbolic.values import Items, SymbolicOptimizer, Tensor, Value, ops_in, tensors_in


class Raises(Exception):
    """The program would raise here, so nothing after it is certain."""


class Autograd:
    def __init__(self, state: State, proofs: list[Proof]) -> None:
        self.state, self._proofs = state, proofs
        self.tensors = Tensors(state, lambda write: self._raise([LeafWritten(write)]))
        self.start_afresh()

    def start_afresh(self) -> None:
        self.catching = 0  # inside a `try` that would survive the error
        self.fillings: list[tuple[Kept, Items, Op]] = []
        self.totals: list[tuple[Kept, Op]] = []
        self._retaining: list[tuple[Action, list[Op], list[int]]] = []
        self._optimizers: list[SymbolicOptimizer] = []
        self._learning: dict[Op, Action] = {}  # the leaves that a training loop gives gradients
        self._last_pass: Action | None = None

    def _raise(self, found: list[Proof]) -> None:
        if found and not self.catching:
            self._proofs += found
            raise Raises

    def call(self, name: str, node: ast.AST, arguments: list[Value], options: dict[str, Value]) -> Value:
        """The result of `backward()` or `autograd.grad()`."""
        names = ("outputs", "inputs", "grad_outputs") if name == "grad" else ("tensors", "gradient")
        given = dict(zip((*names, "retain_graph", "create_graph"), arguments, strict=False)) | options
        roots = given.get(names[0])
        create, retain = given.get("create_graph", False), given.get("retain_graph")
        state = self.state
        state.training_events += 1
        event = self._last_pass = state.event("pass", node)
        event.retains = "**" in given or (create if retain is None else retain) is not False
        for op in {op for start in ops_in(roots) for op in ancestry(start, possible=True)}:
            op.touched += 1
        for root in tensors_in(roots)[:1] if "**" not in given else ():
            cut = root.op.cut if root.op else root.cut
            if cut is not None and type(roots) is Tensor and name == "backward":
                self._raise([LossCut(event, cut)])
            if root.op is not None:
                ops = _on_the_way(ancestry(root.op), given.get("inputs"))
                self._run(event, root.op, ops, name == "backward")
                if retain is True and create is False and "inputs" not in options:
                    self._retaining.append((event, ancestry(root.op), [op.touched for op in ancestry(root.op)]))
        if name == "backward":
            return None
        gradient = state.unknown(node, roots) if create is not False else self.tensors.cut("grad", node, roots)
        return Items("pieces", (gradient,), False)

    def _run(self, event: Action, root: Op, ops: list[Op], accumulates: bool) -> None:
        root.is_root = root.sure = True
        needed = [op for op in ops if op.saves]
        freed = {op: op.entered_by for op in needed if op.entered_by and not op.entered_by.retains}
        spoiled = {op: op.spoiled_by for op in needed if op.spoiled_by}
        for causes in (freed, {op: cause for op, cause in spoiled.items() if cause.kind == "update"}):
            certain = {op: cause for op, cause in causes.items() if _follows(cause, event)}
            self._raise(reasons_for_spoiled(event, root, ops, certain) if certain else [])
        writes = [(op, cause) for op, cause in spoiled.items() if cause.kind == "write" and _follows(cause, event)]
        self._raise([SavedOverwritten(event, write, op) for op, write in writes[:1]])
        again = {op: op.entered_by for op in needed if op.entered_by and op.entered_by.at == event.at}
        if again and event.repeats and _retains_always(event):
            self._proofs += growing(event, root, ops, again)
        for op in ops:
            if op.is_leaf:
                op.has_gradient |= accumulates
                if op.is_handled:  # judged now: saving or printing the weights at the end says nothing
                    self._learning.pop(op, None)
                elif accumulates and any(made.is_long for made in event.rounds) and not op.rounds:
                    self._learning[op] = event
            elif op.entered_by is None or op.entered_by.retains:
                self.state.put(vars(op), "entered_by", event)

    def optimizer(self, given: Value, repeats_closure: bool) -> SymbolicOptimizer:
        members = [tensor for tensor in tensors_in(given) if tensor.op and tensor.op.is_leaf]
        self._optimizers.append(SymbolicOptimizer(members, repeats_closure))
        self._optimizers[-1].escaped = len(members) != len(ops_in(given)) or not members
        return self._optimizers[-1]

    def step(self, optimizer: SymbolicOptimizer, node: ast.AST, has_closure: bool) -> None:
        self.state.training_events += 1
        event, before, backward = self.state.event("update", node), optimizer.last_step, self._last_pass
        self.state.updates += 1
        changed = [member for member in optimizer.members if member.op and member.op.has_gradient and member.op.sure]
        for member in changed:
            self.tensors.spoil(member, event)
        if before and backward and changed and before.time < backward.time and _follows(before, event):
            if before.at == event.at and not (optimizer.escaped or has_closure):
                self._proofs.append(GradientsReused(event, backward))
        optimizer.last_step = event if changed else None
        optimizer.stepped |= bool(changed)

    def clear(self, members: list[Tensor] | None) -> None:
        """Clear the gradients of these tensors. With None, any gradients may have been cleared."""
        if members is None:
            self._learning.clear()
        cleared = set(self.state.leaves if members is None else (member.op for member in members))
        for op in filter(None, cleared):
            op.has_gradient = False
        for optimizer in self._optimizers:
            if any(member.op in cleared for member in optimizer.members):
                optimizer.last_step = None

    def finish(self) -> None:
        """Add the proofs that need the whole program to have been followed."""
        self._proofs += unused_retains(self._retaining)
        fillings = [(kept, box, op) for kept, box, op in self.fillings if not box.bounded]
        self._proofs += kept_losses(fillings, self.totals)
        if self._optimizers and not any(optimizer.escaped for optimizer in self._optimizers):
            held = {member.op for optimizer in self._optimizers for member in optimizer.members}
            idle = [op for op in self._learning if op.sure and op not in held]
            if any(optimizer.stepped for optimizer in self._optimizers):
                self._proofs += [LeafNotHeld(self._learning[op], op) for op in idle]


def _retains_always(event: Action) -> bool:
    keywords = getattr(event.at.node, "keywords", ())
    return any(item.arg == "retain_graph" and getattr(item.value, "value", None) is True for item in keywords)


def _follows(earlier: Action, now: Action) -> bool:
    """Whether one run can meet both. Two separate tests may exclude each other, and one may hold only once."""
    if earlier.at == now.at or (earlier.rounds != now.rounds and earlier.guards and now.guards):
        return earlier.repeats and now.repeats and (earlier.guards <= now.guards or now.guards <= earlier.guards)
    if earlier.rounds[: len(now.rounds)] != now.rounds[: len(earlier.rounds)] and not (earlier.repeats and now.repeats):
        return False
    return earlier.guards <= now.guards or now.guards <= earlier.guards


def _on_the_way(ops: list[Op], inputs: Value) -> list[Op]:
    if inputs is None:
        return ops
    wanted = {tensor.op for tensor in tensors_in(inputs)}
    reached: set[Op] = set()
    for op in sorted(ops, key=lambda op: op.time):
        if any(source in wanted or source in reached for source in op.inputs):
            reached.add(op)
    return [op for op in ops if op in reached or (op.is_leaf and op in wanted)]
