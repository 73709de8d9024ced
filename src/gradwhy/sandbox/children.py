"""Carry the view into child interpreters, through a `sitecustomize` module on their `PYTHONPATH`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gradwhy.sandbox import real
from gradwhy.sandbox.file_functions import FileFunctions
from gradwhy.sandbox.view import View

_STARTUP = """\
import os, sys
try:
    sys.dont_write_bytecode = True
    sys.path.insert(0, {package_root!r})
    from gradwhy.sandbox.start import join
    del sys.path[0]
    join({scratch!r}, {temporary!r}, *{guards!r})
except BaseException as error:  # `site` would print it and let the child run on the real files
    if not {is_supervised!r}:
        os.write(2, ("gradwhy cannot contain this interpreter: %r\\n" % (error,)).encode())
        os._exit(126)
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""
# The interpreter reads its script from C, so a script that the trial changed has to be read from Python.
_RUN_SCRIPT = """\
def run():
    import os, sys
    del sys.argv[0], globals()["run"]
    sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    path = globals()["__file__"] = os.path.abspath(sys.argv[0])
    with open(path, "rb") as stream:
        return compile(stream.read(), path, "exec")
exec(run())
"""


def prepare(view: View, temporary: str, guards: tuple[object, ...], is_supervised: bool) -> None:
    package_root = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
    real.mkdir(_folder(view))
    with real.open(os.path.join(_folder(view), "sitecustomize.py"), "w", encoding="utf-8") as stream:
        stream.write(
            _STARTUP.format(
                package_root=package_root,
                scratch=view.scratch,
                temporary=temporary,
                guards=guards,
                is_supervised=is_supervised,
            )
        )
    os.environ.update(_variables(view, os.environ))


def environment(view: View, given: Mapping[Any, Any] | None) -> dict[str, str]:
    """A child's environment, with what the program may have dropped put back."""
    chosen = {os.fsdecode(name): os.fsdecode(value) for name, value in (os.environ if given is None else given).items()}
    return {**chosen, **_variables(view, chosen)}


def is_python(command: Sequence[str]) -> bool:
    """Whether this starts an interpreter that will load `sitecustomize`."""
    name = os.path.basename(command[0]).lower()
    if command[0] != sys.executable and not re.fullmatch(r"python[\d.]*t?(\.exe)?", name):
        return False
    return not any(re.match(r"-[^-WXcm]*[IES]", word) for word in command[1 : _target_position(command)])


def inherits_view(command: Sequence[str], given: Mapping[Any, Any] | None) -> bool:
    chosen = os.environ if given is None else given
    first = os.fsdecode(chosen.get("PYTHONPATH", "")).split(os.pathsep)[0]
    return is_python(command) and first.endswith(os.path.join("sandbox", "startup"))


def reading_view(calls: FileFunctions, command: list[str], cwd: str) -> list[str]:
    """The same command, or one that runs the script as the trial sees it."""
    at = _target_position(command)
    if at >= len(command) or command[at].startswith("-") or re.fullmatch(r"-[a-zA-Z]*[cm]", command[at - 1]):
        return command
    path = os.path.join(cwd, command[at])
    try:
        script = calls.find(path)
        in_place = script.is_untouched and calls.working_folder(cwd) == calls.find(cwd).path
    except OSError:
        return command
    if script.is_folder or (in_place and os.path.abspath(path) == script.path):
        return command
    return [*command[:at], "-c", _RUN_SCRIPT, *command[at:]]


def _target_position(command: Sequence[str]) -> int:
    """Where the interpreter's own options end."""
    at = 1
    while at < len(command) and command[at].startswith("-") and command[at] != "-":
        if re.match(r"-[^-WX]*[cm]", command[at]):
            return at + 1 if re.fullmatch(r"-[a-zA-Z]*[cm]", command[at]) else at
        at += 2 if command[at] in ("-W", "-X") else 1
    return at


def _folder(view: View) -> str:
    return os.path.join(view.home, "startup")


def _variables(view: View, base: Mapping[str, str]) -> dict[str, str]:
    others = [folder for folder in base.get("PYTHONPATH", "").split(os.pathsep) if folder and folder != _folder(view)]
    return {
        "PYTHONPATH": os.pathsep.join([_folder(view), *others]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "GIT_OPTIONAL_LOCKS": "0",  # or `git status` rewrites the index
        # `git diff` rewrites it regardless, unless told otherwise.
        "GIT_CONFIG_PARAMETERS": "'diff.autoRefreshIndex=false'",
    }
