"""Report files: checked before the work starts, and replaced whole."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
from builtins import open as _open  # programs and their tests replace `open`
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from gradwhy.model.errors import UsageError
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.streams import Descriptor
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.model.gradient_map import GradientMap
    from gradwhy.model.repairs import Repairs

_SOURCE_ENDINGS = (".py", ".pyw", ".ipynb")
_STANDARD = {"/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}


@dataclass(eq=False, repr=False)
class ReportFiles:
    paths: dict[str, str] = field(default_factory=dict)  # by format; absolute, as the program may change directory
    standard: str | None = None  # the format that goes to standard output
    _descriptors: dict[str, Descriptor] = field(default_factory=dict)  # by format, as they were at the start

    @classmethod
    def checked(cls, **paths: str | None) -> ReportFiles:
        chosen = {kind: path for kind, path in paths.items() if path is not None}
        if len({os.path.abspath(path) for path in chosen.values()}) < len(chosen):
            raise UsageError("two reports were given the same path")
        standard = next((kind for kind, path in chosen.items() if path == "-"), None)
        if standard and sys.stdout is None:
            raise UsageError(f"cannot write the --{standard} report to standard output: it is closed")
        chosen.pop(standard or "", None)
        for kind, path in chosen.items():
            if problem := _problem(path):
                raise UsageError(f"cannot write the --{kind} report to {path or 'an empty path'}: {problem}")
        return cls({kind: os.path.abspath(path) for kind, path in chosen.items()}, standard)

    def wants(self, kind: str) -> bool:
        return kind in self.paths or kind == self.standard

    def claim_streams(self) -> None:
        """Keep standard output for its report, if it has one. All else that goes there then goes to standard error."""
        for kind, path in self.paths.items():
            if found := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", _STANDARD.get(path, path)):
                self._descriptors[kind] = Descriptor(int(found[1]))
        if self.standard:
            self._descriptors[self.standard] = Descriptor(os.dup(1))
            os.dup2(2 if sys.stderr else os.open(os.devnull, os.O_WRONLY), 1)

    def begin(self) -> None:
        """Mark the files as unfinished, so that an old report never passes for this run's."""
        self.claim_streams()
        self.write([], Summary(), Workspace())

    def write(
        self,
        findings: list[Finding],
        summary: Summary,
        source: Workspace,
        repairs: Repairs | None = None,
        gradient_map: GradientMap | None = None,
        unchecked: dict[str, str] | None = None,
    ) -> list[str]:
        """A message for each file that could not be written. `unchecked` has the file of each failure to check one."""
        problems = []
        targets = {kind: path for kind, path in self.paths.items() if is_file(path)}
        if summary.verdict != "unfinished":  # a stream takes one report
            targets = self.paths | ({self.standard: "standard output"} if self.standard else {})
        for kind, path in targets.items():
            try:
                text = _render(kind, findings, summary, source, repairs, gradient_map, unchecked or {})
                self._put(kind, path, text.encode("utf-8", "backslashreplace"))
            except OSError as error:
                problems.append(f"cannot write the --{kind} report to {path}: {error.strerror}")
        return problems

    def _put(self, kind: str, path: str, data: bytes) -> None:
        descriptor = self._descriptors.get(kind)
        if descriptor is not None and not descriptor.is_intact:  # its number may stand for a file of the program's
            raise OSError(errno.EBADF, "that descriptor was closed")
        if descriptor is not None and kind == self.standard:
            with _open(descriptor.number, "wb", closefd=False) as stream:
                stream.write(data)
        else:
            replace_file(path, data)


def is_file(path: str) -> bool:
    """Whether a report's path means the same to every process, and can be written twice."""
    if path.startswith(("/dev/", "/proc/")) and not path.startswith("/dev/shm/"):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def _render(
    kind: str,
    findings: list[Finding],
    summary: Summary,
    source: Workspace,
    repairs: Repairs | None,
    found: GradientMap | None,
    unchecked: dict[str, str],
) -> str:
    if kind == "sarif":
        from gradwhy.report.sarif import to_sarif

        return to_sarif(findings, summary, source, unchecked)
    if kind == "html":
        from gradwhy.report.page import to_html

        return to_html(findings, summary, source, repairs, found)
    from gradwhy.report.document import map_document, to_json
    from gradwhy.report.repairs import document

    extra = (
        {"repairs": document(repairs)} if repairs else {"gradient_map": map_document(found, source)} if found else {}
    )
    return to_json(findings, summary, source, **extra)


def _problem(path: str) -> str | None:
    folder = os.path.dirname(os.path.realpath(path))
    if not path or os.path.isdir(path):
        return "it is a folder"
    if path.endswith(_SOURCE_ENDINGS):
        return "that is a source file's name; the option takes the report's path first"
    if not os.path.isdir(folder):
        return "its folder does not exist"
    if os.path.exists(path) and not os.path.isfile(path):
        return None if os.access(path, os.W_OK) else "permission denied"
    if os.path.exists(path) and not os.access(path, os.W_OK):
        return "permission denied"
    try:  # only trying tells the truth about read-only mounts and special file systems
        with _open(_scratch(os.path.realpath(path)), "xb") as probe:
            pass
        os.remove(probe.name)
    except OSError as error:
        return (error.strerror or "it cannot be created").lower()
    return None


def _scratch(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".gradwhy-{os.getpid()}.tmp")


class HalfWrittenError(OSError):
    """A write in place failed and could not be undone. The message says where the earlier text is."""


def replace_file(path: str, data: bytes) -> None:
    """Write so that neither a kill nor a full disk loses the earlier text. Links, owner, mode and attributes survive.

    A new file takes the old one's name where it can be its equal, so that a reader never meets half of it.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with _open(path, "wb") as stream:
            stream.write(data)
        return
    real = os.path.realpath(path)
    scratch = _scratch(real)
    try:
        if not os.path.exists(real):
            with _created(scratch, 0o666) as new:
                new.write(data)
            os.replace(scratch, real)
        elif os.stat(real).st_nlink > 1 or not _swap(real, scratch, data):
            _write_in_place(real, scratch, data)
    finally:
        if os.path.exists(scratch):
            os.remove(scratch)


def _created(path: str, mode: int) -> BinaryIO:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    return _open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _swap(path: str, scratch: str, data: bytes) -> bool:
    """Put a new file in the old one's place, unless more than the text would differ."""
    with _created(scratch, 0o600) as new:
        new.write(data)
        new.flush()
        try:
            _make_alike(new.fileno() if os.chmod in os.supports_fd else scratch, path)
        except OSError:
            return False
        os.fsync(new.fileno())
    try:
        os.replace(scratch, path)
    except OSError as error:
        if error.errno == errno.EBUSY:  # the file itself is mounted, as into a container
            return False
        raise
    return True


def _make_alike(new: int | str, old: str) -> None:
    has, wanted = os.stat(new), os.stat(old)
    if (has.st_uid, has.st_gid) != (wanted.st_uid, wanted.st_gid):
        os.chown(new, wanted.st_uid, wanted.st_gid)
    present, attributes = _attributes(new), _attributes(old)
    if sys.platform == "linux":
        for name in present.keys() - attributes.keys():  # such as the folder's default access list
            os.removexattr(new, name)
        for name, value in attributes.items() - present.items():
            os.setxattr(new, name, value)
    os.chmod(new, stat.S_IMODE(wanted.st_mode))  # last, as a change of owner clears some bits


def _attributes(file: int | str) -> dict[str, bytes]:
    if sys.platform == "linux":
        try:
            return {name: os.getxattr(file, name) for name in os.listxattr(file)}
        except OSError as error:
            if error.errno != errno.ENOTSUP:
                raise
    return {}


def _write_in_place(path: str, scratch: str, data: bytes) -> None:
    """While the file may be half written, its earlier text is on disk beside it, under a name that is easy to see."""
    folder, name = os.path.split(path)
    backup = os.path.join(folder, f"{name[:50]}.gradwhy-{os.urandom(4).hex()}.orig")
    with _open(path, "r+b", buffering=0) as stream:
        before = stream.read()
        with _created(scratch, 0o600) as copy:
            copy.write(before)
            copy.flush()
            os.fsync(copy.fileno())
        os.replace(scratch, backup)
        try:
            _overwrite(stream, data)
        except BaseException:
            try:
                _overwrite(stream, before)
            except OSError as error:
                raise HalfWrittenError(error.errno, f"{error.strerror}; its earlier text is in {backup}") from None
            os.remove(backup)
            raise
    os.remove(backup)


def _overwrite(stream: BinaryIO, data: bytes) -> None:
    """The file is cut last, so that it keeps the room to take its earlier text back."""
    done = stream.seek(0)
    while done < len(data):
        done += stream.write(data[done:])
    stream.truncate()
    os.fsync(stream.fileno())
