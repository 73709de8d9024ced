"""Read the tensors that nodes have saved. Like `torch_api`, this uses private API that the tests check."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from gradwhy.hooks import clock
from gradwhy.hooks.error_words import crash_kind, is_about_a_stale_view, overwritten_in
from gradwhy.hooks.patches import Patches
from gradwhy.hooks.torch_api import (
    AutogradNode,
    as_tuple,
    axis_of,
    is_custom,
    next_number,
    number_of,
    saved_number,
    type_of,
    without_dispatch,
)
from gradwhy.trace.facts import Overwritten

_MOST_BORDERS = 4096
_SHOWS_STORED = hasattr(torch._C._autograd.SavedTensor, "data")


class Saved(NamedTuple):
    name: str
    tensors: tuple[torch.Tensor, ...] = ()
    freed: bool = False
    overwritten: Overwritten | None = None


class PackedNodes:
    """Those that were made under `saved_tensors_hooks`, which an older torch does not tell."""

    def __init__(self) -> None:
        self._borders: list[int] = []  # the numbers at which such hooks came and went, in turn
        self.depth = 0
        self._first_user: clock.Timeline | None = None
        self._is_lost = False  # then all may be

    def install(self, patches: Patches) -> None:
        hooks = torch.autograd.graph.saved_tensors_hooks
        enter, leave = hooks.__enter__, hooks.__exit__

        def __enter__(context: Any) -> None:
            self._note(1)
            enter(context)

        def __exit__(context: Any, *error: object) -> None:
            leave(context, *error)
            self._note(-1)

        patches.attribute(hooks, "__enter__", __enter__)
        patches.attribute(hooks, "__exit__", __exit__)

    def _note(self, change: int) -> None:
        self._first_user = self._first_user or clock.here.line
        self.depth += change
        self._is_lost |= self.depth < 0 or self._first_user is not clock.here.line
        if self.depth == max(change, 0) and not self._is_lost:
            if len(self._borders) >= _MOST_BORDERS and change > 0:
                del self._borders[1 : _MOST_BORDERS // 2 + 1]  # the oldest stretches become one
            self._borders.append(next_number())

    def __contains__(self, node: AutogradNode) -> bool:
        if self._first_user is None:
            return False
        return self._is_lost or clock.has_offsets or bool(bisect_right(self._borders, number_of(node)) % 2)


class SavedTensors:
    """Reads what a node saved, without ever running the program's unpack hooks."""

    def __init__(self, patches: Patches) -> None:
        self._packed = PackedNodes()
        if not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"):
            self._packed.install(patches)

    def are_being_packed(self) -> bool:
        """Whether a node that was made now would run the program's `saved_tensors_hooks`."""
        present = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
        return self._packed.depth > 0 if present is None else present(True) is not None

    def stored_by(self, node: AutogradNode) -> Iterator[torch.Tensor]:
        """The tensors as they lie there. To unpack the view of a weight that was updated since would make a node."""
        for name in type_of(node).saved:
            with suppress(RuntimeError):  # it is freed, or on an older torch overwritten
                if _SHOWS_STORED:
                    values = [raw.data for raw in as_tuple(getattr(node, f"_raw_saved_{name}"))]
                elif node in self._packed or name in ("mat2", "weight") or is_custom(node):
                    continue
                else:
                    values = list(as_tuple(getattr(node, f"_saved_{name}")))
                yield from (value for value in values if isinstance(value, torch.Tensor))

    def held_by(self, nodes: list[AutogradNode], names: Sequence[str]) -> list[torch.Tensor | None]:
        """One tensor of each node, or None where a hook has packed it. It runs in every step, and so makes no call."""
        if _SHOWS_STORED:
            raws = map(getattr, nodes, map("_raw_saved_".__add__, names))
            return [None if raw.unpack_hook else raw.data for raw in raws]
        pairs = zip(nodes, names, strict=True)
        with without_dispatch():  # unpacking detaches
            return [None if node in self._packed else getattr(node, f"_saved_{name}") for node, name in pairs]

    def of(self, node: AutogradNode) -> Iterator[Saved]:
        custom = is_custom(node)
        for name in type_of(node).saved:
            raws: tuple[Any, ...] = ()
            try:
                raws = as_tuple(getattr(node, f"_raw_saved_{name}"))
                if node in self._packed or any(getattr(raw, "unpack_hook", None) for raw in raws):
                    continue
                yield Saved(name, as_tuple(node.saved_tensors if custom else getattr(node, f"_saved_{name}")))
            except RuntimeError as error:
                described = overwritten_in(str(error))
                stored = [getattr(raw, "data", None) for raw in raws]
                if is_about_a_stale_view(error) and isinstance(view := stored[0], torch.Tensor):
                    described = Overwritten(tuple(view.shape), view._version, 0)
                matching = tuple(
                    tensor
                    for tensor in stored
                    if described and isinstance(tensor, torch.Tensor) and tensor._version == described.version
                )
                yield Saved(name, matching, crash_kind(error) == "freed", described)


def length_of(node: AutogradNode, saved: SavedTensors) -> int:
    """Of the axis along which a softmax or a whole recurrent layer ran; 0 if that cannot be told."""
    try:
        if hasattr(node, "_input_metadata"):
            shape = node._input_metadata[0].shape
        else:  # an older torch
            shape = next(item.tensors[0].shape for item in saved.of(node) if item.name in ("result", "input"))
        if hasattr(node, "_saved_dim"):
            return int(shape[axis_of(node)])
        return int(shape[bool(saved_number(node, "batch_first")) and not type(node).__name__.startswith("Mkldnn")])
    except (AttributeError, IndexError, RuntimeError, StopIteration):
        return 0
