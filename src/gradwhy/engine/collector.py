"""The findings of a run: one for each cause, and only those that the user wants."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.engine.settings import Settings
from gradwhy.model.evidence import Diagnosis, Evidence, Revision
from gradwhy.model.findings import Finding
from gradwhy.source.workspace import Workspace


class Collector:
    def __init__(self, settings: Settings, announce: Callable[[Finding], None]) -> None:
        self._settings, self._announce = settings, announce
        self._seen: set[tuple[str, str, int]] = set()
        self.diagnoses: list[Diagnosis] = []
        self.suppressed = 0

    def is_new(self, diagnosis: Diagnosis) -> bool:
        return diagnosis.finding.key not in self._seen

    def wants(self, diagnosis: Diagnosis, source: Workspace) -> bool:
        return not diagnosis.unsought and self._settings.wants(diagnosis.finding, source)

    def add(self, diagnosis: Diagnosis, source: Workspace) -> bool:
        """Whether a diagnosis was new and wanted, and so has been announced."""
        if not self.is_new(diagnosis):
            return False
        key = diagnosis.finding.key
        superseded = {(rule, *key[1:]) for rule in diagnosis.supersedes}
        self._seen |= {key, *superseded}
        self.diagnoses = [other for other in self.diagnoses if other.finding.key not in superseded]
        if not self.wants(diagnosis, source):
            self.suppressed += 1
            return False
        self.diagnoses.append(diagnosis)
        self._announce(diagnosis.finding)
        return True

    def link(self, cause: Diagnosis) -> None:
        """Show in a finding that was reported before the error where that error was raised."""
        for known in self.diagnoses:
            labels = known.finding.labels
            if known.finding.key == cause.finding.key and not any(label.role == "needed" for label in labels):
                labels += [label for label in cause.finding.labels if label.role == "needed"]

    def revise(self, revision: Revision, describe: Callable[[str, Evidence], Diagnosis]) -> None:
        """Bring a reported finding up to date. It stays the same object, which the user may hold."""
        for at, known in enumerate(self.diagnoses):
            if known.evidence is revision.before:
                newer = describe(known.finding.rule, revision.after)
                vars(known.finding).update(vars(newer.finding), picture=known.finding.picture)
                self.diagnoses[at] = newer._replace(finding=known.finding)
