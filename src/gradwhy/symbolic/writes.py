"""In-place operations on symbolic tensors, and changes of `requires_grad`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from gradwhy.model.proofs import NotALeaf, WriteRefused
from gradwhy.operations import twin_of
from gradwhy.symbolic.doubt import Doubt
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.graph import LeafOp, leaves_of, possible_ancestry
from gradwhy.symbolic.tensors import DIFFERENTIABLE, Facts, Tensors, has_weights, is_computed
from gradwhy.symbolic.values import Items, Tensor, Value, plain, tensors_in

_OVERWRITING = DIFFERENTIABLE["scatter"]._replace(name="overwrite")
_SAVING_THE_RESULT = ("leaky_relu_", "elu_", "selu_", "celu_")  # though their twins save the input
_FILLING = ("__setitem__", "copy_", "fill_", "zero_")


class TensorWrites:
    def __init__(self, tensors: Tensors, gradients: GradientBook, doubt: Doubt) -> None:
        self._state, self._tensors, self._gradients, self._doubt = tensors.state, tensors, gradients, doubt

    def write(self, name: str, node: ast.AST, target: Tensor, arguments: Sequence[Value]) -> Tensor:
        """The target, after the in-place operation of this name."""
        state, old = self._state, target.op
        if target.no_gradient_of:
            self._tensors.use_no_gradient(target, node)
        if target.gradient_of:
            self._gradients.handle(target.gradient_of)
            return target
        if target.inference and target.certain and not state.inference:
            state.fail(self._tensors.inference_used(target, state.at(node), False))
        given = tensors_in(Items("tuple", tuple(arguments)))
        base = target.base or target
        leaf = base.leaf or target.data_of
        if old is not None and state.grad is not False and (base.leaf or target.is_piece):
            if old.sure and state.grad:
                is_plain = target is base
                what = "a leaf" if is_plain else "a view of a leaf" if base.leaf else "a protected view"
                state.fail(WriteRefused(state.at(node), what))  # type: ignore[arg-type]
            return target
        if leaf is not None:
            self.update(leaf, node, target, given)
        elif target.savers and target.certain:
            self._gradients.spoil(target, state.action("write", node))
        elif old is not None and not old.sure:
            self._may_write(target)
        if state.grad is not False and (old is not None or any(tensor.op for tensor in given)):
            self._record(name, node, target, given)
        elif old is None and leaf is None:
            target.cuts = self._tensors.apply(_OVERWRITING, node, [target, *given]).cuts
            base.cuts = base.cuts or target.cuts
        return target

    def _may_write(self, target: Tensor) -> None:
        assert target.op is not None
        for leaf in leaves_of(target.op.maybe):
            leaf.was_written = True

    def update(
        self,
        leaf: LeafOp,
        node: ast.AST,
        target: Tensor,
        given: Sequence[Tensor],
        copies: bool = False,
        rebinds: bool = False,
    ) -> None:
        """The program writes to a leaf that autograd does not protect just now."""
        state = self._state
        cuts = [cut for tensor in given for cut in tensor.cuts]
        learns = any(cut.kind == "grad" for cut in cuts)
        leaf.was_written |= state.trainings > 0 or any(made.loop.total is None for made in state.rounds)
        leaf.was_loaded |= copies or (not learns and (bool(cuts) or any(tensor.op for tensor in given)))
        is_a_weight = (leaf.is_parameter or learns or bool(leaf.optimizers)) and not leaf.was_stepped  # else a clamp
        action = state.action("update" if is_a_weight else "write", node)
        if is_a_weight and (state.trainings or leaf.tensor.savers):
            self._gradients.note(action, [leaf])
        if target.savers is leaf.tensor.savers:
            self._gradients.spoil(leaf.tensor, action)
        elif learns and not rebinds:  # through `.data`, which PyTorch does not notice
            action.is_silent = True
            self._gradients.spoil(leaf.tensor, action)
        state.trainings += learns

    def _record(self, name: str, node: ast.AST, target: Tensor, given: list[Tensor]) -> None:
        state, twin = self._state, twin_of(name)
        before = Tensor(target.op, True)  # what needs the old values gets a copy of them
        before.axes, before.cuts = target.axes, target.cuts
        facts: Facts | None = _OVERWRITING if name in _FILLING else DIFFERENTIABLE.get(twin or "")
        operands = [before, *(before if tensor is target else tensor for tensor in given)]
        new = self._tensors.apply(facts, node, operands) if facts else state.unknown(node, *operands)
        if new.op is None:
            return
        if not (facts and facts.views):
            target.savers += new.savers
        if name in _SAVING_THE_RESULT and new.op.sure:
            self._tensors.save(new.op, [target])
        if target.may_be_same or not target.certain:  # another name may now have this graph too
            new.op.escaped = True
            state.escapes.append(new.op)
        original = target.original
        while original is not None and original.leaf is None:
            state.set(original, "op", state.derived(node, original, Tensor(new.op)).op)
            original = original.original
        state.set(target, "op", new.op)
        target.cuts = ()
        base = target.base or target
        if base is not target:
            whole = self._tensors.apply(_OVERWRITING, node, [Tensor(base.op, True), Tensor(new.op, True)])
            state.set(base, "op", whole.op)
        for view in base.views:
            if view is not target:
                state.set(view, "op", state.unknown(node, view, base).op)

    def detach_in_place(self, tensor: Tensor) -> Tensor:
        state, op = self._state, tensor.op
        if op is not None and (not op.sure or tensor.may_be_same):
            for source in op.maybe or op.inputs:  # it may be any of these
                if not isinstance(source, LeafOp):
                    source.maybe += source.inputs  # an older graph still has them
                    state.set(source, "inputs", ())
                    state.set(source, "saves", False)
        if op is not None:
            op.escaped = op.was_detached = True
            state.escapes.append(op)
        state.set(tensor, "op", None)
        return tensor

    def require_grad(self, node: ast.AST, target: Value, wanted: Value, is_assigned: bool = False) -> None:
        state, wanted = self._state, plain(wanted)
        if type(target) is not Tensor:
            return self._doubt.forget(target)
        op = target.op
        if target.leaf is not None:
            known = target.leaf if wanted is True else None
            state.last_freeze = state.at(node) if wanted is False else state.last_freeze
            state.set(target, "op", known if type(wanted) is bool else state.unknown(node, target).op)
        elif op is None or op.is_data:
            if wanted is not False:
                self._make_a_leaf(node, target, wanted is True)
        elif is_computed(target) and (is_assigned or wanted is False):
            variable = op.kept[-1].variable if op.kept else None
            state.fail(NotALeaf("flag-set", state.at(node), op.at, variable, None, has_weights(op)))
        elif wanted is not True:  # it may be one of the leaves that it came from
            for leaf in leaves_of(possible_ancestry([op])):
                self._doubt.forget(leaf.tensor)
        return None

    def _make_a_leaf(self, node: ast.AST, target: Tensor, surely: bool) -> None:
        state = self._state
        if target.inference and target.certain and surely and not state.inference:
            state.fail(self._tensors.inference_used(target, state.at(node), False))
        leaf = state.leaf(node, target)
        leaf.cuts, target.cuts, target.certain = target.cuts, (), True
        target.base, target.data_of, target.gradient_of, target.is_piece = None, None, None, False
        state.set(target, "op", leaf if surely else state.unknown(node, target).op)
