"""The methods that every `nn.Module` has."""

from __future__ import annotations

import ast
from collections.abc import Callable

from gradwhy.operations import MODULE_METHODS_RETURNING_SELF, MODULE_METHODS_WITHOUT_EFFECT
from gradwhy.symbolic.graph import LeafOp
from gradwhy.symbolic.layers import FOREIGN, PART, SAMPLED, UNSEEN, Layers, children_of
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.values import (
    ABSENT,
    ALL_WEIGHTS,
    Absent,
    Entries,
    Invocation,
    Items,
    Method,
    Native,
    Object,
    Prefixed,
    Tensor,
    Value,
    plain,
)

_Name = str | Prefixed
_QUIET = frozenset(
    "__init__ save_pretrained print_trainable_parameters resize_token_embeddings num_parameters no_sync compile "
    "gradient_checkpointing_disable reset_classifier tie_weights register_load_state_dict_post_hook".split()
)
_HOOKS = {"register_forward_hook": "hooks", "register_forward_pre_hook": "early_hooks"}
# Parts of the networks of torchvision, timm and Transformers that have weights, and that can be called.
_WEIGHTED_PARTS = frozenset(
    "features backbone conv1 bn1 layer1 layer2 layer3 layer4 fc classifier head blocks patch_embed forward_features "
    "encoder decoder embeddings bert roberta distilbert transformer model base_model lm_head text_model "
    "vision_model wte embed_tokens".split()
)


def _within(name: _Name, step: str, is_sampled: bool) -> _Name:
    if isinstance(name, Prefixed):
        return name
    start = f"{name}." * bool(name)
    return Prefixed(start) if is_sampled or step.startswith("<") else start + step


def _named_modules(module: Object) -> list[tuple[_Name, Object]]:
    found: dict[Object, _Name] = {}
    pending: list[tuple[Object, _Name]] = [(module, "")]
    while pending:
        one, name = pending.pop()
        if one not in found:
            found[one], is_sampled = name, SAMPLED in one.attributes
            for step, part in reversed(one.attributes.items()):
                if type(part) is Object and part.is_module:
                    pending.append((part, _within(name, step, is_sampled)))
    return [(name, one) for one, name in found.items()]


def _modules_in(module: Object) -> list[Object]:
    """The same without their names, and in any order."""
    found, seen = [module], {module}
    for one in found:
        for part in one.attributes.values():
            if type(part) is Object and part.is_module and part not in seen:
                seen.add(part)
                found.append(part)
    return found


class Modules:
    def __init__(self, machine: Machine, layers: Layers) -> None:
        self._machine, self._layers, self._state = machine, layers, machine.state
        self._switching: set[Object] = set()  # modules may hold one another

    def missing(self, module: Object, name: str, node: ast.AST) -> Value:
        """An attribute that the followed code has not set."""
        attributes = module.attributes
        if name == "training":
            return True if not module.escaped else Tensor()
        if module.kind in (FOREIGN, PART) and name in _WEIGHTED_PARTS:
            part = attributes[name] = self._layers.part_of(module, node)
            return part
        if name == "module" and "module" not in attributes and module.kind != FOREIGN:
            return module  # on a path where it is wrapped
        if name == "_modules" and module.kind not in (FOREIGN, PART):
            return self._machine.containers.new_mapping(self._children(module))
        if "module" in attributes and module.cls is None:
            return self._machine.attribute(attributes["module"], name, node)
        is_a_layer = module.cls is None and not module.is_open
        is_a_weight = ALL_WEIGHTS in attributes and not name.endswith(("_size", "_layers", "_dim", "_first", "_heads"))
        if (is_a_layer and not is_a_weight and not module.escaped) or name in ("device", "dtype", "config"):
            return Tensor()
        return self._state.unknown(node, module)

    def _listing(self, module: Object, members: list[Value]) -> Items:
        """A list of parameters or modules, with what it may lack."""
        box = self._machine.containers.new_list(members)
        for inner in _modules_in(module):
            unseen = [
                part.op if part.leaf is None else part.leaf
                for name, part in inner.attributes.items()
                if type(part) is Tensor and (name == UNSEEN or _may_be_a_module(part))
            ]
            if unseen or SAMPLED in inner.attributes or (inner.is_open and inner.kind != FOREIGN):
                box.lost += tuple(filter(None, unseen))
                box.exact, box.is_sampled = False, not box.lost
        return box

    def _parameters(self, module: Object, recurse: bool = True) -> dict[Tensor, _Name]:
        found: dict[Tensor, _Name] = {}
        for name, inner in _named_modules(module) if recurse else [("", module)]:
            for step, part in inner.attributes.items():
                if type(part) is Tensor and part.leaf and part.leaf.is_parameter and step != UNSEEN:
                    found.setdefault(part, _within(name, step, SAMPLED in inner.attributes))
        self._state.spend(len(found) // 8)
        return found

    def place_of(self, module: Object, name: object) -> tuple[dict[str, Value], str] | None:
        """The table and the key of a parameter, by its dotted name."""
        *path, last = str(name).split(".")
        for step in path:
            inner = module.attributes.get(step)
            if type(inner) is not Object:
                return None
            module = inner
        return (module.attributes, last) if last in module.attributes else None

    def _leaves(self, module: Object) -> list[LeafOp]:
        return [part.leaf for part in self._parameters(module) if part.leaf]

    def _children(self, module: Object) -> list[tuple[Value, Value]]:
        return [(name, part) for name, part in module.attributes.items() if type(part) is Object and part.is_module]

    def method(self, module: Object, name: str, call: Invocation) -> Value | Absent:
        machine = self._machine
        if module.cls and name == "parameters" and module.cls.find("named_parameters") is not ABSENT:
            return ABSENT
        if module.cls and name == "eval" and type(own := machine.own_attribute(module, "train", call.node)) is Method:
            return machine.call(own, Invocation(call.node, [False]))
        if name in ("parameters", "named_parameters"):
            found = self._parameters(module, plain(call.given(name != "parameters", "recurse", True)) is not False)
            pairs = (Items("tuple", (title, weight)) for weight, title in found.items())
            return self._listing(module, list(found) if name == "parameters" else list(pairs))
        if name == "zero_grad":
            machine.gradients.clear(self._leaves(module), call.node)
            self._for_the_rest(module, machine.gradients.handle_all)
            return None
        if name in ("train", "eval"):
            self._switch(module, name == "train" and plain(call.given(0, "mode", True)), call.node)
            return module
        if name in MODULE_METHODS_RETURNING_SELF:
            return module
        if name == "state_dict":
            return self._state_of(module, call.node)
        if name in MODULE_METHODS_WITHOUT_EFFECT or name in _QUIET:
            quiet = Tensor()
            quiet.is_harmless = True
            return quiet
        if name == "load_state_dict":
            self._load(module, call)
            return Tensor()
        if name == "requires_grad_":
            wanted = machine.setting(call, 0, "requires_grad", True)
            for weight in self._parameters(module):
                machine.writes.require_grad(call.node, weight, wanted)
            self._for_the_rest(module, lambda rest: machine.writes.require_grad(call.node, rest, Tensor()))
            return module
        if name in _HOOKS and call.arguments and not call.options:
            return self._hook(module, _HOOKS[name], call.arguments[0])
        return self._structure(module, name, call)

    def _for_the_rest(self, module: Object, action: Callable[[Tensor], None]) -> None:
        if lost := self._listing(module, []).lost:
            rest = self._state.unknown(ast.Pass())
            assert rest.op is not None
            rest.op.maybe = lost
            action(rest)

    def _structure(self, module: Object, name: str, call: Invocation) -> Value | Absent:
        machine, attributes, first = self._machine, module.attributes, plain(call.given(0, "name"))
        if name in ("modules", "named_modules", "children", "named_children"):
            return self._members(module, name, call.node)
        if name in ("buffers", "named_buffers"):
            return self._buffers(module, name == "named_buffers")
        if name == "apply" and call.arguments:
            for _, inner in _named_modules(module)[::-1]:
                machine.call(first, Invocation(call.node, [inner]))
            return module
        if name in ("register_buffer", "register_parameter", "add_module", "register_module"):
            value = call.given(1, "tensor", call.options.get("param", call.options.get("module")))
            if isinstance(first, str):
                machine.set_attribute(module, first, call.node, value)
                self._note_growth(module, value)
                module.buffers += (first,) * (name == "register_buffer")
            else:
                self._layers.note_the_rest(module, self._lost(value), call.node)
                module.is_open = True
            return None
        if module.kind.endswith("Dict") and name in ("keys", "values", "items", "update"):
            if name == "update" and type(first) is Entries and first.exact:
                for key, part in first.items():
                    self._state.put(attributes, str(key), part)
                return None
            return ABSENT if name == "update" else machine.containers.view(self.as_mapping(module), name)
        if (
            name in ("append", "extend")
            and call.arguments
            and module.kind in ("Sequential", "ModuleList", "ParameterList")
        ):
            more = Items("list", (first,)) if name == "append" else machine.listed(first, call.node)
            for part in more.items:
                self._state.put(attributes, str(sum(key.isdigit() for key in attributes)), part)
            self._layers.note_the_rest(module, more, call.node)
            self._note_growth(module, first)
            return module
        return ABSENT

    def _buffers(self, module: Object, with_names: bool) -> Items:
        """Those that the program has registered. Torch's own layers may have others, which have no graph."""
        members: list[Value] = [
            Items("tuple", (_within(name, step, SAMPLED in inner.attributes), buffer)) if with_names else buffer
            for name, inner in _named_modules(module)
            for step in inner.buffers
            if (buffer := inner.attributes.get(step)) is not None
        ]
        box = self._listing(module, members)
        box.exact = box.is_sampled = False
        return box

    def _note_growth(self, module: Object, added: Value) -> None:
        if type(added) is not Tensor or added.leaf:
            self._machine.pacing.on_sampling(module.born, lambda: self._state.put(module.attributes, SAMPLED, True))

    def _lost(self, value: Value) -> Items:
        box = Items("list", (), False)
        self._machine.doubt.scramble(box, value)
        return box

    def as_mapping(self, container: Object) -> Entries:
        members = {name: part for name, part in container.attributes.items() if type(part) in (Object, Tensor)}
        box = Entries({name: part for name, part in members.items() if name != UNSEEN})
        listing = children_of(container)
        box.exact, box.lost = listing.exact, listing.lost
        return box

    def _members(self, module: Object, name: str, node: ast.AST) -> Items:
        pairs: list[tuple[Value, Value]]
        if module.kind in (FOREIGN, PART):
            pairs = [(Prefixed(""), self._layers.part_of(module, node)) for _ in range(2)]
        else:
            pairs = self._children(module) if name.endswith("children") else list(_named_modules(module))
        box = self._listing(module, [Items("tuple", pair) if name.startswith("named") else pair[1] for pair in pairs])
        if module.kind in (FOREIGN, PART):
            box.exact, box.is_sampled, box.lost = False, True, ()
        elif name.endswith("children") and not children_of(module).lost:
            box.exact = SAMPLED not in module.attributes and not any(map(_may_be_a_module, module.attributes.values()))
            box.is_sampled, box.lost = (True, ()) if box.exact or SAMPLED in module.attributes else (False, box.lost)
        return box

    def _switch(self, module: Object, mode: Value, node: ast.AST) -> None:
        if module.attributes.get("training", True) is not mode:
            self._state.put(module.attributes, "training", ABSENT if mode is True else mode)
        for part in list(module.attributes.values()):
            if type(part) is Object and part.is_module and part not in self._switching:
                self._state.spend(part.kind in ("", "Sequential", "ModuleList", "ModuleDict"))
                self._switching.add(part)
                own = part.cls and self._machine.own_attribute(part, "train", node)
                try:
                    if type(own) is Method:
                        self._machine.call(own, Invocation(node, [mode]))
                    else:
                        self._switch(part, mode, node)
                finally:
                    self._switching.discard(part)

    def _state_of(self, module: Object, node: ast.AST) -> Entries:
        found = self._parameters(module).items()
        box = Entries({str(name): self._machine.tensors.alias(node, weight, True) for weight, name in found})
        box.exact, box.born = False, self._state.tick()
        return box

    def _load(self, module: Object, call: Invocation) -> None:
        if call.options.get("assign"):  # it gets other parameters
            self._machine.doubt.forget(module)
            return
        is_whole = plain(call.given(1, "strict", True)) is True
        for weight in self._parameters(module):
            assert weight.leaf is not None
            self._machine.writes.update(weight.leaf, call.node, weight if is_whole else Tensor(), [], True)

    def _hook(self, module: Object, field: str, function: Value) -> Value:
        state = self._state
        state.set(module, field, (*getattr(module, field), function))
        if module.kind == PART:
            self._machine.doubt.forget(function)  # it runs when the whole network does

        def remove(_: Invocation) -> None:
            state.set(module, field, tuple(hook for hook in getattr(module, field) if hook is not function))

        handle = Object(None, "RemovableHandle", state.tick())
        handle.attributes["remove"] = Native(remove)
        return handle


def _may_be_a_module(value: Value) -> bool:
    return type(value) is Tensor and not value.certain and value.op is not None and not value.op.sure
