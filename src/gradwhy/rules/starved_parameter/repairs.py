"""Undo the cut, make the optimizer last, or freeze what is not meant to learn."""

from __future__ import annotations

import ast
from dataclasses import replace

from gradwhy.edits.ideas import Ideas, in_words, independently
from gradwhy.edits.parameters import frozen, optimizer_anew
from gradwhy.edits.reconnect import reconnecting, reconnections, reparameterised
from gradwhy.model.findings import Help
from gradwhy.rules.starved_parameter.distributed import Unreduced
from gradwhy.rules.starved_parameter.rule import Starved
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace

_TARGET = "its output is only a loss's target"
_UNUSED = Help("if it is meant to learn, use it in the forward pass")
_READ = Help("if it is meant to learn, see whether the line that reads it runs, and whether its result keeps a graph")
_LAST = Help("make the optimizer last, from the parameters that the model really uses")


def candidates(evidence: Starved | Unreduced, source: Workspace) -> Ideas:
    if isinstance(evidence, Unreduced):  # trials run one process, and could verify nothing
        return independently()
    if evidence.replaced_by is not None:
        return independently(optimizer_anew(source, evidence.optimizer, evidence.created), in_words("train", _LAST))
    left_out = frozen(source, evidence.created, evidence.parameters, evidence.optimizer)
    if evidence.cut is None:
        file = source.file(evidence.cause.file)
        words = _READ if _is_read(source, evidence) else _UNUSED
        return independently(reconnecting(file, reparameterised(file), None), in_words("reconnect", words), left_out)
    undone = reconnections(source, evidence.cut, None)
    if not evidence.may_be_meant:
        return undone
    asked = (replace(one, on_request=True, when="if it is meant to learn") for one in undone)
    if evidence.is_a_target:
        return independently((replace(one, on_request=False, when="", grounds=_TARGET) for one in left_out), asked)
    return independently(left_out, asked)


def _is_read(source: Workspace, evidence: Starved) -> bool:
    """Whether the source reads the attribute that the parameters are made as."""
    stores = stores_at(source, evidence.created.frame) if evidence.created else []
    names = {store.variable.attr for store in stores if isinstance(store.variable, ast.Attribute)}
    nodes = (node for file in source.files for node in file.parents if isinstance(node, ast.Attribute))
    return any(node.attr in names and isinstance(node.ctx, ast.Load) for node in nodes)
