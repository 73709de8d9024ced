"""The report on a gradient that is always zero."""

from __future__ import annotations

import ast

from gradwhy.model.findings import Finding
from gradwhy.model.words import number, plural, quoted
from gradwhy.queries.operations import name_of, narrowed
from gradwhy.rules.zero_gradient.evidence import Flatness
from gradwhy.source.resolver import stores_at
from gradwhy.source.workspace import Workspace

_REASONS = {  # what the operation does, its label, and why that gives zeros
    "flat": ("has no slope", "passes only zeros back", "it is constant between its jumps, so its derivative is 0"),
    "bounded": ("is flat for all that it gets", "passes only zeros back", "every value lies beyond its bound"),
    "saturated": ("is saturated", "passes only zeros back", "its slope has rounded to 0 for every value"),
    "normalised": ("runs over one value", "always gives the same result", "the axis that it normalises has length 1"),
    "product": (
        "multiplies zeros by zeros",
        "both factors are zero",
        "the gradient of each factor is a multiple of the other, so neither can leave 0",
    ),
    "same": (
        "measures a difference that is always 0",
        "both sides are equal",
        "they stay equal while the weights change, as a tensor does with its own `.detach()`, which shares its memory",
    ),
    "dead": (
        "gives 0 for all that it gets",
        "passes only zeros back",
        "all its units have died, which a rate that is too high often causes",
    ),
    "noise": ("divides each value by itself", "always gives 1", "the sum runs over an axis of length 1"),
    "norm": ("runs over one value", "always gives its bias", "a single value minus its own mean is 0"),
    "straight": (
        "has no curvature",
        "its second derivative is 0",
        "the term takes a second derivative, and that is 0 whatever the weights are",
    ),
    "zero-factor": ("multiplies by zeros", "passes only zeros back", "its other factor was 0 for every value"),
    "all-zero": ("passes only zeros back", "the gradient ends here", "no update has had anything to go by"),
}


def finding_of(rule: str, evidence: Flatness, source: Workspace) -> Finding:
    made, parameters = evidence.made, evidence.parameters
    does, label, why = _REASONS[evidence.reason]
    whole = quoted(parameters.common, parameters.listing) if parameters.is_whole else parameters.listing
    harm = "a term of the loss teaches nothing" if evidence.is_term else f"the gradient of {whole} is always zero"
    if evidence.drought is not None:
        by = "after" if evidence.drought.is_exact else "by"
        harm = f"{whole} stopped learning {by} step {evidence.drought.since - evidence.drought.is_exact:,}"
    elif evidence.norms is not None:
        harm = f"the gradient of {whole} is only rounding noise"
    frame = narrowed(source, made.frame)
    variable = next((ast.unparse(store.target) for store in stores_at(source, made.frame)), None)
    message = f"{harm}: {name_of(source, made, evidence.kind)} {does}"
    if evidence.reason in ("zero-factor", "all-zero"):
        message = "nothing learns: the gradient of every weight is always zero"
        variable = variable if evidence.kind else None
    finding = Finding(rule, "error", message, frame, variable, evidence.passes)
    finding.labels = [
        made._replace(frame=frame).label("made", label),
        *(place.label("created", f"`{name}` is zero throughout") for name, place in evidence.zero_starts[:2]),
        evidence.backward.label("backward", "runs without an error"),
    ]
    passes = plural(evidence.passes, "backward pass", "backward passes")
    got = "got nothing from this term" if evidence.is_term else "got exactly 0"
    finding.notes = [why] + [f"{parameters.listing} {got} in all {passes} that were checked"] * (not evidence.is_static)
    if evidence.drought is not None:
        last, since, _ = evidence.drought
        unread = "" if evidence.drought.is_exact else "; the steps between were not read"
        zeros = f"exactly 0 in all {passes} from step {since:,} on{unread}"
        finding.notes[1] = f"`{evidence.watched}` had a gradient in step {last:,}, and {zeros}"
    elif evidence.norms is not None:
        own, others = map(number, evidence.norms)
        finding.notes[1] = (
            f"in the {passes} that were read, its norm was at most {own}, and that of the others {others}"
        )
    if evidence.decays:
        finding.notes.append("the weights change all the same, as weight decay makes them, but that is no learning")
    finding.evidence = {"parameters": list(parameters.each), "node": evidence.kind, "reason": evidence.reason}
    return finding
