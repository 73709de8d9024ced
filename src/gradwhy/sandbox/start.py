"""Set the parts up, in the trial's process and in its child interpreters."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Mapping

from gradwhy.sandbox import (
    backstop,
    changes,
    children,
    commands,
    databases,
    landlock,
    libraries,
    network,
    real,
    refusals,
    standard,
    temporary,
    trackers,
)
from gradwhy.sandbox.file_functions import FileFunctions
from gradwhy.sandbox.view import View


def contain(scratch: str, replaced: Mapping[str, bytes], offline: bool = False) -> None:
    """From now on, send this process's changes to `scratch`, and show it `replaced` in place of those files."""
    sys.dont_write_bytecode = True
    usual_temporary = temporary.usual_folder()
    view = View(os.path.realpath(scratch), usual_temporary)
    for path, contents in replaced.items():
        _replace_source(view, path, contents)
    if offline:
        network.forbid(view.home)
    trackers.forget_inherited()
    kernel_guards = landlock.restrict(view.scratch)
    children.prepare(view, usual_temporary, kernel_guards)
    _enter(view, usual_temporary, kernel_guards)


def join(scratch: str, usual_temporary: str, kernel_guards: bool) -> None:
    """Enter the view of the trial that started this interpreter."""
    _enter(View(scratch, usual_temporary), usual_temporary, kernel_guards)


def limits(offline: bool) -> str:
    reach = (
        "Only native code can reach other machines"
        if offline
        else "Trials can still reach the network and databases on servers"
    )
    shared = f"{reach}, and most external commands are refused."
    if landlock.available():
        return f"{shared} Native code that gradwhy does not know cannot write files in a trial, except in /dev/shm."
    return (
        f"{shared} This system cannot stop native code from writing real files; gradwhy redirects that of torch, "
        "NumPy, h5py, sqlite3, safetensors and tokenizers only."
    )


def _enter(view: View, usual_temporary: str, kernel_guards: bool) -> None:
    calls = FileFunctions(view)
    policy = commands.Policy(calls, kernel_guards)
    refusals.keep_in(view.home)
    temporary.install(view.scratch, usual_temporary)
    trackers.switch_off(view.scratch)
    standard.install(calls)
    libraries.install(calls)
    databases.install(calls)
    network.install(view.home)
    policy.install()
    backstop.install(view, policy)


def _replace_source(view: View, path: str, contents: bytes) -> None:
    entry = view.find(path)
    place = changes.own(view, entry, contents=False) if entry.status else changes.for_creating(view, entry)
    if entry.status:
        real.chmod(place, 0o600)  # the source may be read-only
    with real.open(place, "wb") as stream:
        stream.write(contents)
    if entry.status:
        real.chmod(place, entry.status.st_mode & 0o7777)
    for spelling in {path, entry.path}:
        # Bytecode passes for fresh if the size and the second match, and some is never checked at all.
        for level in ("", 1, 2):
            with contextlib.suppress(OSError):
                bytecode = view.find(importlib.util.cache_from_source(spelling, optimization=level), follow=False)
                if bytecode.status:
                    changes.hide(view, bytecode)
        if "linecache" in sys.modules:
            sys.modules["linecache"].cache.pop(spelling, None)
