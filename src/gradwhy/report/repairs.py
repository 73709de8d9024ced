"""What `fix` tried, proved and rejected, for the terminal and for JSON."""

from __future__ import annotations

from typing import Any

from gradwhy.model.repairs import Attempt, Proposal, Repairs
from gradwhy.report.terminal import Style
from gradwhy.report.text import place

_REJECTIONS_SHOWN = 6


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


def render(repairs: Repairs, style: Style) -> str:
    lines = []
    for attempt in failures(repairs)[:_REJECTIONS_SHOWN]:
        lines += style.paragraph(f"{attempt.verdict}: ", attempt.repair.title, "warning", 4)
        lines += style.paragraph("    ", attempt.reason)
    if repairs.chosen is not None:
        lines += ["", *_proposal(repairs.chosen, style)]
    others = [(at, proposal) for at, proposal in enumerate(repairs.proposals, 1) if proposal is not repairs.chosen]
    if others:
        also = "also verified, and training differently" if repairs.chosen else "verified, but only you can choose"
        lines += ["", style.paint(f"{also}:", "bold")]
    for number, proposal in others:
        lead = f"  --pick {number}  "
        for step in proposal.steps:
            lines += style.paragraph(lead, f"{step.repair.title}: {step.repair.effect}", "help")
            lead = " " * len(lead)
    return "\n".join(lines).lstrip("\n") + "\n" * bool(lines)


def _proposal(proposal: Proposal, style: Style) -> list[str]:
    lines = []
    for at, step in enumerate(proposal.steps):
        finding = step.finding
        then = "then " * bool(at)
        lines += style.paragraph("verified: ", f"{then}{step.repair.title}", "code", 4)
        where = f"at {place(finding.cause)}" + " of the edited program" * bool(at)
        lines += style.paragraph("    repairs: ", f"{finding.rule} {where}: {finding.message}")
        lines += style.paragraph("    effect: ", step.repair.effect)
        for fact in step.evidence:
            lines += style.paragraph("    checked: ", fact)
    lines += style.paragraph("evidence: ", "; ".join(proposal.evidence), "bold", 4)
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
                "diff": proposal.diff,
                "evidence": proposal.evidence,
                "remaining": [finding.rule for finding in proposal.remaining],
                "edits": [
                    {"rule": s.finding.rule, "title": s.repair.title, "effect": s.repair.effect, "evidence": s.evidence}
                    for s in proposal.steps
                ],
            }
            for number, proposal in enumerate(repairs.proposals, 1)
        ],
        "attempts": [
            {"rule": a.finding.rule, "title": a.repair.title, "verdict": a.verdict, "reason": a.reason}
            for a in repairs.attempts
        ],
    }
