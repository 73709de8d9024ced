"""Have the rules put the proofs of `check` into findings, with the same words and helps as in a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from gradwhy.engine.frameworks import Frameworks
from gradwhy.engine.helps import helps_for
from gradwhy.engine.typed_names import as_typed_there
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import EntryPoint
from gradwhy.model.repairs import without_guesses
from gradwhy.queries.proven import frame_at
from gradwhy.rules import registry
from gradwhy.rules.base import Rule
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.exploring import Followed

Told = dict[tuple[str, str, int], Finding]


def findings_of(followed: Followed, source: Workspace, told: Told) -> Iterator[tuple[Finding, EntryPoint | None]]:
    """Each with the function that shows it alone, if that was followed without a caller.

    `told` has the findings of other programs, whose helps need not be worked out again.
    """
    frameworks = Frameworks(source)
    for call, method in followed.handovers.items():
        frameworks.add(frame_at(source, call), frame_at(source, method))
    superseded: set[tuple[str, str, int]] = set()
    for proof, conditions, alone in followed.proofs:
        for rule, proved in ((own, one) for own in _rules() for one in own.proved(proof, source)):
            evidence = replace(proved, is_static=True)
            finding = rule.describe(evidence, source)
            frameworks.retell(finding)
            if finding.key in superseded:
                continue
            superseded |= {(name, *finding.key[1:]) for name in rule.supersedes}
            if finding.key not in told:
                with without_guesses():
                    finding.helps = finding.helps or helps_for(rule, evidence, source)
                as_typed_there(finding, source)
                if condition := " and ".join(conditions):
                    finding.notes.insert(0, f"this happens {condition}")
                    finding.evidence["condition"] = condition
                told[finding.key] = finding
            yield told[finding.key], alone


@cache
def _rules() -> list[Rule[Any]]:
    return [registry.create(name) for name in registry.NAMES]
