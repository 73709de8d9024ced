"""One parameter's state, with its cause."""

from __future__ import annotations

from typing import NamedTuple

from gradwhy.model.gradient_map import Cause, State
from gradwhy.queries.gradient_map import unreached, updates, zeros
from gradwhy.queries.gradient_map.cut_search import CutSearch
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.present import Present, Story
from gradwhy.queries.gradient_map.tally import RECENT
from gradwhy.trace.places import Frame

_LEADS = {"no-gradient": "no gradient", "zero-gradient": "zero gradient", "not-updated": "not updated"}
Verdict = tuple[State, Cause | None]


def led(state: State, cause: Cause) -> Verdict:
    return state, Cause(cause.frame, f"{_LEADS[state]}: {cause.message}")


class States(NamedTuple):
    present: Present
    search: CutSearch
    places: Places
    here: Frame  # it stands in where no line is known
    saw_calls: bool  # every call of a module in a window was noted

    def state_of(self, story: Story, is_learning: bool) -> Verdict:
        """`is_learning`: an update was seen to change it by a gradient."""
        leaf, places = story.leaf, self.places
        if self._is_frozen(story):
            return "frozen", unreached.frozen(leaf, places, self.here)
        if not story.reached:
            if is_learning and story.treatments and not leaf.calls and not leaf.in_module:
                return "trained", None  # a master copy, which the program hands its gradients
            return led(
                "no-gradient", unreached.without_gradient(leaf, self.present, self.search, places, self.saw_calls)
            )
        call, fate = (story.received or story.reached)[0]
        if not story.received and fate.ending is None:
            return led("no-gradient", places.cause(call.backward.site.frame, "the pass on {line} hands it none"))
        if not story.useful and not story.spoilt:
            state: State = "zero-gradient" if story.received else "no-gradient"
            return led(state, zeros.cause_of(fate.ending, call.backward.site, places))
        if story.useful and is_learning:
            spoilt = places.cause(call.backward.site.frame, "not trained: its weights have become NaN or infinite")
            return ("trained", None) if leaf.is_finite else ("not-updated", spoilt)
        found_none = any(treatment.effect.gradient == 0 for _, treatment in story.treatments)
        for call, fate in story.received if found_none else ():
            if not fate.useful and not fate.spoilt:  # its own loss gives it nothing, and another's is rightly cleared
                return led("zero-gradient", zeros.cause_of(fate.ending, call.backward.site, places))
        return led("not-updated", updates.not_updated(story, self.present, places))

    def _is_frozen(self, story: Story) -> bool:
        leaf = story.leaf
        if not story.reached:
            only_ran_frozen = self.present.layer_call(leaf, "frozen") and "with-grad" not in leaf.calls
            return not leaf.requires_grad or bool(leaf.frozen_at and only_ran_frozen)
        takes_turns = leaf.times_frozen > 1 and not story.is_past  # as a discriminator does
        return not (leaf.requires_grad or takes_turns or self.present.tally.in_trial)

    def remark_on(self, story: Story, state: State) -> str:
        write = updates.overwrite_of(story.leaf)
        if state in ("no-gradient", "frozen") and write is not None and write.tick >= self.present.since - 1:
            return f"{self.places.line(write.site.frame)} overwrites it"
        call, fate = max(story.useful, key=lambda pair: pair[1].useful_steps, default=(None, None))
        if call is None or fate is None or state == "not-updated":
            return ""
        first, last = fate.useful_steps
        if fate.spoilt == fate.reached and not call.scaled:
            return f"its gradient was last finite in step {last:,}"
        if state == "frozen" or story.is_past or fate.useful <= call.passes - RECENT:
            gradient, drought = "gradient" + " other than zero" * (fate.received > fate.useful), story.leaf.drought
            is_exact = story.is_past or call.passes - fate.useful >= call.backward.step - last  # no step went unseen
            if drought is not None and drought.last_slope >= last:
                last, is_exact = drought.last_slope, drought.is_exact
            return (
                f"its last {gradient} came in step {last:,}"
                if is_exact
                else f"a {gradient} was last seen in step {last:,}"
            )
        woke_up = fate.began_at_zero and len(story.useful) == 1 and self.present.tally.in_trial
        return f"its gradient was zero before step {first:,}" * woke_up
