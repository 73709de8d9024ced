"""Advance the scheduler, once an update or once an epoch."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradwhy.edits.ideas import Ideas, Spelling, in_words, independently, spelled
from gradwhy.model.findings import Help
from gradwhy.rules.stalled_update.rule import Standstill
from gradwhy.source import edits
from gradwhy.source.resolver import is_visible, origins_at, origins_behind, stores_at
from gradwhy.source.stacks import statements_on
from gradwhy.source.syntax import last_name, loops_around, receivers_in
from gradwhy.source.workspace import Workspace

_WORDS = {
    "never-advanced": 'call the scheduler\'s `step()` after each update; under Lightning, give it `"interval": "step"`',
    "zero": "give the optimizer a rate above 0, and check the number of steps that its schedule was made for",
    "loaded": "the saved run had ended its schedule; after loading, set `lr` in each of the optimizer's `param_groups`",
    "decayed": "advance the scheduler once an epoch, or make its schedule as long as the training",
    "rounding": "keep the trained weights in float32 and run the forward pass under autocast, or raise the rate",
    "lost": "look for code that replaces a method of the optimizer or of `torch.Tensor`, or restores old values",
}
_IN_FULL_PRECISION = "learn a small offset from a fixed origin, keep the weights in float64, or raise the rate"
_LONGER = "make its schedule as long as the training: the number of batches times the number of epochs"
_MOST_ORIGINS = 60


def candidates(evidence: Standstill, source: Workspace) -> Ideas:
    stores = stores_at(source, evidence.scheduler.frame) if evidence.scheduler else []
    ways: list[Ideas] = []
    has_full_precision = evidence.reason == "rounding" and not evidence.precision.endswith("16")
    counts_batches = evidence.reason == "decayed" and _counts_batches(evidence, source)
    for scheduler in (ast.unparse(store.target) for store in stores[:1]):
        if evidence.reason == "never-advanced":
            ways.append(spelled("rate", _advanced(evidence, source, scheduler), "the rate then follows its schedule"))
        elif evidence.reason == "decayed" and not counts_batches:
            when = "if its schedule counts epochs"
            ways.append(
                spelled("rate", _once_an_epoch(evidence, source, scheduler), "the rate falls more slowly", when)
            )
    words = _IN_FULL_PRECISION if has_full_precision else _WORDS[evidence.reason.removeprefix("mostly-")]
    return independently(*ways, in_words("rate", Help(_LONGER if counts_batches else words)))


def _counts_batches(evidence: Standstill, source: Workspace) -> bool:
    """A schedule that is made from a length, as of a loader, is meant to advance with each batch."""
    starts = origins_at(source, evidence.scheduler.stack) if evidence.scheduler else []
    made_from = origins_behind(starts, _MOST_ORIGINS, lambda one: one in starts or not _is_an_object(one.node))
    return any(isinstance(one.node, ast.Call) and last_name(one.node) == "len" for one in made_from)


def _is_an_object(node: ast.expr) -> bool:
    """Such as the optimizer, behind which lie the sizes of the model."""
    return isinstance(node, ast.Call) and last_name(node) not in ("int", "round", "ceil", "floor", "min", "max")


def _advanced(evidence: Standstill, source: Workspace, scheduler: str) -> Iterator[Spelling]:
    for file, statement in statements_on(source, evidence.update.stack):
        if (is_visible(file, statement, scheduler) and loops_around(file, statement)) or "." in scheduler:
            title = f"call `{scheduler}.step()` after the update on line {statement.lineno}"
            is_guess = not receivers_in(statement, "step") or not is_visible(file, statement, scheduler)
            yield Spelling(title, [edits.insert_after(file, statement, [f"{scheduler}.step()"])], is_guess)


def _once_an_epoch(evidence: Standstill, source: Workspace, scheduler: str) -> Iterator[Spelling]:
    for file, update in statements_on(source, evidence.update.stack):
        for statement in file.statements_in(file.scope_of(update)):
            loops = loops_around(file, statement)
            if scheduler in receivers_in(statement, "step") and loops and loops == loops_around(file, update):
                if isinstance(inner := loops[-1], ast.stmt) and (
                    len(loops) > 1 or file.scope_of(update) is not file.tree
                ):
                    title = f"call `{scheduler}.step()` after the loop on line {inner.lineno}"
                    yield Spelling(title, edits.move(file, [statement], inner, after=True))
