"""Report files: checked before the work starts, and replaced whole."""

from __future__ import annotations

import os
from builtins import open as _open  # programs and their tests replace `open`
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gradwhy.model.errors import UsageError
from gradwhy.model.findings import Finding, Summary
from gradwhy.source.workspace import Workspace

if TYPE_CHECKING:
    from gradwhy.model.gradient_map import GradientMap
    from gradwhy.model.repairs import Repairs

_SOURCE_ENDINGS = (".py", ".pyw", ".ipynb")


@dataclass(eq=False, repr=False)
class ReportFiles:
    paths: dict[str, str] = field(default_factory=dict)  # by format; absolute, as the program may change directory

    @classmethod
    def checked(cls, **paths: str | None) -> ReportFiles:
        chosen = {kind: path for kind, path in paths.items() if path is not None}
        for kind, path in chosen.items():
            if problem := _problem(path):
                raise UsageError(f"cannot write the --{kind} report to {path or 'an empty path'}: {problem}")
        if len({os.path.abspath(path) for path in chosen.values()}) < len(chosen):
            raise UsageError("two reports were given the same path")
        return cls({kind: os.path.abspath(path) for kind, path in chosen.items()})

    def write(
        self,
        findings: list[Finding],
        summary: Summary | None,
        source: Workspace,
        repairs: Repairs | None = None,
        gradient_map: GradientMap | None = None,
    ) -> list[str]:
        """A message for each file that could not be written."""
        problems = []
        for kind, path in self.paths.items():
            try:
                replace_file(
                    path,
                    _render(kind, findings, summary, source, repairs, gradient_map).encode("utf-8", "backslashreplace"),
                )
            except OSError as error:
                problems.append(f"cannot write the --{kind} report to {path}: {error.strerror}")
        return problems


def _render(
    kind: str,
    findings: list[Finding],
    summary: Summary | None,
    source: Workspace,
    repairs: Repairs | None,
    found: GradientMap | None,
) -> str:
    if kind == "sarif":
        from gradwhy.report.sarif import to_sarif

        return to_sarif(findings, summary, source)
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


def replace_file(path: str, data: bytes) -> None:
    """Write so that a reader, or a kill, never meets half a file. Links and modes survive."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device
        with _open(path, "wb") as stream:
            stream.write(data)
        return
    real = os.path.realpath(path)
    scratch = _scratch(real)
    try:
        with _open(scratch, "wb") as stream:
            stream.write(data)
        if os.path.exists(real):
            os.chmod(scratch, os.stat(real).st_mode)
        os.replace(scratch, real)
    finally:
        if os.path.exists(scratch):
            os.remove(scratch)
