"""What became of a parameter's gradient: who changed the weights by it, or why nobody did."""

from __future__ import annotations

import ast

from gradwhy.analysis.gradient_map.places import Places
from gradwhy.analysis.gradient_map.present import Present
from gradwhy.analysis.parameters import creation_of
from gradwhy.model.facts import Leaf, Optimizer
from gradwhy.model.gradient_map import Cause
from gradwhy.model.places import Frame
from gradwhy.model.words import plural
from gradwhy.source.syntax import calls_in, last_name


def trainer_of(leaf: Leaf, present: Present, places: Places) -> str | None:
    """What changed a leaf by its gradient, if anything was seen to."""
    teachers = present.teachers(leaf)
    if not teachers and leaf.changed and not any(present.steps(leaf)):  # the steps fell between windows
        teachers = [optimizer for optimizer in present.holders(leaf) if optimizer.updates]
    if teachers:
        return " and ".join(dict.fromkeys(_called(optimizer, places) for optimizer in teachers))
    by_hand = leaf.gradient_read or any(not call.backward.accumulates for call, _ in present.fates(leaf))
    if leaf.changed and by_hand and not any(present.steps(leaf)):
        write = leaf.last_write
        return f"the update on {places.line(write.site.frame)}" if write else "the program itself"
    return None


def _called(optimizer: Optimizer, places: Places) -> str:
    if optimizer.name:
        return f"`{optimizer.name}`"
    return f"the {optimizer.kind} of {places.line(_made(optimizer))}" if optimizer.site else optimizer.kind


def _made(optimizer: Optimizer, otherwise: Frame | None = None) -> Frame:
    known = optimizer.site or (optimizer.last_update and optimizer.last_update.site)
    return known.frame if known else otherwise or Frame("<unknown>", 0)


def not_updated(leaf: Leaf, present: Present, places: Places) -> Cause:
    """The words after "not updated:", for a leaf that gets a gradient."""
    call = (present.having(leaf, "useful") or present.having(leaf, "received"))[0][0]
    backward, holders = call.backward.site.frame, present.holders(leaf)
    if not holders:
        return _not_held(leaf, present, places, backward)
    is_spoilt = not present.having(leaf, "useful")
    stepped = next(present.steps(leaf), None)
    if call.scaled and any(fate.spoilt == call.passes for fate in call.fates.values()):
        if stepped is None or not stepped[1].learnt:
            frame = _step_call(holders[0], places) or backward
            return places.cause(frame, "the GradScaler skips every step on {line}, as gradients are not finite")
    if is_spoilt:
        return places.cause(backward, "the gradient from {line} is NaN or infinite")
    if stepped is None:
        return _never_stepped(holders[0], present, places, backward)
    optimizer, steps = stepped
    effect, update = steps.effects[leaf], steps.update.site.frame
    if effect.gradient == 0:
        if steps.update.tick < call.backward.tick and call.passes == 1:
            return places.cause(backward, "no update has followed the backward pass on {line}")
        if effect.cleared_at is not None and effect.cleared_at.frame != update and effect.cleared_at.stack:
            return places.cause(
                effect.cleared_at.frame, f"{{line}} clears its gradient before the update on {places.line(update)}"
            )
        return places.cause(update, "its gradient is cleared before the update on {line}")
    if effect.rate == 0 and effect.is_scheduled:
        return places.cause(update, "a scheduler holds its rate at 0 in the update on {line}")
    if effect.rate == 0:
        frame = _made(optimizer, update)
        return places.cause(frame, f"its rate is 0 in the {'optimizer' if optimizer.site else 'update'} on {{line}}")
    if effect.too_coarse:
        return places.cause(
            update, f"the update on {{line}}, at a rate of {effect.rate:g}, is lost to rounding in {leaf.precision}"
        )
    if effect.changed:
        return places.cause(update, "its gradient is NaN or infinite in the update on {line}")
    return places.cause(update, "the update on {line} leaves it as it was")


def _not_held(leaf: Leaf, present: Present, places: Places, backward: Frame) -> Cause:
    def kinship(optimizer: Optimizer) -> tuple[bool, ...]:
        same_network = any(other.network == leaf.network for other in optimizer.leaves)
        same_loss = any(other in call.fates for call, _ in present.fates(leaf) for other in optimizer.leaves)
        return optimizer.site is not None, same_network, same_loss

    if leaf.last_write is not None:
        what = "sets it without reading its gradient" if leaf.changed else "leaves it as it was"
        return places.cause(leaf.last_write.site.frame, f"no optimizer holds it, and {{line}} {what}")
    known = [optimizer for optimizer in present.optimizers if optimizer.site or optimizer.last_update]
    if known:
        nearest = max(reversed(known), key=kinship)
        verb = "on" if nearest.site else "that steps on"
        others = ", nor does another" * (len({_made(optimizer) for optimizer in known if optimizer.site}) > 1)
        return places.cause(_made(nearest), f"the optimizer {verb} {{line}} does not hold it{others}")
    if not present.tally.in_trial and not present.history.updates():
        return places.cause(backward, "it got a gradient on {line}, and no update has run yet")
    made = creation_of(places.source, leaf)
    return (
        places.cause(made.frame, "no optimizer holds it; it is made on {line}")
        if made
        else Cause(backward, "no optimizer holds it")
    )


def _never_stepped(optimizer: Optimizer, present: Present, places: Places, backward: Frame) -> Cause:
    passes = sum(call.passes for call in present.calls)
    if not present.tally.in_trial and not present.history.updates():
        return places.cause(backward, "it got a gradient on {line}, and no update has run yet")
    during = f"in {plural(passes, 'backward pass', 'backward passes')}"
    if not optimizer.updates and (step := _step_call(optimizer, places)):
        return places.cause(step, f"the step on {{line}} did not run {during}")
    return places.cause(_made(optimizer, backward), f"the optimizer on {{line}} did not step {during}")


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
