"""See a traced call blend, copy or subtract a weight and a supposed copy of it that is the same memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from gradwhy.hooks import torch_api
from gradwhy.observe.traced_values import TracedValues
from gradwhy.operations import Gives, giving, is_write_name
from gradwhy.record.records import Records
from gradwhy.trace.calls import Call, Value
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Site
from gradwhy.trace.procedure import Aliased

Use = Literal["blend", "copy", "difference"]
TAKE_A_COPY: dict[str, Use] = {
    **dict.fromkeys(("lerp_", "_foreach_lerp_", "add_", "_foreach_add_"), "blend"),
    **dict.fromkeys(("copy_", "_foreach_copy_", "set_data"), "copy"),
    "sub": "difference",
}
_ALIASING = giving(Gives.DETACHED)
_LONGEST_CHAIN = 256


class _Name(NamedTuple):
    """The way by which a call has got at some memory."""

    root: Value
    kept: Call | None  # the `detach()` or `.data` whose result has outlived a pass

    @property
    def is_kept(self) -> bool:
        return self.kept is not None or self.root.leaf is None


@dataclass(eq=False, repr=False)
class _Sweep:
    """What one line has done between two passes."""

    use: Use
    step: int
    leaves: dict[Leaf, None] = field(default_factory=dict)
    made: Site | None = None
    is_same_object: bool = False
    has_others: bool = False  # it has also met a real copy, so the rest is shared on purpose


class SelfCopies:
    def __init__(self, records: Records, values: TracedValues) -> None:
        self._records, self._values = records, values
        self._sweeps: dict[Site, _Sweep] = {}
        self._last_pass = 0  # its tick

    def before(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(args) < 2 or not self._records.ledger.updates or not call.site.stack or "load" in call.site.via:
            return
        if call.name == "sub" and call.grad_enabled and any(value.requires_grad for value in call.inputs):
            return  # a term of a loss, whose gradient tells more
        for first, second in zip(torch_api.as_tuple(args[0]), torch_api.as_tuple(args[1]), strict=False):
            if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor) and first.shape == second.shape:
                if tracked := self._records.leaves.at_address(torch_api.address_of(first)):
                    self._note(call, tracked.fact, first, second, kwargs.get("alpha", 1))

    def _note(self, call: Call, leaf: Leaf, first: torch.Tensor, second: torch.Tensor, factor: object) -> None:
        sweep = self._sweeps.setdefault(call.site, _Sweep(TAKE_A_COPY[call.name], self._records.ledger.step))
        address, own = torch_api.address_of(first), self._name_of(self._values.of(first, call))
        parts = [(self._name_of(value), share) for value, share in _summands(self._values.of(second, call))]
        names = [own, *(name for name, _ in parts)]
        weights = [name.root.leaf for name in names if name.root.leaf]
        if any(name.root.address != address for name in names):
            sweep.has_others = True
            return
        # With one name it may be a weight decay, or a projection that had nothing to do.
        is_convex = "lerp" in call.name or (len(parts) == 2 and math.isclose(sum(share for _, share in parts), 1))
        is_convex |= self._completes_a_blend(call, first, parts[0][1], factor)
        has_two_names = any(name.is_kept for name in names) or len(set(weights)) > 1
        trained = next((one for one in (leaf, *weights) if one.stepped), None)
        if trained is not None and (has_two_names or is_convex):
            sweep.leaves[trained], sweep.is_same_object = None, not has_two_names
            sweep.use = "blend" if is_convex else sweep.use
            kept = (name.kept.site for name in names if name.kept)
            others = (one.shared_at or one.site for one in weights if one is not trained)
            sweep.made = sweep.made or next(kept, None) or next(others, None)

    def _completes_a_blend(self, call: Call, first: torch.Tensor, share: float, factor: object) -> bool:
        """As the second half of `a.mul_(decay).add_(b, alpha=1 - decay)`."""
        write = self._records.writes[-2] if len(self._records.writes) > 1 else None
        follows = write is not None and write.operation == "mul_" and write.address == torch_api.address_of(first)
        return follows and call.name == "add_" and isinstance(factor, int | float) and 0 < share * factor < 1

    def _name_of(self, value: Value) -> _Name:
        kept = None
        for _ in range(_LONGEST_CHAIN):
            call = value.call
            if call is None or not call.inputs or not (call.name in _ALIASING or is_write_name(call.name)):
                break
            kept = call if kept is None and call.name in _ALIASING and call.tick < self._last_pass else kept
            value = call.inputs[0]
        return _Name(value, kept)

    def settle(self) -> Iterator[Aliased]:
        """One weight alone may have been fetched just before the trace began, and so look like a kept copy."""
        sweeps, self._sweeps, self._last_pass = self._sweeps, {}, self._records.ledger.tick
        for site, sweep in sweeps.items():
            if len(sweep.leaves) > 1 and not sweep.has_others:
                leaves = tuple(sweep.leaves)
                yield Aliased(sweep.use, site, sweep.step, sweep.made, None, leaves, None, sweep.is_same_object)


def _summands(value: Value) -> list[tuple[Value, float]]:
    """The one or two tensors of which a value is a weighted sum, each with its weight."""
    is_sum = value.call is not None and value.call.name == "add" and len(value.inputs) == 2
    return [
        (part.inputs[0], part.call.constant)
        if part.call and part.call.name == "mul" and part.call.constant is not None
        else (part, 1.0)
        for part in (value.inputs if is_sum else [value])
    ]
