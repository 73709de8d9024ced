"""Replay calls with a graph of our own, which starts at some of their tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from gradwhy.observe.replay import Refused, Replay, as_it_is
from gradwhy.observe.tape import Excerpt, Slot
from gradwhy.operations import Gives, giving

_CUTS = giving(Gives.DETACHED) | {"requires_grad_"}


@contextmanager
def with_graph(
    excerpt: Excerpt, slots: Sequence[Slot], is_free: bool, ignores_cuts: bool = False
) -> Iterator[tuple[list[torch.Tensor], list[torch.Tensor]]]:
    """The leaves that stand for these slots, and the excerpt's results. Raises `Refused`.

    What the graph saves is copied if a call writes. These hooks also keep the program's own from running.
    """
    leaves: dict[Slot, torch.Tensor] = {}
    writes = any(entry.writes for entry in excerpt.entries)
    with Replay(excerpt, is_free=is_free) as replay, torch.enable_grad():
        known = replay.starts()

        def begin(found: Sequence[Slot]) -> None:
            for slot in (slot for slot in slots if slot in found and slot not in leaves):
                leaves[slot] = known[slot].detach().requires_grad_()
                known[slot] = replay.copy(leaves[slot]) if writes else leaves[slot]

        def pack(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach().clone() if writes else tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            begin(list(known))
            for entry in excerpt.entries:
                is_skipped = ignores_cuts and entry.name in _CUTS
                replay.run(entry, known, function=as_it_is if is_skipped else None)
                begin(entry.made)
                replay.release(entry, known)
            if len(leaves) < len(slots):
                raise Refused("unkept")
            try:
                yield [leaves[slot] for slot in slots], [known[slot] for slot in excerpt.results]
            except RuntimeError as error:  # a derivative that torch does not have
                raise Refused("not-repeated") from error
