"""Calls of whatever lies under `torch`, and of the libraries that supply whole networks."""

from __future__ import annotations

import re

from gradwhy.symbolic.distributions import distribution
from gradwhy.symbolic.graph import Cutting
from gradwhy.symbolic.harmless import harmless
from gradwhy.symbolic.layers import REPARAMETRISED, WRAPPER, Layers, row_of
from gradwhy.symbolic.loaders import Loaders
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.modules import Modules
from gradwhy.symbolic.optimizers import OptimizerCalls
from gradwhy.symbolic.tensor_calls import METHODS, TensorCalls
from gradwhy.symbolic.values import (
    ABSENT,
    Absent,
    Entries,
    Function,
    GradMode,
    Invocation,
    Items,
    Library,
    Method,
    Native,
    Object,
    Tensor,
    Value,
    ops_in,
    parts,
    plain,
    tensors_in,
)

_OPERATIONS = ("torch", "torch.nn.functional", "torch.linalg", "torch.special", "torch.Tensor", "torch.autograd")
_NO_EFFECT = tuple(
    f"torch.{start}"
    for start in "nn.utils.clip nn.init. cuda. accelerator. backends. mps. manual_seed seed save device Generator Size "
    "set_num_ set_printoptions set_float32 use_deterministic autograd.set_detect autograd.detect autograd.profiler "
    "profiler. utils.tensorboard optim.swa_utils. random. get_ finfo iinfo allclose equal onnx. is_floating_point "
    "distributed.is_ distributed.get_ distributed.init_ distributed.barrier distributed.destroy_ "
    "multiprocessing.set_".split()
)
_MODES = {"no_grad": False, "inference_mode": False, "enable_grad": True, "set_grad_enabled": True}
_OLD_NAMES = dict.fromkeys(("upsample", "upsample_nearest", "upsample_bilinear"), "interpolate")
_WRAPPERS = ("DataParallel", "DistributedDataParallel")
_SAME = ("compile", "script", "convert_sync_batchnorm")  # they act as what they get
_REPARAMETRISING = ("spectral_norm", "weight_norm")
_NETWORKS = re.compile(
    r"timm\.(models\.)?create_model|torchvision\.models\.(\w+\.)*[a-z]\w*|segmentation_models_pytorch\.[A-Z]\w*"
    r"|monai\.networks\.nets\.\w+|torch_geometric\.nn\.(conv\.)?[A-Z]\w*Conv"
    r"|(transformers|diffusers)\.(\w+\.)*[A-Z]\w*(Model|Model\w+|For[A-Z]\w+|KL)(\.from_(pretrained|config))?"
)


class TorchCalls:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state = machine, machine.state
        self.tensor_calls = TensorCalls(machine)
        self.layers = Layers(machine, self.tensor_calls)
        self.modules = Modules(machine, self.layers)
        self.optimizers, self.loaders = OptimizerCalls(machine), Loaders(machine)

    def network(self, callee: Library, call: Invocation) -> Value | Absent:
        """A network of torchvision, timm, Transformers or their like is a module with weights."""
        if not _NETWORKS.fullmatch(callee.name) or callee.last in ("get_model_weights", "list_models", "get_weight"):
            return ABSENT
        if "Output" in callee.name or "Config" in callee.name or "Collator" in callee.name or "_utils" in callee.name:
            return ABSENT
        is_loaded = callee.last == "from_pretrained" or any(
            plain(call.options.get(n)) for n in ("pretrained", "weights")
        )
        network = self.layers.foreign(call.node, is_loaded)
        if any(type(part) is Object and part.is_module for given in call.values for part in parts(given)):
            for value in (network, *call.values):
                self._machine.doubt.forget(value)
        return network

    def function(self, callee: Library, call: Invocation) -> Value | Absent:
        name = _OLD_NAMES.get(callee.last, callee.last)
        if name in METHODS and callee.package in _OPERATIONS:
            return self.tensor_calls.operation(name, call)
        full, first = callee.name, call.given(0, "module")
        if callee.package == "torch.nn" and row_of(name):
            layer = self.layers.new(name, call.node)
            self.layers.initialise(layer, call)
            return layer
        if name in _MODES:
            return self._mode(name, call)
        if full in ("torch.autograd.grad", "torch.autograd.backward"):
            return self.tensor_calls.autograd(name, call)
        if full.startswith("torch.optim."):
            is_a_scheduler = "lr_scheduler" in full
            if is_a_scheduler or (name[:1].isupper() and full.count(".") <= 3 and "swa" not in full):
                return self.optimizers.scheduler(name, call) if is_a_scheduler else self.optimizers.new(name, call)
        if name == "autocast":
            context = harmless()
            context.casts = self._machine.setting(call, -1, "enabled", True) is not False
            return context
        if full.startswith(_NO_EFFECT) and not name.endswith("Tensor"):
            if full.startswith("torch.nn.init.") and type(first) is Tensor and first.gradient_of:
                self._machine.gradients.handle(first.gradient_of)
            quiet = harmless()
            quiet.is_steady = name.startswith(("is_", "get_", "device"))
            return first if full.startswith("torch.nn.init.") and name.endswith("_") and call.arguments else quiet
        if full.startswith("torch.distributions."):
            return distribution(self._machine, name, call)
        if full.startswith("torch.utils.data."):
            return self.loaders.function(name, call)
        if name == "Parameter":
            return self._parameter(call)
        if name == "load":
            return self._state.data(call.node)
        if name == "functional_call" and type(first) is Object and len(call.arguments) > 1:
            return self._with_other_weights(first, call)
        if name == "checkpoint" and call.arguments:
            return self._checkpoint(call)
        return self._on_modules(callee, call, first)

    def _on_modules(self, callee: Library, call: Invocation, first: Value) -> Value | Absent:
        name, state = callee.last, self._state
        if name in _SAME and call.arguments:
            return first
        if name in _WRAPPERS and first is not None:
            wrapper = self.layers.new(WRAPPER, call.node)
            wrapper.attributes["module"] = first
            state.builds -= 1  # with it or without, the model is the same
            return wrapper
        if name in _REPARAMETRISING and type(first) is Object:
            first.attributes[REPARAMETRISED] = True
            for weight in tensors_in(first, True):
                if weight.leaf is not None:
                    weight.leaf.is_sampled = True
            return first
        if name == "is_tensor":
            is_known = type(first) is not Tensor or first.certain
            return type(first) is Tensor if is_known else Tensor()
        if name == "is_grad_enabled":
            return Tensor() if state.grad is None else state.grad
        if callee.name == "torch.nn.Embedding.from_pretrained":
            layer = self.layers.new("Embedding", call.node)
            self.layers.initialise(layer, Invocation(call.node, []))
            is_frozen, table = plain(call.given(1, "freeze", True)), layer.attributes["weight"]
            self._machine.writes.require_grad(call.node, table, not is_frozen if type(is_frozen) is bool else is_frozen)
            self.modules.method(layer, "load_state_dict", Invocation(call.node, []))
            return layer
        if name in ("pack_padded_sequence", "pad_packed_sequence", "pad_sequence") and call.arguments:
            packed = self._machine.tensors.compute("pad", call.node, [first])
            packed.is_strided = True
            return Items("tuple", (packed, Tensor())) if name == "pad_packed_sequence" else packed
        inside = (part for value in call.values for part in parts(value, False))
        if callee.package not in _OPERATIONS and not callee.name.startswith(("torch.fft.", "torch.sparse.")):
            return ABSENT
        if any(type(part) in (Object, Function, Method, Native) for part in inside) or name.startswith("_foreach"):
            return ABSENT
        return self.tensor_calls.operation(name, call)

    def _mode(self, name: str, call: Invocation) -> Value:
        given = self._machine.setting(call, 0, "mode", True)
        if type(given) is Function:  # it decorates, without parentheses
            given.mode = GradMode(_MODES[name], self._state.at(call.node), name == "inference_mode")
            return given
        enabled = _MODES[name] == given if type(given) is bool else None
        if name == "inference_mode" and given is False:
            enabled = None
        return GradMode(enabled, self._state.at(call.node), name == "inference_mode" and given is True)

    def _parameter(self, call: Invocation) -> Tensor:
        made, values = self._state.parameter(call.node), call.given(0, "data")
        assert made.leaf is not None
        if type(values) is Tensor:
            made.axes, made.is_fresh = values.axes, values.is_fresh
        wanted = self._machine.setting(call, 1, "requires_grad", True)
        if wanted is not True:
            self._machine.writes.require_grad(call.node, made, wanted)
        return made

    def _with_other_weights(self, module: Object, call: Invocation) -> Value | Absent:
        given, inputs = call.arguments[1], call.given(2, "args", Items("tuple", ()))
        places = {name: self.modules.place_of(module, name) for name in given} if type(given) is Entries else {}
        if type(given) is not Entries or not given.exact or None in places.values() or len(call.values) > 3:
            return ABSENT
        swaps = [(*place, place[0][place[1]], given[name]) for name, place in places.items() if place]
        for table, key, _, other in swaps:
            table[key] = other
        try:
            is_several = type(inputs) is Items and inputs.kind == "tuple"
            return self._machine.call(
                module, Invocation(call.node, list(inputs.items) if type(inputs) is Items and is_several else [inputs])
            )
        finally:
            for table, key, own, _ in swaps:
                table[key] = own

    def _checkpoint(self, call: Invocation) -> Value:
        machine, state = self._machine, self._state
        function, *arguments = call.arguments
        reentrant = machine.setting(call, -1, "use_reentrant", True)
        options = {
            name: value for name, value in call.options.items() if name not in ("use_reentrant", "preserve_rng_state")
        }
        before = state.saves_copies
        state.saves_copies = True
        try:
            result = machine.call(function, Invocation(call.node, arguments, options))
        finally:
            state.saves_copies = before
        if reentrant is False or state.grad is False:
            return result
        graphs = [value.op for value in arguments if type(value) is Tensor and value.op and not value.op.is_data]
        if type(result) is not Tensor or result.op is None or reentrant is not True:
            return state.derived(call.node, result)
        if graphs or call.is_open:
            op = state.op(call.node, tuple(graphs), any(source.sure for source in graphs))
            op.maybe, op.saves = ops_in(result), True
            return Tensor(op, result.certain)
        cut = Tensor(None, result.certain)
        cut.cuts = (Cutting(state.at(call.node), "checkpoint", result.op, state.time),) * result.op.sure
        return cut
