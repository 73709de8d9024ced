"""Try repairs, depth first, until the program is sound: one repair often uncovers the next fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from gradwhy.model.errors import our_bug
from gradwhy.model.evidence import Aftermath, Diagnosis
from gradwhy.model.repairs import Attempt, Candidate, Proposal, Repairs, VerifiedEdit
from gradwhy.model.trials import Trial
from gradwhy.repair import judge, patches
from gradwhy.repair.operators.ideas import surviving
from gradwhy.repair.runner import Runner
from gradwhy.rules import registry
from gradwhy.source import edits
from gradwhy.source.workspace import Workspace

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
        waiting = [fault for fault in state.trial.diagnoses if _identity(fault) not in state.given_up]
        if not waiting or len(state.steps) >= _DEEPEST:
            if state.steps and self._may_stop_at(state.trial):
                yield state
            return
        fault = min(waiting, key=_urgency)
        repaired = False
        for solution in self._repairs_of(state, fault):
            repaired |= not solution.on_request
            yield solution
        if not repaired:
            state.given_up |= {_identity(fault)}
            yield from self._solutions(state)

    def _may_stop_at(self, trial: Trial) -> bool:
        """Whether what remains is bearable: no crash of autograd's, and no fault that a bad repair leaves behind."""
        known = set(map(_identity, self._original.diagnoses))
        for fault in trial.diagnoses:
            if trial.crashed and fault.finding.severity == "error":
                return False
            if _identity(fault) not in known and Aftermath.LEFT_BY_BAD_EDITS in fault.aftermath:
                return False
        return True

    def _repairs_of(self, state: _State, fault: Diagnosis) -> Iterator[_State]:
        for path, text in state.trial.sources.items():
            self.originals.setdefault(path, text)
        distinct: dict[frozenset[tuple[str, str]], tuple[Candidate, dict[str, str]]] = {}
        for repair in candidates(fault, Workspace(state.trial.sources), self._note_bug):
            if not (repair.pytorch_advises and state.steps) and (texts := _edited(state, repair)):
                distinct.setdefault(frozenset(texts.items()), (repair, texts))
        offers = distinct.values()
        sure = (self._attempt(state, fault, *offer) for offer in offers if offer[0].fallback)
        reference = next(filter(None, sure), None)
        settled: set[str] = set()
        for repair, texts in offers:
            if repair.fallback or repair.idea in settled:
                continue
            following = self._attempt(state, fault, repair, texts, reference)
            for solution in self._solutions(following) if following else ():
                if not solution.trial.findings and solution.on_request == repair.on_request:
                    settled.add(repair.idea)
                yield solution
        if reference and not settled:
            yield from self._solutions(reference)

    def _note_bug(self, text: str) -> None:
        if text not in self.outcome.problems:
            self.outcome.problems.append(text)

    def _attempt(
        self, state: _State, fault: Diagnosis, repair: Candidate, texts: dict[str, str], reference: _State | None = None
    ) -> _State | None:
        key = frozenset(texts.items())
        if key not in self._trials:
            if self._runner.count >= self._budget:
                return None
            self._trying(repair)
            self._trials[key] = self._runner.run(texts, judge.required_by(state.trial))
        trial = self._trials[key]
        verdict = judge.judge(state.trial, trial, fault, repair)
        if verdict.diverges_at is not None:
            verdict = judge.judge(state.trial, trial, fault, repair, self._repeatable(state))
        if verdict.verdict == "verified" and reference and self._repeatable(state) == math.inf:
            if judge.agreement(reference.trial, trial) < math.inf:
                verdict = judge.Judgement("rejected", "later steps depend on that write, so the losses change")
        if verdict.verdict != "verified":
            self.outcome.attempts.append(
                Attempt(fault.finding, repair, verdict.verdict, verdict.reason, len(state.steps))
            )
            return None
        on_request = state.on_request or repair.on_request or verdict.takes_away
        return _State(
            trial,
            texts,
            [*state.steps, VerifiedEdit(fault.finding, repair, verdict.evidence)],
            on_request,
            state.given_up,
        )

    def _repeatable(self, state: _State) -> float:
        """How many losses a second run repeats, and so can be compared. Accelerators and threads may repeat none."""
        if state.repeatable is None:
            again = self._runner.run(state.edited, state.trial.progress + state.trial.crashed)
            state.repeatable = judge.agreement(state.trial, again)
        return state.repeatable


def candidates(fault: Diagnosis, source: Workspace, say: Callable[[str], None]) -> list[Candidate]:
    """The edits that a fault's rule offers. A bug of ours costs only its own idea, and is said in one line."""
    rule, evidence = fault.finding.rule, fault.evidence
    if evidence is None:
        return []
    return surviving(
        lambda: registry.create(rule).repairs(evidence, source),
        lambda error: say(f"{our_bug(error)} cost some of the edits for {rule}; all others were considered"),
    )


def _identity(fault: Diagnosis) -> tuple[str, str | None]:
    """What stays the same about a fault when edits move its line."""
    return fault.finding.rule, fault.finding.variable


def _urgency(fault: Diagnosis) -> tuple[bool, bool]:
    return fault.finding.severity != "error", Aftermath.LEFT_BY_GOOD_EDITS in fault.aftermath


def _edited(state: _State, repair: Candidate) -> dict[str, str] | None:
    """All edited texts after this repair; None if it cannot be made cleanly."""
    texts = dict(state.edited)
    for path in {edit.path for edit in repair.edits}:
        before = state.trial.sources.get(path)
        if before is None or not patches.is_editable(path):
            return None
        after = edits.apply(before, (edit for edit in repair.edits if edit.path == path))
        if after is None or after == before or not Workspace({path: after}).file(path).tree.body:
            return None
        texts[path] = after
    return texts if repair.edits else None
