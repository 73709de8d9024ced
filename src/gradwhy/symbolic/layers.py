"""Make and run the layers of `torch.nn`, and networks that come from other libraries."""

from __future__ import annotations

import ast

from gradwhy.operations import LAYERS, LayerKind, Saves, Weights
from gradwhy.symbolic.graph import Op
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.tensor_calls import TensorCalls
from gradwhy.symbolic.tensors import DIFFERENTIABLE, Facts
from gradwhy.symbolic.values import (
    ALL_WEIGHTS,
    Entries,
    Invocation,
    Items,
    Object,
    Tensor,
    Value,
    ops_in,
    plain,
    tensors_in,
)

FOREIGN, PART, WRAPPER = "<foreign>", "<part>", "<wrapper>"
UNSEEN = "<unseen>"  # the attribute that stands for the members of a container which were not followed
SAMPLED, REPARAMETRISED = "<sampled>", "<reparametrised>"
_LOSSES = {
    "MSELoss": "mse_loss", "CrossEntropyLoss": "cross_entropy", "NLLLoss": "nll_loss", "KLDivLoss": "kl_div",
    "BCELoss": "binary_cross_entropy", "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}  # fmt: skip
_FACTS = {name: Facts(name, Saves.VARIES) for name in (*LAYERS, FOREIGN)}
_OPTIONS = (
    "max_norm",
    "batch_first",
    "bidirectional",
    "proj_size",
    "padding_mode",
    "padding",
)  # that change what is saved
_BIAS_AT = {"Linear": 2, "Conv1d": 7, "Conv2d": 7, "Conv3d": 7}
# The keywords through which a network of a library takes tensors that may have a graph.
_FOREIGN_INPUTS = ("inputs_embeds", "pixel_values", "encoder_hidden_states", "past_key_values", "sample", "x")


def row_of(kind: str) -> LayerKind | None:
    return LAYERS.get(kind) or (
        LayerKind(Weights.NONE, _LOSSES.get(kind, "l1_loss")) if kind.endswith("Loss") else None
    )


def children_of(container: Object) -> Items:
    """The members of a `Sequential` or a `ModuleList`."""
    attributes = container.attributes
    members = tuple(
        value
        for name, value in attributes.items()
        if name.isdigit() or (type(value) is Object and value.is_module and container.cls is None)
        or (type(value) is Object and value.is_module and container.kind == "Sequential")
    )  # fmt: skip
    box = Items("list", members, UNSEEN not in attributes and SAMPLED not in attributes)
    box.is_sampled, box.lost = UNSEEN not in attributes, ops_in(attributes.get(UNSEEN))
    return box


class Layers:
    def __init__(self, machine: Machine, calls: TensorCalls) -> None:
        self._machine, self._calls = machine, calls
        self._state, self._tensors = machine.state, machine.tensors

    def new(self, kind: str, node: ast.AST) -> Object:
        layer = Object(None, kind, self._state.tick())
        layer.is_module, layer.made = True, self._state.at(node)
        self._state.builds += 1
        return layer

    def foreign(self, node: ast.AST, is_loaded: bool) -> Object:
        """A network with weights, whose source is not read."""
        network = self.new(FOREIGN, node)
        weights = self._weight(network, ALL_WEIGHTS, node, None)
        assert weights.leaf is not None
        weights.leaf.is_sampled, weights.leaf.was_loaded, network.is_open = True, is_loaded, True
        return network

    def part_of(self, network: Object, node: ast.AST) -> Object:
        part = self.new(PART, node)
        part.attributes[UNSEEN], part.is_open = (
            network.attributes.get(ALL_WEIGHTS, network.attributes.get(UNSEEN)),
            True,
        )
        return part

    def _weight(self, layer: Object, name: str, node: ast.AST, rank: int | None) -> Tensor:
        weight = layer.attributes[name] = self._state.parameter(node)
        assert weight.leaf is not None
        weight.leaf.owner, weight.leaf.rank = layer, rank
        return weight

    def initialise(self, layer: Object, call: Invocation) -> None:
        """What the constructor of a layer does."""
        row, attributes, options = row_of(layer.kind), layer.attributes, call.options
        assert row is not None
        if row.weights is Weights.OF_CHILDREN:
            self._fill(layer, call)
            return
        if row.weights is Weights.NONE:
            if row.inplace_at is not None:
                attributes["inplace"] = self._machine.setting(call, row.inplace_at, "inplace", False)
                attributes["p"] = call.given(0, "p", 0.5)
            elif layer.kind.endswith("Loss"):
                attributes["reduction"] = call.given(-1, "reduction", "mean") if len(call.arguments) < 2 else Tensor()
                attributes["reduce"] = options.get("reduce")
            return
        is_affine: Value = True
        if row.weights is not Weights.ALWAYS:
            by_default = row.weights is Weights.IF_AFFINE if len(call.arguments) < 3 else Tensor()
            is_affine = plain(call.given(-1, "affine", options.get("elementwise_affine", by_default)))
        if is_affine is False:
            return
        names = [ALL_WEIGHTS] if row.rank is None else ["weight"]
        has_bias = row.has_bias and plain(call.given(_BIAS_AT.get(layer.kind, -1), "bias", True))
        for name in names + ["bias"] * (has_bias is not False and has_bias is not None):
            weight = self._weight(layer, name, call.node, 1 if name == "bias" else row.rank)
            if is_affine is not True or "_freeze" in options or (name == "bias" and has_bias is not True):
                self._machine.doubt.forget(weight)
        if row.has_bias and has_bias is False:
            attributes["bias"] = None
        for name in _OPTIONS if options or call.is_open else ():
            if (value := plain(call.given(-1, name))) not in (None, False):
                attributes[name] = value
        if layer.kind.startswith("Transformer"):  # it copies the layers that it is given, with their activations
            for given in call.values:
                self._machine.doubt.forget(given if type(given) is Object else None)

    def _fill(self, container: Object, call: Invocation) -> None:
        first = call.given(0, "modules")
        if type(first) is Entries:
            container.attributes.update((str(name), part) for name, part in first.items())
            members = self._machine.containers.view(first, "values")
        else:
            is_spread = container.kind == "Sequential" or first is None
            members = call.spread or Items("list", tuple(call.arguments), not call.is_open)
            members = members if is_spread else self._machine.listed(first, call.node)
            if container.kind.endswith("Dict"):
                pairs = [pair.items for pair in members.items if type(pair) is Items and len(pair.items) == 2]
                container.attributes.update((str(plain(name)), part) for name, part in pairs)
            else:
                container.attributes.update((str(at), part) for at, part in enumerate(members.items))
        self.note_the_rest(container, members, call.node)

    def note_the_rest(self, container: Object, members: Items, node: ast.AST) -> None:
        if members.is_sampled and not members.lost:
            self._state.put(container.attributes, SAMPLED, True)
        elif not members.exact:
            rest = self._state.unknown(node, container.attributes.get(UNSEEN))
            assert rest.op is not None
            rest.op.maybe, rest.op.is_unread = rest.op.maybe + members.lost, True
            self._state.put(container.attributes, UNSEEN, rest)

    def forward(self, layer: Object, call: Invocation) -> Value:
        kind, given = layer.kind, call.values
        if kind == "Sequential" and given:
            return self._in_turn(layer, call.node, given[0])
        if kind == WRAPPER:
            return self._machine.call(layer.attributes["module"], call)
        if kind in (FOREIGN, PART):
            return self._foreign_result(layer, call)
        row = LAYERS.get(kind) or row_of(kind)
        if row is None or not given or row.weights is Weights.OF_CHILDREN or (layer.escaped and not row.acts_as):
            return self.unknown_result(layer, call)
        if row.acts_as:
            return self._without_weights(layer, row, call)
        return self._with_weights(layer, row, call)

    def unknown_result(self, layer: Object, call: Invocation) -> Tensor:
        result = self._state.unknown(call.node, layer, *call.values)
        assert result.op is not None
        result.op.is_unread = True
        return result

    def _in_turn(self, container: Object, node: ast.AST, value: Value) -> Value:
        state, members, outer = self._state, children_of(container), self._state.layer
        if not members.exact and not members.is_sampled:
            for member in members.items:
                self._machine.doubt.forget(member if type(member) is Object and member.cls else None)
            return self.unknown_result(container, Invocation(node, [value]))
        state.spend(1)
        try:
            for member in members.items:
                state.layer = member.made if type(member) is Object and member.cls is None else None
                value = self._machine.call(member, Invocation(node, [value]))
        finally:
            state.layer = outer
        return value

    def _without_weights(self, layer: Object, row: LayerKind, call: Invocation) -> Value:
        attributes, first = layer.attributes, call.values[0]
        if layer.kind == "Identity":
            return first
        if "reduction" in attributes:
            options = {"reduction": attributes["reduction"], "reduce": attributes["reduce"]}
            return self._calls.operation(row.acts_as, Invocation(call.node, call.values, options))
        inplace = plain(attributes.get("inplace", False))
        if inplace is False:
            return self._tensors.compute(row.acts_as, call.node, [first])
        options = {"inplace": inplace, "p": attributes.get("p"), "training": attributes.get("training", True)}
        return self._calls.operation(row.acts_as, Invocation(call.node, [first], options))

    def _with_weights(self, layer: Object, row: LayerKind, call: Invocation) -> Value:
        state, tensors, attributes, node = self._state, self._tensors, layer.attributes, call.node
        given = call.values
        inputs = (
            [given[0]]
            if len(given) == 1 and type(given[0]) is Tensor
            else [t for one in given for t in tensors_in(one)]
        )
        weight, bias = attributes.get("weight", attributes.get(ALL_WEIGHTS)), attributes.get("bias")
        if not inputs or (weight is not None and type(weight) is not Tensor):
            return self.unknown_result(layer, call)
        weights = [weight] if type(weight) is Tensor else []
        if type(bias) is Tensor:
            weights.append(bias)
        if attributes.get("max_norm") is not None and weights and type(attributes["max_norm"]) is not Tensor:
            self._machine.gradients.spoil(weights[0], state.action("write", node))
        result = tensors.apply(_FACTS[layer.kind], node, inputs + weights)
        if inputs[0].axes > 1 or (inputs[0].axes and layer.kind.startswith("Embedding")):
            result.axes = 0 if row.saves_state or layer.kind == "EmbeddingBag" else 2
        if result.op is not None:
            result.op.saves = bool(weights) or row.saves_input
            result.op.is_composite = row.rank is None or REPARAMETRISED in attributes
            if result.op.sure:
                self._save(layer, row, result.op, call, weights[:1])
        if row.results == 1:
            return result
        first, second, third = (tensors.result_of(node, result) for _ in range(3))
        first.is_strided = attributes.get("batch_first") is not None or not row.saves_state
        is_plain = not any(attributes.get(name) for name in ("bidirectional", "proj_size"))
        if (
            not row.saves_state and layer.kind != "LSTMCell"
        ):  # the weights of an attention, which its values do not enter
            second = state.derived(node, result)
        if row.results == 3 and is_plain and result.op and result.op.sure:  # one kernel runs it, and keeps its output
            tensors.save(result.op, [first])
        return Items("tuple", (first, Items("tuple", (second, third)) if row.results == 3 else second))

    def _save(self, layer: Object, row: LayerKind, op: Op, call: Invocation, weight: list[Tensor]) -> None:
        first = call.values[0]
        if REPARAMETRISED in layer.attributes and not (weight and weight[0].op):
            return  # it saves a weight that was computed from the frozen one
        if layer.kind == "Linear" and type(first) is Tensor and weight:  # the commonest, in short
            is_fed, learns = first.op and first.op.sure, weight[0].op and weight[0].op.sure
            self._tensors.save(op, (weight if is_fed else []) + ([first] if learns and not first.is_strided else []))
            return
        states = tensors_in(call.given(1, "hx")) if row.saves_state else []
        attributes, is_a_sequence = layer.attributes, row.saves_state and not layer.kind.endswith("Cell")
        given = [one for one in (first, *states[:1]) if type(one) is Tensor]
        is_fed = any(one.op and one.op.sure for one in given) and not layer.kind.startswith(("Embedding", "Instance"))
        learns = any(one.op and one.op.sure for one in weight)
        has_later_steps = not (is_a_sequence and type(first) is Tensor and first.is_thin)
        saved = weight if is_fed or (row.saves_weight and has_later_steps) else []
        if row.saves_input and (learns or (row.saves_weight and row.rank is not None)):
            is_copied = "padding_mode" in attributes or type(attributes.get("padding")) is str
            is_copied |= is_a_sequence and "batch_first" in attributes
            given = given[1:] if is_copied else given
            saved = saved + [one for one in given if not one.is_strided and not (is_a_sequence and one.base)]
        self._tensors.save(op, saved)
        is_one_step = not is_a_sequence or not has_later_steps  # a cut between longer windows is truncation
        if (
            is_one_step
            and states
            and all(one.op is None and [cut.kind for cut in one.cuts] == ["detach"] for one in states)
        ):
            op.cut_state = tuple(one.cuts[0] for one in states)

    def _foreign_result(self, network: Object, call: Invocation) -> Value:
        state, attributes = self._state, network.attributes
        weights = attributes.get(ALL_WEIGHTS, attributes.get(UNSEEN))
        if type(weights) is not Tensor or network.escaped:
            return self.unknown_result(network, call)
        named = [call.options[name] for name in _FOREIGN_INPUTS if name in call.options]
        inputs = [value for value in (*call.arguments[:1], *named) if type(value) is Tensor]
        result = self._tensors.apply(_FACTS[FOREIGN], call.node, [*inputs, weights], False)
        if result.op is not None:
            result.op.saves = result.op.is_composite = True
            rest = [op for op in ops_in(*call.values) if op not in result.op.inputs]
            result.op.maybe += tuple(op for op in rest if not op.is_data)
            if result.op.sure and network.kind == FOREIGN:
                self._tensors.save(result.op, [weights])
        # What the program has put in place of a part may run anywhere in it.
        replaced = [part for part in attributes.values() if type(part) is Object and part.kind != PART]
        for part in replaced:
            if part.kind != "Identity" and (part.cls is not None or not state.inference):
                result = self._with_a_part(result, part, call.node)
        result.certain = False
        return result

    def _with_a_part(self, result: Tensor, part: Object, node: ast.AST) -> Tensor:
        if part.cls is not None:
            self._machine.doubt.forget(part)
        weights = [one for one in tensors_in(part, True) if one.leaf]
        whole = self._tensors.apply(DIFFERENTIABLE["clone"], node, [result, *weights])
        if whole.op is not None:
            whole.op.saves = True
        return whole
