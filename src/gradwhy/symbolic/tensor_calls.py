"""The functions of torch that compute with tensors, and the methods and attributes of tensors."""

from __future__ import annotations

import ast
from functools import partial

from gradwhy.model.proofs import Exported, WriteRefused
from gradwhy.operations import Gives, Trait, giving, having, is_write_name
from gradwhy.symbolic.graph import LeafOp
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.numbers import murky, some_index, some_size
from gradwhy.symbolic.tensors import DIFFERENTIABLE
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Invocation,
    Items,
    Library,
    Series,
    Tensor,
    Value,
    Varying,
    plain,
    tensors_in,
)
from gradwhy.trace.facts import CutKind

FACTS = giving(Gives.FACT) | {"nelement", "element_size", "is_contiguous", "is_floating_point", "get_device"}
CUT_KINDS: dict[str, CutKind] = dict.fromkeys(giving(Gives.NUMBERS), "detach")
CUT_KINDS |= dict.fromkeys(giving(Gives.DISCRETE, Gives.CHECK) - having(Trait.OF_DISTRIBUTIONS), "discrete")
_WITH_INDICES, _PIECES, _LOSSES = giving(Gives.WITH_INDICES), giving(Gives.PIECES), giving(Gives.LOSS)
_FRESH, _FRESH_LIKE, _COPIES = giving(Gives.FRESH), giving(Gives.FRESH_LIKE) | {"new"}, giving(Gives.COPY)
_FLAT = having(Trait.FLAT)
_SIZED = ("zeros", "ones", "empty", "rand", "randn")
_REDUCING = ("sum", "mean")
_PER_VALUE = ("mse_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits", "smooth_l1_loss", "kl_div")
_PER_ROW = ("cross_entropy", "nll_loss")
_KEEPING_THE_GRAPH = ("Tensor", "FloatTensor", "DoubleTensor")  # of a tensor that they are given whole
_CASTS = {"cuda": "cuda", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_OTHER_TYPES = ("float64", "double", "float16", "half", "bfloat16")
_INTEGERS = "long int int8 int16 int32 int64 uint8 short bool LongTensor IntTensor ByteTensor BoolTensor".split()
_SPECIAL = frozenset(
    {*_LOSSES, *_REDUCING, *_CASTS, "to", "type", "type_as", "view", "reshape", "gather", "squeeze", "unsqueeze"}
)
METHODS = frozenset(
    {*DIFFERENTIABLE, *CUT_KINDS, *FACTS, *_PIECES, *_WITH_INDICES, *_FRESH_LIKE, "detach", "new_tensor"}
)


class TensorCalls:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state, self._tensors, self._writes = (
            machine,
            machine.state,
            machine.tensors,
            machine.writes,
        )

    def operation(self, name: str, call: Invocation, certain: bool = True) -> Value:
        """The result of a function of torch's or a method of a tensor, whose receiver comes first."""
        tensors, node, arguments = self._tensors, call.node, call.arguments
        first = arguments[0] if arguments else call.options.get("input", call.options.get("tensors"))
        if name in DIFFERENTIABLE:
            if call.options and not isinstance(written := self._written(name, call, first), Absent):
                return written
            if type(first) is Series:
                arguments = [self._machine.listed(first, node), *arguments[1:]]
            if name in _SPECIAL and type(first) is Tensor:
                return self._with_its_shape(name, call, first, certain)
            return tensors.compute(
                name, node, [*arguments, *call.options.values()] if call.options else arguments, certain
            )
        if name in CUT_KINDS:
            if name == "numpy" and not call.options:
                self.export(first, node)
            result = tensors.cut(CUT_KINDS[name], node, first, CUT_KINDS[name] != "detach" and certain)
            if type(first) is Tensor and first.axes and name in ("argmax", "long"):
                result.axes = int(name == "long" or call.given(1, "dim") == 1)
            return result
        if name in FACTS:
            return (
                self.fact(first, name, node)
                if type(first) is Tensor and len(arguments) == 1
                else some_size(self._state.at(node))
            )
        if name in _FRESH or name in _FRESH_LIKE or name in _COPIES:
            return self._fresh(name, call)
        if type(first) is Tensor and not isinstance(found := self._method(name, call, first), Absent):
            return found
        unknown = self._state.derived(node, *call.values)
        if unknown.op is not None:
            unknown.op.is_unread = not unknown.op.is_data
        elif given := tensors_in(Items("tuple", tuple(call.values))):
            unknown.cuts = next((tensor.cuts for tensor in given if tensor.cuts), ())
        return unknown

    def fact(self, tensor: Tensor, name: str, node: ast.AST) -> Value:
        if name == "requires_grad":
            is_known = tensor.op.sure if tensor.op else tensor.certain
            return tensor.op is not None if is_known and not (tensor.op and tensor.op.escaped) else murky()
        if name in ("dim", "ndim") and tensor.leaf and tensor.leaf.rank is not None:
            return tensor.leaf.rank
        if name in ("shape", "size") and tensor.leaf and tensor.leaf.rank is not None:
            return Items("tuple", tuple(some_index() for _ in range(tensor.leaf.rank)))
        return some_size(self._state.at(node)) if name in ("shape", "size") else some_index()

    def export(self, value: Value, node: ast.AST) -> None:
        """NumPy refuses a tensor that requires a gradient."""
        state = self._state
        for tensor in tensors_in(value) if state.grad is True else ():
            op = tensor.op
            if op is not None and op.sure and tensor.certain and not op.escaped:
                kept = next((one for one in reversed(op.kept) if one.fills), op.kept[-1] if op.kept else None)
                state.fail(
                    Exported(
                        state.at(node),
                        op.at,
                        kept and Names((*state.scopes, state.scope)).keeper(kept, op),
                        op.entered_by is not None,
                    )
                )

    def _written(self, name: str, call: Invocation, first: Value) -> Value | Absent:
        """The result of an operation that was asked to write into a tensor."""
        state, out = self._state, call.options.get("out")
        if out is not None:
            given = [value for value in call.values if value is not out] + [out]
            if state.grad is True and any(one.op and one.op.sure for one in tensors_in(Items("tuple", tuple(given)))):
                state.fail(WriteRefused(state.at(call.node), "out"))
            if type(out) is Tensor and out.certain and out.op is None:
                return self._writes.write("copy_", call.node, out, [])
            self._machine.doubt.forget(out)
            return state.derived(call.node, *call.values)
        inplace = self._machine.setting(call, -1, "inplace", False)
        if inplace is False or type(first) is not Tensor:
            return ABSENT
        if name.startswith("dropout"):
            rate, training = plain(call.given(1, "p", 0.5)), plain(call.given(2, "training", True))
            if rate == 0 or training is False:
                return first
            inplace = inplace and type(rate) is float and training
        if inplace is True and first.certain:
            return self._writes.write(f"{name}_", call.node, first, [])
        result = self._tensors.compute(name, call.node, [Tensor(first.op, True)])
        result.cuts = result.cuts or first.cuts
        return result

    def _with_its_shape(self, name: str, call: Invocation, first: Tensor, certain: bool) -> Tensor:
        """Operations whose result is known to be one number, several, or of another type."""
        tensors, node = self._tensors, call.node
        if name in _REDUCING and len(call.arguments) == 1 and not call.options:
            result = tensors.apply(DIFFERENTIABLE[name], node, [first], certain)
            if result.op:
                result.op.is_reduced = True
            result.axes = 0
            return result
        rest = [plain(value) for value in call.values if value is not first]
        types = [value.last for value in rest if type(value) is Library]
        types += [value.rpartition(".")[2] for value in rest if type(value) is str]
        if name in ("to", "type", "type_as") and first.op and first.op.name in _FLAT and Tensor in map(type, rest):
            return self._state.derived(node, first)  # whole numbers, which may well get the type of integers
        if any(one in _INTEGERS for one in types) and name in ("to", "type"):
            return tensors.cut("discrete", node, first)
        if name == "type" and not rest:
            return Tensor()
        changes = name in _CASTS or any(one in _OTHER_TYPES for one in types) or "cuda" in [str(v)[:4] for v in rest]
        if changes and first.is_fresh and name in (*_CASTS, "to"):
            return tensors.apply(DIFFERENTIABLE["clone"], node, [first])
        result = tensors.compute(name, node, call.values, certain)
        if name == "unsqueeze" or (name in ("view", "reshape") and 1 in rest[:2]):
            result.is_thin = True
        if name in _LOSSES:
            is_unreduced = plain(call.options.get("reduction")) == "none" or call.options.get("reduce") is False
            result.axes = min(first.axes - 1, 1) if name in _PER_ROW else first.axes
            result.axes = max(result.axes, 0) if is_unreduced and name in _PER_VALUE + _PER_ROW else 0
            if result.op and len(call.arguments) <= 2 and plain(call.given(-1, "reduction", "mean")) in ("mean", "sum"):
                result.op.is_reduced = not is_unreduced
        elif name in _REDUCING:
            axis = plain(call.given(1, "dim", call.options.get("axis")))
            result.axes = 1 if first.axes and type(axis) is int and axis > 0 else 0
            if result.op and axis is None:
                result.op.is_reduced = True
        elif first.axes and name in ("view", "reshape"):
            result.axes = len(rest) if rest in ([-1], [-1, 1]) else 0
        elif first.axes and name in ("squeeze", "unsqueeze"):
            result.axes = 1 if name == "squeeze" else 2 * (rest in ([1], [-1]))
        elif name == "gather":
            index = call.given(2, "index")
            result.axes = index.axes if type(index) is Tensor else 0
        return result

    def _fresh(self, name: str, call: Invocation) -> Value:
        state, node, options = self._state, call.node, call.options
        source = call.arguments[-1] if call.arguments and name in _COPIES else None
        source = call.arguments[0] if call.arguments and name == "Variable" else source
        wanted = self._machine.setting(call, -1, "requires_grad", False) if options or call.is_open else False
        if type(source) is Tensor and source.op is not None and name in _KEEPING_THE_GRAPH:
            return state.derived(node, source)
        made = self._tensors.cut("rebuild", node, source) if source is not None else Tensor(None, True)
        sizes = call.arguments[0].items if call.arguments and type(call.arguments[0]) is Items else call.arguments
        if name in _SIZED and sizes and type(length := plain(sizes[0])) is int and length > 1:
            made.axes = min(len(sizes), 2)
        elif name in _FRESH_LIKE and name.endswith("_like") and call.arguments and type(call.arguments[0]) is Tensor:
            made.axes = call.arguments[0].axes
        made.is_fresh = name in _FRESH and not call.is_open and not options.keys() & {"device", "dtype"}
        known = [plain(size) for size in sizes[:2]] if name in _SIZED else []
        made.is_thin, made.length = 1 in known, known[0] if known and type(known[0]) is int else None
        if state.inference and name != "Variable":
            made.inference = state.at(node), state.inference
        if wanted is not False:
            inference, made.inference = made.inference, None
            self._writes.require_grad(node, made, wanted)
            made.inference = inference
        return made

    def _method(self, name: str, call: Invocation, tensor: Tensor) -> Value | Absent:
        machine, tensors, node, rest = self._machine, self._tensors, call.node, call.values[1:]
        if name == "detach":
            return tensors.alias(node, tensor, True)
        if name == "backward":
            return machine.autograd.backward(self._settle(call))
        if name == "detach_":
            return self._writes.detach_in_place(tensor)
        if name == "requires_grad_":
            self._writes.require_grad(node, tensor, machine.setting(call, 1, "requires_grad", True))
            return tensor
        if is_write_name(name):
            self._writes.write(name, node, tensor, rest)
            if tensor.op and isinstance(function := getattr(node, "func", None), ast.Attribute):
                receiver = function.value
                while isinstance(receiver, ast.Call) and isinstance(receiver.func, ast.Attribute):  # a chain of writes
                    receiver = receiver.func.value
                machine.containers.keep(tensor, receiver)
            return tensor
        if name in _WITH_INDICES:
            return self._with_indices(name, call, tensor)
        if name in ("values", "items") and not tensor.certain:  # a library's network has returned a dict
            part = partial(machine.containers.any_member, tensor, node)
            return Series(None, lambda *_: part() if name == "values" else Items("tuple", (Tensor(), part())), tensor)
        if name in _PIECES and (tensor.certain or name != "split" or type(plain(call.given(1, ""))) is int):
            count = plain(call.given(1, "chunks")) if name == "chunk" else None
            if (
                name == "split"
                and tensor.length
                and len(rest) == 1
                and type(size := plain(rest[0])) is int
                and size > 0
            ):
                count = -(-tensor.length // size)
            split = tensors.piece_of(node, tensor) if tensor.op and tensor.certain else tensor  # all share this node
            return Series(count if type(count) is int else None, lambda *_: self._piece(node, split), split)
        if name == "retain_grad":
            tensor.retains_gradient = True
            return None
        if name in ("register_hook", "register_post_accumulate_grad_hook"):
            for function in rest:
                machine.doubt.forget(function if name != "register_hook" or tensor.leaf is None else None, False)
            if tensor.leaf is not None:
                machine.gradients.look_at(tensor.leaf, node, "hook")
                tensor.leaf.is_handled |= name != "register_hook"
            tensor.retains_gradient = True
            return Tensor()
        return tensor if name in ("share_memory_", "pin_memory", "rename_") else ABSENT

    def _piece(self, node: ast.AST, whole: Tensor) -> Tensor:
        piece = self._tensors.piece_of(node, whole)
        piece.op = piece.op and whole.op
        piece.axes = whole.axes if whole.op is None and whole.axes > 1 and piece.base is not None else 0
        return piece

    def _settle(self, call: Invocation) -> Invocation:
        if call.options:
            call.options = {name: self._machine.settled(value, call.node) for name, value in call.options.items()}
        return call

    def autograd(self, name: str, call: Invocation) -> Value:
        if name == "grad":
            return self._machine.autograd.grad(self._settle(call))
        return self._machine.autograd.backward(self._settle(call), 5)

    def _with_indices(self, name: str, call: Invocation, tensor: Tensor) -> Value:
        rest = [plain(value) for value in call.values[1:]]
        values = self._tensors.compute("amax", call.node, [tensor, *rest], False)
        if "dim" in call.options or "axis" in call.options or name in ("topk", "sort") or int in map(type, rest):
            pair = Items("tuple", (values, self._tensors.cut("discrete", call.node, tensor)))
            pair.fields = ("values", "indices")
            return pair
        is_elementwise = all(type(value) is Tensor and value.certain for value in rest)
        return values if is_elementwise else self._state.derived(call.node, values)

    def index(self, source: Tensor, key: Value, node: ast.AST) -> Tensor:
        keys = key.items if type(key) is Items and key.kind == "tuple" else (key,)
        if all(_is_basic(part) for part in keys):
            view = self._tensors.apply(DIFFERENTIABLE["select"], node, [source])
            view.is_thin |= None in keys
            if type(keys[0] if keys else None) is slice and keys[0] == slice(None):
                view.axes = min(source.axes, 1)
            return view
        chosen = [part for part in keys if type(part) is Tensor and part.op is None]
        return self._tensors.apply(DIFFERENTIABLE["__getitem__"], node, [source, *chosen])

    def attribute(self, tensor: Tensor, name: str, node: ast.AST) -> Value:
        if tensor.no_gradient_of:
            self._tensors.use_no_gradient(tensor, node)
        if name in FACTS:
            return self.fact(tensor, name, node)
        if name == "grad":
            return self._machine.gradients.read(tensor, node)
        if name == "data" and (tensor.certain or not tensor.is_steady):
            return self._tensors.alias(node, tensor, False) if tensor.certain else self._doubtful_alias(tensor, node)
        if name in ("T", "mT") and (tensor.certain or tensor.op):
            return self._tensors.compute("t", node, [tensor], False)
        if name in ("grad_fn", "is_leaf"):
            return murky()
        return self._state.derived(node, tensor) if tensor.certain else self.field(tensor, name, node, 0)

    def field(self, unknown: Tensor, name: str, node: ast.AST, axes: int) -> Value:
        """An attribute or an entry of an unknown value. It stays the same until something may have changed it."""
        if unknown.fields is None:
            unknown.fields = {}
        if name not in unknown.fields:
            member = unknown.fields[name] = self._machine.containers.any_member(unknown, node)
            assert type(member) is Tensor
            member.is_steady, member.axes = unknown.is_steady, axes
        return unknown.fields[name]

    def _doubtful_alias(self, tensor: Tensor, node: ast.AST) -> Tensor:
        """An unknown value may be a weight, which the program then writes through `.data`."""
        for source in tensor.op.maybe if tensor.op else ():
            for leaf in (source, *source.maybe):
                if isinstance(leaf, LeafOp):
                    leaf.was_written = True
        return self._tensors.alias(node, tensor, False)


def _is_basic(key: Value) -> bool:
    key = plain(key)
    return key is ... or key is None or type(key) in (int, slice, Varying) or (type(key) is Tensor and key.is_index)
