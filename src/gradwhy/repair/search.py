"""Try repairs, depth first, until the program is sound: one repair often uncovers the next fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gradwhy.model.findings import FAMILIES, Finding
from gradwhy.model.repairs import Attempt, Candidate, Proposal, Repairs, VerifiedEdit
from gradwhy.model.trials import Trial
from gradwhy.repair import judge, patches
from gradwhy.repair.runner import Runner
from gradwhy.rules.repairs import candidates
from gradwhy.source import edits, files, notebooks

_DEEPEST = 10
_MOST_TRIALS = 60
_FOR_ALTERNATIVES = 10  # trials, once a full repair is known


@dataclass
class _State:
    trial: Trial
    edited: dict[str, str] = field(default_factory=dict)
    steps: list[VerifiedEdit] = field(default_factory=list)
    on_request: bool = False
    given_up: frozenset[tuple[str, str | None]] = frozenset()  # rules and variables without a repair
    repeatable: float | None = None  # how many of its losses a second run repeats


class Search:
    def __init__(self, runner: Runner, original: Trial, trying: Callable[[Candidate], None]) -> None:
        self._runner, self._original, self._trying = runner, original, trying
        self._budget = _MOST_TRIALS
        self._trials: dict[frozenset[tuple[str, str]], Trial] = {}
        self.originals = dict(original.sources)
        self.outcome = Repairs()

    def run(self) -> Repairs:
        found: list[_State] = []
        for state in self._solutions(_State(self._original)):
            found.append(state)
            if not state.trial.findings and not state.on_request:
                self._budget = min(self._budget, self._runner.count + _FOR_ALTERNATIVES)
        kept: list[_State] = []
        for state in sorted(found, key=lambda state: (state.on_request, len(state.trial.findings))):
            worse = any(len(other.trial.findings) < len(state.trial.findings) for other in kept)
            if not worse and not any(judge.train_alike(state.trial, other.trial) for other in kept):
                kept.append(state)
        self.outcome.proposals = [
            Proposal(s.steps, s.edited, judge.closing_evidence(self._original, s.trial), s.trial.findings, s.on_request)
            for s in kept
        ]
        return self.outcome

    def _solutions(self, state: _State) -> Iterator[_State]:
        waiting = [f for f in state.trial.findings if (f.rule, f.variable) not in state.given_up]
        if not waiting or len(state.steps) >= _DEEPEST:
            if state.steps and self._may_stop_at(state.trial):
                yield state
            return
        finding = min(waiting, key=_urgency)
        repaired = False
        for solution in self._repairs_of(state, finding):
            repaired |= not solution.on_request
            yield solution
        if not repaired:
            state.given_up |= {(finding.rule, finding.variable)}
            yield from self._solutions(state)

    def _may_stop_at(self, trial: Trial) -> bool:
        """Faults may remain, but no crash of autograd's, and none of the kind that a bad repair leaves behind."""
        known = {(finding.rule, finding.variable) for finding in self._original.findings}
        for finding in trial.findings:
            if trial.crashed and finding.severity == "error":
                return False
            if (finding.rule, finding.variable) not in known and (
                FAMILIES.get(finding.rule) in ("reuse", "overwrite") or finding.rule == "severed-graph"
            ):
                return False
        return True

    def _repairs_of(self, state: _State, finding: Finding) -> Iterator[_State]:
        files.consider(state.trial.sources)
        notebooks.link(files.remembered())
        for path, text in state.trial.sources.items():
            self.originals.setdefault(path, text)
        distinct: dict[frozenset[tuple[str, str]], tuple[Candidate, dict[str, str]]] = {}
        for repair in candidates(finding, not state.steps):
            if texts := _edited(state, repair):
                distinct.setdefault(frozenset(texts.items()), (repair, texts))
        offers = distinct.values()
        sure = (self._attempt(state, finding, *offer) for offer in offers if offer[0].fallback)
        reference = next(filter(None, sure), None)
        settled: set[str] = set()
        for repair, texts in offers:
            if repair.fallback or repair.idea in settled:
                continue
            following = self._attempt(state, finding, repair, texts, reference)
            for solution in self._solutions(following) if following else ():
                if not solution.trial.findings and solution.on_request == repair.on_request:
                    settled.add(repair.idea)
                yield solution
        if reference and not settled:
            yield from self._solutions(reference)

    def _attempt(
        self, state: _State, finding: Finding, repair: Candidate, texts: dict[str, str], reference: _State | None = None
    ) -> _State | None:
        key = frozenset(texts.items())
        if key not in self._trials:
            if self._runner.count >= self._budget:
                return None
            self._trying(repair)
            self._trials[key] = self._runner.run(texts, judge.required_by(state.trial))
        trial = self._trials[key]
        verdict = judge.judge(state.trial, trial, finding, repair)
        if verdict.diverges_at is not None:
            verdict = judge.judge(state.trial, trial, finding, repair, self._repeatable(state))
        if verdict.verdict == "verified" and reference and self._repeatable(state) == math.inf:
            if judge.agreement(reference.trial, trial) < math.inf:
                verdict = judge.Judgement("rejected", "later steps depend on that write, so the losses change")
        if verdict.verdict != "verified":
            self.outcome.attempts.append(Attempt(finding, repair, verdict.verdict, verdict.reason, len(state.steps)))
            return None
        on_request = state.on_request or repair.on_request or verdict.takes_away
        return _State(
            trial, texts, [*state.steps, VerifiedEdit(finding, repair, verdict.evidence)], on_request, state.given_up
        )

    def _repeatable(self, state: _State) -> float:
        """Losses can be compared only as far as the program repeats them; accelerators and threads may not."""
        if state.repeatable is None:
            again = self._runner.run(state.edited, state.trial.progress + state.trial.crashed)
            state.repeatable = judge.agreement(state.trial, again)
        return state.repeatable


def _urgency(finding: Finding) -> tuple[bool, bool]:
    return finding.severity != "error", finding.rule == "needless-retain"


def _edited(state: _State, repair: Candidate) -> dict[str, str] | None:
    """All edited texts after this repair; None if it cannot be made cleanly."""
    texts = dict(state.edited)
    for path in {edit.path for edit in repair.edits}:
        before = state.trial.sources.get(path)
        if before is None or not patches.is_editable(path):
            return None
        after = edits.apply(before, (edit for edit in repair.edits if edit.path == path))
        if after is None or after == before or not files.SourceFile(path, after).tree.body:
            return None
        texts[path] = after
    return texts if repair.edits else None
