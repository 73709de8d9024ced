"""Run a program on a device, with autograd's engine in a thread of its own, or with its layers under FSDP2."""

import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from support import internals

_SHARDING = """
def sharding(make):
    def __init__(layer, *arguments, **options):
        make(layer, *arguments, **options)
        fully_shard(layer, mesh=mesh)
    return __init__
"""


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


def shard_each_layer():
    import torch
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    scope = {"fully_shard": fully_shard, "mesh": init_device_mesh("cpu", (1,))}
    exec(compile(_SHARDING, torch.nn.__file__, "exec"), scope)  # its frames must count as torch's
    for layer in (torch.nn.Linear, torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Embedding):
        layer.__init__ = scope["sharding"](layer.__init__)


def run_on(place, *words):
    """`gradwhy WORDS`, or with one word that script. `place` is "thread", "shards" or a device. For a fork."""
    import torch

    if place == "thread":
        move_the_engine()
    elif place == "shards":
        shard_each_layer()
    else:
        torch.set_default_device(place)
    if len(words) > 1:
        return internals.main(*words)
    sys.path[0], sys.argv[:] = "", words
    runpy.run_path(words[0], run_name="__main__")
