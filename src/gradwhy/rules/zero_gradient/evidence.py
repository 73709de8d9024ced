"""What is known of a gradient that is always zero."""

from __future__ import annotations

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.queries.parameters import ParameterNames


class Flatness(Evidence):
    reason: str
    kind: str  # of the node
    made: Occurrence
    backward: Occurrence
    parameters: ParameterNames
    passes: int
    is_term: bool  # the parameters do learn, from other terms
    zero_starts: tuple[tuple[str, Occurrence], ...]  # the factors that are zero, by name
    decays: bool = False  # the weights change all the same

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(
            adds_gradients=True, changes_values=True, keeps_first_loss=self.reason in ("flat", "same", "saturated")
        )
