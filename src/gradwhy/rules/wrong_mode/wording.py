"""The report on layers in the wrong mode."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradwhy.model.evidence import Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import listed, number, plural
from gradwhy.source.stacks import outside_models
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.rules.wrong_mode.rule import WrongLayers


def model_call(run: Occurrence) -> Occurrence:
    """The line that calls the model in which a layer runs."""
    return run._replace(frame=outside_models(run.stack)) if run.stack else run


def finding_of(rule: str, evidence: WrongLayers, source: Workspace) -> Finding:
    kinds = listed(["dropout"] * bool(evidence.dropouts) + ["batch norm"] * bool(evidence.norms))
    switch, run = evidence.switch, evidence.run
    if evidence.reason == "recurrent" and switch:
        message = "a recurrent layer ran in eval mode, in which cuDNN keeps nothing for a backward pass"
        finding = Finding(rule, "error", message, switch.frame)
        finding.labels = [switch.label("source", "switches it to eval mode"), run.label("needed", "fails here")]
    elif evidence.reason == "left-in-eval" and switch:
        finding = Finding(rule, "warning", f"the training goes on with {kinds} left in eval mode", switch.frame)
        finding.labels = [
            switch.label("source", "switches to eval mode for an evaluation"),
            model_call(run).label("used", f"trains in that mode, as seen from step {run.step} on"),
        ]
        finding.notes = [f"{_layers(evidence.dropouts, 'dropout')} nothing"] * bool(evidence.dropouts)
        if evidence.norms:
            follow = "no longer follow" + "s" * (evidence.norms == 1)
            finding.notes.append(
                f"{plural(evidence.norms, 'batch norm')} {follow} the batches, while the weights move on"
            )
    else:
        finding = _in_an_evaluation(rule, evidence, kinds)
    finding.evidence = {"reason": evidence.reason, "dropouts": len(evidence.dropouts), "batch_norms": evidence.norms}
    return finding


def _in_an_evaluation(rule: str, evidence: WrongLayers, kinds: str) -> Finding:
    run = model_call(evidence.run) if evidence.reason == "never-switched" else evidence.run
    message, label = {
        "never-switched": (f"an evaluation runs with {kinds} in training mode", "no `eval()` is in force here"),
        "argument": (f"{kinds} stays on in eval mode", f"does not pass on the mode of `{evidence.module}`"),
        "unregistered": (f"{kinds} stays on in eval mode", "this layer is no part of the model, so `eval()` misses it"),
    }[evidence.reason]
    finding = Finding(rule, "warning", message, run.frame)
    finding.labels = [run.label("used", label), *labelled(evidence.scored, "scored", "the result is scored here")]
    if evidence.dropouts:
        share = " to ".join(dict.fromkeys(f"{pick(evidence.dropouts):.0%}" for pick in (min, max)))
        finding.notes.append(
            f"{_layers(evidence.dropouts, 'dropout')} {share} of the values, so each evaluation gives another result"
        )
    if evidence.norms:
        moved = "" if evidence.moved is None else f"; one batch moved a running mean by {number(evidence.moved)}"
        learn = "learn" + "s" * (evidence.norms == 1)
        finding.notes.append(f"{plural(evidence.norms, 'batch norm')} {learn} from the data that is evaluated{moved}")
    return finding


def _layers(rates: tuple[float, ...], kind: str) -> str:
    return f"{plural(len(rates), kind + ' layer')} drop{'s' * (len(rates) == 1)}"
