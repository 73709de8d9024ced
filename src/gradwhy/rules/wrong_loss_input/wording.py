"""The report on a loss that gets the wrong kind of value."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from gradwhy.model.evidence import labelled
from gradwhy.model.findings import Finding
from gradwhy.model.words import number
from gradwhy.operations.losses import WANTS, spoken
from gradwhy.queries.operations import narrowed
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.rules.wrong_loss_input.rule import WrongInput

_BINARY = ("binary_cross_entropy_with_logits", "log_sigmoid", "sigmoid")


class _Words(NamedTuple):
    message: str
    made: str
    used: str
    cost: str


def finding_of(rule: str, evidence: WrongInput, source: Workspace) -> Finding:
    words, made = _words(evidence), evidence.made
    made = made and made._replace(frame=narrowed(source, made.frame))
    is_at_the_loss = evidence.got in ("logits", "target-logs", "target-probabilities")
    cause = evidence.used if made is None or is_at_the_loss else made
    finding = Finding(rule, "warning", words.message, cause.frame)
    finding.labels = [*labelled(made, "made", words.made), evidence.used.label("used", words.used)]
    finding.labels.sort(key=lambda label: label.frame != cause.frame)
    finding.notes = [words.cost]
    if (spread := evidence.spread) is not None and "axis" not in evidence.got:
        finding.notes.append(f"the values that were read lie between {number(spread.low)} and {number(spread.high)}")
    finding.evidence = {"loss": spoken(evidence.loss), "got": evidence.got, "shape": list(evidence.shape)}
    return finding


def _words(evidence: WrongInput) -> _Words:
    is_known = evidence.loss in WANTS or evidence.loss in ("softmax", "sigmoid")
    loss = "`Categorical`" if evidence.loss == "logsumexp" else f"`{spoken(evidence.loss)}`" if is_known else "the loss"
    shape, classes = list(evidence.shape), evidence.classes
    made = (
        "each value lies between 0 and 1 from here on"
        if evidence.maker == "sigmoid"
        else "each row sums to 1 from here on"
    )
    if evidence.got == "probabilities" and WANTS.get(evidence.loss) == "log-probabilities":
        cost = "without the logarithm it is no divergence or likelihood, and a sure mistake gets almost no gradient"
        return _Words(
            f"{loss} gets probabilities, and takes them for their logarithms", made, "expects log-probabilities", cost
        )
    if evidence.got == "probabilities":
        again = "sigmoid" if evidence.loss in _BINARY else "softmax"
        message = f"{loss} gets probabilities, and applies {again} to them" + " again" * (
            evidence.maker != "sigmoid" or again == "sigmoid"
        )
        if again == "sigmoid":
            cost = (
                "the loss sees only predictions between 0.50 and 0.73, so it cannot fall below 0.69 for a target of 0"
            )
        else:
            cost = f"with {classes:,} classes this loss cannot fall below {math.log(1 + (classes - 1) / math.e):.2f}"
        if again == "softmax" and evidence.loss != "cross_entropy_loss":
            cost = f"with {classes:,} classes none can get a probability above {math.e / (math.e + classes - 1):.2f}"
        return _Words(message, made, "expects logits", cost)
    if evidence.got == "logits":
        cost = "nothing bounds these values, so the loss can fall without end while no class is told from another"
        return _Words(
            f"{loss} gets logits, and takes them for log-probabilities",
            "nothing normalises these",
            "expects log-probabilities",
            cost,
        )
    if evidence.got == "other-axis":
        length = evidence.shape[evidence.normalised or 0]
        return _Words(
            f"`{evidence.maker}` normalises along axis {evidence.normalised}, and {loss} has its classes elsewhere",
            f"runs along axis {evidence.normalised} of {shape}",
            f"needs the {classes:,} classes to sum to 1",
            f"{length:,} samples or positions compete with each other, and the classes of each do not",
        )
    if evidence.got == "target-axis":
        return _Words(
            f"{loss} takes axis 1 for the classes, but its targets sum to 1 along axis {evidence.axis}",
            "",
            f"normalises along axis 1 of {shape}",
            f"{evidence.shape[1]:,} positions compete with each other, and the {classes:,} classes of each do not",
        )
    got, wanted = ("log-probabilities", "probabilities")[:: 1 if evidence.got == "target-logs" else -1]
    message = f"{loss} gets {got} as its target, and takes them for {wanted}"
    return _Words(message, f"gives {got}", f"expects {wanted} as the target", "what it computes is then no divergence")
