"""Make a session's gradient map, or the part of it that a question is about. Importing this imports torch."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from gradwhy.hooks import torch_api
from gradwhy.model.gradient_map import STARVED, Cause, GradientMap, Parameter, State
from gradwhy.model.words import plural
from gradwhy.monitor.recorder import Recorder
from gradwhy.observe import naming, subjects
from gradwhy.observe.subjects import Subject
from gradwhy.queries.gradient_map.assembly import Assembly
from gradwhy.queries.gradient_map.present import Present
from gradwhy.queries.gradient_map.progress import notes_on_unseen_calls
from gradwhy.queries.gradient_map.states import Verdict, led
from gradwhy.queries.gradient_map.tally import Tally
from gradwhy.queries.untraced_cuts import cut_of_variable
from gradwhy.report.answer import Answer
from gradwhy.source.stacks import call_at
from gradwhy.source.syntax import brief, last_name
from gradwhy.trace.places import Site

_MOST_TELLING_FIRST: tuple[State, ...] = ("no-gradient", "zero-gradient", "not-updated", "frozen", "trained")


class Mapping:
    """Call its methods inside the recorder's guard."""

    def __init__(self, recorder: Recorder, tally: Tally, outer: Sequence[Recorder] = ()) -> None:
        """`outer` are the recorders of the sessions around this one, the innermost first."""
        self._recorder, self._tally, self._outer, self._records = recorder, tally, outer, recorder.records

    def look_around(self, frame: FrameType | None) -> None:
        """Learn the names and flags of the parameters, and who holds them, while the program still has them."""
        records = self._records
        naming.name_leaves(frame, records.leaves, records.namespace, for_map=True)
        for tracked in records.leaves.optimizers():
            if tracked.optimizer() is not None:
                records.leaves.enrol(tracked)
        self._recorder.weights.survey()
        self._inherit()

    def _inherit(self) -> None:
        """Take over what the sessions around this one saw before it began."""
        for outer in self._outer:
            for leaf, tensor in self._records.leaves.living():
                if theirs := outer.records.leaves.find(tensor):
                    leaf.site, leaf.frozen_at = leaf.site or theirs.fact.site, leaf.frozen_at or theirs.fact.frozen_at

    def _assembly(self, here: Site, last_only: bool = False) -> Assembly:
        records = self._records
        optimizers = [*records.optimizers(), *(o for leaf in self._recorder.weights.present for o in leaf.optimizers)]
        present = Present(self._tally, records.history(), list(dict.fromkeys(optimizers)), last_only)
        self._recorder.weights.check_that_finite()
        return Assembly(
            present,
            self._recorder.weights.present,
            here.frame,
            not (self._recorder.compiled or self._recorder.tracer.has_rested),
        )

    def now(self, frame: FrameType | None) -> GradientMap:
        """The map of a running program."""
        self.look_around(frame)
        return self.whole(frame, self._records.ledger.passes)

    def of_a_test(self, frame: FrameType) -> GradientMap | None:
        """The map of the networks that a test has used: by its last pass alone, if all have had some gradient."""
        self.look_around(frame)
        ledger = self._records.ledger
        for last_only in (False, True):
            assembly = self._assembly(self._records.sites.at(frame), last_only)
            calls, leaves = assembly.present.calls, assembly.weights_among(self._recorder.weights.present)
            if not any(call.backward.accumulates or any(leaf.is_weight for leaf in call.fates) for call in calls):
                return None  # it took derivatives by its inputs only
            reached = {leaf for call in calls for leaf in call.fates}
            used = {leaf.network for leaf in leaves if leaf.site or leaf.calls or leaf.optimizers or leaf in reached}
            own = [leaf for leaf in leaves if leaf.network in used or not leaf.is_weight]
            found = assembly.map_of(own, ledger.passes, ledger.updates, list(self._notes(assembly, ledger.passes)))
            if found.weights(*STARVED):
                return found
        return None

    def whole(self, frame: FrameType | None, passes: int) -> GradientMap:
        assembly = self._assembly(self._records.sites.at(frame))
        leaves = assembly.weights_among(self._recorder.weights.present)
        if not assembly.present.calls:  # only this is known without a pass, and it may be why the first one failed
            leaves = [leaf for leaf in leaves if not leaf.requires_grad]
        notes = list(self._notes(assembly, passes))
        if assembly.present.calls and not leaves:
            notes.append("no weights were found: the gradients end in tensors that are made anew in each step")
        return assembly.map_of(leaves, passes, self._records.ledger.updates, notes)

    def _notes(self, assembly: Assembly, passes: int) -> Iterator[str]:
        recorder, calls = self._recorder, assembly.present.calls
        if recorder.inspection.too_large:
            yield f"{plural(recorder.inspection.too_large, 'graph was', 'graphs were')} too large to measure"
        if recorder.inspection.transformed:
            yield "gradients that `torch.func` takes cannot be measured"
        if not self._tally.in_trial:
            last = max((call.backward for call in calls), key=lambda backward: backward.tick, default=None)
            if last is not None and last.number < passes and last.step < self._records.ledger.step:
                yield f"gradients were last measured in step {last.step:,} of {self._records.ledger.step:,}"
            if recorder.compiled:
                yield "a region under torch.compile is one operation to autograd: nothing inside it could be seen"
        elif calls:
            yield from notes_on_unseen_calls(self._tally, assembly.present.history, assembly.places)
            if recorder.mapper is not None and recorder.mapper.failure:
                yield f"the terms could not all be measured apart, as {recorder.mapper.failure}"

    def about(self, value: Any, frame: FrameType | None, spelled: str | None) -> Answer | str:
        """The answer, or why there is none."""
        records = self._records
        if torch_api.inside_backward():
            return "the backward pass is still running; call it afterwards"
        subject, here = subjects.subject_of(value, records), records.sites.at(frame)
        argument = None if spelled else self._argument(here)
        name = brief(argument) if argument else spelled
        self.look_around(frame)
        subjects.name_if_unnamed(value, subject, name, records)
        assembly = self._assembly(here)
        leaves = list(subject.tensors)
        if not assembly.present.calls and subject.kind != "constant" and any(leaf.requires_grad for leaf in leaves):
            if records.ledger.passes:
                return "no backward pass so far could be measured"
            return "no backward pass has run in this block, test or notebook; call it after `loss.backward()`"
        if subject.kind == "computed":
            leaves = [leaf for leaf in leaves if leaf.is_weight] or leaves
        ledger = records.ledger
        part = assembly.map_of(leaves, ledger.passes, ledger.updates, list(self._notes(assembly, ledger.passes)))
        verdict: Verdict
        if subject.kind == "constant":
            verdict = led("no-gradient", self._without_graph(value, assembly, here, argument))
        elif subject.kind == "computed" and (cause := self._not_entered(subject, assembly, here)):
            verdict = led("no-gradient", cause)
        elif part.parameters:
            verdict = _verdict(part.parameters)
        else:
            return part.notes[-1] if leaves and part.notes else "it has no weights"
        title = name or (part.parameters[0].name if len(part.parameters) == 1 else type(value).__name__)
        return Answer(title, *verdict, part, self._tally.source, subject.kind == "computed")

    def _argument(self, here: Site) -> ast.expr | None:
        call = call_at(self._tally.source, here.frame, "why") if here.stack and not here.library else None
        return call.args[0] if call and call.args and (here.frame.span or last_name(call) == "why") else None

    def _without_graph(self, tensor: Any, assembly: Assembly, here: Site, argument: ast.expr | None) -> Cause:
        cause, places = None, assembly.places
        if (value := self._recorder.tracer.values.known(tensor)) is not None and value.call is not None:
            cause = assembly.search.behind(value)
        elif argument is not None and (cut := cut_of_variable(places.source, here.stack, argument)):
            node = places.source.file(cut.frame.file).node_at(cut.frame) or argument
            cause = places.cause(
                cut.frame, f"{places.spelled(cut.frame, node)} on {{line}}, as far as the source shows"
            )
        return cause or Cause(here.frame, "it has no graph, and does not require one")

    def _not_entered(self, subject: Subject, assembly: Assembly, here: Site) -> Cause | None:
        """Why no pass went through a computed tensor, if none did though one has run since."""
        passes = assembly.present.history.passes()
        later = [backward for backward in passes if backward.sequence > subject.sequence]
        if subject.entered or not later or not assembly.present.history.inspected.issuperset(later):
            return None
        made = (subject.site or here).frame
        where = "it was computed" + " on {line}" * (subject.site is not None)
        cut = assembly.search.after(subject.call)
        return cut or assembly.places.cause(made, f"{where}, but no loss depends on it")


def _verdict(rows: Sequence[Parameter]) -> Verdict:
    """A module is trained only if all of it is."""
    row = min(rows, key=lambda row: _MOST_TELLING_FIRST.index(row.state))
    return row.state, row.cause
