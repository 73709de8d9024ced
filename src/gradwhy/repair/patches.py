"""Turn edited texts into bytes, diffs and writes. What an edit does not touch stays byte for byte."""

from __future__ import annotations

import difflib
import io
import os
import re
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gradwhy.model.errors import UsageError
from gradwhy.report.files import replace_file
from gradwhy.source import notebooks, ownership
from gradwhy.source.files import decode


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
        for written in done:
            replace_file(written.path, written.before)
        if isinstance(error, OSError):
            raise UsageError(f"cannot write {change.path}: {error.strerror}; nothing was changed") from None
        raise


def diff(pending: list[Change]) -> bytes:
    return b"".join(line for change in pending for line in _diff(change))


def _diff(change: Change) -> Iterator[bytes]:
    try:
        name = os.path.relpath(os.path.realpath(change.path), os.path.realpath(os.getcwd()))
    except ValueError:  # another drive
        name = change.path
    spelled = os.fsencode(name.replace(os.sep, "/"))
    end = b"\t" * (b" " in spelled)  # as git marks the end of a name with spaces
    before, after = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (change.before, change.after))
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + spelled + end, b"b/" + spelled + end):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
