"""The edits that may end a finding, likeliest first. Only a trial tells whether one does."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from itertools import chain

from gradwhy.model.findings import Finding
from gradwhy.model.repairs import Candidate
from gradwhy.rules.flow import cut_repairs, gradient_repairs, parameter_repairs
from gradwhy.rules.overwrite import repairs as overwrite
from gradwhy.rules.reuse import repairs as reuse
from gradwhy.rules.reuse import state_repairs, total_repairs
from gradwhy.rules.waste import repairs as waste

_BY_RULE: dict[str, Callable[[Finding], Iterable[Candidate]]] = {
    "carried-state": state_repairs.carried,
    "accumulated-loss": total_repairs.accumulated,
    "stale-precompute": reuse.stale,
    "shared-graph": reuse.shared,
    "step-before-backward": overwrite.early_update,
    "inplace-write": overwrite.inplace,
    "severed-graph": cut_repairs.severed,
    "untrained-parameter": parameter_repairs.untrained,
    "starved-parameter": parameter_repairs.starved,
    "stale-gradient": gradient_repairs.stale,
    "held-graph": waste.held,
    "needless-retain": waste.needless,
    "wasted-backward": waste.wasted,
}


def candidates(finding: Finding, with_advice: bool = True) -> list[Candidate]:
    rule = finding.evidence.get("carries", finding.rule)  # a growing graph is one of two faults, retained
    offer = None if finding.evidence.get("distributed") else _BY_RULE.get(rule)
    advice = reuse.as_pytorch_advises(finding) if with_advice else ()
    found: list[Candidate] = []
    try:
        for repair in chain(advice, offer(finding)) if offer else ():
            found.append(repair)
    except Exception:  # source that we misread must cost an edit, not the diagnosis
        if os.environ.get("GRADWHY_DEBUG"):
            raise
    return found
