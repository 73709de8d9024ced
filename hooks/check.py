#!/usr/bin/env python3
"""Run `gradwhy check` from this checkout. Installing the package would bring a second torch, which it never uses.

Any `python3` may start this file, so it keeps to the syntax and the library of Python 3.6.
"""

import os
import runpy
import shutil
import subprocess
import sys

OLDEST = (3, 10)
WITH_TOML = (3, 11)
ARGUMENTS = sys.argv[1:]


def output_of(*command):
    try:
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):  # as from a pyenv shim whose version is not selected
        return b""


def parent_program():
    """The program that started this one: as a rule, the Python that runs pre-commit."""
    try:
        return os.readlink(f"/proc/{os.getppid()}/exe")
    except OSError:
        return os.fsdecode(output_of("ps", "-o", "comm=", "-p", str(os.getppid())))


def interpreters():
    names = [f"python3.{minor}" for minor in range(20, OLDEST[1] - 1, -1)] + ["python3", "python"]
    for name in names:
        yield from filter(None, (shutil.which(name, path=folder) for folder in os.get_exec_path() if folder))
    parent = parent_program()
    if os.path.basename(parent).lower().startswith("python"):
        yield parent


def hand_over(oldest):
    """End with the status of this file under another Python. Returns if none is new enough."""
    for name in interpreters():
        python = output_of(name, "-c", f"import sys; sys.version_info >= {oldest} and print(sys.executable)")
        if python:
            sys.exit(subprocess.call([os.fsdecode(python), __file__, *ARGUMENTS]))


def refuse(reason):
    print(f"gradwhy: {reason}", file=sys.stderr)
    sys.exit(2)


def main():
    if sys.version_info < OLDEST:
        hand_over(WITH_TOML)
        hand_over(OLDEST)
        version = ".".join(map(str, sys.version_info[:2]))
        refuse(f"this hook needs Python 3.10 or newer, and `python3` is {version}; put a newer one on your PATH")
    sys.path[0] = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "src")
    sys.argv.insert(1, "check")
    try:
        runpy.run_module("gradwhy", run_name="__main__")
    except ModuleNotFoundError as error:  # `tomli` on Python 3.10, or what the hook's `args` ask for
        if error.name == "tomli":
            hand_over(WITH_TOML)
        refuse(f"this hook needs `{error.name}` here; run `{sys.executable} -m pip install {error.name}`")


main()
