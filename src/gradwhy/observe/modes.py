"""See in which mode dropout and batch norm run, and which `eval()` has set it."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import readings, torch_api, values
from gradwhy.observe import heap
from gradwhy.operations import RECURRENT
from gradwhy.record.records import Records
from gradwhy.trace.calls import Call
from gradwhy.trace.modes import LayerKind, LayerMode, Switch
from gradwhy.trace.places import Site

_DROPOUTS = "dropout feature_dropout alpha_dropout feature_alpha_dropout".split()
_ATTENTION = "scaled_dot_product_attention"
FOLLOW_THE_MODE = frozenset({*_DROPOUTS, *(f"{name}_" for name in _DROPOUTS), *RECURRENT, _ATTENTION, "batch_norm"})
_RUNS_A_SITE = 4  # between two passes
_MOST_RUNS = 4096
_MOST_SWITCHES = 256
_MOST_SHIFTS = 256  # of running means, that are measured in a whole run


@dataclass(eq=False, repr=False, slots=True)
class _Switched:
    fact: Switch
    module: weakref.ref[torch.nn.Module]
    tick: int
    inside: frozenset[int] | None = None  # the ids of the modules in it


class Modes:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._switched: dict[int, _Switched] = {}  # by module, the latest last
        self._counts: Counter[tuple[Site, int]] = Counter()
        self._shifts = 0
        self._mean: tuple[Call, torch.Tensor, torch.Tensor] | None = None  # during a call: the live one, and a copy
        self.runs: list[Call] = []  # since the last pass
        self.has_layers = False  # that follow the mode

    def note_eval(self, module: torch.nn.Module, site: Site) -> None:
        ledger, before = self._records.ledger, self._switched.pop(id(module), None)
        ends = vars(module).get("training") is True
        ends |= before is not None and before.fact.site is site and before.fact.ends_training_mode
        self._switched[id(module)] = _Switched(Switch(site, ledger.step, ends), weakref.ref(module), ledger.tick)
        if len(self._switched) > _MOST_SWITCHES:
            del self._switched[next(iter(self._switched))]

    def take_runs(self) -> tuple[Call, ...]:
        runs, self.runs, self._counts = self.runs, [], Counter()
        return tuple(runs)

    def before(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType) -> None:
        is_on, rate = _arguments(call.name, args, kwargs)
        if not isinstance(rate, int | float) or not rate:
            return
        modules = _modules_around(frame)
        own = next(modules, None)
        if own is None:
            return
        kind: LayerKind = "batch norm" if call.name == "batch_norm" else "dropout"
        mode = call.mode = LayerMode(kind, id(own), type(own).__name__, bool(is_on), rate)
        self._counts[call.site, id(own)] += 1
        if self._counts[call.site, id(own)] > _RUNS_A_SITE or len(self.runs) >= _MOST_RUNS:
            return
        self.has_layers, mode.in_loader = True, bool(self._records.sweeps_since(call.tick))
        self.runs.append(call)
        if not mode.is_on:
            switched = self._last_over(own)
            mode.switch = switched.fact if switched and _is_in_eval(switched.module()) else None
        elif _is_in_eval(own):
            mode.despite = "argument"
        elif not call.grad_enabled:
            self._explain(mode, own, list(islice(modules, 16)))
        if kind == "batch norm" and mode.is_on and not call.grad_enabled and self._shifts < _MOST_SHIFTS:
            self._shifts += 1
            with values.unseen():
                self._mean = (call, args[3], args[3].clone()) if readings.has_plain_values(args[3]) else None

    def after(self, call: Call) -> None:
        kept, self._mean = self._mean, None
        if kept is not None and kept[0] is call and call.mode is not None:
            with values.unseen():
                call.mode.moved = float(readings.item((kept[1] - kept[2]).abs().max()))

    def _explain(self, mode: LayerMode, own: torch.nn.Module, around: list[torch.nn.Module]) -> None:
        switched = self._last_over(own)
        if around and _is_in_eval(around[0]):
            is_part = switched is not None or any(id(own) in _ids_inside(module) for module in around)
            mode.despite = "request" if is_part else "unregistered"
        elif switched is not None and (switched.tick == self._records.ledger.tick or _is_in_eval(switched.module())):
            mode.despite = "request"

    def _last_over(self, layer: torch.nn.Module) -> _Switched | None:
        for switched in reversed(self._switched.values()):
            if (module := switched.module()) is None:
                continue
            if switched.inside is None:
                switched.inside = _ids_inside(module)
            if id(layer) in switched.inside:
                switched.fact.leaves = switched.fact.leaves or frozenset(
                    tracked.fact
                    for inner in torch_api.modules_in(module)
                    for weight in torch_api.parameters_of(inner).values()
                    if weight is not None and (tracked := self._records.leaves.find(weight))
                )
                return switched
        return None

    def switch_of_recurrent_layers(self) -> Switch | None:
        """The last `eval()` that holds for an `nn.RNN`, `nn.LSTM` or `nn.GRU`."""
        for switched in reversed(self._switched.values()):
            inside = torch_api.modules_in(module) if (module := switched.module()) is not None else ()
            if any(isinstance(layer, torch.nn.RNNBase) and _is_in_eval(layer) for layer in inside):
                return switched.fact
        return None


def _arguments(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[object, object]:
    """Whether a call is told to train, and its rate; None for one that the mode cannot affect."""
    if name == "batch_norm":
        return (args[5], args[6] or None) if len(args) > 6 and args[3] is not None else (False, None)
    if name in RECURRENT:  # a packed sequence brings an argument more in front, and one less behind
        at = 5 if len(args) > 5 and type(args[4]) is int else 6
        return (args[at + 1], args[at]) if len(args) == 9 and args[at - 1] > 1 else (False, None)
    if name == _ATTENTION:
        return True, args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0)
    return args[2] if len(args) > 2 else kwargs.get("train"), args[1] if len(args) > 1 else kwargs.get("p")


def _modules_around(frame: FrameType | None) -> Iterator[torch.nn.Module]:
    """Those whose methods are running, the innermost first."""
    last = None
    while frame is not None:
        for _, own in heap.values_of(frame, [("self",)]) if frame.f_code.co_varnames[:1] == ("self",) else ():
            if own is not last and issubclass(type(own), torch.nn.Module):
                yield (last := own)
        frame = frame.f_back


def _is_in_eval(module: torch.nn.Module | None) -> bool:
    return module is not None and vars(module).get("training") is False


def _ids_inside(module: torch.nn.Module) -> frozenset[int]:
    return frozenset(map(id, torch_api.modules_in(module)))
