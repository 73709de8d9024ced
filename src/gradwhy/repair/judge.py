"""Decide what a trial proves about a repair. A crash that goes away proves little."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from gradwhy.model.evidence import Aftermath, AllowedChanges, Diagnosis
from gradwhy.model.findings import UNEXPLAINED
from gradwhy.model.repairs import Verdict
from gradwhy.model.trials import Loss, Trial
from gradwhy.model.words import plural
from gradwhy.repair.edit_kinds import EditKind
from gradwhy.repair.lines import Lines
from gradwhy.repair.noise import noise_between
from gradwhy.repair.pairing import Pairing
from gradwhy.repair.stops import stopped_by
from gradwhy.repair.terms_kept import Breach, TermCheck
from gradwhy.repair.trial import MORE_UPDATES
from gradwhy.repair.updates_kept import UpdateCheck
from gradwhy.repair.values_kept import Sameness, rounds_coarsely, sameness
from gradwhy.trace.places import Stack

_GROWING = 10  # passes
_EDITS_CAUSE = ("NameError", "UnboundLocalError", "AttributeError", "TypeError")
_GRAPHS_CAUSE = "RuntimeError"


class MapChange(NamedTuple):
    """How far an edit moves the gradient map. Less is better, and the earlier fields weigh more."""

    taken: int = 0  # pairs of a term and a weight that lose or gain what the finding is not about
    unmeant: int = 0  # weights that are still trained through an advantage
    gained: int = 0  # pairs that gain what the finding is about
    values: int = 0  # 1 if the loss at fault gets another value


@dataclass
class Judgement:
    verdict: Verdict
    reason: str = ""
    evidence: list[str] = field(default_factory=list)
    costs: list[str] = field(default_factory=list)  # with any, only the author can choose the edit
    change: MapChange = field(default_factory=MapChange)
    changes_the_fault: bool = False  # the loss at fault gets another value
    gets_past: bool = False  # an inconclusive edit did end the fault


@dataclass
class Case:
    """One fault, in the program as it is before an edit."""

    before: Trial
    fault: Diagnosis
    run_again: Callable[[], Trial]
    program_worked: bool = False  # as the user wrote it

    @property
    def allowed_changes(self) -> AllowedChanges:
        return self.fault.evidence.allowed_changes if self.fault.evidence else AllowedChanges()


def required_by(trial: Trial) -> int:
    """How far a repaired program must get."""
    return trial.progress + MORE_UPDATES * trial.crashed


def judge(case: Case, after: Trial, on_purpose: bool = False) -> Judgement:
    """The verdict on one edit. "Verified" may leave faults that the old one was hiding, which are repaired next."""
    before = case.before
    if after.ending == "lost" or (after.ending == "timeout" and not after.losses):
        return Judgement("inconclusive", _cut_short(after))
    if after.summary.recording_failed:
        return Judgement("inconclusive", after.summary.blind_spots[0])
    pairing = Pairing(before, after)
    if reason := _fault(before, after, case.fault, pairing.lines):
        return Judgement("rejected", reason)
    shortfall = _shortfall(before, after, pairing.lines)
    if shortfall and shortfall.verdict == "rejected":
        return shortfall
    if not after.crashed and after.summary.passes <= _passes_up_to(before, case.allowed_changes.bad_step) - (
        after.ending == "finished"
    ):
        return Judgement(
            "inconclusive", f"it did not get past step {case.allowed_changes.bad_step:,}; raise --steps or --timeout"
        )
    if case.allowed_changes.may_show_last and before.ending == "finished" and after.ending in ("enough", "timeout"):
        return Judgement("inconclusive", "it did not get to the program's end; raise --steps or --timeout")
    if (test := case.allowed_changes.test) and not _is_probed(after, test):
        return Judgement("inconclusive", "the probe that found the fault gave no clear answer on the edited program")
    if not after.findings and (growth := _growth(after)):
        return Judgement("rejected", growth)
    kind = EditKind(before, after)
    judgement = _judge_values(case, pairing, kind, on_purpose)
    if judgement.verdict != "verified":
        return judgement
    if shortfall:
        return shortfall
    if after.ending in ("enough", "timeout") and (risk := kind.later_risk(case.program_worked)):
        reason = f"the trial stopped after {plural(after.progress, 'update')}, and {risk}"
        return Judgement(
            "inconclusive", f"{reason}; with a --steps beyond the program's end, it runs whole", gets_past=True
        )
    return judgement


def _passes_up_to(trial: Trial, step: int) -> int:
    """Those before a step, and its first. Skipped updates end no step, so steps would not do as a measure."""
    return 1 + sum(loss.step < step for loss in trial.losses) if step else -1


def judge_gradients(
    pairing: Pairing, allowed_changes: AllowedChanges, on_purpose: bool, values_changed: bool = False
) -> Judgement:
    """The verdict of the gradient map alone."""
    terms, updates = TermCheck(pairing, allowed_changes, values_changed), UpdateCheck(pairing, allowed_changes)
    breaches: list[Breach] = [*terms.breaches(), *updates.breaches()]
    for breach in sorted(breaches, key=lambda breach: breach.is_offerable):
        if breach.is_fatal and not (on_purpose and breach.is_offerable):
            return Judgement("rejected", breach.text)
    evidence = []
    if not breaches and not pairing.after.crashed:
        if terms.compared:
            each = "the loss's one term" if terms.compared == 1 else f"each of the {terms.compared} terms"
            evidence.append(f"{each} still gives a gradient to every parameter that it trained")
        if updates.compared and not allowed_changes.adds_gradients:
            evidence.append("each parameter is updated as often as before, and from no other term")
    taken = sum(breach.pairs for breach in breaches)
    change = MapChange(
        taken, updates.through_advantages(), updates.gained, values_changed and not allowed_changes.may_be_constant
    )
    return Judgement(
        "verified", "", evidence, list(dict.fromkeys(breach.text for breach in breaches)), change, values_changed
    )


def _judge_values(case: Case, pairing: Pairing, kind: EditKind, on_purpose: bool) -> Judgement:
    """What looks like a difference is judged again, by the noise of a second unchanged run."""
    allowed, moves_code, is_exact = case.allowed_changes, not kind.only_steers_gradients, True
    same = first = sameness(pairing, allowed, moves_code)
    judgement = judge_gradients(pairing, allowed, on_purpose, same.changes_the_fault)
    if judgement.verdict == "verified" and (same.has_drifted or (same.difference and not on_purpose)):
        noise = noise_between(case.before, case.run_again())
        same, is_exact = sameness(pairing, allowed, moves_code, noise), not (noise and any(noise[-1]))
        judgement = judge_gradients(pairing, allowed, on_purpose, same.changes_the_fault)
    if judgement.verdict != "verified":
        return judgement
    if same.difference and not on_purpose:
        return Judgement("rejected", same.difference)
    if same.difference:
        judgement.costs.append(same.difference)
    elif first.difference and same.is_noisy and same.at <= first.at:
        if moves_code:
            return Judgement("inconclusive", "two runs of the unchanged program give different losses", gets_past=True)
        judgement.evidence.append("the losses could not be compared, as two runs differ; the edit computes no value")
    elif same.losses:
        within = ", within the noise of two unchanged runs" * (not is_exact)
        if rounds_coarsely(case.before.losses, moves_code):
            within += f"{' or' if within else ', within'} the rounding of 16-bit numbers"
        judgement.evidence.insert(0, _same_losses(same, case.before) + within)
    return judgement


def _same_losses(same: Sameness, before: Trial) -> str:
    if same.losses == 1:
        return "the first loss is the same as before"
    is_whole = before.ending == "finished" and same.losses == len(before.losses)
    return f"{'all' if is_whole else 'the first'} {same.losses:,} losses are the same as before"


def _cut_short(trial: Trial) -> str:
    if trial.ending == "timeout":
        return f"it ran out of time after {plural(trial.progress, 'update')}; raise --timeout"
    return "the process ended abruptly" + (f": {trial.error}" if trial.error else "")


def _fault(before: Trial, after: Trial, fault: Diagnosis, lines: Lines) -> str:
    """The reason to reject an edit for a finding that is still there, or is its doing; else empty."""
    finding = fault.finding
    known = {(other.rule, other.cause[:2]) for other in before.findings}
    stuck = before.crashed and after.crashed and len(after.losses) <= len(before.losses)
    may_uncover = before.crashed or Aftermath.HIDES_OTHERS in fault.aftermath
    if any(
        (note.finding.rule, lines.origin(note.finding.cause)) == (finding.rule, finding.cause[:2])
        for note in after.set_aside
    ):
        return _still_there(before, after)
    for diagnosis in after.diagnoses:
        other, same_carrier = diagnosis.finding, _carrier(diagnosis) == _carrier(fault)
        key, edited = (other.rule, lines.origin(other.cause)), lines.is_edited(other.cause)
        disguised = Aftermath.DISGUISES_CRASH in diagnosis.aftermath and other.variable == finding.variable
        if key == (finding.rule, finding.cause[:2]):
            if same_carrier or edited:
                return _still_there(before, after)
        elif key in known or Aftermath.LEFT_BY_GOOD_EDITS in diagnosis.aftermath:
            continue
        elif other.rule == UNEXPLAINED:
            return f"it ends in {after.error}"
        elif other.rule == finding.rule and not same_carrier and not edited:
            continue  # the next of several tensors
        elif edited or not may_uncover or disguised:
            return f"it brings {other.rule}: {other.message}"
        elif stuck and other.severity == "error" and _words(before.error) != _words(after.error):
            return f"it only changes the error, to {other.rule}: {other.message}"
    return ""


def _carrier(diagnosis: Diagnosis) -> tuple[str | None, str | None]:
    """The variable at fault, and the object that has it. One line of a class may be at fault for several."""
    return diagnosis.finding.variable, diagnosis.evidence.subject if diagnosis.evidence else None


def _words(error: str) -> list[str]:
    return error.split()[:6]


def _still_there(before: Trial, after: Trial) -> str:
    if not before.crashed:
        return "the fault is still there"
    if not after.crashed:
        return "the error goes away, but the fault is still there"
    if _words(before.error) == _words(after.error):
        return "the same error comes again"
    return f"the fault stays, and the error becomes: {after.error.partition(': ')[2].partition(':')[0]}"


def _shortfall(before: Trial, after: Trial, lines: Lines) -> Judgement | None:
    far_enough = after.progress >= required_by(before)
    if after.crashed:
        return _after_another_error(before, after, lines, far_enough)
    if after.ending == "finished":
        if after.summary.passes == 0 or (before.crashed and after.progress < before.progress):
            return Judgement("rejected", "the program ends before it reaches the place of the fault")
        return None
    if not far_enough:
        more = "raise --steps" if after.ending == "enough" else "raise --timeout"
        reason = f"it got to {after.progress} of the {required_by(before)} updates; {more}"
        return Judgement("inconclusive", reason, gets_past=after.progress > before.progress)
    return None


def _after_another_error(before: Trial, after: Trial, lines: Lines, far_enough: bool) -> Judgement | None:
    if after.is_explained or (_GRAPHS_CAUSE in after.error and any(one.severity == "error" for one in after.findings)):
        return None  # the next fault
    if after.error == before.error and after.progress >= before.progress and _GRAPHS_CAUSE not in after.error:
        return None
    is_ours = any(map(lines.is_edited, after.failed_at))
    if before.crashed and far_enough and not is_ours and not after.error.startswith((*_EDITS_CAUSE, _GRAPHS_CAUSE)):
        return None
    if after.refusals:
        return Judgement("inconclusive", f"the trial did not allow {after.refusals[0].words}")
    is_past = (after.progress, len(after.losses)) > (before.progress, len(before.losses))
    if not before.crashed or is_ours or not is_past:
        return Judgement("rejected", f"it ends in {after.error}")
    where = f" on line {after.failed_at[-1].line} of the edited program" if after.failed_at else ""
    reason = f"it gets past the fault, and after {plural(after.progress, 'update')} ends{where} in {after.error}"
    return Judgement("inconclusive", reason, gets_past=True)


def _is_probed(after: Trial, test: str) -> bool:
    """Samples may still meet by design, and an edit may leave no custom backward to check."""
    also = {"samples": "deliberate", "derivatives": None}.get(test, "passed")
    return after.summary.probes.get(test) in ("passed", "failed", also)


def _growth(trial: Trial) -> str:
    by_call: dict[Stack, list[Loss]] = defaultdict(list)
    for loss in trial.losses:
        by_call[loss.stack].append(loss)
    for losses in by_call.values():
        run = 0
        for earlier, later in itertools.pairwise(losses):
            grows = later.reaches_back and later.size > earlier.size
            run = run + (later.step > earlier.step) if grows else 0
            if run >= _GROWING:
                return f"the graph grows from step to step, to {later.size:,} nodes in step {later.step}"
    return ""


def closing_evidence(original: Trial, final: Trial) -> list[str]:
    """What holds of the program with all its repairs."""
    updates = plural(final.summary.updates, "update")
    if final.was_refused:
        ran = f"it gets through {updates}, and then {stopped_by(final.refusals[0])}"
    elif final.crashed:
        ran = f"it gets through {updates}, and then stops at an error that is not autograd's: {final.error}"
    else:
        ran = f"it runs to its end, through {updates}" if final.ending == "finished" else f"it gets through {updates}"
    crash = f"after {original.summary.updates:,}" if original.summary.updates else "before the first"
    evidence = [ran + f" (it crashed {crash})" * original.crashed]
    if not final.findings:
        evidence.append("no finding remains")
    if final.losses and not _growth(final):
        evidence.append(f"the graph does not grow: at most {max(loss.size for loss in final.losses):,} nodes a pass")
    doubts = [*final.summary.blind_spots, *final.summary.unchecked[:1] * (not final.crashed)]
    return evidence + [f"not checked: {doubt}" for doubt in dict.fromkeys(doubts)]
