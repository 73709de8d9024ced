"""The findings of a run: one for each cause, and only those that the user wants."""

from __future__ import annotations

from collections.abc import Callable

from gradwhy.engine.settings import Settings
from gradwhy.model.evidence import Diagnosis, Evidence, Revision
from gradwhy.model.findings import Finding
from gradwhy.source.workspace import Workspace


class Collector:
    def __init__(
        self, settings: Settings, announce: Callable[[Finding], None], withdraw: Callable[[Finding], None] | None = None
    ) -> None:
        self._settings, self._announce, self._withdraw = settings, announce, withdraw
        self.early: set[tuple[str, str, int]] = set()  # reported before the end, which has to confirm them
        self.notes: list[Diagnosis] = []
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

    def note(self, diagnosis: Diagnosis, source: Workspace) -> None:
        if self.wants(diagnosis, source):
            self.notes.append(diagnosis)

    def confirm(self, found: list[Diagnosis], is_final: bool) -> None:
        """Bring the early findings up to date, and withdraw those that are not found again."""
        again = {item.finding.key: item for item in found if item.standing != "note"}
        for known in [known for known in self.diagnoses if known.finding.key in self.early]:
            if newer := again.get(known.finding.key):
                self._replace(known, newer)
            else:
                self.diagnoses = [other for other in self.diagnoses if other is not known]
                self._seen.discard(known.finding.key)
                self.early.discard(known.finding.key)
                if self._withdraw:
                    self._withdraw(known.finding)
        if is_final:
            self.early, self.notes = set(), []

    def link(self, cause: Diagnosis) -> None:
        """Show in a finding that was reported before the error where that error was raised."""
        for known in self.diagnoses:
            labels = known.finding.labels
            if known.finding.key == cause.finding.key and not any(label.role == "needed" for label in labels):
                labels += [label for label in cause.finding.labels if label.role == "needed"]

    def revise(self, revision: Revision, describe: Callable[[str, Evidence], Diagnosis]) -> None:
        for known in self.diagnoses:
            if known.evidence is revision.before:
                self._replace(known, describe(known.finding.rule, revision.after))

    def _replace(self, known: Diagnosis, newer: Diagnosis) -> None:
        """Bring a reported finding up to date. It stays the same object, which the user may hold."""
        vars(known.finding).update(vars(newer.finding), picture=known.finding.picture)
        self.diagnoses = [newer._replace(finding=known.finding) if one is known else one for one in self.diagnoses]
