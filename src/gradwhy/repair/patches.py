"""Turn edited texts into bytes, diffs and writes. What an edit does not touch stays byte for byte."""

from __future__ import annotations

import difflib
import io
import os
import re
import shlex
import subprocess
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gradwhy.model.errors import UsageError
from gradwhy.report.files import HalfWrittenError, replace_file
from gradwhy.source import notebooks, ownership
from gradwhy.source.text import decode


def encode_like(path: str, text: str) -> bytes:
    """The text in the file's own encoding, with its BOM."""
    with open(path, "rb") as stream:
        return _encode(stream.read(), text)


def _encode(original: bytes, text: str) -> bytes:
    return text.encode(tokenize.detect_encoding(io.BytesIO(original).readline)[0])


def is_editable(path: str) -> bool:
    file = notebooks.file_of(path)
    return os.path.isfile(file) and not ownership.is_installed(file)


@dataclass(frozen=True)
class Change:
    path: str
    before: bytes
    after: bytes


def changes(originals: Mapping[str, str], edited: Mapping[str, str]) -> list[Change]:
    """Each edited file, before and after. It refuses one that no longer holds the text which was tried."""
    by_file: dict[str, list[str]] = {}
    for path in edited:
        by_file.setdefault(notebooks.file_of(path), []).append(path)
    found = []
    for file, paths in by_file.items():
        before = _read(file)
        if paths == [file]:
            try:
                same = decode(before) == originals[file] and _encode(before, originals[file]) == before
            except (SyntaxError, ValueError):
                same = False
            after = _encode(before, edited[file]) if same else None
        else:
            after = notebooks.with_sources(before, {path: (originals[path], edited[path]) for path in paths})
        if after is None:
            raise _changed(file)
        found.append(Change(file, before, after))
    return found


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except OSError:
        raise _changed(path) from None


def _changed(path: str) -> UsageError:
    return UsageError(f"{path} has changed since it was read, so nothing was written; run `gradwhy fix` again")


def write(pending: list[Change]) -> None:
    """Write all of the files or none."""
    for change in pending:
        if _read(change.path) != change.before:
            raise _changed(change.path)
        if not os.access(change.path, os.W_OK) or not os.stat(change.path).st_mode & 0o222:
            raise UsageError(f"{change.path} is read-only, so nothing was written")
    done: list[Change] = []
    try:
        for change in pending:
            replace_file(change.path, change.after)
            done.append(change)
    except BaseException as error:
        kept = [written.path for written in done if not _undo(written)]
        if not isinstance(error, OSError):
            raise
        outcome = "no other file was changed" if isinstance(error, HalfWrittenError) else "nothing was changed"
        if kept:
            outcome = f"the edit of {', '.join(kept)} could not be undone"
        raise UsageError(f"cannot write {change.path}: {error.strerror}; {outcome}") from None


def _undo(change: Change) -> bool:
    try:
        replace_file(change.path, change.before)
    except OSError:
        return False
    return True


def diff(pending: list[Change]) -> bytes:
    """For `git apply` in the working folder, or for the command that `apply_command` gives."""
    folder = _base_folder(pending)
    names = [_name(change.path, folder) for change in pending]
    # Below a repository's root, git guesses that a name which starts like the way there is meant from the root.
    # Its own header ends the guessing: such a name always is.
    prefix = _way_from_root(folder) if pending else ""
    misread = bool(prefix) and any((side + name).startswith(prefix) for name in names for side in ("", "a/", "b/"))
    return b"".join(
        line
        for change, name in zip(pending, names, strict=True)
        for line in _diff(change, prefix + name if misread else name, git_header=misread)
    )


def apply_command(pending: list[Change]) -> str | None:
    """The shell command that takes the diff on its input, or None where plain `git apply` does."""
    folder = _base_folder(pending)
    if folder == os.path.realpath(os.getcwd()):
        return None
    words = ["git", "-C", _name(folder, os.path.realpath(os.getcwd())), "apply"]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _base_folder(pending: list[Change]) -> str:
    """Where the diff's names start. However a name is spelled, git patches nothing outside the folder it runs in."""
    here = os.path.realpath(os.getcwd())
    folders = [os.path.dirname(os.path.realpath(change.path)) for change in pending]
    try:
        base = os.path.commonpath([here, *folders])
    except ValueError:  # another drive
        return os.path.splitdrive(folders[0])[0] + os.sep
    # A plain `git apply` must fail, and not patch a namesake in the working folder.
    while base not in (here, os.path.dirname(base)) and any(
        os.path.lexists(os.path.join(here, _name(change.path, base))) for change in pending
    ):
        base = os.path.dirname(base)
    return base


def _name(path: str, folder: str) -> str:
    try:
        return os.path.relpath(os.path.realpath(path), folder).replace(os.sep, "/")
    except ValueError:  # another drive
        return path.replace(os.sep, "/")


def _way_from_root(folder: str) -> str:
    """Such as `src/`. It is empty at a repository's root, and outside any."""
    command = ["git", "-C", folder, "rev-parse", "--show-prefix"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stdout).removesuffix("\n")


def _diff(change: Change, name: str, git_header: bool) -> Iterator[bytes]:
    spelled = os.fsencode(name)
    if git_header and change.before != change.after:
        yield b"diff --git a/%s b/%s\n" % (spelled, spelled)
    end = b"\t" * (b" " in spelled)  # as git marks the end of a name with spaces
    before, after = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (change.before, change.after))
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + spelled + end, b"b/" + spelled + end):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
