"""The report on a state or a total that one round hands to the next, whether that raises or makes the graph grow."""

from __future__ import annotations

from gradwhy.model.evidence import labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import in_step, quoted
from gradwhy.queries.reuse import HandedOn
from gradwhy.wording.advice import accumulated_message
from gradwhy.wording.reuse import origin_labels, retain_note, with_the_passes


def describe_handed_on(rule: str, evidence: HandedOn) -> Finding:
    reuse = evidence.reuse
    finding = Finding(rule, "error", "", reuse.cause, reuse.variable)
    (_tell_total if evidence.summed else _tell_state)(finding, evidence)
    return with_the_passes(finding, reuse)


def _tell_state(finding: Finding, evidence: HandedOn) -> None:
    reuse = evidence.reuse
    holder, step, now = reuse.holder, reuse.made_step, reuse.needed.step
    exact = quoted(holder.expression if holder and evidence.is_entry else reuse.variable)
    if now is None:
        finding.message = f"{exact} brings the graph of one step into the next"
    elif step is None or step == now:
        finding.message = f"{exact} brings the graph of an earlier backward pass into this one"
    else:
        finding.message = f"{exact} brings the graph of step {step} into step {now}"
    finding.labels = origin_labels(reuse, f"made here{in_step(step)}")
    finding.labels += labelled(reuse.used, "used", f"used again{in_step(now) or ' in the next step'}")
    finding.notes = [retain_note(reuse, "every backward pass would go through all the earlier ones again")]


def _tell_total(finding: Finding, evidence: HandedOn) -> None:
    reuse = evidence.reuse
    finding.message = accumulated_message(quoted(reuse.variable, "the loss"))
    finding.labels = labelled(reuse.stored, "stored", "each new term joins the earlier ones here")
    finding.labels += labelled(reuse.made, "made", f"an earlier term, made{in_step(reuse.made_step)}")
    finding.notes = [retain_note(reuse, "the earlier terms would give their gradients a second time")]
