"""A model of `torch.distributions`: which results have a graph, and from which parameters."""

from __future__ import annotations

import ast

from gradwhy.operations import DISTRIBUTIONS, Saves
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.tensors import Facts
from gradwhy.symbolic.values import Invocation, Items, Native, Object, Tensor, Value

_KIND = "Distribution"
_PARAMETERS = "<parameters>"
_FACTS = {
    name: Facts(name, Saves.SOMETHING) for name in ("log_prob", "entropy", "rsample", "kl_divergence", "normalise")
}
_STATISTICS = {"mean": "loc", "stddev": "scale"}


def is_a_distribution(value: Value) -> bool:
    return type(value) is Object and value.kind == _KIND


def distribution(machine: Machine, name: str, call: Invocation) -> Value:
    """The result of a call of something in that package."""
    state, tensors, first = machine.state, machine.tensors, call.given(0, "base_distribution")
    if name == "Independent" and is_a_distribution(first):
        return first
    if name == "kl_divergence" and len(call.values) == 2 and all(map(is_a_distribution, call.values)):
        sides = (side.attributes[_PARAMETERS] for side in call.values if type(side) is Object)
        return tensors.apply(_FACTS[name], call.node, [t for side in sides for t in _tensors(side)])
    family = DISTRIBUTIONS.get(name)
    if family is None or call.is_open:
        unknown = state.derived(call.node, *call.values)
        unknown.is_harmless = True
        return unknown
    given = dict(zip(family.parameters, call.arguments, strict=False)) | call.options
    named = {key: value for key, value in given.items() if type(value) is Tensor}
    if family.normalises:
        named = {key: tensors.apply(_FACTS["normalise"], call.node, [value]) for key, value in named.items()}
    parameters = list(named.values())
    for_entropy = [value for key, value in named.items() if key not in family.parameters[: family.entropy_from]]

    def computed(method: str, operands: list[Tensor]) -> Native:
        def run(use: Invocation) -> Value:
            values = [value for value in use.values if type(value) is Tensor] if method == "log_prob" else []
            result = tensors.apply(_FACTS[method], use.node, operands + values)
            if result.op is not None and method == "rsample" and not any(one.op for one in for_entropy):
                result.op.saves = False  # it only adds noise
            return result

        return Native(run)

    made, held = Object(None, _KIND, state.tick()), Items("tuple", tuple(parameters))
    made.attributes = {
        _PARAMETERS: held,
        "log_prob": computed("log_prob", parameters),
        "rsample": computed("rsample", parameters),
        "entropy": computed("entropy", for_entropy),
        "sample": Native(lambda use: tensors.cut("discrete", use.node, held)),
    }
    if name == "Normal":
        made.attributes.update({key: named[own] for key, own in _STATISTICS.items() if own in named}, **named)
    return made


def statistic(machine: Machine, made: Object, node: ast.AST) -> Value:
    """Any other attribute of a distribution."""
    unknown = machine.state.derived(node, made.attributes[_PARAMETERS])
    unknown.is_harmless = True
    return unknown


def _tensors(parameters: Value) -> list[Tensor]:
    return [part for part in parameters.items if type(part) is Tensor] if type(parameters) is Items else []
