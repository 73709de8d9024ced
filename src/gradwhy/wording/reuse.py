"""The parts of every report on a reused graph: where the tensor comes from, the two passes, and `retain_graph`."""

from __future__ import annotations

from gradwhy.model.evidence import Occurrence, labelled
from gradwhy.model.findings import Finding, Label
from gradwhy.model.words import in_step, line_of
from gradwhy.queries.crossing import Consequence
from gradwhy.queries.reuse import Reuse
from gradwhy.source.stacks import divergence

RECALLED = "this step was not recorded in detail; its lines are those of a recorded step with the same operations"


def origin_labels(reuse: Reuse, made: str) -> list[Label]:
    is_one_line = reuse.made and reuse.stored and reuse.made.frame[:2] == reuse.stored.frame[:2]
    return [
        *labelled(reuse.begun, "source", "its graph begins here"),
        *labelled(None if is_one_line and reuse.made_step is None else reuse.made, "made", made),
        *labelled(reuse.stored, "stored", "kept here, with its graph"),
    ]


def retain_note(reuse: Reuse, otherwise: str) -> str:
    """What `retain_graph=True` does here. `otherwise` is its harm where no weights have changed."""
    update = reuse.update and f"the update on {line_of(reuse.update.frame, reuse.cause)}"
    if reuse.earlier and reuse.retained:
        kept = f"retain_graph=True on {line_of(reuse.earlier.frame, reuse.cause)} only hides the fault"
        return f"{kept}: it keeps the old graph, but {update} changes its weights" if update else f"{kept}: {otherwise}"
    if update:
        return f"retain_graph=True will not help: {update} has since changed weights that the old graph used"
    return f"retain_graph=True is not the repair: {otherwise}"


def with_the_passes(finding: Finding, reuse: Reuse, one_step: bool = False) -> Finding:
    """The finding, with the rest of the story: the two passes, the update, and what was not recorded."""
    finding.labels += _pass_labels(reuse, one_step)
    finding.notes += [RECALLED] * reuse.recalled
    if not reuse.making_recorded:
        finding.notes.append("the line that computed the old tensor was not recorded")
    if reuse.consequence is Consequence.WRONG_GRADIENTS:
        finding.notes.append("PyTorch did not notice that update, so it computed wrong gradients without an error")
    holder = reuse.holder
    finding.evidence |= {"structure": holder.structure if holder else None, "parameters": list(reuse.parameters)}
    if holder and not holder.library:
        finding.evidence |= {"holder": holder.expression, "name": holder.variable, "layout": list(holder.layout)}
    return finding


def _pass_labels(reuse: Reuse, one_step: bool) -> list[Label]:
    earlier, now = reuse.earlier, reuse.needed
    labels = []
    if earlier is not None:
        if now.step is None and not one_step:
            when = " in the step before"
        elif one_step or earlier.step == now.step:
            when = " in an earlier call" * (earlier.frame == now.frame)
        else:
            when = in_step(earlier.step) if reuse.certain else " in an earlier step"
        role, verb = ("entered", "went through") if reuse.retained else ("freed", "freed")
        first = earlier if reuse.certain else earlier._replace(step=None)
        labels += [first.label(role, f"{verb} that graph{when}"), *_caller("freed", earlier, now)]
    again = "needed it again" if earlier else "needed that graph"
    labels += [now.label("needed", again + in_step(now.step)), *_caller("needed", now, earlier or now)]
    return labels + labelled(reuse.update, "update", "changed weights that the old graph used")


def _caller(role: str, one: Occurrence, other: Occurrence) -> list[Label]:
    """The call that tells two passes apart, where they share a helper's line."""
    depth = divergence(one.stack, other.stack)
    if one.frame != other.frame or depth >= len(one.stack) - 1:
        return []
    return [Label(f"{role}-caller", one.stack[depth], "called from here", None, one.stack)]
