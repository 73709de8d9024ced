"""One watched run: the recorder's facts go through the rules, and findings come out. Every host uses this."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gradwhy.model.errors import UsageError
from gradwhy.model.facts import Crash, Event, Gap, Graph
from gradwhy.model.findings import Finding, Summary
from gradwhy.model.places import Site
from gradwhy.source import files
from gradwhy.source.settings import Settings, check_comments

if TYPE_CHECKING:
    from gradwhy.record.recorder import Recorder
    from gradwhy.rules.audit import Audit
    from gradwhy.rules.inventory import Inventory

_EXPLANATIONS_A_SITE = 3  # a program that keeps catching an error must not keep paying for its diagnosis
_CRASHES_KEPT = 8
_COMPILED = "a region under torch.compile is one operation to autograd: cuts and writes inside it could not be seen"
_open: list[Session] = []  # only the innermost records


def _stop_in_child() -> None:
    """DataLoader workers run the program's code, not ours."""
    while _open:
        if recorder := _open.pop().recorder:
            recorder.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


@dataclass
class _Raised:
    """An autograd error that the program may yet catch. Holding the exception would keep its graph alive."""

    identity: int
    site: Site
    findings: list[Finding]
    passes: int


class Session:
    def __init__(
        self,
        settings: Settings,
        announce: Callable[[Finding], None] = lambda finding: None,
        warn: Callable[[str], None] = lambda text: None,
        update_limit: float = math.inf,
        limit_reached: Callable[[], None] = lambda: None,
        pictures: bool = False,
    ) -> None:
        self.settings = settings
        self.findings: list[Finding] = []
        self.recorder: Recorder | None = None
        self.update_limit, self.limit_reached = update_limit, limit_reached
        self._announce, self._warn = announce, warn
        self.outer: Session | None = None
        self._pictures = pictures
        self._inventory: Inventory | None = None
        self._audit: Audit | None = None
        self._inner = Summary()  # what sessions inside this one checked
        self._seen: set[tuple[str, str, int]] = set()
        self._raised: list[_Raised] = []
        self._explained: Counter[Site] = Counter()
        self._blind_spots: list[str] = []
        self._suppressed = 0
        self._crashed = False
        self._namespace: dict[str, Any] | None = None

    def start(self) -> None:
        """Begin recording; torch must be importable."""
        try:
            from gradwhy.record.recorder import Recorder
            from gradwhy.rules.audit import Audit

            self.recorder = Recorder(self)
            self.recorder.namespace = self._namespace
            self._audit = Audit(self.recorder)
            if self._pictures:
                from gradwhy.rules.inventory import Inventory

                self._inventory = Inventory(self.recorder)
        except Exception as error:
            self.recording_failed(error)
            return
        if _open:
            self.outer = _open[-1]
            self.outer._pause()
        _open.append(self)
        self.recorder.start()

    def _pause(self) -> None:
        assert self.recorder is not None
        self.recorder.guard(self.observe, Gap())
        self.recorder.stop()

    def _resume_after(self, inner: Session) -> None:
        assert self.recorder is not None
        if not self._blind_spots:  # else recording has failed
            self.recorder.start()
        self._raised += inner._raised
        self._inner.absorb(inner.summary())

    def search_also(self, namespace: dict[str, Any]) -> None:
        """Variables that belong to no running frame between cells, as a notebook's."""
        self._namespace = namespace
        if self.recorder is not None:
            self.recorder.namespace = namespace

    def stop(self) -> None:
        if self.recorder is not None:
            self.recorder.stop()
        if self in _open:
            innermost = _open[-1] is self
            _open.remove(self)
            if innermost and _open:
                _open[-1]._resume_after(self)

    @property
    def passes(self) -> int:
        return self.recorder.ledger.passes if self.recorder else 0

    @property
    def updates(self) -> int:
        return self.recorder.ledger.updates if self.recorder else 0

    @property
    def suspicious(self) -> bool:
        return self._audit is not None and self._audit.suspicious

    def observe(self, event: Event) -> None:
        if self._audit is not None:
            if self._inventory and isinstance(event, Graph):
                self._inventory.observe(event)
            for finding in self._audit.observe(event):
                self._add_silent(finding)

    def _add_silent(self, finding: Finding) -> None:
        if self._inventory and finding.key not in self._seen:
            self._draw([finding], self._inventory.graph_for(finding))
        if self.add(finding) and self.outer:
            self.outer._add_silent(finding)

    def _draw(self, found: list[Finding], graph: Graph | None) -> list[Finding]:
        if self._pictures:
            from gradwhy.rules import sketch

            for finding in found:
                finding.picture = sketch.draw(finding, graph)
        return found

    def _diagnose(self, crash: Crash) -> list[Finding]:
        from gradwhy.rules import crashes

        found = crashes.explain(crash)
        if crash.graph and any(node.kind.startswith("CompiledFunction") for node in crash.graph.nodes):
            for finding in found:
                finding.notes.append("the graph goes through a compiled region, whose own lines could not be seen")
        return self._draw(found, crash.graph)

    def add(self, finding: Finding) -> bool:
        place = finding.cause.file, finding.cause.line
        # A cut that starves parameters and severs a term is one cause.
        twin = ("severed-graph", *place) if finding.rule == "starved-parameter" else None
        if finding.key in self._seen or twin in self._seen:
            return False
        self._seen.add(finding.key)
        if not self.settings.wants(finding):
            self._suppressed += 1
            return False
        self.findings.append(finding)
        self._announce(finding)
        return True

    def crashed(self, error: BaseException, site: Site, gather: Callable[[], Crash]) -> None:
        assert self.recorder is not None
        self._explained[site] += 1
        known = [raised.findings for raised in self._raised if raised.site is site]
        found = known[-1] if known and self._explained[site] > _EXPLANATIONS_A_SITE else self._diagnose(gather())
        self._raised = [*self._raised[-_CRASHES_KEPT:], _Raised(id(error), site, found, self.recorder.ledger.passes)]

    def recording_failed(self, error: Exception) -> None:
        if os.environ.get("GRADWHY_DEBUG"):
            import traceback

            traceback.print_exception(error)
        text = f"recording stopped after a bug in gradwhy ({type(error).__name__}: {error})"
        self._blind_spots.append(f"{text}; nothing after that was checked")
        self._warn(f"{text}; the program goes on unwatched")

    def explain(self, error: BaseException) -> list[Finding]:
        """The causes of an error that the program did not survive. They join `findings`."""
        recorder = self.recorder
        self._crashed |= isinstance(error, Exception)
        if recorder is None:
            return []
        for link in _chain(error):
            found = recorder.guard(self._explain_one, link)
            if found:
                return self._adopt(found)
        return []

    def _explain_one(self, error: BaseException) -> list[Finding]:
        assert self.recorder is not None
        crash = self.recorder.crash_outside_backward(error)
        if crash is None:
            return []
        known = [raised for raised in self._raised if raised.identity == id(error)]
        return known[-1].findings if known else self._diagnose(crash)

    def explain_afterwards(self, error: BaseException) -> list[Finding]:
        """An error from before recording began. Only its traceback and the source are left to go by."""
        from gradwhy.symbolic import hindsight

        recorder = self.recorder
        crash = recorder and recorder.guard(recorder.crash_outside_backward, error)
        found = recorder.guard(hindsight.explain, crash) if recorder and crash else None
        return self._adopt(self._draw(found, None)) if found else []

    def explain_failure(self) -> list[Finding]:
        """The program caught an error, ran no further pass, and then gave up with a failing status."""
        if self.recorder and self._raised and self._raised[-1].passes == self.recorder.ledger.passes:
            self._crashed = True
            return self._adopt(self._raised[-1].findings)
        return []

    def _adopt(self, found: list[Finding]) -> list[Finding]:
        places = {finding.key[1:] for finding in found}
        # A later pass has entered what looked like a leak.
        self.findings[:] = [f for f in self.findings if not (f.rule == "held-graph" and f.key[1:] in places)]
        for finding in found:
            self.add(finding)
        return [finding for finding in found if self.settings.wants(finding)]

    def conclude(self, completed: bool = True) -> None:
        """Add the findings that only the end of the training proves."""
        if self.recorder is not None and self._audit is not None:
            for finding in (
                self.recorder.guard(self._audit.finish, completed and not self._crashed, self._saw_all()) or []
            ):
                self._add_silent(finding)

    def _saw_all(self) -> bool:
        return not self._inner.passes and not self._updates_are_compiled()

    def _updates_are_compiled(self) -> bool:
        recorder = self.recorder
        return bool(recorder and recorder.compiled and any(not other.updates for other in recorder.optimizers()))

    def carry_on(self) -> None:
        """A notebook lives on after an error."""
        self._crashed = False
        self._raised.clear()

    def summary(self) -> Summary:
        summary = Summary(suppressed=self._suppressed, blind_spots=list(self._blind_spots))
        summary.recording_failed = bool(self._blind_spots)
        for file in files.remembered():
            try:
                check_comments(file)
            except UsageError as error:
                summary.blind_spots.append(str(error))
        if (recorder := self.recorder) is not None:
            ledger = recorder.ledger
            summary.steps = ledger.step if ledger.updates else 0
            summary.passes, summary.updates, summary.inspected_passes = (
                ledger.passes,
                ledger.updates,
                recorder.inspected,
            )
            summary.parameters_trained, summary.graph_nodes = recorder.leaves.trained, recorder.largest
            if recorder.compiled:
                summary.blind_spots.append(_COMPILED)
            if self._updates_are_compiled():
                summary.blind_spots.append(
                    "compiled updates cannot be seen, so parameters that never learn were not sought"
                )
            if recorder.too_large:
                summary.blind_spots.append(
                    f"{recorder.too_large} of the graphs were too large to inspect for silent faults"
                )
        if self._inventory:
            summary.parameters = self._inventory.parameters()
        if summary.passes and self._inner.passes:
            summary.blind_spots.append("parameters that never learn were sought only inside the `watch()` blocks")
        summary.absorb(self._inner)
        return summary


def _chain(error: BaseException) -> Iterator[BaseException]:
    """An error and those it was raised from; frameworks wrap what they catch."""
    pending, seen = [error], set()
    for link in pending:
        if id(link) not in seen:
            seen.add(id(link))
            yield link
            pending += [
                other
                for other in (link.__cause__, link.__context__, *getattr(link, "exceptions", ()))
                if isinstance(other, BaseException)
            ]
