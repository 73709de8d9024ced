"""Try repairs, depth first, until the program is sound: one repair often uncovers the next fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

from gradwhy.model.errors import our_bug
from gradwhy.model.evidence import Aftermath, AllowedChanges, Diagnosis
from gradwhy.model.repairs import Attempt, Candidate, Proposal, Repairs, TrialOutcome, TrialVerdict, VerifiedEdit
from gradwhy.model.trials import Trial
from gradwhy.model.words import plural
from gradwhy.repair import judge, patches, ranking
from gradwhy.repair.judge import Case, Judgement
from gradwhy.repair.lines import Lines, rebased
from gradwhy.repair.noise import noise_between
from gradwhy.repair.pairing import Pairing
from gradwhy.repair.ranking import Solution, Stage
from gradwhy.repair.runner import Runner
from gradwhy.repair.trial import Goal
from gradwhy.repair.values_kept import sameness
from gradwhy.rules import registry
from gradwhy.source import edits
from gradwhy.source.workspace import Workspace

_DEEPEST = 10
_MOST_TRIALS = 60
_FOR_ALTERNATIVES = 6  # trials, once a full repair is known

Offer = tuple[Candidate, dict[str, str]]  # with all edited texts after it


class Audience(Protocol):
    def trying(self, title: str) -> None: ...

    def judged(self, verdict: TrialVerdict) -> None: ...

    def found(self, proposal: Proposal) -> None:
        """A full repair is known, and other ideas are about to be tried."""


class Search:
    def __init__(self, runner: Runner, original: Trial, audience: Audience) -> None:
        self._runner, self._original, self._audience = runner, original, audience
        self._budget = _MOST_TRIALS
        self._trials: dict[frozenset[tuple[str, str]], tuple[int, Trial]] = {}  # with its number
        self._known: Solution | None = None
        self._is_announced = False
        self.originals = dict(original.sources)
        self.outcome = Repairs()

    def run(self) -> Repairs:
        found: list[Solution] = []
        for solution in self._solutions(Solution(self._original)):
            found.append(solution)
            if solution.is_complete and self._known is None:
                self._known, self._budget = solution, min(self._budget, self._runner.count + _FOR_ALTERNATIVES)
        self.outcome.proposals = [self._proposal(solution) for solution in ranking.ranked(found, self.originals)]
        self.outcome.attempts.sort(key=lambda attempt: ranking.size_of(self.originals, attempt.edited))
        return self.outcome

    def _proposal(self, solution: Solution) -> Proposal:
        trial, has_arguments = solution.trial, bool(self._runner.request.program.arguments)
        steps = [VerifiedEdit(case.fault.finding, edit, j.evidence, j.costs) for case, edit, j in solution.stages]
        untried = ["other arguments than those given" if has_arguments else "running the program with arguments"]
        if trial.ending != "finished":
            untried.append(f"all that follows its first {plural(trial.summary.updates, 'update')}")
        evidence = judge.closing_evidence(self._original, trial)
        is_sound = not trial.findings and (trial.summary.verdict == "clean" or trial.ending == "finished")
        return Proposal(steps, solution.edited, evidence, trial.findings, solution.on_request, untried, is_sound)

    def _solutions(self, state: Solution) -> Iterator[Solution]:
        waiting = [fault for fault in state.trial.diagnoses if _identity(fault) not in state.given_up]
        if not waiting or len(state.stages) >= _DEEPEST:
            if state.stages and self._may_stop_at(state.trial) and (whole := self._judged_whole(state)):
                yield whole
            return
        fault = min(waiting, key=_urgency)
        repaired = False
        for solution in self._repairs_of(state, fault):
            repaired |= not solution.on_request
            yield solution
        if not repaired:
            yield from self._solutions(replace(state, given_up=state.given_up | {_identity(fault)}))

    def _may_stop_at(self, trial: Trial) -> bool:
        """Whether what remains is bearable: no crash of autograd's, and no fault that a bad repair leaves behind."""
        return not any(
            (trial.crashed and fault.finding.severity == "error")
            or (self._is_new(fault) and Aftermath.LEFT_BY_BAD_EDITS in fault.aftermath)
            for fault in trial.diagnoses
        )

    def _is_new(self, fault: Diagnosis) -> bool:
        return _identity(fault) not in map(_identity, self._original.diagnoses)

    def _judged_whole(self, state: Solution) -> Solution | None:
        """Hold the last trial against each earlier program. A trial that met the next fault could not show all."""
        stages = list(state.stages)
        for at, (case, repair, judgement) in enumerate(stages[:-1]):
            allowed_changes = AllowedChanges.of_all([stage.case.allowed_changes for stage in stages[at:]])
            on_purpose = any(stage.repair.on_request for stage in stages[at:])
            pairing = Pairing(case.before, state.trial)
            whole = judge.judge_gradients(pairing, allowed_changes, on_purpose, judgement.changes_the_fault)
            if whole.verdict != "verified":
                reason = f"with the edits that follow it, {whole.reason}"
                self.outcome.attempts.append(Attempt(case.fault.finding, repair, "rejected", reason, at))
                self._tell(state.edited, repair, Judgement("rejected", reason))
                return None
            whole.evidence = list(dict.fromkeys([*judgement.evidence, *whole.evidence]))
            whole.costs = whole.costs or (judgement.costs if repair.on_request else [])
            whole.change = whole.change._replace(values=judgement.change.values)
            stages[at] = Stage(case, repair, whole)
        repaired = {_identity(stage.case.fault) for stage in stages}
        has_new_finding = any(self._is_new(fault) or _identity(fault) in repaired for fault in state.trial.diagnoses)
        return replace(state, stages=stages, has_new_finding=has_new_finding)

    def _offers(self, state: Solution, fault: Diagnosis) -> list[Offer]:
        for path, text in state.trial.sources.items():
            self.originals.setdefault(path, text)
        distinct: dict[frozenset[tuple[str, str]], Offer] = {}
        for repair in sorted(candidates(fault, Workspace(state.trial.sources), self._note_bug), key=_promise):
            if not (repair.pytorch_advises and state.stages) and (texts := _edited(state, repair)):
                distinct.setdefault(frozenset(texts.items()), (repair, texts))
        return list(distinct.values())

    def _repairs_of(self, state: Solution, fault: Diagnosis) -> Iterator[Solution]:
        offers = self._offers(state, fault)
        if not offers:
            return
        case = self._case(state, fault)
        sure = (self._attempt(state, case, offer) for offer in offers if offer[0].fallback)
        reference = next(filter(None, sure), None)
        others = set(map(_identity, state.trial.diagnoses)) - {_identity(fault)}
        settled: set[str] = set()
        tried: set[str] = set()
        is_repaired = False  # then each other idea still gets one trial, so that their order decides nothing
        for repair, texts in offers:
            if repair.fallback or repair.idea in settled or (is_repaired and repair.idea in tried):
                continue
            tried.add(repair.idea)
            following = self._attempt(state, case, (repair, texts), reference)
            for solution in self._solutions(following) if following else ():
                solution = self._without_idle_edit(state, case, solution) or solution
                leaves_only_others = others.issuperset(map(_identity, solution.trial.diagnoses))
                if leaves_only_others and solution.on_request == repair.on_request:
                    settled.add(repair.idea)
                if not repair.grounds and any(other.grounds for other, _ in offers):
                    solution = replace(solution, is_unlikely=True)
                is_repaired |= solution.is_complete
                yield solution
        if reference and not settled:
            yield from self._solutions(reference)

    def _without_idle_edit(self, state: Solution, case: Case, solution: Solution) -> Solution | None:
        """The solution without its edit for this fault, if that led no further and the next edit does all the work."""
        own = solution.stages[len(state.stages) :]
        if len(own) != 2 or not case.before.crashed or own[1].case.fault.finding.rule != case.fault.finding.rule:
            return None
        between = own[1].case.before
        if not between.crashed or len(between.losses) > len(case.before.losses):
            return None
        texts = rebased(between.sources, solution.edited, {**between.sources, **case.before.sources})
        if texts is None:
            return None
        edited = {path: text for path, text in texts.items() if text != self.originals.get(path)}
        repair, lines = own[1].repair, Lines(case.before.sources, between.sources)
        title = lines.renumbered(repair.title, repair.edits[0].path)
        shorter = self._attempt(state, case, (replace(repair, title=title), edited))
        return shorter if shorter and len(shorter.trial.findings) <= len(solution.trial.findings) else None

    def _case(self, state: Solution, fault: Diagnosis) -> Case:
        before, again = state.trial, cache(partial(self._run_again, state))
        if before.crashed and before.losses and before.losses[-1].reaches and not before.losses[-1].terms:
            before = again() if again().error == before.error else before  # the fault came between two inspections
        return Case(before, fault, again, not self._original.crashed)

    def _run_again(self, state: Solution) -> Trial:
        self._audience.trying("the same program again, to compare with")
        return self._runner.run(state.edited, Goal(state.trial.progress + state.trial.crashed, _late_step(state.trial)))

    def _learns_otherwise(self, reference: Solution, trial: Trial) -> bool:
        compare = partial(sameness, Pairing(reference.trial, trial), AllowedChanges(keeps_learning=True), False)
        first = compare()
        if not first.difference or not any(loss.on_accelerator for loss in trial.losses):
            return bool(first.difference)
        same = compare(noise_between(reference.trial, self._run_again(reference)))
        return bool(same.difference) or (same.is_noisy and same.at <= first.at)

    def _note_bug(self, text: str) -> None:
        if text not in self.outcome.problems:
            self.outcome.problems.append(text)

    def _attempt(self, state: Solution, case: Case, offer: Offer, reference: Solution | None = None) -> Solution | None:
        repair, texts = offer
        key = frozenset(texts.items())
        if key not in self._trials:
            if self._runner.count >= self._budget:
                self.outcome.skipped.append(repair.title)
                return None
            if self._known is not None and not self._is_announced:
                self._is_announced = True
                self._audience.found(self._proposal(self._known))
            self._audience.trying(repair.title)
            self._trials[key] = len(self._trials) + 1, self._runner.run(texts, _goal(case, texts))
        trial = self._trials[key][1]
        judgement = judge.judge(case, trial, repair.on_request)
        if judgement.verdict == "verified" and reference is not None:
            if self._learns_otherwise(reference, trial):
                judgement = Judgement("rejected", "later steps depend on that write, so the losses change")
        self._tell(texts, repair, judgement)
        if judgement.verdict != "verified":
            attempt = Attempt(case.fault.finding, repair, judgement.verdict, judgement.reason, len(state.stages))
            self.outcome.attempts.append(replace(attempt, edited=texts if judgement.gets_past else {}))
            return None
        return Solution(trial, texts, [*state.stages, Stage(case, repair, judgement)], state.given_up)

    def _tell(self, texts: dict[str, str], repair: Candidate, judgement: Judgement) -> None:
        number, trial = self._trials[frozenset(texts.items())]
        verdict: TrialOutcome = judgement.verdict
        reason = judgement.reason
        if judgement.verdict == "verified" and (judgement.costs or repair.on_request or trial.findings):
            remaining = [f"{finding.rule} remains" for finding in trial.findings[:1]]
            costs = judgement.costs or [f"only {repair.when or 'if you want that'}"] * repair.on_request
            verdict, reason = "offered" if costs else "unfinished", "; ".join(costs + remaining)
        self.outcome.trials.append(TrialVerdict(number, repair.title, verdict, reason))
        self._audience.judged(self.outcome.trials[-1])


def candidates(fault: Diagnosis, source: Workspace, say: Callable[[str], None]) -> list[Candidate]:
    """The edits that a fault's rule offers. A bug of ours costs only its own idea, and is said in one line."""
    rule, evidence = fault.finding.rule, fault.evidence
    if evidence is None:
        return []
    return registry.create(rule).candidates(
        evidence,
        source,
        lambda error: say(f"{our_bug(error)} cost some of the edits for {rule}; all others were considered"),
    )


def _identity(fault: Diagnosis) -> tuple[str, str | None]:
    """What stays the same about a fault when edits move its line."""
    return fault.finding.rule, fault.finding.variable


def _urgency(fault: Diagnosis) -> tuple[bool, bool]:
    return fault.finding.severity != "error", Aftermath.LEFT_BY_GOOD_EDITS in fault.aftermath


def _promise(repair: Candidate) -> tuple[bool, bool, bool]:
    """The order of the trials, so that a repair is known early. It has no say in the ranking."""
    return repair.pytorch_advises, repair.on_request, repair.is_guess


def _late_step(trial: Trial) -> int:
    return trial.losses[-1].step if trial.crashed and trial.losses else 0


def _goal(case: Case, texts: dict[str, str]) -> Goal:
    finding = case.fault.finding
    line = Lines(case.before.sources, texts).destination(finding.cause)
    hopeless = (finding.rule, finding.cause.file, line, finding.variable) if line else None
    return Goal(judge.required_by(case.before), _late_step(case.before), hopeless)


def _edited(state: Solution, repair: Candidate) -> dict[str, str] | None:
    """All edited texts after this repair; None if it cannot be made cleanly."""
    changed = edits.applied(state.trial.sources, repair.edits)
    return {**state.edited, **changed} if changed and all(map(patches.is_editable, changed)) else None
