"""What became of a parameter's gradient: who changed the weights by it, or why nobody did."""

from __future__ import annotations

import ast

from gradwhy.model.gradient_map import Cause
from gradwhy.model.words import plural
from gradwhy.queries.gradient_map.places import Places
from gradwhy.queries.gradient_map.present import Present, Story
from gradwhy.queries.gradient_map.tally import Treatment
from gradwhy.queries.parameters import creation_of
from gradwhy.source.syntax import calls_in, last_name
from gradwhy.trace.leaves import Leaf, Optimizer, Purpose, Update
from gradwhy.trace.places import Frame, Site


def trainer_of(story: Story, places: Places) -> str | None:
    """What changed a leaf by its gradient, if anything was seen to."""
    leaf, teachers = story.leaf, [optimizer for optimizer, treatment in story.treatments if treatment.learns]
    if not story.treatments and leaf.changed and story.useful:  # the steps fell between windows
        first = min(fate.first_tick for _, fate in story.useful)
        teachers = [one for one in story.holders if one.last_update and one.last_update.tick > first]
    if teachers:
        return " and ".join(dict.fromkeys(_called(optimizer, places) for optimizer in teachers))
    is_used = _reads(leaf, "use") or any(not call.backward.accumulates for call, _ in story.reached)
    if leaf.changed and is_used and not story.treatments and not story.retired:
        write = overwrite_of(leaf)
        return f"the update on {places.line(write.site.frame)}" if write else "the program itself"
    return None


def overwrite_of(leaf: Leaf) -> Update | None:
    """The program's last write to a leaf, unless that only gave it its first values."""
    write = leaf.last_write
    return None if write and leaf.site and write.site.frame[:2] == leaf.site.frame[:2] else write


def _reads(leaf: Leaf, purpose: Purpose) -> list[Site]:
    return [site for site, own in leaf.gradient_reads.items() if own == purpose]


def _called(optimizer: Optimizer, places: Places) -> str:
    if optimizer.name:
        return f"`{optimizer.name}`"
    return f"the {optimizer.kind} of {places.line(optimizer.site.frame)}" if optimizer.site else optimizer.kind


def _made(optimizer: Optimizer, otherwise: Frame) -> Frame:
    known = optimizer.site or (optimizer.last_update and optimizer.last_update.site)
    return known.frame if known else otherwise


def not_updated(story: Story, present: Present, places: Places) -> Cause:
    """The words after "not updated:", for a leaf that gets a gradient."""
    call = (story.useful or story.received)[0][0]
    backward, holder = call.backward.site.frame, next(iter([*story.holders, *story.retired]), None)
    overflows = call.scaled and any(fate.spoilt == call.passes for fate in call.fates.values())
    if holder and overflows and not any(one.learns for one in present.tally.treatments.get(holder, {}).values()):
        frame = _step_call(holder, places) or backward
        return places.cause(frame, "the GradScaler skips every step on {line}, as gradients are not finite")
    if not story.holders:
        return _not_held(story, present, places, backward)
    if not story.useful:
        return places.cause(backward, "the gradient from {line} is NaN or infinite")
    if story.treatments:
        return _stepped_in_vain(story.leaf, *story.treatments[0], places)
    optimizer, passes = story.holders[0], sum(call.passes for call in present.calls)
    if not present.tally.in_trial and (optimizer.updates or not present.history.updates()):
        return _awaits_its_update(backward, places)
    during = f"in {plural(passes, 'backward pass', 'backward passes')}"
    if not optimizer.updates and (step := _step_call(optimizer, places)):
        return places.cause(step, f"the step on {{line}} did not run {during}")
    if optimizer.updates:
        return places.cause(_made(optimizer, backward), "the optimizer on {line} did not step after its gradient came")
    return places.cause(_made(optimizer, backward), f"the optimizer on {{line}} did not step {during}")


def _awaits_its_update(backward: Frame, places: Places) -> Cause:
    return places.cause(backward, "it got a gradient on {line}, and no update has run yet")


def _stepped_in_vain(leaf: Leaf, optimizer: Optimizer, treatment: Treatment, places: Places) -> Cause:
    effect, update = treatment.effect, treatment.update.site.frame
    if effect.gradient == 0:
        changes = [treatment.cleared_at] if treatment.cleared_at else _reads(leaf, "change")
        if len(changes) == 1 and changes[0].frame != update:
            return places.cause(
                changes[0].frame, f"{{line}} clears its gradient before the update on {places.line(update)}"
            )
        return places.cause(update, "its gradient is gone, or zero, by the time of the update on {line}")
    if effect.rate == 0 and effect.is_scheduled:
        return places.cause(update, "a scheduler holds its rate at 0 in the update on {line}")
    if effect.rate == 0:
        what = "optimizer" if optimizer.site else "update"
        return places.cause(_made(optimizer, update), f"its rate is 0 in the {what} on {{line}}")
    if effect.too_coarse:
        lost = f"at a rate of {effect.rate:g}, is lost to rounding in {leaf.precision}"
        return places.cause(update, f"the update on {{line}}, {lost}")
    if effect.changed:
        return places.cause(update, "its gradient is NaN or infinite in the update on {line}")
    return places.cause(update, "the update on {line} leaves it as it was")


def _not_held(story: Story, present: Present, places: Places, backward: Frame) -> Cause:
    leaf, write = story.leaf, overwrite_of(story.leaf)

    def kinship(optimizer: Optimizer) -> tuple[bool | int, ...]:
        same_network = any(other.network == leaf.network for other in optimizer.leaves)
        same_loss = any(other in call.fates for call, _ in story.reached for other in optimizer.leaves)
        return optimizer.site is not None, same_network, same_loss, optimizer.serial

    if write is not None and not story.retired and (leaf.changed or _reads(leaf, "use")):
        what = "sets it without using its gradient" if leaf.changed else "leaves it as it was"
        return places.cause(write.site.frame, f"no optimizer holds it, and {{line}} {what}")
    stopped = max((one.last_update for one in story.retired if one.last_update), key=lambda u: u.tick, default=None)
    known = [one for one in present.optimizers if one not in story.retired and (one.site or one.last_update)]
    if stopped is not None:
        known = [one for one in known if one.last_update and one.last_update.tick > stopped.tick]
        if not known:
            return places.cause(stopped.site.frame, f"the update on {{line}} last ran in step {stopped.step:,}")
    made = creation_of(places.source, leaf)
    if known:
        nearest = max(known, key=kinship)
        words = f"the optimizer {'on' if nearest.site else 'that steps on'} {{line}} does not hold it"
        is_later = made and nearest.site and leaf.serial > nearest.serial
        words += f"; it was made later, on {places.line(made.frame)}" if made and is_later else ""
        return places.cause(_made(nearest, backward), words)
    if not present.tally.in_trial and not present.history.updates():
        return _awaits_its_update(backward, places)
    return places.cause(
        made.frame if made else backward, "no optimizer holds it" + "; it is made on {line}" * bool(made)
    )


def _step_call(optimizer: Optimizer, places: Places) -> Frame | None:
    """The one `optimizer.step()` or `scaler.step(optimizer)` in the source."""
    name = (optimizer.name or "").rpartition(".")[2]
    found = [
        file.frame_of(call)
        for file in places.source.files
        for statement in file.statements
        for call in calls_in(statement, "step")
        if isinstance(call.func, ast.Attribute) and name in map(last_name, (call.func.value, *call.args[:1]))
    ]
    return found[0] if name and len(found) == 1 else None
