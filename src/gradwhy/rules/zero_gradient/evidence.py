"""What is known of a gradient that is always zero."""

from __future__ import annotations

from gradwhy.model.evidence import AllowedChanges, Evidence, Occurrence
from gradwhy.queries.parameters import ParameterNames
from gradwhy.trace.leaves import Drought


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
    drought: Drought | None = None  # of `watched`, if the gradient was not zero from the start
    watched: str = ""
    norms: tuple[float, float] | None = None  # of rounding noise, and of the other gradients

    @property
    def not_learning(self) -> frozenset[int]:
        return frozenset() if self.is_term else self.parameters.serials

    @property
    def allowed_changes(self) -> AllowedChanges:
        return AllowedChanges(
            adds_gradients=True, changes_values=True, keeps_first_loss=self.reason in ("flat", "same", "saturated")
        )
