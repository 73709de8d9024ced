"""Follow one program's source, and have the rules put what that proves into findings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwhy.engine.coverage import Coverage
from gradwhy.model.findings import Finding
from gradwhy.model.proofs import EntryPoint
from gradwhy.report.text import short_path
from gradwhy.source.files import SourceFile
from gradwhy.source.workspace import Workspace
from gradwhy.symbolic.project import Project

_MOST_NAMED = 4


class Proved(NamedTuple):
    """A finding is dropped once a program has entered `alone`, as that one may override a hook or add a callback."""

    finding: Finding
    alone: EntryPoint | None  # the function that shows it, if that was followed without a caller


class Prover:
    """`read` gives a module of the project by its path, as `source` has it. No syntax tree is ever changed."""

    def __init__(self, source: Workspace, read: Callable[[str], SourceFile | None]) -> None:
        self._source, self._project = source, Project(read)
        self._told: dict[tuple[str, str, int], Finding] = {}
        self.coverage = Coverage()
        self.notes: list[str] = []
        self.entered: set[EntryPoint] = set()  # the functions that a program has called from another file

    def may_train(self, parts: Sequence[SourceFile]) -> bool:
        """Whether a file, or the cells of a notebook, are worth following."""
        return self._project.may_train(parts)

    def follow(self, parts: Sequence[SourceFile], failed: Callable[[Exception], None]) -> list[Proved]:
        """The findings, which may lie in the modules that it imports. A bug of ours goes to `failed`."""
        from gradwhy.engine.proven import Rules, findings_of  # a folder without training does without
        from gradwhy.symbolic.exploring import Followed, follow

        followed = Followed()
        found: dict[tuple[str, str, int], Proved] = {}
        parts = [self._source.adopt(part) for part in parts]
        try:
            follow(parts, self._project, Rules(self._source), followed)
            self.coverage.add(parts, followed.reaches, followed.is_too_long)
            if followed.found and (followed.reaches or self._project.may_train(parts, exactly=True)):
                self._source.focus(followed.files.values())
                for finding, alone in findings_of(followed, self._source, self._told):
                    if alone is None or finding.key not in found:
                        found[finding.key] = Proved(finding, alone)
        except Exception as error:  # one odd file must not cost the report on the others
            failed(error)
        self.entered |= followed.entered
        name = short_path(parts[0].path)
        if followed.is_too_long:
            self.notes.append(f"{name} is too involved to follow to its end")
        if untried := followed.untried:
            options = ", ".join(f"`{option}`" for option in untried[:_MOST_NAMED])
            more = f" and {len(untried) - _MOST_NAMED} more" * (len(untried) > _MOST_NAMED)
            self.notes.append(f"{name} was not followed with every value of {options}{more}")
        return list(found.values())
