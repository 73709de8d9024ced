"""Apply torch's operations to symbolic tensors."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from gradwhy.model.symbolic import Action, Op, SymbolicCut
from gradwhy.operations import Gives, Saves, Trait, giving, having, saving, twin_of
from gradwhy.symbolic.state import State
from gradwhy.symbolic.values import CONSTANTS, Items, Range, Tensor, Value, tensors_in

DIFFERENTIABLE = giving(Gives.VIEW, Gives.SUM, Gives.JOINED, Gives.SCALED, Gives.CONVERTED, Gives.COMPUTED, Gives.LOSS)
FACTS = giving(Gives.FACT)
_RECEIVER_ONLY = having(Trait.RECEIVER_ONLY)
_VIEWS, _LOSSES = giving(Gives.VIEW), giving(Gives.LOSS)
_ADDING, _SCALING = giving(Gives.SUM, Gives.JOINED), giving(Gives.SCALED, Gives.CONVERTED)
_SAVING_RESULT, _SAVING_INPUT, _PRODUCTS = saving(Saves.RESULT), saving(Saves.INPUT), saving(Saves.OPERANDS)
_SAVING = _SAVING_RESULT | _SAVING_INPUT | _PRODUCTS | saving(Saves.SOMETHING)
_LINEAR_PRODUCTS = _PRODUCTS & having(Trait.LINEAR)
# The kind of cut that each operation without a graph makes.
CUT_KINDS = dict.fromkeys(giving(Gives.NUMBERS), "detach")
CUT_KINDS |= dict.fromkeys(giving(Gives.DISCRETE, Gives.CHECK) - having(Trait.OF_DISTRIBUTIONS), "discrete")


class Tensors:
    def __init__(self, state: State, illegal_write: Callable[[Action], None]) -> None:
        self.state, self._illegal_write = state, illegal_write

    def compute(self, name: str, node: ast.AST, arguments: Sequence[Value], certain: bool = True) -> Tensor:
        """The result of a differentiable operation."""
        state, adds = self.state, name in _ADDING
        operands: list[Tensor] = []
        for argument in arguments[:1] if name in _RECEIVER_ONLY else arguments:
            kind = type(argument)
            if kind is Tensor:
                operands.append(argument)
            elif kind is Items:
                operands += tensors_in(argument)
                if not argument.exact and (argument.lost or not argument.items):
                    operands.append(state.unknown(node, argument))
            elif kind not in CONSTANTS and kind is not Range and (adds or name in _PRODUCTS):
                return state.unknown(node, *arguments)  # an object with operators of its own
        inputs: tuple[Op, ...] = ()
        live, only_data = 0, True
        for operand in operands:
            certain = certain or operand.certain
            if (source := operand.op) is not None:
                inputs += (source,)
                live += source.sure
                only_data = only_data and source.is_data
        shares = name in _VIEWS and operands
        result, sure = Tensor(None, certain, operands[0].savers if shares else None), live > 0
        if state.grad is False:
            if sure and state.grad_switch is not None:
                result.cut = SymbolicCut(state.grad_switch, "no_grad")
            return result
        if not inputs or (name in _LOSSES and operands[0].cut and only_data):
            result.cut = next((operand.cut for operand in operands if operand.cut), None)
            return result
        if state.grad is None:
            return state.unknown(node, *operands)
        op = result.op = state.op(node, inputs, sure)
        op.is_data = only_data
        op.views_leaf = bool(shares) and (inputs[0].is_leaf or inputs[0].views_leaf)
        op.adds = adds
        op.scales = name in _SCALING or (live == 1 and name in _LINEAR_PRODUCTS)
        if sure and name in _SAVING:
            op.saves = True
            for saved in _saved(name, operands, result):
                saved.savers.append(op)
        return result

    def cut(self, kind: str, node: ast.AST, value: Value, certain: bool = True) -> Tensor:
        """The values without their graph."""
        result = Tensor(None, certain)
        for tensor in tensors_in(value):
            if tensor.cut or (tensor.op and tensor.op.sure):
                result.cut = tensor.cut or SymbolicCut(self.state.at(node), kind)
                break
        return result

    def write(self, name: str, node: ast.AST, target: Tensor, arguments: Sequence[Value]) -> Tensor:
        """The target, after the in-place operation of this name."""
        state, old, twin = self.state, target.op, twin_of(name)
        if old is not None and (old.is_leaf or old.views_leaf) and state.grad is not False:
            if old.sure and state.grad:
                self._illegal_write(state.event("write", node))
            return target
        if twin is None or twin not in DIFFERENTIABLE:
            new = (
                state.unknown(node, target, *arguments)
                if old or any(t.op for t in tensors_in(Items("", tuple(arguments))))
                else Tensor()
            )
            if name == "__setitem__" and new.op and state.grad:
                new.op.inputs = tuple(t.op for t in (target, *tensors_in(arguments[0])) if t.op)
                new.op.sure = any(op.sure for op in new.op.inputs)
        else:
            new = self.compute(twin, node, [Tensor(old, True), *arguments])
        if target.certain:
            self.spoil(target, state.event("update" if old and old.is_leaf else "write", node))
        if state.grad is not False:
            state.put(vars(target), "op", new.op)
            target.savers += new.savers if new.savers is not target.savers else []
            target.cut = None if new.op else target.cut or new.cut
        return target

    def spoil(self, target: Tensor, event: Action) -> None:
        for saver in target.savers:
            if saver.spoiled_by is None:
                self.state.put(vars(saver), "spoiled_by", event)
        if self.state.trail is None:
            target.savers.clear()

    def require_grad(self, node: ast.AST, target: Value, wanted: Value) -> None:
        if type(target) is not Tensor or (target.op is not None and not target.op.is_leaf and not target.op.sure):
            if wanted is not True:  # any parameter may be the one that is frozen
                for leaf in self.state.leaves:
                    leaf.sure = False
        elif target.op is not None:
            target.op.sure &= wanted is True or not target.op.is_leaf
        elif wanted is not False:
            op = self.state.leaf(node, wanted is True).op
            assert op is not None
            op.cut, target.cut = target.cut, None
            self.state.put(vars(target), "op", op)

    def piece(self, node: ast.AST, whole: Op | None) -> Tensor:
        """One of several results of one operation."""
        return Tensor(whole and self.state.op(node, (whole,), whole.sure), True)


def _saved(name: str, operands: list[Tensor], result: Tensor) -> list[Tensor]:
    if name in _SAVING_RESULT:
        return [result]
    if name in _SAVING_INPUT:
        first = operands[0].op
        return operands[:1] if first and first.sure else []
    if name in _PRODUCTS:
        return [one for one in operands if any(o is not one and o.op and o.op.sure for o in operands)]
    return []
