"""Words alone: a trial watches one process, so it could not try an edit."""

from __future__ import annotations

from gradwhy.edits.ideas import Ideas, in_words
from gradwhy.model.findings import Help
from gradwhy.rules.ranks_diverge.rule import Divergence
from gradwhy.source.workspace import Workspace

_WORDS = {
    "bypassed": "call the `DistributedDataParallel` wrapper, and not the module in it",
    "frozen": "wrap the model again after you unfreeze parameters",
    "unsynced": "run the last forward and backward pass before each update outside `no_sync()`",
    "gradients": "do this on every rank",
    "writes": "do this on every rank, or broadcast the weights afterwards",
    "rates": "give every rank the same rate, and advance the scheduler on each with the same value",
    "outside": "make these parameters part of the module that is wrapped or sharded",
    "unknown": "look for a branch around the update that only some ranks take",
}


def candidates(evidence: Divergence, source: Workspace) -> Ideas:
    return in_words("ranks", Help(_WORDS[evidence.reason]))
