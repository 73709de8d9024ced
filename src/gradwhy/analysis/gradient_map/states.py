"""Make the map: each parameter's state and its cause, and each term's name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from gradwhy.analysis.gradient_map import unreached, updates, zeros
from gradwhy.analysis.gradient_map.cut_search import CutSearch
from gradwhy.analysis.gradient_map.places import Places
from gradwhy.analysis.gradient_map.present import Present
from gradwhy.analysis.gradient_map.recurrences import reach_of
from gradwhy.analysis.gradient_map.tally import RECENT, TermRecord
from gradwhy.analysis.parameters import creation_of
from gradwhy.model.facts import Leaf
from gradwhy.model.gradient_map import Cause, GradientMap, Parameter, State, Term
from gradwhy.model.places import Frame
from gradwhy.model.words import plural
from gradwhy.source.stacks import divergence

_LEADS = {"no-gradient": "no gradient", "zero-gradient": "zero gradient", "not-updated": "not updated"}


def led(state: State, cause: Cause) -> tuple[State, Cause]:
    return state, Cause(cause.frame, f"{_LEADS[state]}: {cause.message}")


class States:
    def __init__(self, present: Present, here: Frame, saw_calls: bool) -> None:
        """`here` stands in where no line is known. `saw_calls`: every call of a module in a window was noted."""
        self.present, self._here, self._saw_calls = present, here, saw_calls
        tally, calls = present.tally, present.calls
        self.places = Places(tally.source)
        self._records = [
            record
            for record in tally.terms.values()
            if record.call in calls and tally.is_recent(record.last_pass, record.call.passes)
        ]
        told = {(record.call, leaf) for record in self._records if not record.is_whole for leaf in record.norms}
        self._records = [
            r
            for r in self._records
            if not r.is_whole or any(leaf.is_weight and (r.call, leaf) not in told for leaf in r.norms) or not told
        ]
        losses = [*(call.backward.site.stack for call in calls), *(record.stack for record in self._records)]
        self.search = CutSearch(self.places, losses, present.history.cuts)

    def weights_among(self, living: Sequence[Leaf]) -> list[Leaf]:
        """The leaves that a map shows. One without a name or a use is only garbage that is yet to be collected."""
        present = self.present
        reached = {leaf: fate for call in present.calls for leaf, fate in call.fates.items()}
        names = {leaf.name for leaf in living}
        gone = [leaf for leaf in reached if leaf.name not in {*names, None}] if present.tally.in_trial else []

        def is_shown(leaf: Leaf) -> bool:
            if leaf.is_weight:
                return leaf.name is not None or leaf in reached or bool(present.holders(leaf))
            return leaf in reached and leaf not in present.tally.inputs and (leaf.in_module or reached[leaf].times > 1)

        shown = [leaf for leaf in (*{leaf.name: leaf for leaf in gone}.values(), *living) if is_shown(leaf)]
        return shown or [leaf for leaf in living if leaf in reached and leaf.name]

    def map_of(self, leaves: Iterable[Leaf], passes: int, updates: int, notes: Sequence[str] = ()) -> GradientMap:
        chosen = sorted((leaf for leaf in leaves if leaf.elements), key=lambda leaf: (not leaf.position, leaf.position))
        unread = [leaf for leaf in chosen if leaf.requires_grad and not leaf.readable]
        if unread:
            count = plural(sum(leaf.elements for leaf in unread), "weight")
            notes = [*notes, f"{count} are left out: their values, sharded or of a tensor subclass, could not be read"]
        chosen = [leaf for leaf in chosen if leaf.readable or not leaf.requires_grad]
        useful = {r.call for r in self._records if r.call.backward.accumulates or not r.norms.keys().isdisjoint(chosen)}
        records = [record for record in self._records if record.call in useful]
        calls = list(dict.fromkeys(map(self._call_line, records)))
        records.sort(key=lambda record: calls.index(self._call_line(record)))
        names = dict(zip(records, self._term_names(records), strict=True))
        row_names = _numbered([self._name_of(leaf) for leaf in chosen])
        rows = (self._row(leaf, name, names) for leaf, name in zip(chosen, row_names, strict=True))
        return GradientMap(
            tuple(self._term(*pair) for pair in names.items()), tuple(rows), passes, updates, tuple(notes)
        )

    def _call_line(self, record: TermRecord) -> Frame:
        """The line of a term's backward call, or where a helper makes several, the line that tells this one apart."""
        site = record.call.backward.site
        twins = (call.backward.site for call in self.present.calls if call.backward.site.frame == site.frame)
        depths = [divergence(site.stack, twin.stack) for twin in twins if twin.stack != site.stack]
        return site.stack[min(max(depths), len(site.stack) - 1)] if depths and site.stack else site.frame

    def _term_names(self, records: list[TermRecord]) -> list[str]:
        counts = Counter(record.name for record in records)
        lines = Counter((record.name, record.frame[:2]) for record in records)

        def distinct(record: TermRecord) -> str:
            frame = record.frame if lines[record.name, record.frame[:2]] == 1 else self._call_line(record)
            return record.name if counts[record.name] == 1 else f"{record.name} ({self.places.line(frame)})"

        return _numbered(list(map(distinct, records)))

    def _term(self, record: TermRecord, name: str) -> Term:
        constant = record.constant
        cause = (
            self.search.behind_expression(constant.stack, constant.expression)
            if constant and constant.expression
            else None
        )
        return Term(name, record.frame, self._call_line(record), record.summands, constant is not None, cause)

    def _name_of(self, leaf: Leaf) -> str:
        made = None if leaf.name else creation_of(self.places.source, leaf)
        return (
            leaf.name
            or f"({'x'.join(map(str, leaf.shape)) or 'scalar'}{f', {self.places.line(made.frame)}' if made else ''})"
        )

    def _row(self, leaf: Leaf, name: str, terms: dict[TermRecord, str]) -> Parameter:
        present = self.present
        trainer = updates.trainer_of(leaf, present, self.places)
        state, cause = self._state(leaf, trainer is not None)
        latest = max(present.having(leaf, "received"), key=lambda pair: pair[0].backward.tick, default=None)
        reaches = (reach_of(leaf, call.repetitions, self.search) for call, _ in present.fates(leaf))
        return Parameter(
            name,
            leaf.elements,
            state,
            cause,
            {term: record.norms[leaf] for record, term in terms.items() if leaf in record.norms},
            latest[1].norm if latest else None,
            leaf.changed,
            (trainer or "") if state == "trained" else "",
            self._remark(leaf, state),
            next(filter(None, reaches), None),
        )

    def _state(self, leaf: Leaf, is_changed: bool) -> tuple[State, Cause | None]:
        present, places = self.present, self.places
        fates, received = present.fates(leaf), present.having(leaf, "received")
        only_ran_frozen = leaf.frozen_at and present.layer_call(leaf, "frozen") and "with-grad" not in leaf.calls
        if (not leaf.requires_grad and not (present.tally.in_trial and fates)) or (only_ran_frozen and not fates):
            return "frozen", unreached.frozen(leaf, places, self._here)
        if not fates:
            if (
                present.teachers(leaf) and not leaf.calls and not leaf.in_module
            ):  # a master copy, given gradients by hand
                return "trained", None
            return led("no-gradient", unreached.without_gradient(leaf, present, self.search, places, self._saw_calls))
        call, fate = max(received or fates, key=lambda pair: pair[0].backward.tick)
        if not received and fate.ending is None:
            return led("no-gradient", places.cause(call.backward.site.frame, "the pass on {line} hands it none"))
        if not received:
            return led("no-gradient", zeros.cause_of(fate.ending, call.backward.site, places))
        is_useful = bool(present.having(leaf, "useful"))
        if not is_useful and not present.having(leaf, "spoilt"):
            return led("zero-gradient", zeros.cause_of(fate.ending, call.backward.site, places))
        if is_useful and is_changed:
            return "trained", None
        for call, fate in (
            received if any(steps.effects[leaf].gradient == 0 for _, steps in present.steps(leaf)) else ()
        ):
            if not fate.useful and not fate.spoilt:  # its own loss gives it nothing, and another's is rightly cleared
                return led("zero-gradient", zeros.cause_of(fate.ending, call.backward.site, places))
        return led("not-updated", updates.not_updated(leaf, present, places))

    def _remark(self, leaf: Leaf, state: State) -> str:
        present, places = self.present, self.places
        if state in ("no-gradient", "frozen") and leaf.last_write is not None:
            return f"{places.line(leaf.last_write.site.frame)} overwrites it"
        useful = present.having(leaf, "useful")
        call, fate = max(useful, key=lambda pair: pair[1].useful_steps or (0, 0), default=(None, None))
        if call is None or fate is None or fate.useful_steps is None or state == "not-updated":
            return ""
        first, last = fate.useful_steps
        if state == "frozen":
            return f"it had a gradient in step {last}"
        if fate.spoilt == call.passes and not call.scaled:
            return f"its gradient was last finite in step {last}"
        if fate.useful <= call.passes - RECENT:
            return f"its last gradient{' other than zero' * (fate.received > fate.useful)} came in step {last}"
        return (
            f"its gradient was zero before step {first}"
            if fate.began_at_zero and len(useful) == 1 and present.tally.in_trial
            else ""
        )


def _numbered(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    return [name if seen.update([name]) or seen[name] == 1 else f"{name} #{seen[name]}" for name in names]
