"""Run a program as on an accelerator: on a real one, or with autograd's engine in a thread of its own."""

import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from support import internals


class EngineInAThread:
    """Like CUDA's, it numbers the nodes that it makes, runs the hooks, and runs a nested pass where it is."""

    def __init__(self, engine):
        self._engine, self._inside = engine, threading.local()
        self._device = ThreadPoolExecutor(1, initializer=lambda: vars(self._inside).update(now=True))

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def run_backward(self, *arguments, **options):
        import torch

        # The real engine hands on the state of `torch.func`, which Python cannot.
        if vars(self._inside) or torch._C._are_functorch_transforms_active():
            return self._engine.run_backward(*arguments, **options)
        outcome = self._device.submit(self._run, arguments, options).result()
        if isinstance(outcome[0], BaseException):
            raise outcome.pop()
        return outcome.pop()

    def _run(self, arguments, options):
        try:
            return [self._engine.run_backward(*arguments, **options)]
        except BaseException as error:
            return [error.with_traceback(error.__traceback__.tb_next)]


def move_the_engine():
    import torch

    torch.autograd.Variable._execution_engine = EngineInAThread(torch.autograd.Variable._execution_engine)


def run_on(place, *words):
    """`gradwhy WORDS`, or with one word that script. `place` is "thread" or a device. Call it only in a fork."""
    import torch

    if place == "thread":
        move_the_engine()
    else:
        torch.set_default_device(place)
    if len(words) > 1:
        return internals.main(*words)
    sys.path[0], sys.argv[:] = "", words
    runpy.run_path(words[0], run_name="__main__")
