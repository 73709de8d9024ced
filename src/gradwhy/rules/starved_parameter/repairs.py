"""Undo the cut, make the optimizer last, or freeze what is never used."""

from __future__ import annotations

from gradwhy.repair.operators.ideas import Ideas, independently
from gradwhy.repair.operators.parameters import frozen, optimizer_last
from gradwhy.repair.operators.reconnect import reconnecting, reconnections, reparameterised
from gradwhy.rules.starved_parameter.distributed import Unreduced
from gradwhy.rules.starved_parameter.rule import Starved
from gradwhy.source.workspace import Workspace


def candidates(evidence: Starved | Unreduced, source: Workspace) -> Ideas:
    if isinstance(evidence, Unreduced):  # trials run one process, and could verify nothing
        return independently()
    if evidence.cut is not None:
        return reconnections(source, evidence.cut, None)
    if evidence.replaced_by is not None:
        return optimizer_last(source, evidence.optimizer, evidence.created)
    file = source.file(evidence.cause.file)
    return independently(
        reconnecting(file, reparameterised(file), None), frozen(source, evidence.created, evidence.parameters.common)
    )
