"""Set the parts up, in the trial's process and in its child interpreters."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from gradwhy.model.words import listed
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
    signals,
    standard,
    supervisor,
    temporary,
    trackers,
)
from gradwhy.sandbox.file_functions import FileFunctions
from gradwhy.sandbox.scratch import SHARED_MEMORY
from gradwhy.sandbox.view import View


class Guards(NamedTuple):
    """What holds in a trial. The kernel's parts are those that it has agreed to."""

    offline: bool
    is_supervised: bool
    landlock: int  # its version, or 0
    server: int  # the process that runs trials

    @property
    def gaps(self) -> str:
        """What can get out, in a sentence. Empty if nothing can."""
        if self.is_supervised:
            return ""
        can = ["reach servers"] * self.offline
        can += ["change files in /dev/shm" if self.landlock else "change real files"]
        can += ["signal other processes"] * (self.landlock < landlock.SCOPES_SIGNALS)
        return f"this system lets a trial contain only Python code; native code can still {listed(can)}"


def contain(scratch: str, replaced: Mapping[str, bytes], offline: bool, channel: int) -> Guards:
    """From now on, send this process's changes to `scratch`, and show it `replaced` in place of those files.

    `channel` is that of the `Supervisor` in the parent process.
    """
    sys.dont_write_bytecode = True
    usual_temporary = temporary.usual_folder()
    view = View(os.path.realpath(scratch), usual_temporary)
    for path, contents in replaced.items():
        _replace_source(view, path, contents)
    trackers.forget_inherited()
    is_supervised = supervisor.submit(channel)
    if is_supervised:
        real.go_past_supervisor()
    # Without a supervisor, torch makes its shared memory in the real folder.
    writable = [*view.stores, *[SHARED_MEMORY] * (not is_supervised and os.path.isdir(SHARED_MEMORY))]
    guards = Guards(offline, is_supervised, landlock.restrict(writable), os.getppid())
    children.prepare(view, usual_temporary, tuple(guards), guards.is_supervised)
    _enter(view, usual_temporary, guards)
    return guards


def join(scratch: str, usual_temporary: str, *fields: object) -> None:
    """Enter the view of the trial that started this interpreter. `fields` are those of its `Guards`."""
    guards, folder = Guards._make(fields), os.getcwd()
    if guards.is_supervised:
        real.go_past_supervisor()
    _enter(View(scratch, usual_temporary), usual_temporary, guards)
    if guards.is_supervised:  # a shell may have entered a folder of which only the supervisor knows
        os.chdir(folder)


def _enter(view: View, usual_temporary: str, guards: Guards) -> None:
    calls = FileFunctions(view)
    policy = commands.Policy(calls, guards.is_supervised, bool(guards.landlock))
    refusals.keep_in(view.home)
    temporary.install(view.scratch, usual_temporary)
    trackers.switch_off(view.scratch, guards.offline)
    standard.install(calls)
    databases.install(calls)
    network.install(view, guards.offline, guards.is_supervised)
    policy.install()
    if not guards.is_supervised:
        libraries.install(calls)
        signals.install(guards.server)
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
