"""Notice when Lightning runs the program again, to make the other ranks of `strategy="ddp"`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from gradwhy.model.imports import after_import

_LAUNCHERS = [
    f"{package}.strategies.launchers.subprocess_script"
    for package in ("lightning.fabric", "lightning.pytorch", "lightning_fabric", "pytorch_lightning")
]

# It gets the command, the rank's environment, the number of ranks on this machine, and a function that starts a
# command in that rank's place. It returns that function's process.
Start = Callable[[list[str], dict[str, str], int, Callable[[list[str]], Any]], Any]


def follow_reruns(start: Start) -> None:
    """Have `start` start each such rank. No other child of the program is touched."""
    for name in _LAUNCHERS:
        after_import(name, functools.partial(_patch, name, start))


def _patch(name: str, start: Start) -> None:
    module = vars(sys.modules[name])
    launcher = module.get("_SubprocessScriptLauncher")
    original = getattr(launcher, "_call_children_scripts", None)
    if launcher is None or original is None or "subprocess" not in module:
        return

    @functools.wraps(original)
    def call_children_scripts(self: Any) -> Any:
        subprocess = module["subprocess"]

        def popen(command: Any, *, env: dict[str, str], **options: Any) -> Any:
            return start(
                list(command), env, self.num_processes, functools.partial(subprocess.Popen, env=env, **options)
            )

        module["subprocess"] = SimpleNamespace(**vars(subprocess) | {"Popen": popen})
        try:
            return original(self)
        finally:
            module["subprocess"] = subprocess

    launcher._call_children_scripts = call_children_scripts
