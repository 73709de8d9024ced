"""What the probes of a run have shown so far."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from gradwhy.trace.probes import Deliberate, Outcome, Test, Unprobed


@dataclass(eq=False, repr=False)
class Results:
    passed: set[Test] = field(default_factory=set)
    failed: set[Test] = field(default_factory=set)
    deliberate: dict[Hashable, Deliberate] = field(default_factory=dict)
    unprobed: dict[Hashable, Unprobed] = field(default_factory=dict)
    due: int = 0  # the step in which a probe wants another trace

    @property
    def outcomes(self) -> dict[str, Outcome]:
        outcomes: dict[Outcome, list[Test]] = {
            "passed": sorted(self.passed),
            "deliberate": [one.test for one in self.deliberate.values()],
            "unprobed": sorted(test for one in self.unprobed.values() for test in one.tests),
            "failed": sorted(self.failed),
        }
        return {test: outcome for outcome, tests in outcomes.items() for test in tests}
