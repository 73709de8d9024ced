"""What `fix` tried, proved and rejected, for the terminal and for JSON."""

from __future__ import annotations

from typing import Any

from gradwhy.model.repairs import Attempt, Proposal, Repairs, TrialVerdict
from gradwhy.report.terminal import Style
from gradwhy.report.text import place, printable

_REJECTIONS_SHOWN = 6
_COLOURS = {"+": "code", "-": "error"}


def notable(attempts: list[Attempt]) -> list[Attempt]:
    """One attempt for each idea, with PyTorch's own advice first."""
    ideas: dict[tuple[str, str, str | None], Attempt] = {}
    for attempt in sorted(attempts, key=lambda attempt: (attempt.depth, attempt.repair.idea != "retain")):
        ideas.setdefault((attempt.repair.idea, attempt.finding.rule, attempt.finding.variable), attempt)
    return list(ideas.values())


def failures(repairs: Repairs) -> list[Attempt]:
    """The failed attempts worth reading. A wrong spelling of an idea that was then verified is none."""
    verified = {(step.repair.idea, step.finding.rule) for proposal in repairs.proposals for step in proposal.steps}
    return [a for a in notable(repairs.attempts) if (a.repair.idea, a.finding.rule) not in verified]


def nearest_miss(repairs: Repairs) -> Attempt | None:
    """The smallest edit that gets past the fault, where none was verified."""
    return None if repairs.proposals else next((attempt for attempt in repairs.attempts if attempt.diff), None)


def verdict_line(trial: TrialVerdict) -> str:
    return f"trial {trial.number}: {trial.title}: {trial.verdict}{f' ({trial.reason})' * bool(trial.reason)}"


def diff_lines(diff: str, style: Style, indent: int = 4) -> str:
    """The changed lines of a diff, for reading. It is no patch."""
    lines = [line.rstrip("\r") for line in diff.split("\n")]
    shown = [line for at, line in enumerate(lines) if line[:1] in _COLOURS and not _is_a_heading(lines, at)]
    return "".join(f"{' ' * indent}{style.paint(printable(line.expandtabs(4)), _COLOURS[line[0]])}\n" for line in shown)


def _is_a_heading(lines: list[str], at: int) -> bool:
    return any(
        lines[start].startswith("--- ") and lines[start + 1].startswith("+++ ") for start in (at, max(0, at - 1))
    )


def render(repairs: Repairs, style: Style) -> str:
    lines = []
    miss = nearest_miss(repairs)
    for attempt in [other for other in failures(repairs) if other is not miss][:_REJECTIONS_SHOWN] + [miss] * bool(
        miss
    ):
        assert attempt is not None
        lines += style.paragraph(f"{attempt.verdict}: ", attempt.repair.title, "warning", 4)
        lines += style.paragraph("    ", attempt.reason)
    lines += diff_lines(miss.diff, style).splitlines() if miss else []
    if repairs.chosen is not None:
        lines += ["", *_proposal(repairs.chosen, style)]
    others = [(at, proposal) for at, proposal in enumerate(repairs.proposals, 1) if proposal is not repairs.chosen]
    if others:
        also = "these run too, and train differently" if repairs.chosen else "only you can choose"
        lines += ["", style.paint(f"{also}:", "bold")]
    for number, proposal in others:
        lines += _choice(number, proposal, style)
    if repairs.skipped:
        lines += ["", *style.paragraph("no trial was left for: ", "; ".join(dict.fromkeys(repairs.skipped)), "bold", 4)]
    return "\n".join(lines).lstrip("\n") + "\n" * bool(lines)


def _choice(number: int, proposal: Proposal, style: Style) -> list[str]:
    lines, lead = [], f"  --pick {number}  "
    for step in proposal.steps:
        lines += style.paragraph(lead, f"{step.repair.wording}: {step.repair.effect}", "help")
        lead = " " * len(lead)
    costs = [cost for step in proposal.steps for cost in step.costs]
    for cost in dict.fromkeys([*costs, *(f"{finding.rule} remains" for finding in proposal.remaining)]):
        lines += style.paragraph(f"{lead}but ", cost)
    return lines + diff_lines(proposal.diff, style, len(lead)).splitlines()


def _proposal(proposal: Proposal, style: Style) -> list[str]:
    lines = []
    for at, step in enumerate(proposal.steps):
        finding = step.finding
        then = "then " * bool(at)
        lines += style.paragraph("picked: " if step.costs else "verified: ", f"{then}{step.repair.title}", "code", 4)
        where = f"at {place(finding.cause)}" + " of the edited program" * bool(at)
        lines += style.paragraph("    repairs: ", f"{finding.rule} {where}: {finding.message}")
        lines += style.paragraph("    because: ", step.repair.grounds)
        lines += style.paragraph("    effect: ", step.repair.effect)
        for lead, facts in (("checked", step.evidence), ("but", step.costs)):
            lines += [line for fact in facts for line in style.paragraph(f"    {lead}: ", fact)]
    lines += style.paragraph("evidence: ", "; ".join(proposal.evidence), "bold", 4)
    lines += style.paragraph("not tried: ", "; ".join(proposal.untried), "bold", 4)
    for finding in proposal.remaining:
        lines += style.paragraph("remains: ", f"{finding.rule}: {finding.message}", "warning", 4)
    return lines


def document(repairs: Repairs) -> dict[str, Any]:
    return {
        "applied": repairs.applied,
        "verified": [
            {
                "pick": number,
                "chosen": proposal is repairs.chosen,
                "on_request": proposal.on_request,
                "diff": proposal.diff,
                "evidence": proposal.evidence,
                "untried": proposal.untried,
                "remaining": [finding.rule for finding in proposal.remaining],
                "edits": [
                    {
                        "rule": step.finding.rule,
                        "title": step.repair.title,
                        "effect": step.repair.effect,
                        "grounds": step.repair.grounds,
                        "evidence": step.evidence,
                        "costs": step.costs,
                    }
                    for step in proposal.steps
                ],
            }
            for number, proposal in enumerate(repairs.proposals, 1)
        ],
        "attempts": [
            {"rule": a.finding.rule, "title": a.repair.title, "verdict": a.verdict, "reason": a.reason, "diff": a.diff}
            for a in repairs.attempts
        ],
        "trials": [trial._asdict() for trial in repairs.trials],
        "skipped": repairs.skipped,
    }
