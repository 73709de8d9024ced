"""See, in windows, where the module of each parameter is called, and whether with gradients."""

from __future__ import annotations

import sys
from functools import wraps
from types import FrameType
from typing import Any

import torch

from gradwhy.hooks import compiling, torch_api
from gradwhy.hooks.guard import Guard
from gradwhy.hooks.patches import Patches
from gradwhy.record.records import Records
from gradwhy.trace.leaves import CallMode, LayerCall


class LayerCalls:
    def __init__(self, records: Records, guard: Guard, in_trial: bool) -> None:
        self._records, self._guard, self._in_trial = records, guard, in_trial
        self._patches = Patches()
        self.sees_all = True  # the compiler warns of a hook on all modules, and compiles anew when it goes

    def install(self, patches: Patches) -> None:
        compile_, until_called = torch.compile, Patches()

        @wraps(compile_)
        def compile_unhooked(*arguments: Any, **options: Any) -> Any:
            self.sees_all = False
            self.stop()
            until_called.undo()  # one compiled function may compile another
            return compile_(*arguments, **options)

        if not self._in_trial:  # where nothing is compiled
            self.sees_all = not compiling.was_asked_for()
            if self.sees_all:
                until_called.attribute(torch, "compile", compile_unhooked)
                patches.include(until_called)

    def attend(self, in_window: bool) -> None:
        def before(module: torch.nn.Module, arguments: tuple[Any, ...]) -> None:
            if not compiling.is_traced() and not torch_api.inside_backward():
                self._guard.attempt(self._note, module, arguments, sys._getframe(1))

        if not in_window:
            self.stop()
        elif self.sees_all and not self._patches:
            torch_api.hook_module_calls(self._patches, before)

    def stop(self) -> None:
        self._patches.undo()

    def _note(self, module: torch.nn.Module, arguments: tuple[Any, ...], frame: FrameType) -> None:
        own = [parameter for parameter in torch_api.parameters_of(module).values() if parameter is not None]
        if isinstance(module, torch.nn.MultiheadAttention):  # it uses the weights of a layer that it never calls
            own += [
                parameter for parameter in torch_api.parameters_of(module.out_proj).values() if parameter is not None
            ]
        if not own or compiling.is_compiling() or torch_api.is_tracing():
            return
        records, enabled, length = self._records, torch.is_grad_enabled(), _time_steps(module, arguments)
        tick, site = records.ledger.tick, None
        for parameter in own:
            if parameter.grad_fn is not None:  # a replica, or what `functional_call` put in its place
                continue
            leaf = (records.leaves.find(parameter) or records.leaves.track(parameter)).fact
            mode: CallMode = "without-grad" if not enabled else "with-grad" if parameter.requires_grad else "frozen"
            known = leaf.calls.get(mode)
            if known is not None and known.tick == tick:
                leaf.calls[mode] = known._replace(time_steps=known.time_steps + length)
            else:
                site = site or records.sites.at(frame)
                leaf.calls[mode] = LayerCall(site, tick, length, length)


def _time_steps(module: torch.nn.Module, arguments: tuple[Any, ...]) -> int:
    if not arguments or not isinstance(module, torch.nn.RNNBase):
        return 1
    given = arguments[0]
    if isinstance(given, torch.nn.utils.rnn.PackedSequence):
        return len(given.batch_sizes)
    if not isinstance(given, torch.Tensor) or given.dim() < 2:
        return 1
    return given.shape[given.dim() == 3 and bool(module.batch_first)]
