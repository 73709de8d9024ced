"""Show each event to the queries and the rules, and describe what they find."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from gradwhy.engine.frameworks import Frameworks
from gradwhy.engine.settings import Settings
from gradwhy.engine.typed_names import as_typed_there
from gradwhy.model.evidence import Diagnosis, Evidence, Figure, Revision
from gradwhy.model.findings import Finding, Help
from gradwhy.queries.run import Queries, with_implied
from gradwhy.rules.base import Rule
from gradwhy.source.workspace import Workspace
from gradwhy.trace.events import Crash, Event, OfOneGradient, Review
from gradwhy.trace.places import revision_of
from gradwhy.trace.recording import Need, Recording

_LIES_AHEAD = "this did not cause the present error; the same backward pass would have met it next"


def selected(rules: Sequence[Rule[Any]], settings: Settings) -> list[Rule[Any]]:
    return [rule for rule in rules if any(map(settings.selects, (rule.name, *rule.supersedes)))]


def needs_of(rules: Sequence[Rule[Any]], settings: Settings, extra: Collection[Need] = ()) -> frozenset[Need]:
    return with_implied({*extra, *(need for rule in selected(rules, settings) for need in rule.needs)})


class Dispatch:
    """The rules of one run.

    Those that were not selected see only crashes, which cost nothing until they happen. So a crash of theirs counts
    as silenced, and not as one without a cause.
    """

    def __init__(
        self,
        rules: Sequence[Rule[Any]],
        settings: Settings,
        source: Workspace,
        recording: Recording,
        needs: frozenset[Need],
    ) -> None:
        self._rules, self._source = {rule.name: rule for rule in rules}, source
        self._running, self.needs = selected(rules, settings), needs
        wanted = (rule for rule in rules if settings.selects(rule.name) and rule.name not in settings.ignore)
        self.updates_needed = {rule.name: rule.updates_needed for rule in wanted}
        self._queries = Queries(source, recording, needs)
        self.frameworks = Frameworks(source)
        self._known_helps: dict[object, list[Help]] = {}

    @property
    def is_undecided(self) -> bool:
        return self._queries.is_undecided or any(rule.is_undecided for rule in self._running)

    def observe(self, event: Event) -> list[Diagnosis | Revision]:
        """What an event has made certain, in the order in which to report it."""
        if isinstance(event, OfOneGradient):
            self._queries.follow(event)
            return []
        if not isinstance(event, Review):
            self.frameworks.observe(event)
        self._queries.observe(event)
        rules = self._explaining(event) if isinstance(event, Crash) else self._running
        if isinstance(event, Review):
            rules = [rule for rule in rules if rule.reports_early]
        found = [(rule, item) for rule in rules for item in rule.observe(event, self._queries)]
        found.sort(key=lambda pair: _position(pair[1]))
        return [item if isinstance(item, Revision) else self.diagnosis(rule.name, item) for rule, item in found]

    def diagnose(self, crash: Crash) -> list[Diagnosis]:
        """Every cause of a crash, or first what is known of it if none is found."""
        causes = [item for item in self.observe(crash) if isinstance(item, Diagnosis)]
        found = list({cause.finding.key: cause for cause in reversed(causes)}.values())[::-1]
        if crash.kind != "none-used" and not any(cause.finding.severity == "error" for cause in found):
            from gradwhy.rules.unexplained import unexplained  # a healthy run does without

            unsought = any(not rule.needs <= self.needs for rule in self._explaining(crash))
            found.insert(0, Diagnosis(unexplained(crash), unsought=unsought))
            self.frameworks.retell(found[0].finding)
        return found

    def diagnosis(self, name: str, evidence: Evidence) -> Diagnosis:
        rule = self._rules[name]
        finding = rule.describe(evidence, self._source)
        finding.helps = finding.helps or self._helps(rule, evidence, finding)
        self.frameworks.retell(finding)
        as_typed_there(finding, self._source)
        if evidence.lies_ahead:
            finding.severity = "warning"
            finding.notes.append(_LIES_AHEAD)
        return Diagnosis(finding, evidence, rule.supersedes, rule.aftermath)

    def _helps(self, rule: Rule[Any], evidence: Evidence, finding: Finding) -> list[Help]:
        """A finding is described anew whenever its counts change, which is too often to work out its edits."""
        from gradwhy.engine.helps import helps_for

        key = finding.cause, revision_of(finding.cause.file), finding.rule, finding.variable, evidence.variety
        if key not in self._known_helps:
            self._known_helps[key] = helps_for(rule, evidence, self._source)
        return list(self._known_helps[key])

    def figure_of(self, finding: Finding) -> Figure:
        return self._rules[finding.rule].figure if finding.rule in self._rules else Figure()

    def explains(self, name: str, crash: Crash) -> bool:
        return crash.kind in self._rules[name].explains

    def _explaining(self, crash: Crash) -> list[Rule[Any]]:
        return [rule for rule in self._rules.values() if crash.kind in rule.explains]


def _position(item: Evidence | Revision) -> tuple[bool, int]:
    evidence = item.after if isinstance(item, Revision) else item
    return evidence.lies_ahead, evidence.order
