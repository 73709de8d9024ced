"""Apply torch's operations to symbolic tensors: what they record, save, share and cut."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from gradwhy.model.proofs import InferenceUsed, NotALeaf, Point
from gradwhy.operations import OPERATIONS, Gives, Saves, Trait
from gradwhy.symbolic.graph import Cutting, Op, ancestry, leaves_of
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.state import State
from gradwhy.symbolic.values import Entries, Generator, Items, Object, Series, Tensor, Value, tensors_in
from gradwhy.trace.facts import CutKind

_MOST_CUTS = 3
_MOST_VIEWS = 32


class Facts(NamedTuple):
    """A row of the table of operations, in the form in which it is asked most often."""

    name: str
    saves: Saves
    views: bool = False
    adds: bool = False
    scales: bool = False
    is_linear: bool = False
    is_elementwise: bool = False
    is_striding: bool = False
    may_return_its_input: bool = False
    takes_only_its_receiver: bool = False


_WITH_A_GRAPH = (Gives.VIEW, Gives.SUM, Gives.JOINED, Gives.SCALED, Gives.CONVERTED, Gives.COMPUTED, Gives.LOSS)
_MAYBE_VIEWS = "reshape reshape_as flatten unflatten ravel contiguous dropout dropout2d diagonal".split()
DIFFERENTIABLE = {
    name: Facts(
        name,
        row.saves,
        row.gives is Gives.VIEW,
        row.gives in (Gives.SUM, Gives.JOINED),
        row.gives in (Gives.SCALED, Gives.CONVERTED),
        row.saves is Saves.OPERANDS and Trait.LINEAR in row.traits,
        Trait.ELEMENTWISE in row.traits,
        Trait.STRIDING in row.traits,
        row.gives is Gives.CONVERTED or name in _MAYBE_VIEWS,
        Trait.RECEIVER_ONLY in row.traits,
    )
    for name, row in OPERATIONS.items()
    if row.gives in _WITH_A_GRAPH
}
_NOTHING, _VARIES, _RESULT, _INPUT, _OPERANDS = Saves.NOTHING, Saves.VARIES, Saves.RESULT, Saves.INPUT, Saves.OPERANDS


class Tensors:
    def __init__(self, state: State) -> None:
        self.state = state

    def compute(self, name: str, node: ast.AST, arguments: Sequence[Value], certain: bool = True) -> Tensor:
        """The result of a differentiable operation."""
        facts, operands = DIFFERENTIABLE[name], []
        for argument in arguments[:1] if facts.takes_only_its_receiver else arguments:
            if type(argument) is Tensor:
                operands.append(argument)
            elif type(argument) is Items:
                operands += tensors_in(argument)
                if argument.lost or not (argument.exact or argument.items):
                    operands.append(self.state.unknown(node, argument))
            elif type(argument) in (Object, Entries, Series, Generator):  # it may have operators of its own
                return self.state.unknown(node, *arguments)
        if name == "einsum" and len(operands) == 1:  # it may only rearrange
            facts = DIFFERENTIABLE["reshape"]
        return self.apply(facts, node, operands, certain)

    def apply(self, facts: Facts, node: ast.AST, operands: list[Tensor], certain: bool = True) -> Tensor:
        state = self.state
        inputs: tuple[Op, ...] = ()
        constants: tuple[tuple[int, Tensor], ...] = ()
        live, axes, only_data, is_thin = 0, 0, True, False
        for at, operand in enumerate(operands):
            certain = certain or operand.certain
            if operand.axes > axes:
                axes = operand.axes
            if operand.is_thin:
                is_thin = True
            if (source := operand.op) is not None:
                inputs += (source,)
                live += source.sure
                only_data = only_data and source.is_data
            elif operand.cuts:
                constants += ((at, operand),)
            elif operand.no_gradient_of:
                self.use_no_gradient(operand, node)
        result = Tensor(None, certain or live > 0)
        if is_thin and not facts.adds:
            result.is_thin = True
        if facts.is_elementwise and axes:
            result.axes = axes
        if operands and (facts.views or facts.may_return_its_input):
            self._share(facts, operands[0], result)
        elif state.inference:
            result.inference = state.at(node), state.inference
        if state.grad is False:
            if inputs and (facts.views or facts.may_return_its_input):  # it may well require a gradient still
                result.op = state.derived(node, *operands).op
                return result
            if constants or live:
                result.cuts = self._unrecorded(node, inputs if live else (), constants)
            return result
        if not inputs or (constants and only_data):
            if constants:
                result.cuts = _cuts_of(constants)
            return result
        if state.grad is None:
            return state.unknown(node, *operands)
        op = result.op = state.op(node, inputs, live > 0)
        op.name = facts.name
        if only_data:
            op.is_data = True
        if constants:
            op.constants = constants
            state.knots.append(op)
        if facts.adds:
            op.adds = True
        elif facts.scales or (facts.is_linear and len(inputs) == 1):
            op.scales = True
        if facts.saves is not _NOTHING and facts.saves is not _VARIES:
            op.saves = facts.saves is not _OPERANDS or _multiplies_a_graph(facts, operands)
            if live:
                self.save(op, _saved(facts, operands, result))
        return result

    def _share(self, facts: Facts, source: Tensor, result: Tensor) -> None:
        if facts.may_return_its_input:
            result.may_be_same, result.original = True, source
            result.is_strided = source.is_strided
            if facts.scales and source.inference and self.state.inference:
                result.inference = source.inference
            if source.gradient_of:
                result.gradient_of = source.gradient_of
            return
        result.savers, result.inference = source.savers, source.inference
        result.is_strided = facts.is_striding or source.is_strided
        if source.gradient_of or source.data_of:
            result.gradient_of, result.data_of = source.gradient_of, source.data_of
        if source.certain:
            base = result.base = source.base or source
            result.is_piece = source.is_piece and self.state.grad is True
            self.state.knots.append(result)
            base.views = (*base.views[-_MOST_VIEWS:], result)

    def save(self, op: Op, saved: Sequence[Tensor]) -> None:
        state = self.state
        if state.layer:
            op.layer = state.layer
        if state.saves_copies:
            return
        for tensor in saved:
            tensor.savers.append(op)
            if tensor.inference and tensor.certain:
                state.fail(self.inference_used(tensor, op.at, True))

    def inference_used(self, tensor: Tensor, at: Point, is_saved: bool) -> InferenceUsed:
        assert tensor.inference is not None
        kept = (tensor.base or tensor).kept
        return InferenceUsed(at, is_saved, *tensor.inference, kept and Names(()).keeper(kept, None))

    def _unrecorded(
        self, node: ast.AST, inputs: tuple[Op, ...], constants: tuple[tuple[int, Tensor], ...]
    ) -> tuple[Cutting, ...]:
        """The cuts of a result under `no_grad`. That one's source is the graph which would have been recorded."""
        state, cuts = self.state, _cuts_of(constants)
        earlier = tuple(cut.source for _, one in constants for cut in one.cuts if cut.at == state.grad_switch)
        if state.grad_switch is None or (not inputs and len(earlier) < 2):
            return cuts
        source = state.op(node, inputs + earlier, True)
        source.switch = state.grad_switch
        own = Cutting(state.grad_switch, "no_grad", source, state.time)
        return (own, *(cut for cut in cuts if cut.at != own.at))[:_MOST_CUTS]

    def cut(self, kind: CutKind, node: ast.AST, value: Value, certain: bool = True) -> Tensor:
        """The values without their graph."""
        state, result = self.state, Tensor(None, certain)
        tensors = tensors_in(value)
        graphs = tuple(tensor.op for tensor in tensors if tensor.op is not None and not tensor.op.is_data)
        for tensor in tensors:
            if tensor.cuts:
                result.cuts = (*result.cuts, *(cut for cut in tensor.cuts if cut not in result.cuts))[:_MOST_CUTS]
            elif tensor.no_gradient_of and tensor is value:
                self.use_no_gradient(tensor, node)
        if sure := tuple(op for op in graphs if op.sure):
            source = sure[0] if len(sure) == 1 else state.op(node, sure, True)
            result.cuts = (Cutting(state.at(node), kind, source, state.time), *result.cuts)[:_MOST_CUTS]
        return result

    def alias(self, node: ast.AST, tensor: Tensor, shares_version: bool) -> Tensor:
        """The result of `detach()`, or of `.data`."""
        alias = self.cut("detach", node, tensor, tensor.certain)
        alias.axes, alias.is_strided, alias.is_fresh = tensor.axes, tensor.is_strided, tensor.is_fresh
        alias.gradient_of, alias.data_of = tensor.gradient_of, tensor.leaf or tensor.data_of
        if shares_version:
            alias.savers = tensor.savers
        return alias

    def result_of(self, node: ast.AST, whole: Tensor) -> Tensor:
        """One of several results of one operation."""
        part = Tensor(whole.op and self.state.op(node, (whole.op,), whole.op.sure), True)
        part.cuts, part.inference = whole.cuts, whole.inference
        if part.op and whole.op:
            part.op.is_data = whole.op.is_data
        return part

    def piece_of(self, node: ast.AST, whole: Tensor) -> Tensor:
        """One of the views that a loop over a tensor gets, or that `chunk` gives."""
        piece = self.apply(DIFFERENTIABLE["select"], node, [whole], False)
        piece.is_piece = piece.op is not None
        return piece

    def use_no_gradient(self, gradient: Tensor, node: ast.AST) -> None:
        """The `.grad` of a computed tensor is None, and nothing can be computed from that."""
        tensor = gradient.no_gradient_of
        if tensor is not None and tensor.op is not None and not self.state.guards:
            variable = tensor.op.kept[-1].variable if tensor.op.kept else None
            self.state.fail(
                NotALeaf("none-used", self.state.at(node), tensor.op.at, variable, None, has_weights(tensor.op))
            )


def is_computed(tensor: Tensor) -> bool:
    """Whether it surely has a `grad_fn`."""
    op = tensor.op
    if op is None or not op.sure or tensor.leaf is not None or op.escaped:
        return False
    while op.name in _MAYBE_SAME or not op.name:  # `to()` returns a leaf itself where nothing has to change
        if len(op.inputs) != 1 or op.maybe:
            return False
        op = op.inputs[0]
    return True


_MAYBE_SAME = frozenset(name for name, facts in DIFFERENTIABLE.items() if facts.may_return_its_input)


def has_weights(op: Op) -> bool:
    """A `Parameter` that a tensor is merely converted from was meant to be the tensor."""
    line = getattr(op.at.node, "lineno", None)
    leaves = leaves_of(ancestry(op))
    return any((one.is_parameter or one.optimizers) and getattr(one.at.node, "lineno", 0) != line for one in leaves)


def _cuts_of(constants: tuple[tuple[int, Tensor], ...]) -> tuple[Cutting, ...]:
    if len(constants) == 1:
        return constants[0][1].cuts
    newest = {cut.at: cut for _, constant in constants for cut in constant.cuts}
    return tuple(newest.values())[:_MOST_CUTS]


def _multiplies_a_graph(facts: Facts, operands: list[Tensor]) -> bool:
    """Not so where only a bias has one, or where `einsum` only rearranges."""
    return facts.is_elementwise or (len(operands) > 1 and (operands[0].op is not None or operands[1].op is not None))


def _saved(facts: Facts, operands: list[Tensor], result: Tensor) -> list[Tensor]:
    if facts.saves is _RESULT:
        return [result]
    if facts.saves is Saves.EACH:
        return [tensor for tensor in operands[:2] if not tensor.is_strided]
    if facts.saves is _INPUT:
        first = operands[0].op
        return operands[:1] if first and first.sure else []
    if facts.saves is not _OPERANDS or len(operands) < 2 or (facts.name == "einsum" and len(operands) > 2):
        return []
    one, other = operands[:2]  # a third is a bias
    saved = [one] if other.op and other.op.sure else []
    saved += [other] if (one.op and one.op.sure) or (facts.name == "div" and one.certain) else []
    return saved if facts.is_elementwise else [tensor for tensor in saved if not tensor.is_strided]
