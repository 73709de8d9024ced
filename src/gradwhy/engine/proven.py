"""Have the rules judge what `check` has followed, with the same words and helps as in a run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, cast

from gradwhy.engine.frameworks import Frameworks
from gradwhy.engine.helps import helps_for
from gradwhy.engine.typed_names import as_typed_there
from gradwhy.model.evidence import Diagnosis, Evidence, Occurrence
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import EntryPoint, Proof
from gradwhy.model.repairs import without_guesses
from gradwhy.queries.proven import frame_at
from gradwhy.queries.run import Queries
from gradwhy.rules import registry
from gradwhy.rules.base import Rule
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.exploring import Followed
from gradwhy.symbolic.transcript import Transcript
from gradwhy.trace.events import Crash, Event, OfOneGradient
from gradwhy.trace.recording import Recording

Told = dict[tuple[str, str, int], Finding]


class Rules:
    def __init__(self, source: Workspace) -> None:
        self.source = source

    def of_proofs(self, proofs: Iterable[Proof]) -> Iterator[Diagnosis]:
        for proof in proofs:
            for rule in _rules().values():
                yield from (self._diagnosis(rule, evidence) for evidence in rule.proved(proof, self.source))

    def of_events(self, events: Iterable[Event], transcript: Transcript) -> Iterator[Diagnosis]:
        """Only the rules that need no more than the transcript has are asked."""
        queries = Queries(self.source, cast(Recording, transcript), transcript.needs)
        rules = [type(rule)() for rule in _rules().values() if rule.needs <= transcript.needs]
        for event in events:
            if isinstance(event, OfOneGradient):
                queries.follow(event)
                continue
            queries.observe(event)
            for rule in [one for one in rules if event.kind in one.explains] if isinstance(event, Crash) else rules:
                for found in rule.observe(event, queries):
                    if isinstance(found, Evidence) and found.standing == "sure" and not found.lies_ahead:
                        yield self._diagnosis(rule, found)
        transcript.dismantle()

    def _diagnosis(self, rule: Rule[Any], evidence: Evidence) -> Diagnosis:
        evidence = replace(_without_steps(evidence), is_static=True)
        return Diagnosis(replace(rule.describe(evidence, self.source), count=1), evidence, rule.supersedes)


def _without_steps(evidence: Evidence) -> Evidence:
    """The steps of a transcript only put its events in order."""
    changes: dict[str, Any] = {}
    for name, value in vars(evidence).items():
        if isinstance(value, Occurrence):
            changes[name] = value._replace(step=None)
        elif isinstance(value, Evidence):
            changes[name] = _without_steps(value)
        elif name.endswith("_step") and name != "passes_a_step":
            changes[name] = None
    return replace(evidence, **changes)


def findings_of(followed: Followed, source: Workspace, told: Told) -> Iterator[tuple[Finding, EntryPoint | None]]:
    """Each with the function that shows it alone, if that was followed without a caller.

    `told` has the findings of other programs, whose helps need not be worked out again.
    """
    frameworks = Frameworks(source)
    for call, method in followed.handovers.items():
        frameworks.add(frame_at(source, call), frame_at(source, method))
    for shown in followed.found:
        frameworks.retell(shown.found.finding)
    superseded = {(name, *one.found.finding.key[1:]) for one in followed.found for name in one.found.supersedes}
    for (finding, evidence, *_), conditions, alone in followed.found:
        if finding.key in superseded:
            continue
        if finding.key not in told and evidence is not None:
            with without_guesses():
                finding.helps = finding.helps or helps_for(_rules()[finding.rule], evidence, source)
            as_typed_there(finding, source)
            if condition := " and ".join(conditions):
                finding.notes.insert(0, f"this happens {condition}")
                finding.evidence["condition"] = condition
            told[finding.key] = finding
        yield told[finding.key], alone


@cache
def _rules() -> dict[str, Rule[Any]]:
    return {name: registry.create(name) for name in registry.NAMES}
