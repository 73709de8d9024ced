"""Keep away from the gradients of another thread's training.

torch lets other threads run while it frees a gradient, and one that reads that `.grad` just then crashes the process.
"""

from __future__ import annotations

from collections.abc import Iterable

from gradwhy.hooks import torch_api
from gradwhy.observe.walks import Walk
from gradwhy.record.records import Records
from gradwhy.trace.leaves import Leaf


def with_readable_gradients(records: Records, leaves: Iterable[Leaf], roots: Iterable[object]) -> set[Leaf]:
    """All these leaves; or while another thread trains, those that this thread's pass from `roots` reaches."""
    if not records.ledger.is_shared():
        return set(leaves)
    walk = Walk(records.leaves)
    for root in () if torch_api.is_tracing() else roots:
        walk.add_root(root)
    return walk.tensors.keys() & leaves
