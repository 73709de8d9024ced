"""A backward call that gets several values, and no gradient to weight them with."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from gradwhy.model.evidence import Aftermath, AllowedChanges, Evidence, Figure, Occurrence, labelled
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import LossUnreduced, Proof
from gradwhy.model.words import in_step, plural, quoted
from gradwhy.operations import nodes_of
from gradwhy.queries import graphs
from gradwhy.queries.offenders import computing_of
from gradwhy.queries.proven import maybe_at, occurrence_at
from gradwhy.queries.run import Queries
from gradwhy.queries.spelling import loss_of
from gradwhy.rules.base import Observed, Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event
from gradwhy.trace.facts import Node
from gradwhy.trace.places import Site
from gradwhy.trace.recording import Need

_SCALINGS = nodes_of(("mul", "div", "neg"))


class SeveralValues(Evidence):
    call: Occurrence
    shape: tuple[int, ...] | None
    variable: str | None
    made: Occurrence | None  # the term that has them
    is_a_term: bool  # the others are numbers
    of_inputs: bool  # it is a `grad()` call that asks about no weight, as for a derivative in space

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(adds_gradients=True)


class NonScalarLoss(Rule[SeveralValues]):
    name = "non-scalar-loss"
    needs = frozenset({Need.LINES})
    explains = frozenset({"several-values"})
    aftermath = frozenset({Aftermath.LEFT_BY_BAD_EDITS})
    figure = Figure((("made", "needed", "several values"),))

    def observe(self, event: Event, run: Queries) -> Observed[SeveralValues]:
        if isinstance(event, Crash) and event.offenders:
            root, loss = event.offenders[0], loss_of(run.source, event.site)
            term, is_a_term = _unreduced_term(root.node)
            yield SeveralValues(
                Occurrence.at(event.site, event.step),
                root.shape,
                ast.unparse(loss) if isinstance(loss, ast.Name | ast.Attribute) else None,
                computing_of(term),
                is_a_term,
                bool(event.inputs) and not any(leaf and leaf.is_weight for leaf in event.inputs),
            )

    def proved(self, proof: Proof, source: Workspace) -> Iterator[SeveralValues]:
        if isinstance(proof, LossUnreduced):
            call = occurrence_at(source, proof.now)
            loss = loss_of(source, Site(call.stack))
            variable = ast.unparse(loss) if isinstance(loss, ast.Name | ast.Attribute) else None
            yield SeveralValues(call, None, variable, maybe_at(source, proof.made), proof.is_a_term, proof.of_inputs)

    def describe(self, evidence: SeveralValues, source: Workspace) -> Finding:
        call, made, shape = evidence.call, evidence.made, evidence.shape
        values = "several values" if shape is None else plural(math.prod(shape), "value")
        got = "several values" if shape is None else f"a tensor of shape {list(shape)}"
        name = quoted(evidence.variable, "the output" if evidence.of_inputs else "the loss")
        cause = call if made is None or evidence.of_inputs else made
        message = f"{name} has {values}, and a backward pass starts from one"
        finding = Finding(self.name, "error", message, cause.frame, evidence.variable)
        finding.labels = [
            *labelled(made, "made", "nothing reduces this to one number"),
            call.label("needed", f"got {got}{in_step(call.step)}"),
        ]
        finding.evidence = {} if shape is None else {"shape": list(shape)}
        return finding


def _unreduced_term(root: Node | None) -> tuple[Node | None, bool]:
    """The one summand that has several values, and whether there are others. A framework's scaling is passed over."""
    term = node = root
    is_summed = False
    while node is not None:
        operands = [child for child in node.inputs if child]
        several = [child for child in operands if child.shape and math.prod(child.shape) != 1]
        is_scaled = len(operands) == 1 and node.kind.startswith(_SCALINGS)
        if is_scaled and node is term and node.site is not None and node.site.library is not None:
            term = node = operands[0]
        elif graphs.is_sum(node) and len(operands) == 2 and len(several) == 1:
            term = node = several[0]
            is_summed = True
        else:
            node = operands[0] if is_scaled else None
    return term, is_summed


RULE = NonScalarLoss
