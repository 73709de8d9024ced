"""The finding of `check`."""

from __future__ import annotations

import ast
from dataclasses import replace

from gradwhy.analysis.wording.proofs import occurrence_at
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import LossKept, Proof
from gradwhy.rules.held_graph import wording
from gradwhy.source.workspace import Workspace


def check(proof: Proof, source: Workspace) -> Finding | None:
    if not isinstance(proof, LossKept):
        return None
    stored = occurrence_at(source, proof.kept.at)
    return replace(wording.held(stored, ast.unparse(proof.kept.target)), helps=[wording.STORE_THE_VALUE])
