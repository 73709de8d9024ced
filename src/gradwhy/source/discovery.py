"""Find the Python files and notebooks under a folder, as git would see them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

_ENDINGS = (".py", ".pyw", ".ipynb")
_SKIPPED = frozenset(
    ".git .hg .svn .tox .nox .ipynb_checkpoints __pycache__ node_modules site-packages dist-packages".split()
)
Rules = list[tuple[str, Any]]


def sources_under(folder: str, problem: Callable[[str, str], None]) -> Iterator[str]:
    folder = os.path.abspath(folder)
    above = [folder]
    while not os.path.exists(os.path.join(above[0], ".git")) and os.path.dirname(above[0]) != above[0]:
        above.insert(0, os.path.dirname(above[0]))
    in_repository = os.path.exists(os.path.join(above[0], ".git"))
    rules = [rule for parent in above[:-1] for rule in _rules_in(parent)] if in_repository else []
    # A folder that was asked for by name is checked although git ignores it.
    asked_for = any(_is_ignored(path, True, rules) for path in above[1:])
    pending = [(folder, [] if asked_for else rules)]
    while pending:
        current, rules = pending.pop()
        rules = rules + _rules_in(current)
        try:
            with os.scandir(current) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            problem(current, (error.strerror or "it cannot be listed").lower())
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if not (entry.name in _SKIPPED or _is_environment(entry.path) or _is_ignored(entry.path, True, rules)):
                    pending.append((entry.path, rules))
            elif entry.name.lower().endswith(_ENDINGS) and entry.is_file() and not entry.name.startswith("._"):
                if not _is_ignored(entry.path, False, rules):
                    yield entry.path


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ("pyvenv.cfg", "conda-meta"))


def _rules_in(folder: str) -> Rules:
    try:
        with open(os.path.join(folder, ".gitignore"), encoding="utf-8-sig", errors="replace") as stream:
            lines = stream.read().splitlines()
    except OSError:
        return []
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line])
        except ValueError:  # git skips such a line too
            return False
        return True

    return [(folder, GitIgnoreSpec.from_lines(filter(is_valid, lines)))]


def _is_ignored(path: str, is_folder: bool, rules: Rules) -> bool:
    for base, spec in reversed(rules):
        if path.startswith(os.path.join(base, "")):
            verdict = spec.check_file(os.path.relpath(path, base) + "/" * is_folder).include
            if verdict is not None:
                return bool(verdict)
    return False
