"""The built-in functions by which a program asks about its own objects and names."""

from __future__ import annotations

import ast

from gradwhy.operations import LAYERS
from gradwhy.symbolic.layers import FOREIGN, PART, WRAPPER, row_of
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.numbers import murky
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Class,
    Entries,
    Function,
    Generator,
    Handler,
    Invocation,
    Items,
    Library,
    Namespace,
    Object,
    Series,
    Stepper,
    Super,
    Tensor,
    Value,
    Varying,
    is_live,
    library,
    plain,
)

_PLAIN_TYPES = {"tuple": Items, "list": Items, "dict": Entries, "str": str, "int": int, "float": float, "bool": bool}
_TENSOR_TYPES = ("Tensor", "Variable")


class Reflection:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state, self._containers = machine, machine.state, machine.containers

    def handlers(self) -> dict[str, Handler]:
        return {
            "isinstance": self._isinstance, "hasattr": self._hasattr, "getattr": self._getattr, "type": self._type,
            "setattr": self._setattr, "super": self._super, "vars": self._vars, "globals": self._globals,
            "eval": self._eval, "issubclass": lambda _: Tensor(),
        }  # fmt: skip

    def _isinstance(self, call: Invocation) -> Value:
        value, classes = plain(call.given(0, "")), call.given(1, "")
        answers = [_is_instance(value, one) for one in (classes.items if type(classes) is Items else [classes])]
        is_lost = type(value) is Tensor and value.op is not None and not value.op.is_data
        return True if True in answers else (murky() if is_lost else Tensor()) if None in answers else False

    def _hasattr(self, call: Invocation) -> Value:
        owner, name = plain(call.given(0, "")), plain(call.given(1, ""))
        if type(owner) is Entries and owner.is_dotted and isinstance(name, str):
            return name in owner or (Tensor() if not owner.exact else False)
        if type(owner) is Tensor and owner.certain and name in ("detach", "item", "shape", "to", "grad_fn", "cpu"):
            return True
        if type(owner) is not Object or not isinstance(name, str):
            return False if owner is None else Tensor()
        if name in owner.attributes or (owner.cls and owner.cls.find(name) is not ABSENT):
            return True
        is_closed = not (owner.is_open or owner.escaped or (owner.cls and owner.cls.find("__getattr__") is not ABSENT))
        is_torch_s = name in ("forward", "training", "parameters", "to", "cuda", "train", "eval", "state_dict")
        is_torch_s |= bool(owner.kind) and name in ("reset_parameters", "flatten_parameters", "weight", "bias")
        return (
            False
            if is_closed and not is_torch_s and not (owner.kind and name.startswith(("in_", "out_")))
            else Tensor()
        )

    def _getattr(self, call: Invocation) -> Value | Absent:
        machine, owner = self._machine, call.given(0, "")
        name = machine.settled(call.given(1, ""), call.node)
        if not isinstance(name, str):
            return self._state.unknown(call.node) if type(owner) in (Library, Namespace) else ABSENT
        is_there = self._hasattr(call) if len(call.arguments) > 2 and type(owner) not in (Library, Namespace) else True
        if is_there is False:
            return call.arguments[2]
        found = machine.attribute(owner, name, call.node)
        return (
            found
            if is_there is True or type(found) is Tensor
            else machine.doubt.join(found, call.arguments[2], call.node)
        )

    def _setattr(self, call: Invocation) -> Value | Absent:
        owner, name, value = call.given(0, ""), plain(call.given(1, "")), call.given(2, "")
        if type(owner) is Object:
            owner.is_open |= bool(self._machine.pacing.running) or not isinstance(name, str)
        if isinstance(name, str):
            self._machine.set_attribute(owner, name, call.node, value)
            return None
        if type(owner) is Entries:
            self._containers.set_entry(owner, name, value)
            return None
        return ABSENT

    def _type(self, call: Invocation) -> Value:
        value = plain(call.given(0, ""))
        if type(value) is Object and (value.cls or row_of(value.kind)):
            return value.cls or library(f"torch.nn.{value.kind}")
        if type(value) is Tensor and value.certain and value.leaf is None:
            return library("torch.Tensor")
        if type(value) is Items and not value.fields:
            return library(value.kind)
        return library(type(value).__name__) if isinstance(value, str | int | float) else self._state.unknown(call.node)

    def _super(self, call: Invocation) -> Value | Absent:
        scope: Namespace | None = self._state.scope
        while scope is not None and (scope.function is None or scope.function.owner is None):
            scope = scope.outer
        if len(call.arguments) == 2 and type(owner := call.arguments[0]) is Class:
            return Super(call.arguments[1], owner)
        return (
            Super(scope.receiver, scope.function.owner) if scope and scope.function and scope.function.owner else ABSENT
        )

    def _vars(self, call: Invocation) -> Value | Absent:
        owner = call.given(0, "")
        if type(owner) is Object and not is_live(Items("tuple", tuple(owner.attributes.values()))):
            return self._containers.new_mapping(owner.attributes.items())
        return self._machine.attribute(owner, "__dict__", call.node) if call.arguments else ABSENT

    def _globals(self, _: Invocation) -> Value:
        scope = self._state.scope
        while scope.outer is not None:
            scope = scope.outer
        return self._machine.names_of(scope)

    def _eval(self, call: Invocation) -> Value | Absent:
        text = self._machine.settled(call.given(0, ""), call.node)
        if not isinstance(text, str) or not all(part.isidentifier() for part in text.split(".")):
            return ABSENT
        first, *rest = text.split(".")
        value = self._machine.evaluate(ast.copy_location(ast.Name(first, ast.Load()), call.node))
        for name in rest:
            value = self._machine.attribute(value, name, call.node)
        return value


def _is_instance(value: Value, cls: Value) -> bool | None:
    if type(value) is Series and type(cls) is Library and cls.last == "DataLoader":
        return value.over_data or None
    if type(value) is Stepper and type(cls) is Library and cls.last in _PLAIN_TYPES:
        return False
    if (type(value) is Tensor and not value.certain) or type(value) in (Varying, Library, Series, Generator):
        return None
    if type(cls) is Class:
        if type(value) is Object and any(type(base) is Library and base.last == "Protocol" for base in cls.bases):
            has_all = value.cls is not None and all(value.cls.find(name) is not ABSENT for name in cls.members)
            return has_all or None
        if (type(value) is Items and value.fields) or (type(value) is Entries and value.is_dotted):
            return None
        return type(value) is Object and value.cls is not None and cls in value.cls.lineage
    if type(cls) is not Library:
        return None
    name = cls.last
    if type(value) is Object:
        if name == "Module" or value.kind == name:
            return value.is_module
        if value.kind == WRAPPER or (value.kind in (FOREIGN, PART) and name not in _PLAIN_TYPES):
            return None
        is_plain = name in _PLAIN_TYPES or name in _TENSOR_TYPES or name in LAYERS or name.endswith("Parallel")
        return False if is_plain and not (value.cls and value.cls.is_open) else None
    if name in _PLAIN_TYPES:
        return value.kind == name if type(value) is Items else isinstance(value, _PLAIN_TYPES[name])
    if name in _TENSOR_TYPES:
        return type(value) is Tensor
    if name == "Parameter":
        return type(value) is Tensor and value.leaf is not None and value.leaf.is_parameter
    return False if cls.package == "torch.nn" and type(value) is not Function else None
