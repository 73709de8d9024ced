"""The report on a state or a total that one round hands to the next, whether that raises or makes the graph grow."""

from __future__ import annotations

import ast

from gradwhy.analysis.reuse import HandedOn, Reuse
from gradwhy.analysis.wording.advice import (
    TRUNCATED,
    accumulated_message,
    detach_state,
    detach_stored,
    detached,
    reset_total,
)
from gradwhy.analysis.wording.reuse import origin_labels, retain_note, with_the_passes
from gradwhy.model.evidence import labelled
from gradwhy.model.facts import Holder
from gradwhy.model.findings import Finding, Help
from gradwhy.model.words import in_step, line_of, quoted
from gradwhy.source.resolver import Store, store_at
from gradwhy.source.syntax import brief
from gradwhy.source.workspace import Workspace


def describe_handed_on(rule: str, evidence: HandedOn, source: Workspace) -> Finding:
    reuse = evidence.reuse
    finding = Finding(rule, "error", "", reuse.cause, reuse.variable)
    (_tell_total if evidence.summed else _tell_state)(finding, evidence, store_at(source, reuse.store))
    return with_the_passes(finding, reuse)


def _tell_state(finding: Finding, evidence: HandedOn, store: Store | None) -> None:
    reuse = evidence.reuse
    holder, step, now = reuse.holder, reuse.made_step, reuse.needed.step
    exact = quoted(holder.expression if holder and evidence.is_entry else reuse.variable)
    if step is None or step == now:
        finding.message = f"{exact} brings the graph of an earlier backward pass into this one"
    else:
        finding.message = f"{exact} brings the graph of step {step} into step {now}"
    finding.labels = origin_labels(reuse, f"made here{in_step(step)}")
    finding.labels += labelled(reuse.used, "used", f"used again{in_step(now)}")
    finding.notes = [retain_note(reuse, "every backward pass would go through all the earlier ones again")]
    out_of_reach = store is not None and all(frame.function != store.frame.function for frame in reuse.needed.stack)
    if store is not None and store.fills:
        finding.helps = [detach_stored(exact, _detached_store(store, holder))]
    elif out_of_reach and (holder is None or holder.kind == "closure"):
        use = detached(reuse.variable or "", holder.structure if holder else "tensor")
        finding.helps = [Help(f"use `{use}` where the value of the step before is read", effect=TRUNCATED)]
    elif reuse.variable:
        finding.helps = detach_state(_reachable_name(reuse), holder.structure if holder else "nested", _where(evidence))
    else:
        finding.helps = [Help("call `.detach()` on it before the next step uses it", effect=TRUNCATED)]


def _tell_total(finding: Finding, evidence: HandedOn, store: Store | None) -> None:
    reuse = evidence.reuse
    finding.message = accumulated_message(quoted(reuse.variable, "the loss"))
    finding.labels = labelled(reuse.stored, "stored", "each new term joins the earlier ones here")
    finding.labels += labelled(reuse.made, "made", f"an earlier term, made{in_step(reuse.made_step)}")
    finding.notes = [retain_note(reuse, "the earlier terms would give their gradients a second time")]
    finding.helps = reset_total(
        _reachable_name(reuse) or "total", store is not None and store.appends, _where(evidence)
    )


def _where(evidence: HandedOn) -> str:
    return f"after {line_of(evidence.step_ends, evidence.reuse.cause)}"


def _reachable_name(reuse: Reuse) -> str:
    """The name by which the training loop knows the variable: `net.hidden`, not `self.hidden`."""
    holder = reuse.holder
    return holder.variable if holder and holder.kind != "closure" else reuse.variable or ""


def _detached_store(store: Store, holder: Holder | None) -> str:
    """The storing statement with `.detach()` on the tensor, where it is plain which part that is."""
    statement = ast.parse(ast.unparse(store.statement)).body[0]
    value = statement.value.args[-1] if isinstance(statement, ast.Expr) else statement.value  # type: ignore[attr-defined]
    if isinstance(value, ast.Tuple) and holder:
        parts = [part for at, part in enumerate(value.elts) if holder.expression.endswith(f"[{at}]")]
        value = parts[0] if parts else value
    elif holder is None or holder.structure == "nested":
        return ""
    if not isinstance(value, ast.Name):
        return ""
    value.id += ".detach()"
    return brief(statement, 100)
