"""Put a map together: choose its rows and columns, and give each a name of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from gradwhy.model.gradient_map import GradientMap, Parameter, Term
from gradwhy.model.words import plural
from gradwhy.queries.gradient_map import updates
from gradwhy.queries.gradient_map.cut_search import CutSearch, cause_of
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.present import Present, Story
from gradwhy.queries.gradient_map.recurrences import reach_of
from gradwhy.queries.gradient_map.states import States
from gradwhy.queries.gradient_map.tally import TermRecord
from gradwhy.queries.parameters import creation_of
from gradwhy.source.stacks import divergence
from gradwhy.trace.leaves import Leaf
from gradwhy.trace.places import Frame


class Assembly:
    def __init__(self, present: Present, living: Collection[Leaf], here: Frame, saw_calls: bool) -> None:
        self.present, self.places = present, Places(present.tally.source)
        self._records = [record for record in present.tally.terms.values() if record.last_pass]
        self.search = CutSearch(self.places, [call.trace for call in present.calls if call.trace], set(living))
        self._states = States(present, self.search, self.places, here, saw_calls)

    def weights_among(self, living: Sequence[Leaf]) -> list[Leaf]:
        """The leaves that a map shows. A parameter without a name or a use is garbage that is yet to be collected."""
        tally = self.present.tally
        reached = {leaf: fate for call in self.present.measured for leaf, fate in call.fates.items()}
        taken = {None, *(leaf.name for leaf in living)}
        gone = {leaf.name: leaf for leaf in reached if leaf.name not in taken and tally.in_trial}

        def is_shown(leaf: Leaf) -> bool:
            if leaf.is_weight:
                return leaf.name is not None or leaf in reached or bool(leaf.optimizers)
            if leaf in reached:
                return leaf not in tally.inputs and (leaf.in_module or reached[leaf].times > 1)
            return leaf in self.search.cut_off and leaf.name is not None and leaf not in tally.inputs

        shown = [leaf for leaf in (*gone.values(), *living) if is_shown(leaf)]
        has_weights = any(leaf.is_weight for leaf in shown)
        return shown if has_weights else [leaf for leaf in living if leaf in shown or (leaf in reached and leaf.name)]

    def map_of(self, leaves: Iterable[Leaf], passes: int, updates: int, notes: Sequence[str] = ()) -> GradientMap:
        chosen = sorted((leaf for leaf in leaves if leaf.elements), key=lambda leaf: (not leaf.position, leaf.position))
        stories = [self.present.story_of(leaf) for leaf in chosen if leaf.readable or not leaf.requires_grad]
        stories = [story for story in stories if not _may_learn_elsewhere(story)]
        if unread := sum(leaf.elements for leaf in chosen) - sum(story.leaf.elements for story in stories):
            notes = [*notes, f"{plural(unread, 'weight')}, sharded or of a tensor subclass, could not be read"]
        records = self._columns(stories)
        names = dict(zip(records, self._term_names(records), strict=True))
        row_names = self._row_names([story.leaf for story in stories])
        rows = tuple(self._row(story, row_names[story.leaf], names) for story in stories)
        return GradientMap(tuple(self._term(*pair) for pair in names.items()), rows, passes, updates, tuple(notes))

    def _columns(self, stories: Sequence[Story]) -> list[TermRecord]:
        """The terms of the running calls, and those that last reached a row, with each call's side by side."""
        present, tally = self.present, self.present.tally
        told = {(record.call, leaf) for record in self._records if not record.is_whole for leaf in record.norms}
        lined = {record.call for record in self._records if not record.is_whole}
        fed = {(call, story.leaf) for story in stories for call, _ in story.reached}
        feeding = {call for call, _ in fed}

        def is_shown(record: TermRecord) -> bool:
            call, own = record.call, {(record.call, leaf) for leaf in record.norms} & fed
            if record.is_whole and call in lined:
                return not own <= told
            is_running = call in present.calls and tally.is_recent(record.last_pass, call.passes)
            return bool(own) or (is_running and (call.backward.accumulates or call in feeding))

        records = list(filter(is_shown, self._records))
        lines = list(dict.fromkeys(map(self._call_line, records)))
        return sorted(records, key=lambda record: lines.index(self._call_line(record)))

    def _call_line(self, record: TermRecord) -> Frame:
        """The line of a term's backward call, or where a helper makes several, the line that tells this one apart."""
        site = record.call.backward.site
        twins = (call.backward.site for call in self.present.measured if call.backward.site.frame == site.frame)
        depths = [divergence(site.stack, twin.stack) for twin in twins if twin.stack != site.stack]
        return site.stack[min(max(depths), len(site.stack) - 1)] if depths and site.stack else site.frame

    def _term_names(self, records: list[TermRecord]) -> list[str]:
        counts = Counter(record.name for record in records)
        lines = Counter((record.name, record.frame[:2]) for record in records)

        def distinct(record: TermRecord) -> str:
            frame = record.frame if lines[record.name, record.frame[:2]] == 1 else self._call_line(record)
            return record.name if counts[record.name] == 1 else f"{record.name} ({self.places.line(frame)})"

        return _numbered(map(distinct, records))

    def _term(self, record: TermRecord, name: str) -> Term:
        constant = record.constant
        cause = cause_of(self.places, *constant.cut) if constant and constant.cut else None
        return Term(
            name,
            record.frame,
            self._call_line(record),
            record.summands,
            constant is not None,
            cause,
            tuple(record.values.items()),
        )

    def _row_names(self, leaves: list[Leaf]) -> dict[Leaf, str]:
        """A name is the newest leaf's, as when a notebook's cell makes the model again."""
        names = {leaf: leaf.name or self._described(leaf) for leaf in sorted(leaves, key=lambda leaf: -leaf.serial)}
        newest = {name: leaf for leaf, name in reversed(names.items())}
        distinct = (
            name if newest[name] is leaf or not leaf.name else f"earlier {name}" for leaf, name in names.items()
        )
        return dict(zip(names, _numbered(distinct), strict=True))

    def _described(self, leaf: Leaf) -> str:
        made = creation_of(self.places.source, leaf)
        return f"({'x'.join(map(str, leaf.shape)) or 'scalar'}{f', {self.places.line(made.frame)}' if made else ''})"

    def _row(self, story: Story, name: str, terms: dict[TermRecord, str]) -> Parameter:
        leaf, calls = story.leaf, [call for call, _ in story.reached]
        trainer = updates.trainer_of(story, self.places)
        state, cause = self._states.state_of(story, trainer is not None)
        counts = self.present.tally.in_trial
        reaches = (reach_of(leaf, call.repetitions, self.places) for call, _ in story.useful)
        effect = self.present.tally.last_effects.get(leaf) if state == "trained" else None
        return Parameter(
            name,
            leaf.elements,
            state,
            cause,
            {term: r.norms[leaf] for r, term in terms.items() if leaf in r.norms and (counts or r.call in calls)},
            story.received[0][1].norm if story.received else None,
            leaf.changed,
            (trainer or "") if state == "trained" else "",
            self._states.remark_on(story, state),
            next(filter(None, reaches), None),
            effect and effect.move,
            effect and effect.dead,
        )


def _numbered(names: Iterable[str]) -> list[str]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return numbered


def _may_learn_elsewhere(story: Story) -> bool:
    """Whether a gradient was of use, but the updates found only zeros in this rank's shard of it."""
    found = [treatment.effect.gradient for _, treatment in story.treatments]
    return story.leaf.is_partial and bool(story.useful and found) and all(size is None for size in found)
