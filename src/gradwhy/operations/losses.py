"""What torch's losses expect, by the names of the functions in which they end."""

from __future__ import annotations

from typing import Literal

Wanted = Literal["logits", "log-probabilities"]
WANTS: dict[str, Wanted] = {
    "cross_entropy_loss": "logits",
    "binary_cross_entropy_with_logits": "logits",
    "log_softmax": "logits",
    "log_sigmoid": "logits",
    "logsumexp": "logits",
    "nll_loss_nd": "log-probabilities",
    "kl_div": "log-probabilities",
    "ctc_loss": "log-probabilities",
}
NORMALISERS = ("softmax", "log_softmax", "logsumexp")  # along one axis
# These compare a prediction with its target, value by value.
PAIRING = frozenset(
    """mse_loss l1_loss smooth_l1_loss huber_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div
    poisson_nll_loss soft_margin_loss margin_ranking_loss hinge_embedding_loss""".split()
)
LOSSES = PAIRING | {"cross_entropy_loss", "nll_loss_nd", "ctc_loss"}
# These keep each value, and change at most its place or its type.
REARRANGING = frozenset(
    """view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze squeeze_ unsqueeze_ transpose permute
    movedim swapaxes t T mT contiguous clone to float double half bfloat16 type type_as cpu cuda detach data""".split()
)
_SPOKEN = {"cross_entropy_loss": "cross_entropy", "nll_loss_nd": "nll_loss", "log_sigmoid": "logsigmoid"}


def spoken(name: str) -> str:
    """As `torch.nn.functional` calls it."""
    return _SPOKEN.get(name, name)
