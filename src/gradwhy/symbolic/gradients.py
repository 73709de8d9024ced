"""A model of `.grad`, and the list of all that the program does with it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Literal

from gradwhy.symbolic.graph import Action, Cutting, LeafOp, Op, PassAction, leaves_of, possible_ancestry
from gradwhy.symbolic.numbers import murky
from gradwhy.symbolic.state import State
from gradwhy.symbolic.tensors import is_computed
from gradwhy.symbolic.values import Stepper, Tensor

_MOST_REMEMBERED = 8


class GradientBook:
    def __init__(self, state: State) -> None:
        self._state = state
        self.start_afresh()

    def start_afresh(self) -> None:
        self.optimizers: list[Stepper] = []
        self.actions: list[Action] = []
        self.passes: list[PassAction] = []
        self.roots: list[Op] = []  # of all passes, also those of which nothing else is known
        self.cleared_by: Stepper | None = None

    def note(self, action: Action, leaves: Sequence[LeafOp]) -> None:
        """A gradient is in doubt if unread code has it, or if this action may not be on the path that made it."""
        earlier = {one for leaf in leaves for one in leaf.since_cleared}
        if action.kind == "clearing":
            apart = {one for one in earlier if not action.guards <= one.guards}
        else:
            apart = {one for one in earlier if not action.follows(one)}
        action.leaves = leaves
        action.doubtful = [leaf for leaf in leaves if leaf.is_lost or not apart.isdisjoint(leaf.since_cleared)]
        self.actions.append(action)
        if action.kind == "update" or (isinstance(action, PassAction) and action.accumulates):
            for leaf in leaves:
                leaf.since_cleared = (*leaf.since_cleared[-_MOST_REMEMBERED:], action)

    def may_feed(self, leaves: Sequence[LeafOp], node: ast.AST) -> None:
        """A pass may give these a gradient, by a way that is not known."""
        if leaves:
            self.actions.append(self._state.action("unknown", node))
            self.actions[-1].doubtful = leaves

    def deliver(self, backward: PassAction) -> None:
        self.passes.append(backward)
        self.note(backward, backward.leaves)

    def step(self, optimizer: Stepper, node: ast.AST) -> None:
        state = self._state
        state.trainings += 1
        update = optimizer.last_step = state.action("update", node)
        update.optimizer, update.is_silent = optimizer, optimizer.is_fused
        passes = {one for leaf in optimizer.leaves for one in leaf.since_cleared if one.kind == "pass"}
        met = set(filter(update.follows, passes))
        self.note(update, optimizer.leaves)
        update.leaves = [leaf for leaf in optimizer.leaves if not met.isdisjoint(leaf.since_cleared)]
        for leaf in update.leaves:
            optimizer.was_stepped = leaf.was_stepped = True
            if leaf.tensor.savers:
                self.spoil(leaf.tensor, update)

    def spoil(self, target: Tensor, action: Action) -> None:
        state = self._state
        action.layer, action.target = state.layer, target
        for saver in target.savers:
            if saver.spoiled_by is None:
                state.set(saver, "spoiled_by", action)
            if target.leaf is not None:
                saver.spoiled += (target.leaf,)
        if state.trail is None:
            target.savers.clear()

    def clear(self, leaves: Iterable[LeafOp], node: ast.AST, optimizer: Stepper | None = None) -> None:
        self._state.clearings += 1
        self.cleared_by, leaves = optimizer, list(leaves)
        self.note(self._state.action("clearing", node), leaves)
        for leaf in leaves:
            leaf.since_cleared = ()

    def handle(self, leaf: LeafOp) -> None:
        """The program changes a gradient itself, so what earlier passes gave may be gone."""
        self._state.clearings += 1
        leaf.is_handled = True

    def handle_all(self, tensor: Tensor) -> None:
        """The same for each leaf that an unknown value may be, or hold."""
        for leaf in leaves_of(possible_ancestry([tensor.op] if tensor.op else [])):
            self.handle(leaf)

    def look_at(self, leaf: LeafOp, node: ast.AST, how: Literal["read", "hook"]) -> None:
        leaf.is_read = True
        self.note(self._state.action(how, node), [leaf])

    def read(self, tensor: Tensor, node: ast.AST) -> Tensor:
        """The value of `.grad`."""
        gradient, leaf = Tensor(None, True), tensor.leaf
        if leaf is not None:
            gradient.gradient_of, gradient.cuts = leaf, (Cutting(self._state.at(node), "grad", leaf, self._state.time),)
            self.look_at(leaf, node, "read")
        elif is_computed(tensor) and not tensor.retains_gradient:
            gradient.no_gradient_of = tensor
        else:
            self.handle_all(tensor)
            return murky() if tensor.certain else Tensor()
        return gradient
