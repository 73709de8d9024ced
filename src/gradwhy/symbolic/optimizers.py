"""A model of `torch.optim`: which weights an optimizer holds, and what its methods do."""

from __future__ import annotations

import ast

from gradwhy.model.proofs import NotALeaf
from gradwhy.symbolic.graph import LeafOp, Loop, Round, leaves_of, possible_ancestry
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.tensors import has_weights, is_computed
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Entries,
    Function,
    Invocation,
    Items,
    Native,
    Object,
    Stepper,
    Tensor,
    Value,
    ops_in,
    plain,
)


class OptimizerCalls:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state, self._gradients = machine, machine.state, machine.gradients

    def new(self, name: str, call: Invocation) -> Stepper:
        state = self._state
        optimizer = Stepper(state.at(call.node), state.tick())
        optimizer.repeats_closure = name == "LBFGS"
        optimizer.is_fused = plain(call.options.get("fused")) is True
        groups = self._hold(optimizer, call.given(0, "params"), call.node)
        optimizer.has_rate_zero = call.given(1, "lr") == 0 and not groups
        state.builds += 1
        state.knots.append(optimizer)
        self._gradients.optimizers.append(optimizer)
        return optimizer

    def _hold(self, optimizer: Stepper, given: Value, node: ast.AST) -> list[Entries]:
        """Take up parameters. The result is the groups that they came in."""
        machine = self._machine
        members = Items("list", (given,)) if type(given) is Entries else machine.listed(given, node)
        groups = [member for member in members.items if type(member) is Entries]
        lists = [members]
        for group in groups:
            inside = machine.containers.entry(group, "params", node)
            lists.append(Items("list", (inside,)) if type(inside) is Tensor else machine.listed(inside, node))
        doubtful: list[LeafOp] = []
        for box in lists:
            unknown = list(box.lost)
            for member in box.items:
                if type(member) is Tensor and member.leaf is not None:
                    self._add(optimizer, member.leaf)
                elif (
                    type(member) is Tensor
                    and member.op is not None
                    and is_computed(member)
                    and not member.retains_gradient
                ):
                    op, variable = member.op, member.op.kept[-1].variable if member.op.kept else None
                    self._state.fail(
                        NotALeaf("optimized", self._state.at(node), op.at, variable, None, has_weights(op))
                    )
                elif type(member) is not Entries:
                    unknown += ops_in(member)
                    if type(member) is Tensor and member.op is None and member.certain:
                        optimizer.waiting.append(member)
            optimizer.is_open |= bool(unknown) or not (box.exact or box.is_sampled)
            doubtful += leaves_of(possible_ancestry(unknown))
        for leaf in doubtful:
            leaf.may_be_held = True
            optimizer.doubtful.append(leaf)
            if doubtful.count(leaf) == 2 == len(groups):  # a test that cannot be decided has sorted it into one
                self._add(optimizer, leaf)
        return groups

    def _add(self, optimizer: Stepper, leaf: LeafOp) -> None:
        if optimizer not in leaf.optimizers:
            optimizer.leaves.append(leaf)
            leaf.optimizers += (optimizer,)

    def method(self, optimizer: Stepper, name: str, call: Invocation) -> Value | Absent:
        for tensor in optimizer.waiting:  # they were given `requires_grad` later
            if tensor.leaf is not None:
                self._add(optimizer, tensor.leaf)
        if name == "zero_grad":
            self._gradients.clear(optimizer.leaves, call.node, optimizer)
            for leaf in optimizer.doubtful:
                self._gradients.handle(leaf)
            return None
        if name == "step":
            closure = call.given(0, "closure")
            if closure is None:
                self._gradients.step(optimizer, call.node)
                return None
            return self._step_with(optimizer, closure, call.node)
        if name == "held_parameters":  # for the models of frameworks
            held = self._machine.containers.new_list(leaf.tensor for leaf in optimizer.leaves)
            held.exact, held.lost = not optimizer.is_open, tuple(optimizer.doubtful)
            return held
        if name == "add_param_group":
            self._hold(optimizer, call.given(0, "param_group"), call.node)
            optimizer.has_rate_zero = False
            return None
        if name in ("state_dict", "load_state_dict"):
            optimizer.has_rate_zero &= name == "state_dict"
            return Tensor()
        return ABSENT

    def _step_with(self, optimizer: Stepper, closure: Value, node: ast.AST) -> Value:
        state, outer, grad = self._state, self._state.rounds, self._state.grad
        loop = Loop(state.at(node), None)
        loop.calls_a_closure = True
        optimizer.takes_closures |= not state.in_a_model
        losses = []
        for index in range(1 + optimizer.repeats_closure):
            state.rounds = (*outer, Round(loop, index, state.tick())) if optimizer.repeats_closure else outer
            state.grad = True
            try:
                losses.append(self._machine.call(closure, Invocation(node, [])))
            finally:
                state.rounds, state.grad = outer, grad
            self._gradients.step(optimizer, node)
        return losses[0]

    def attribute(self, optimizer: Stepper, name: str, node: ast.AST) -> Value:
        if name != "param_groups":
            return optimizer if name in ("optimizer", "_optimizer") else Tensor()  # from inside a framework's wrapper
        optimizer.has_rate_zero = False
        group = Object(None, "ParameterGroup", self._state.tick())

        def entry(call: Invocation) -> Value:
            if isinstance(key := plain(call.given(0, "")), str) and key != "params":
                return Tensor()
            optimizer.is_edited = True
            return self._machine.unfollowed(optimizer, Invocation(node, [leaf.tensor for leaf in optimizer.leaves]))

        group.attributes = dict.fromkeys(("__getitem__", "__setitem__", "get", "setdefault"), Native(entry, optimizer))
        groups = Items("list", (group,), False)
        groups.is_sampled = groups.escaped = True
        return groups

    def scheduler(self, name: str, call: Invocation) -> Value:
        """It does nothing to graphs. One that starts the rate at 0 must be advanced."""
        optimizer, factor = call.given(0, "optimizer"), call.given(1, "lr_lambda")
        scheduler = Tensor()
        scheduler.is_harmless = True
        if type(optimizer) is not Stepper:
            return scheduler
        is_zero = name == "LambdaLR" and type(factor) is Function and "last_epoch" not in call.options
        optimizer.has_rate_zero = is_zero and self._machine.call(factor, Invocation(call.node, [0])) == 0
        if not optimizer.has_rate_zero:
            return scheduler
        optimizer.scheduler = self._state.at(call.node)

        def step(_: Invocation) -> None:
            optimizer.has_rate_zero = False

        waiting = Object(None, "Scheduler", self._state.tick())
        waiting.attributes = dict.fromkeys(("step", "load_state_dict"), Native(step, optimizer))
        waiting.attributes |= dict.fromkeys(("get_last_lr", "state_dict"), Native(lambda _: Tensor()))
        return waiting
