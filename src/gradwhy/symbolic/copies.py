"""A model of `copy.deepcopy`."""

from __future__ import annotations

import ast

from gradwhy.model.proofs import NotALeaf
from gradwhy.symbolic.graph import Op
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.tensors import has_weights, is_computed
from gradwhy.symbolic.values import (
    ABSENT,
    Entries,
    Items,
    Method,
    Object,
    Stepper,
    Tensor,
    Value,
    ops_in,
)

_OWN_WAYS = ("__deepcopy__", "__getstate__", "__reduce__", "__reduce_ex__")  # by which a class says how it is copied


class Copies:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state = machine, machine.state

    def copy(self, value: Value, node: ast.AST, made: dict[int, Value] | None = None) -> Value:
        made = {} if made is None else made
        if id(value) in made:
            return made[id(value)]
        self._state.spend(1)
        if type(value) is Object and value.cls and any(value.cls.find(name) is not ABSENT for name in _OWN_WAYS):
            return self._state.unknown(node)
        if type(value) is Object:
            twin = made[id(value)] = Object(value.cls, value.kind, self._state.tick())
            twin.is_module, twin.is_open, twin.escaped, twin.made = (
                value.is_module,
                value.is_open,
                value.escaped,
                value.made,
            )
            twin.attributes = {name: self.copy(part, node, made) for name, part in value.attributes.items()}
            twin.buffers = value.buffers
            twin.hooks = tuple(self.copy(hook, node, made) for hook in value.hooks)
            twin.early_hooks = tuple(self.copy(hook, node, made) for hook in value.early_hooks)
            for part in twin.attributes.values():
                if type(part) is Tensor and part.leaf and part.leaf.owner is value:
                    part.leaf.owner = twin
            self._state.builds += value.is_module
            return twin
        if type(value) is Items:
            box = made[id(value)] = self._machine.containers.new_list((), value)
            box.kind, box.fields, box.limit = value.kind, value.fields, value.limit
            box.items, box.lost = (
                tuple(self.copy(part, node, made) for part in value.items),
                self._copy_lost(value, node),
            )
            return box
        if type(value) is Entries:
            entries = made[id(value)] = self._machine.containers.copy_of(value)
            entries.update({key: self.copy(part, node, made) for key, part in value.items()})
            entries.lost = self._copy_lost(value, node)
            return entries
        if type(value) is Method:
            return value._replace(receiver=self.copy(value.receiver, node, made))
        if type(value) is Tensor:
            made[id(value)] = self._copy_tensor(value, node)
            return made[id(value)]
        return self._state.unknown(node) if type(value) is Stepper else value

    def _copy_lost(self, box: Items | Entries, node: ast.AST) -> tuple[Op, ...]:
        return ops_in(self._state.unknown(node)) if box.lost else ()

    def _copy_tensor(self, tensor: Tensor, node: ast.AST) -> Tensor:
        state, op = self._state, tensor.op
        if op is not None and is_computed(tensor):
            kept = next((one for one in reversed(op.kept) if one.fills or one.holder is not None), None)
            carrier = kept and Names((*state.scopes, state.scope)).keeper(kept, op)
            variable = carrier.holder.expression if carrier else op.kept[-1].variable if op.kept else None
            state.fail(NotALeaf("deep-copied", state.at(node), op.at, variable, carrier, has_weights(op)))
        if tensor.leaf is None:
            twin = Tensor(None, tensor.certain) if op is None else state.unknown(node)
            twin.is_harmless, twin.is_steady = tensor.is_harmless, tensor.is_steady
            return twin
        twin = Tensor(None, True)
        leaf, old = state.leaf(node, twin), tensor.leaf
        leaf.is_parameter, leaf.owner, leaf.rank, leaf.is_sampled = (
            old.is_parameter,
            old.owner,
            old.rank,
            old.is_sampled,
        )
        leaf.was_loaded, leaf.escaped = old.was_loaded or not state.rounds or old.was_stepped, old.escaped
        twin.op = leaf if op is old else op and state.unknown(node, twin).op
        return twin
