"""Follow calls into the user's functions, methods and models."""

from __future__ import annotations

import ast
from abc import abstractmethod

from gradwhy.model.proofs import Proof
from gradwhy.model.symbolic import Round
from gradwhy.operations import LAYERS, Weights
from gradwhy.symbolic.expressions import ExpressionEvaluator
from gradwhy.symbolic.harmless import LOGGING_METHODS, PLAIN_PACKAGES
from gradwhy.symbolic.library import Options, Torch
from gradwhy.symbolic.tensors import CUT_KINDS, DIFFERENTIABLE, FACTS
from gradwhy.symbolic.values import (
    ABSENT,
    CONSTANTS,
    Instance,
    Items,
    Layer,
    Library,
    Method,
    Namespace,
    Super,
    SymbolicOptimizer,
    Tensor,
    UserClass,
    UserFunction,
    Value,
)

_DEEPEST = 12
_WEIGHTED = {name for name, kind in LAYERS.items() if kind.weights is Weights.ALWAYS}


class CallEvaluator(ExpressionEvaluator):
    def __init__(self, proofs: list[Proof]) -> None:
        super().__init__(proofs)
        self.torch = Torch(self.autograd, self.call)
        self.running: list[tuple[UserFunction, Value]] = []
        self.followed: set[ast.AST] = set()
        self.discarded: ast.AST | None = None  # the call whose result is not used, and which so exists for its effects

    @abstractmethod
    def run_body(self, function: UserFunction) -> Value: ...

    @abstractmethod
    def is_generator(self, function: UserFunction) -> bool: ...

    def call_node(self, node: ast.Call) -> Value:
        discarded = self.discarded is node
        if type(node.func) is ast.Attribute:
            callee = self.attribute(self.evaluate(node.func.value), node.func.attr, node.func, True)
        else:
            callee = self.evaluate(node.func)
        arguments, exact = self.spread(node.args)
        options: Options = {}
        for item in node.keywords:
            value = self.evaluate(item.value)
            if item.arg:
                options[item.arg] = value
            elif type(value) is Items and value.kind == "dict" and value.exact:
                options.update(zip(value.keys, value.items, strict=False))
            else:
                options["**"] = value
        if not exact:
            if type(callee) is Library and callee.name.endswith("Sequential"):
                arguments = [Items("list", tuple(arguments), False)]
            elif type(callee) is not Library:
                options["**"] = Items("list", tuple(arguments))
                arguments = arguments[: next(at for at, a in enumerate(node.args) if type(a) is ast.Starred)]
        self.discarded = node if discarded else None
        return self.call(callee, node, arguments, options)

    def call(self, callee: Value, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        kind, result = type(callee), NotImplemented
        if kind is Library:
            result = self._library(callee.name, node, arguments, options)
        elif kind is Method and callee.function:
            result = self.enter(callee.function, node, [callee.receiver, *arguments], options)
        elif kind is Method:
            result = self._method(callee.receiver, callee.name, node, arguments, options)
        elif kind is Layer:
            result = self.torch.forward(callee, node, arguments, options)
        elif kind is UserFunction:
            result = self.enter(callee, node, arguments, options)
        elif kind is UserClass:
            result = self.instantiate(callee, node, arguments, options)
        elif kind is Instance and not callee.hooked:
            for name in ("__call__", "forward"):
                method = self.attribute(callee, name, node, True)
                if type(method) is Method and method.function:
                    return self.call(method, node, arguments, options)
        return self._unfollowed(callee, node, arguments, options) if result is NotImplemented else result

    def _unfollowed(self, callee: Value, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        given = [*arguments, *options.values()]
        result = self.state.unknown(node, callee, *given)
        for_effects = self.discarded is node
        for value in (callee.receiver if type(callee) is Method else callee, *given):
            self.state.forget(value, tensors=for_effects)
            if type(value) is UserFunction:  # it may be called, and change what it closes over
                for part in ast.walk(value.node):
                    if type(part) is ast.Name and part.id in value.scope.names:
                        self.state.forget(value.scope.names[part.id])
                    elif isinstance(part, ast.Global | ast.Nonlocal):
                        value.scope.volatile.update(part.names)
        if for_effects and type(callee) is Method and ("step" in callee.name or "zero" in callee.name):
            if callee.name != "step" or given:
                self.autograd.clear(None)
        return result

    def _library(self, full: str, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        package, _, name = full.partition(".")
        if package == "torch":
            return self.torch.function(full, node, arguments, options)
        if package in PLAIN_PACKAGES and not name.startswith(("sample", "choice", "shuffle")):
            return self.tensors.cut("rebuild", node, Items("tuple", tuple(arguments)), False)
        if full == "super" and self.running and (owner := self.running[-1][0].owner):
            return Super(self.running[-1][1], owner)
        if full == "copy.deepcopy" and arguments:
            return self.torch.copy(node, arguments[0])
        if full == "isinstance" and len(arguments) == 2:
            return _is_instance(*arguments)
        if full in ("getattr", "setattr") and len(arguments) > 1 and type(arguments[1]) is str:
            if full == "setattr" and type(arguments[0]) is Instance and len(arguments) == 3:
                return self.state.put(arguments[0].attributes, arguments[1], arguments[2])
            if full == "getattr" and len(arguments) == 2:
                return self.attribute(arguments[0], arguments[1], node)
        if full == "itertools.chain":
            columns = [self.containers.members(source, node)[0] for source in arguments]
            return Items("list", tuple(member for column in columns for member in column), False)
        if not name or package in ("collections", "tqdm"):
            return self.containers.builtin(full.rpartition(".")[2], node, arguments, options)
        return NotImplemented

    def _method(self, receiver: Value, name: str, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        kind = type(receiver)
        if name in LOGGING_METHODS and kind is not Instance:
            return Tensor()
        if kind is Tensor:
            if name == "backward" and arguments and not receiver.certain and type(arguments[0]) is Tensor:
                return self.autograd.call(name, node, arguments[:1], {"**": None})  # `accelerator.backward(loss)`
            if name == "zero_grad":
                return self.autograd.clear(None)
            known = name in DIFFERENTIABLE or name in CUT_KINDS or name in FACTS
            known |= name in ("detach", "detach_", "backward", "requires_grad_")
            if receiver.certain or (receiver.op and receiver.op.sure) or (known and self.discarded is not node):
                return self.torch.operation(name, node, [receiver, *arguments], options)
            if name in ("detach_", "backward", "requires_grad_") or (receiver.op is None and not arguments):
                return self.torch.operation(name, node, [receiver, *arguments], options)
            if name == "eval" or name == "train":
                return receiver
        elif kind is Items:
            return self.containers.method(receiver, name, node, arguments)
        elif kind is SymbolicOptimizer:
            return self._optimizer(receiver, name, node, [*arguments, *options.values()])
        elif kind is Layer and name == "forward":
            return self.torch.forward(receiver, node, arguments, options)
        elif kind is Layer and receiver.children and name in ("append", "values", "items", "keys"):
            return self.containers.method(receiver.children, name, node, arguments)
        elif kind is Layer or kind is Instance:
            return self.torch.module_method(receiver, name, node, [*arguments, *options.values()])
        elif kind in CONSTANTS:
            return Tensor()
        return NotImplemented

    def _optimizer(self, optimizer: SymbolicOptimizer, name: str, node: ast.AST, given: list[Value]) -> Value:
        if name == "zero_grad":
            return self.autograd.clear(optimizer.members)
        if name != "step":
            optimizer.escaped |= "state_dict" not in name
            return Tensor() if "state_dict" in name else NotImplemented
        state, outer = self.state, self.state.rounds
        identity = state.tick()
        for closure in given[:1] * (1 + optimizer.repeats_closure):
            state.rounds = (*outer, Round(identity, state.tick(), True, False, False))
            self.call(closure, node, [], {})
            state.rounds = outer
            self.autograd.step(optimizer, node, True)
        if not given:
            self.autograd.step(optimizer, node, False)
        return self.state.unknown(node)

    def instantiate(self, cls: UserClass, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        instance = Instance(cls)
        lineage = list(cls.lineage())
        if any(
            type(base) is UserClass and not {"__getattr__", "__setattr__", "__new__"}.isdisjoint(base.members)
            for base in lineage
        ):
            return NotImplemented
        initialiser = self.attribute(instance, "__init__", node, True)
        if type(initialiser) is Method and initialiser.function:
            self.call(initialiser, node, arguments, options)
        elif arguments or options:
            fields = [s.target.id for s in cls.node.body if type(s) is ast.AnnAssign and type(s.target) is ast.Name]
            if not fields or not cls.node.decorator_list or cls.bases:
                return NotImplemented
            instance.attributes.update(dict(zip(fields, arguments, strict=False)) | options)
        return instance

    def enter(self, function: UserFunction, node: ast.AST, arguments: list[Value], options: Options) -> Value:
        state, depth = self.state, sum(active is function for active, _ in self.running)
        if function.style == "unknown" or len(self.running) > _DEEPEST or depth > 2 or self.is_generator(function):
            return self._unfollowed(None, node, [function, *arguments], options)
        self.followed.add(function.node)
        saved = self.scope, state.path, state.caller, state.grad, state.grad_switch
        state.caller, state.path = state.at(node), function.path
        self.scope = Namespace(function.path, {}, function.scope)
        self.running.append((function, arguments[0] if arguments else None))
        try:
            self._bind(function.node, arguments, dict(options))
            if function.style == "no_grad":
                state.grad, state.grad_switch = False, state.at(function.node.decorator_list[0])  # type: ignore[union-attr]
            return self.run_body(function)
        finally:
            self.running.pop()
            self.scope, state.path, state.caller = saved[:3]
            if function.style == "no_grad":
                state.grad, state.grad_switch = saved[3:]

    def _bind(self, node: ast.FunctionDef | ast.Lambda, arguments: list[Value], options: Options) -> None:
        spec, names, rest = node.args, self.scope.names, options.pop("**", ABSENT)
        positional = [*spec.posonlyargs, *spec.args]
        defaults: list[ast.expr | None] = [None] * (len(positional) - len(spec.defaults))
        pairs = zip((*positional, *spec.kwonlyargs), (*defaults, *spec.defaults, *spec.kw_defaults), strict=True)
        for at, (parameter, default) in enumerate(pairs):
            if at < min(len(arguments), len(positional)):
                names[parameter.arg] = arguments[at]
            elif parameter.arg in options:
                names[parameter.arg] = options.pop(parameter.arg)
            elif rest is ABSENT and isinstance(default, ast.Constant | ast.Name | ast.Attribute):
                names[parameter.arg] = self.evaluate(default)
            else:
                names[parameter.arg] = self.state.unknown(parameter, rest)
        if spec.vararg:
            names[spec.vararg.arg] = Items("tuple", tuple(arguments[len(positional) :]), rest is ABSENT)
        if spec.kwarg:
            names[spec.kwarg.arg] = Items("dict", tuple(options.values()), rest is ABSENT, tuple(options))
        if rest is not ABSENT:
            self.state.forget(rest, tensors=False)


def _is_instance(value: Value, classes: Value) -> Value:
    options = classes.items if type(classes) is Items else (classes,)
    names = [option.name.rpartition(".")[2] for option in options if type(option) is Library]
    if type(value) is Instance and all(type(option) is UserClass for option in options):
        return any(option in options for option in value.cls.lineage())
    if type(value) in (Layer, Instance) and len(names) == len(options) and set(names) <= _WEIGHTED:
        if type(value) is Layer:
            return value.kind in names
        if not any(type(base) is Library and base.name.endswith(tuple(names)) for base in value.cls.lineage()):
            return False
    if type(value) in (Layer, Items) and all(type(option) is UserClass for option in options):
        return False
    if set(names) <= {"Tensor", "tuple", "list", "dict"} and len(names) == len(options):
        if type(value) is Items and value.kind != "pieces":
            return value.kind in names
        if type(value) is Tensor and value.certain:
            return "Tensor" in names
    return Tensor()
