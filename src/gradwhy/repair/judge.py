"""Decide what a trial proves about a repair. A crash that goes away proves little."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

from gradwhy.model.evidence import Aftermath, Diagnosis
from gradwhy.model.findings import UNEXPLAINED
from gradwhy.model.repairs import Candidate, Horizon, Verdict
from gradwhy.model.trials import Loss, Trial
from gradwhy.model.words import plural
from gradwhy.repair.lines import Lines, Place
from gradwhy.repair.trial import MORE_UPDATES

CallPath = tuple[Place, ...]
_TOLERANCE = 1e-4  # another order of operations rounds differently
_GROWING = 10  # passes
_EDITS_CAUSE = ("NameError", "UnboundLocalError", "AttributeError", "TypeError")
_UNMOVED = Lines({}, {})


@dataclass
class Judgement:
    verdict: Verdict
    reason: str = ""
    evidence: list[str] = field(default_factory=list)
    takes_away: bool = False  # a loss no longer trains parameters that its own update is there for
    diverges_at: int | None = None  # the first loss that should have stayed the same, and did not


def required_by(trial: Trial) -> int:
    """How far a repaired program must get."""
    return trial.progress + MORE_UPDATES * trial.crashed


def judge(before: Trial, after: Trial, fault: Diagnosis, repair: Candidate, repeatable: float = math.inf) -> Judgement:
    """The verdict on one edit. "Verified" may leave faults that the old one was hiding, which are repaired next."""
    lines = Lines(before.sources, after.sources)
    if after.ending == "lost" or (after.ending == "timeout" and not after.losses):
        return Judgement("inconclusive", _cut_short(after))
    if after.summary.recording_failed:
        return Judgement("inconclusive", after.summary.blind_spots[0])
    if reason := _fault(before, after, fault, lines):
        return Judgement("rejected", reason)
    if problem := _shortfall(before, after, repair):
        return problem
    lost, served = _paths_lost(before, after, lines)
    if lost and not repair.cuts:
        return Judgement("rejected", f"the loss no longer reaches {_listing(lost, before)}")
    if starved := lost - {name for loss in after.losses for name in loss.reaches}:
        if not after.crashed:
            return Judgement("rejected", f"no loss reaches {_listing(starved, before)} any more")
    if not after.findings and (growth := _growth(after)):
        return Judgement("rejected", growth)
    compared = _unaffected(before, repair.horizon)
    if compared and not repeatable:
        return Judgement("inconclusive", "two runs of the unchanged program give different losses")
    pairs = _paired(compared[: int(min(len(compared), repeatable))], after.losses, lines)
    for at, (old, new) in enumerate(pairs):
        if not _close(old.value, new.value):
            reason = f"it changes the loss of step {old.step} from {old.value:.6g} to {new.value:.6g}"
            return Judgement("rejected", reason, diverges_at=at)
    evidence = [f"{_first(len(pairs))} the same as before"] if pairs else []
    if lost:
        evidence.append(f"on purpose, this loss no longer reaches {_listing(lost, before)}")
    thinned = _thinned(before, after, lines) - lost if repair.keeps_paths else set()
    if thinned:
        evidence.append(f"part of this loss no longer trains {_listing(thinned, before)}")
    return Judgement("verified", evidence=evidence, takes_away=bool(served or thinned))


def _thinned(before: Trial, after: Trial, lines: Lines) -> set[str]:
    """The parameters that a loss is there to train, and now reaches by fewer paths than at the fault."""
    pairs = _paired(before.losses, after.losses, lines)
    at_fault = [pair for pair in pairs if pair[0].reaches_back][:1] + pairs[-1:] * before.crashed
    return {name for old, new in at_fault for name in new.serves if new.paths.get(name, 0) < old.paths.get(name, 0)}


def _first(count: int) -> str:
    return "the first loss is" if count == 1 else f"the first {count:,} losses are"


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


def _shortfall(before: Trial, after: Trial, repair: Candidate) -> Judgement | None:
    far_enough = after.progress >= required_by(before)
    if after.crashed:
        if any(finding.severity == "error" for finding in after.findings) and "RuntimeError" in after.error:
            return None
        if after.error == before.error and not before.findings:
            return None
        unrelated = before.crashed and far_enough and not repair.needs_end and not after.error.startswith(_EDITS_CAUSE)
        if after.refusals and not unrelated:
            return Judgement("inconclusive", f"the trial did not allow {after.refusals[0]}")
        same = after.error == before.error and after.progress >= before.progress and "RuntimeError" not in after.error
        return None if unrelated or same else Judgement("rejected", f"it ends in {after.error}")
    if after.ending == "finished":
        if after.summary.passes == 0 or (before.crashed and after.progress < before.progress):
            return Judgement("rejected", "the program ends before it reaches the place of the fault")
        return None
    if repair.needs_end:
        return Judgement("inconclusive", "the program did not reach its end, where the new type might matter")
    if not far_enough:
        more = "raise --steps" if after.ending == "enough" else "raise --timeout"
        return Judgement("inconclusive", f"it got to {after.progress} of the {required_by(before)} updates; {more}")
    return None


def _by_call(losses: list[Loss], lines: Lines) -> dict[CallPath, list[Loss]]:
    calls: dict[CallPath, list[Loss]] = {}
    known = {stack: lines.origins(stack) for stack in {loss.stack for loss in losses}}
    for loss in losses:
        calls.setdefault(known[loss.stack], []).append(loss)
    return calls


def _reach(losses: list[Loss]) -> set[str]:
    return set().union(*{loss.reaches for loss in losses})


def _paths_lost(before: Trial, after: Trial, lines: Lines) -> tuple[set[str], set[str]]:
    """The parameters that some loss no longer reaches, and those of them that its own update serves."""
    new = _by_call(after.losses, lines)
    lost: set[str] = set()
    served: set[str] = set()
    for call, losses in _by_call(before.losses, _UNMOVED).items():
        if call not in new and after.crashed:
            continue
        successors = new.get(call, after.losses)
        missing = _reach(losses) - _reach(successors)
        lost |= missing
        served |= missing & set().union(*{loss.serves for loss in successors})
    return lost, served


def _growth(trial: Trial) -> str:
    for losses in _by_call(trial.losses, _UNMOVED).values():
        run = 0
        for earlier, later in itertools.pairwise(losses):
            grows = later.reaches_back and later.size > earlier.size
            run = run + (later.step > earlier.step) if grows else 0
            if run >= _GROWING:
                return f"the graph grows from step to step, to {later.size:,} nodes in step {later.step}"
    return ""


def _unaffected(trial: Trial, horizon: Horizon) -> list[Loss]:
    losses = trial.losses
    if horizon in ("end", "start"):
        return losses if horizon == "end" else []
    if horizon == "update":
        return [loss for loss in losses if not loss.updates]
    fault = next((at for at, loss in enumerate(losses) if loss.reaches_back), len(losses) - trial.crashed)
    return losses[: max(0, fault + (horizon == "fault"))]


def _paired(old: list[Loss], new: list[Loss], lines: Lines) -> list[tuple[Loss, Loss]]:
    """The n-th pass of each call, before and after."""
    calls = _by_call(new, lines)
    taken: Counter[CallPath] = Counter()
    pairs = []
    for loss in old:
        call = _UNMOVED.origins(loss.stack)
        if taken[call] < len(calls.get(call, ())):
            pairs.append((loss, calls[call][taken[call]]))
        taken[call] += 1
    return pairs


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=1e-9) or (math.isnan(first) and math.isnan(second))


def agreement(first: Trial, second: Trial) -> float:
    """How many losses two runs share before they part; infinity if they never do."""
    pairs = enumerate(zip(first.losses, second.losses, strict=False))
    return next((at for at, (one, other) in pairs if not _close(one.value, other.value)), math.inf)


def train_alike(first: Trial, second: Trial) -> bool:
    """Whether two trials have the same losses. Two repairs that part only slowly are still two choices."""
    pairs = zip(first.losses, second.losses, strict=False)
    return all(math.isclose(a.value, b.value, rel_tol=1e-6) or math.isnan(a.value + b.value) for a, b in pairs)


def closing_evidence(original: Trial, final: Trial) -> list[str]:
    """What holds of the program with all its repairs."""
    updates = plural(final.summary.updates, "update")
    if final.crashed:
        ran = f"it gets through {updates}, and then stops at an error that is not autograd's: {final.error}"
    else:
        ran = f"it runs to its end, through {updates}" if final.ending == "finished" else f"it gets through {updates}"
    evidence = [ran + (f" (it crashed after {original.summary.updates:,})" if original.crashed else "")]
    if not final.findings:
        evidence.append("no finding remains")
    reached = _reach(final.losses)
    if reached and reached >= _reach(original.losses):
        evidence.append(f"losses reach {plural(len(reached), 'parameter')} in optimizers, all that they reached before")
    if final.losses and not _growth(final):
        evidence.append(f"the graph does not grow: at most {max(loss.size for loss in final.losses):,} nodes a pass")
    return evidence + [f"not checked: {spot}" for spot in final.summary.blind_spots]


def _listing(keys: set[str], trial: Trial) -> str:
    shown = [name if " " in name else f"`{name}`" for name in sorted(trial.names[key] for key in keys)]
    return ", ".join(shown) if len(shown) <= 3 else f"{', '.join(shown[:2])} and {len(shown) - 2} more parameters"
