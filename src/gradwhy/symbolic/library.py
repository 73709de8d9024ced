"""CallEvaluator into torch and the standard library."""

from __future__ import annotations

import ast
from collections.abc import Callable

from gradwhy.model.symbolic import ancestry
from gradwhy.operations import (
    LAYERS,
    MODULE_METHODS_RETURNING_SELF,
    MODULE_METHODS_WITHOUT_EFFECT,
    Gives,
    LayerKind,
    Weights,
    giving,
)
from gradwhy.symbolic.autograd import Autograd
from gradwhy.symbolic.harmless import WRAPPERS
from gradwhy.symbolic.tensors import CUT_KINDS, DIFFERENTIABLE, FACTS
from gradwhy.symbolic.values import (
    CONSTANTS,
    GradMode,
    Instance,
    Items,
    Layer,
    Library,
    Range,
    SymbolicOptimizer,
    Tensor,
    UserFunction,
    Value,
    ops_in,
    parts,
    tensors_in,
)

Options = dict[str, Value]
FollowCall = Callable[[Value, ast.AST, list[Value], Options], Value]
_WITH_INDICES, _PIECES = giving(Gives.WITH_INDICES), giving(Gives.PIECES)
_FACTORIES, _COPIES = giving(Gives.FRESH, Gives.FRESH_LIKE), giving(Gives.COPY)
_LOSS_LAYER = LayerKind(Weights.NONE, "l1_loss")
_NO_EFFECT = ("torch.nn.utils.clip", "torch.nn.init.", "torch.cuda.", "torch.manual_seed", "torch.save", "torch.device")
_READERS = ("torch.utils.data.", "torch.optim.lr_scheduler.", "torch.distributions.", "tqdm.")


def _row_of(layer: str) -> LayerKind | None:
    return LAYERS.get(layer) or (_LOSS_LAYER if layer.endswith("Loss") else None)


class Torch:
    def __init__(self, autograd: Autograd, call: FollowCall) -> None:
        self._autograd, self._call = autograd, call
        self._state, self._tensors = autograd.state, autograd.tensors

    def function(self, full: str, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        """The result of a call of anything under `torch`."""
        state, name = self._state, full.rpartition(".")[2]
        if name in ("no_grad", "inference_mode", "enable_grad", "set_grad_enabled"):
            given = next(iter([*arguments, *options.values()]), True)
            switch = (name in ("enable_grad", "set_grad_enabled")) == given if type(given) is bool else None
            return GradMode(switch)
        if full in ("torch.autograd.grad", "torch.autograd.backward"):
            return self._autograd.call(name, node, arguments, options)
        if full.startswith(_NO_EFFECT) or name in ("autocast", "Generator"):
            return Tensor()
        if full.startswith(_READERS):
            loaded = state.unknown(node, *(part for part in arguments if type(part) is not SymbolicOptimizer))
            assert loaded.op is not None
            if not any(op.sure for op in ancestry(loaded.op, possible=True)):
                loaded.op.is_data, loaded.op.maybe = "data" in full, () if "data" in full else loaded.op.maybe
            return loaded
        if full.startswith("torch.optim.") and name[:1].isupper():
            return self._autograd.optimizer(arguments[0] if arguments else options.get("params"), name == "LBFGS")
        if name in WRAPPERS and arguments:
            return arguments[0]
        if name == "Parameter" or (name == "Variable" and options.get("requires_grad") is True):
            return state.leaf(node, options.get("requires_grad", arguments[1] if len(arguments) > 1 else True) is True)
        if name == "Variable" and arguments and not ops_in(arguments[0]):
            return self._tensors.cut("rebuild", node, arguments[0])
        if name == "checkpoint" and arguments and options.get("use_reentrant") is False:
            return state.unknown(node, self._call(arguments[0], node, arguments[1:], {}))
        if full.startswith("torch.nn.") and name[:1].isupper():
            return self._layer(name, node, arguments, options)
        return self.operation(name, node, arguments, options)

    def operation(self, name: str, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        """The result of a function of torch's or a method of a tensor, whose receiver comes first."""
        state, tensors = self._state, self._tensors
        first = arguments[0] if arguments else None
        if name in _FACTORIES or name in _COPIES:
            made = tensors.cut("rebuild", node, arguments[-1] if arguments and name in _COPIES else None)
            tensors.require_grad(node, made, options.get("requires_grad", False))
            return made
        if "out" in options:
            state.forget(options["out"])
        elif options.get("inplace", False) is not False and type(first) is Tensor:
            sure = options["inplace"] is True and not name.startswith("dropout")  # in eval mode it writes nothing
            return tensors.write(f"{name}_", node, first, arguments[1:]) if sure else state.unknown(node, first)
        elif name in DIFFERENTIABLE:
            return tensors.compute(name, node, [*arguments, *options.values()], type(first) is not Tensor)
        elif name in FACTS:
            return Tensor()
        elif name in CUT_KINDS:
            return tensors.cut(CUT_KINDS[name], node, first, name != "item")
        elif type(first) is Tensor:
            return self._method(name, node, first, arguments[1:], options)
        return state.unknown(node, *arguments, *options.values())

    def _method(self, name: str, node: ast.AST, tensor: Tensor, arguments: list[Value], options: Options) -> Value:
        state, tensors = self._state, self._tensors
        if name == "detach":
            alias = tensors.cut("detach", node, tensor, tensor.certain)
            alias.savers = tensor.savers
            return alias
        if name == "detach_":
            if tensor.op is not None and not tensor.op.sure:
                for source in tensor.op.maybe:  # it may be any of these
                    state.put(vars(source), "inputs", ())
                    state.put(vars(source), "saves", False)
            if tensor.op is not None:
                tensor.op.escaped = True
            state.put(vars(tensor), "op", None)
            return tensor
        if name == "backward":
            return self._autograd.call(name, node, [tensor, *arguments], options)
        if name == "requires_grad_":
            tensors.require_grad(node, tensor, next(iter([*arguments, *options.values()]), True))
            return tensor
        if name in _WITH_INDICES:
            values = tensors.compute("amax", node, [tensor, *arguments], False)
            along = "dim" in options or name in ("topk", "sort") or any(type(given) is int for given in arguments)
            if along:
                return Items("tuple", (values, tensors.cut("discrete", node, tensor)))
            return values if all(type(a) is Tensor and a.certain for a in arguments) else state.unknown(node, values)
        if name in _PIECES:
            whole = tensors.compute("clone", node, [tensor], False)
            return Items("pieces", (tensors.piece(node, whole.op),), False) if tensor.certain else whole
        if name.endswith("_") and not name.endswith("__"):
            return tensors.write(name, node, tensor, arguments)
        if name in ("register_hook", "retain_grad"):
            return Tensor()
        given = state.unknown(node, tensor, *arguments, *options.values())
        assert given.op is not None
        given.op.is_data = all(op.is_data for op in given.op.maybe)
        return given if given.op.maybe or not tensor.certain else Tensor()

    def _layer(self, kind: str, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        state, row = self._state, _row_of(kind)
        if row is None:
            return state.unknown(node, *arguments)
        if row.weights is Weights.OF_CHILDREN:
            whole = len(arguments) == 1 and type(arguments[0]) is Items
            members = arguments[0] if whole else Items("list", tuple(arguments), kind == "Sequential" or not arguments)
            return Layer(kind, children=members)
        affine = options.get("affine", options.get("elementwise_affine", True)) is True
        if row.weights is Weights.ALWAYS or (row.weights is Weights.IF_AFFINE and affine):
            weight = state.leaf(node, "_freeze" not in options and "**" not in options)
            vars(weight.op)["is_handled"] = False
            return Layer(kind, weight)
        if row.weights is Weights.NONE:
            positional = [] if row.inplace_at is None else arguments[row.inplace_at :]
            inplace = options.get("inplace", next(iter(positional), False))
            return Layer(kind, inplace=inplace is True, hooked=type(inplace) is not bool)
        return state.unknown(node, *arguments)

    def forward(self, layer: Layer, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        state, tensors, kind = self._state, self._tensors, layer.kind
        given = [*arguments, *options.values()]
        if layer.hooked or not given or (layer.children is not None and kind != "Sequential"):
            return state.unknown(node, layer, *given)
        if layer.children is not None:
            value = given[0]
            for child in layer.children.items:
                value = self._call(child, node, [value], {})
            return value if layer.children.exact else state.unknown(node, layer, value)
        row = _row_of(kind)
        assert row is not None
        if layer.weight is None:
            return self.operation(row.acts_as, node, given, {"inplace": True} if layer.inplace else {})
        if kind == "Linear":
            return tensors.compute("linear", node, [given[0], layer.weight])
        result = tensors.compute("layer_norm", node, [*given, layer.weight])
        if result.op is not None and result.op.saves:
            if row.saves_input and type(given[0]) is Tensor:
                given[0].savers.append(result.op)
            fed = any(tensor.op and tensor.op.sure for tensor in tensors_in(Items("", tuple(given))))
            if row.saves_weight or (fed and not kind.startswith("Embedding")):
                layer.weight.savers.append(result.op)
        if row.results == 1:
            return result
        first, second, third = (tensors.piece(node, result.op) for _ in range(3))
        first.cut = second.cut = third.cut = result.cut
        return Items("tuple", (first, Items("tuple", (second, third)) if row.results == 3 else second))

    def module_method(self, module: Layer | Instance, name: str, node: ast.AST, arguments: list[Value]) -> Value:
        """The result of a method of `nn.Module` itself; NotImplemented for one that is not known."""
        inside = parts(module)
        exact = not any(type(p) is Tensor and p.op and not p.op.is_leaf and not p.op.inputs for p in inside)
        weights = [part for part in inside if type(part) is Tensor and part.op and part.op.is_leaf]
        if name not in ("to", "cuda", "cpu", "train", "zero_grad", "__init__"):
            for weight in weights:
                vars(weight.op)["is_handled"] = True
        if name in MODULE_METHODS_RETURNING_SELF:
            return module
        if name in MODULE_METHODS_WITHOUT_EFFECT or name == "__init__":
            return Tensor()
        if name == "apply" and len(arguments) == 1 and type(arguments[0]) is UserFunction:
            for part in inside:
                if type(part) in (Layer, Instance):
                    self._call(arguments[0], node, [part], {})
            return module
        if name == "parameters":
            return Items("list", tuple(weights), False)
        if name == "named_parameters":
            return Items("list", tuple(Items("tuple", (Tensor(), weight)) for weight in weights), False)
        if name == "modules" and exact:
            return Items("list", tuple(part for part in inside if type(part) in (Layer, Instance)), False)
        if name == "children" and exact:
            members = (
                module.attributes.values() if isinstance(module, Instance) else getattr(module.children, "items", ())
            )
            return Items("list", tuple(part for part in members if type(part) in (Layer, Instance)), False)
        if name == "zero_grad":
            return self._autograd.clear(weights)
        if name == "requires_grad_":
            for weight in weights:
                self._tensors.require_grad(node, weight, arguments[0] if arguments else None)
            return module
        if name in ("register_buffer", "register_parameter", "add_module") and isinstance(module, Instance):
            if len(arguments) > 1 and type(arguments[0]) is str:
                self._state.put(module.attributes, arguments[0], arguments[1])
                return None
        return NotImplemented

    def copy(self, node: ast.AST, value: Value, depth: int = 6) -> Value:
        """The result of `copy.deepcopy` on a model."""
        kind = type(value)
        if kind in CONSTANTS or kind in (Library, Range):
            return value
        if depth and kind is Layer:
            weight, children = (part and self.copy(node, part, depth - 1) for part in (value.weight, value.children))
            if children is None or type(children) is Items:
                return Layer(value.kind, weight, children, value.inplace, value.hooked)
        if depth and kind is Instance:
            copies = {name: self.copy(node, part, depth - 1) for name, part in value.attributes.items()}
            return Instance(value.cls, copies, value.hooked)
        if depth and kind is Items:
            return Items(
                value.kind, tuple(self.copy(node, part, depth - 1) for part in value.items), value.exact, value.keys
            )
        if kind is Tensor and (value.op is None or value.op.is_leaf):
            return self._state.leaf(node, value.op.sure) if value.op else Tensor(None, value.certain)
        return self._state.unknown(node)
