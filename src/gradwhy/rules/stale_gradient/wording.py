"""What `run` and `check` both say."""

from __future__ import annotations

from gradwhy.model.findings import Help

NAME = "stale-gradient"
OWN = "an update then finds only the gradients that came since"

CLEAR = Help("clear the gradients after each update, with `zero_grad()`", effect=OWN)
