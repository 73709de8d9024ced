"""Parameters that never learn: untrained-parameter and starved-parameter. Only the end of a run proves "never"."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from gradwhy.model.facts import Cut, Leaf, Optimizer, Probe
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.places import Frame, Site
from gradwhy.rules import phrases
from gradwhy.rules.flow import severed, wording
from gradwhy.rules.flow.book import Book, Unused
from gradwhy.rules.waste import branches
from gradwhy.source.files import load, remembered, statement_at
from gradwhy.source.slices import Suspect
from gradwhy.source.stores import stores_in
from gradwhy.source.syntax import call_at, last_name, no_grad_around

_UNTRAINED_STEPS = 8
_STARVED_UPDATES = 16
_SUSPECT = 3


class Parameters:
    def __init__(self, probe: Probe, book: Book) -> None:
        self._probe, self._book = probe, book
        self._watched: set[Leaf] = set()
        self._named: set[Leaf] = set()
        self._sites: dict[Site, None] = {}
        self._remade: dict[Site, tuple[set[int], Leaf, Unused]] = {}  # parameters that live for one step only
        self._step = 0
        self.pending = False

    def observe(self, site: Site, step: int, passes: int) -> None:
        """Once a step: learn what will be needed at the end, while the program can still be asked."""
        self._sites[site] = None
        if step == self._step and passes % 8:
            return
        self._step = step
        unused = self._book.unused
        for leaf, record in list(unused.items()):
            if record.steps == 1 and record.outcome.backward.step < step - 1 and not leaf.optimizers:
                del unused[leaf]
                if leaf.is_parameter and leaf.site is not None and "module" in leaf.site.via:
                    self._remade.setdefault(leaf.site, (set(), leaf, record))[0].add(
                        record.outcome.backward.step % 1024
                    )
        idle = {
            leaf for leaf, record in unused.items() if record.steps >= _SUSPECT and not _updated_since(leaf, record)
        }
        starving = {leaf for leaf in self._starving(2) if leaf not in self._watched}
        if (idle | starving) - self._named:
            self._named |= idle | starving
            self._probe.describe(idle | starving)
        if starving:
            self._watched |= starving
            self._probe.watch_calls(starving)
        self._probe.watch_reads(any(leaf.is_parameter or leaf.in_module for leaf in idle))
        self.pending = any(_SUSPECT <= unused[leaf].steps < _UNTRAINED_STEPS for leaf in idle)

    def _starving(self, updates: int) -> list[Leaf]:
        leaves = {leaf: None for optimizer in self._probe.optimizers() for leaf in optimizer.leaves}
        return [leaf for leaf in leaves if not leaf.got_gradient and leaf.idle_updates >= updates]

    def finish(self, explained: set[Optimizer]) -> list[Finding]:
        unused = {
            leaf: record
            for leaf, record in self._book.unused.items()
            if record.steps >= _UNTRAINED_STEPS
            and not _updated_since(leaf, record)
            and (leaf.is_parameter or leaf.in_module or leaf.optimizers or (leaf.name and record.outcome.trained))
        }
        starved = [leaf for leaf in self._starving(_STARVED_UPDATES) if explained.isdisjoint(leaf.optimizers)]
        cuts = [cut for cut in self._probe.history().cuts if not cut.spent] if starved else []
        found, uncut = self._cut_off(starved, cuts)
        replaced, copies = _replacements(uncut, unused)
        if replaced:
            found.append(_replaced(replaced, copies))
        if any(leaf.got_gradient for optimizer in self._probe.optimizers() for leaf in optimizer.leaves):
            found += [
                _never_used(group) for group in _grouped((leaf for leaf in uncut if leaf not in replaced), _made_at)
            ]
        return found + self._never_updated({leaf: record for leaf, record in unused.items() if leaf not in copies})

    def _cut_off(self, starved: list[Leaf], cuts: list[Cut]) -> tuple[list[Finding], list[Leaf]]:
        groups: dict[Frame, tuple[Suspect, list[Leaf]]] = {}
        answers: dict[object, Suspect | None] = {}
        uncut = []
        for leaf in starved:
            own = [cut for cut in cuts if leaf in cut.leaves]
            key = tuple(own), leaf.called_without_grad
            if key not in answers:
                seen = (s for site in self._sites for s in severed.suspects_of(site, own) if s.observed) if own else ()
                answers[key] = next(iter(seen), None) or _in_forward(own) or _without_grad(leaf.called_without_grad)
            if suspect := answers[key]:
                groups.setdefault(suspect.frame, (suspect, []))[1].append(leaf)
            else:
                uncut.append(leaf)
        found = []
        for suspect, leaves in groups.values():
            finding = severed.describe("starved-parameter", "", suspect, cuts)
            finding.message = f"{phrases.listing(leaves)} never {_get(leaves)} a gradient, because the path is cut here"
            found.append(_as_starved(finding, leaves))
        return found, uncut

    def _never_updated(self, unused: dict[Leaf, Unused]) -> list[Finding]:
        found = []
        forgotten: dict[Leaf, tuple[Unused, set[Leaf]]] = {}
        for record in {record.outcome.backward.site: record for record in unused.values()}.values():
            outcome = record.outcome
            idle = {leaf for leaf in unused if leaf in outcome.backward.leaves}
            trained = {leaf for leaf in outcome.backward.leaves - idle if leaf.got_gradient} | outcome.trained
            meant = {branches.network_of(leaf) for leaf in idle if _sign_of_intent(leaf, trained)}
            fixed = {leaf for leaf in idle if branches.network_of(leaf) in meant}
            forgotten |= {leaf: (unused[leaf], trained) for leaf in idle - fixed if trained or leaf.optimizers}
            wasted, branch = branches.off_the_way(outcome.graph, trained, fixed) if trained and fixed else (set(), [])
            if wasted and not outcome.hooked:
                sign = next(filter(None, (_sign_of_intent(leaf, trained) for leaf in wasted)), "")
                finding = branches.wasted_backward(
                    outcome.graph, wasted, branch, f"no update uses them, and that seems meant: {sign}"
                )
                if finding is not None:
                    finding.count = record.steps
                    found.append(finding)
        for steps, leaf, record in self._remade.values():
            if len(steps) >= _UNTRAINED_STEPS and leaf.site is not None:
                found.append(_remade(leaf.site, len(steps), record))
        for group in _grouped(forgotten, lambda leaf: _left_out_at(leaf, forgotten[leaf][1])[1]):
            found.append(_untrained(group, *forgotten[group[0]]))
        return found


def _updated_since(leaf: Leaf, record: Unused) -> bool:
    return any(o.last_update is not None and o.last_update.tick > record.since for o in leaf.optimizers) or any(
        o.updates and o.last_update is None for o in leaf.optimizers
    )


def _sign_of_intent(leaf: Leaf, trained: set[Leaf]) -> str:
    if leaf.optimizers and not leaf.stepped:
        return ""
    if leaf.stepped or leaf.last_write:
        return "it was trained earlier" if leaf.stepped else "the program sets its weights itself"
    # What was done to a whole model says nothing about one of its layers.
    fellows = [other for other in trained if other.network == leaf.network]
    if leaf.in_eval_mode and not any(other.in_eval_mode for other in fellows):
        return "it is in eval mode"
    return "its weights were loaded or copied" if leaf.loaded and not any(other.loaded for other in fellows) else ""


def _grouped(leaves: Iterable[Leaf], key: Callable[[Leaf], object]) -> list[list[Leaf]]:
    groups: dict[object, list[Leaf]] = {}
    for leaf in sorted(leaves, key=lambda leaf: (leaf.site.frame.line if leaf.site else 0, leaf.name or "")):
        groups.setdefault(key(leaf), []).append(leaf)
    return list(groups.values())


def _creation(leaf: Leaf) -> Site | None:
    """Where a leaf is given its place, not the helper that builds it. A plain tensor is found by its name."""
    if leaf.site and leaf.site.stack:
        stack = leaf.site.stack
        while len(stack) > 1 and (
            isinstance(statement_at(stack[-1]), ast.Return) or stack[-1].function.endswith(("comp>", "expr>"))
        ):
            stack = stack[:-1]
        return Site(stack)
    name = (leaf.name or "").rpartition(".")[2]
    found = [
        store
        for file in remembered()
        for statement in file.statements
        for store in stores_in(file, statement)
        if last_name(store.target) == name and "requires_grad" in ast.unparse(store.value)
    ]
    return Site((found[0].frame,)) if len(found) == 1 else None


def _made_at(leaf: Leaf) -> Frame | None:
    site = _creation(leaf) or (leaf.optimizers[-1].site if leaf.optimizers else None)
    statement = statement_at(site.frame) if site else None
    return load(site.frame.file).frame_of(statement) if site and statement else site.frame if site else None


def _get(leaves: list[Leaf]) -> str:
    return "gets" if len(leaves) == 1 else "get"


def _in_forward(cuts: list[Cut]) -> Suspect | None:
    """A model's only `detach()` of these parameters, where the source could not be followed to it."""
    inside = [cut for cut in cuts if "module" in cut.site.via and cut.operation in ("detach", "data") and cut.made_at]
    frame = inside[0].site.frame if len(inside) == 1 and not inside[0].site.library else None
    nodes = [n for n in load(frame.file).expressions_at(frame) if last_name(n) == inside[0].operation] if frame else []
    return Suspect("detach", load(frame.file), nodes[0], 0, True, None) if frame and nodes else None


def _without_grad(site: Site | None) -> Suspect | None:
    for frame in reversed(site.stack) if site else ():
        file = load(frame.file)
        call = call_at(frame, "checkpoint")
        off = no_grad_around(file, call) if call else None
        if off is not None:
            return Suspect("no_grad", file, off, 0, True, None)
        if call is not None and site and "checkpoint" in site.via and last_name(call).startswith("checkpoint"):
            return Suspect("checkpoint", file, call, 0, True, None)
    return None


def _optimizer_label(optimizer: Optimizer | None, text: str) -> list[Label]:
    return (
        [phrases.label("optimizer", optimizer.site, text)]
        if optimizer and optimizer.site and optimizer.site.stack
        else []
    )


def _as_starved(finding: Finding, leaves: list[Leaf]) -> Finding:
    optimizer = _real_optimizer(leaves[0])
    updates = max(leaf.idle_updates for leaf in leaves)
    finding.severity, finding.variable, finding.count = "warning", phrases.common_name(leaves), updates
    finding.labels += _optimizer_label(
        optimizer, f"holds {phrases.listing(leaves)}" if leaves[0].name else "holds the unused ones"
    )
    finding.notes.insert(0, f"none of {updates:,} updates found a gradient there")
    finding.evidence |= {"parameters": phrases.leaf_names(leaves), "updates": updates, "optimizer": optimizer.name}
    return finding


def _never_used(leaves: list[Leaf]) -> Finding:
    cause = _made_at(leaves[0]) or Frame("<unknown>", 0)
    finding = Finding(
        "starved-parameter", "warning", f"{phrases.listing(leaves)} never {_get(leaves)} a gradient", cause
    )
    if made := _creation(leaves[0]):
        finding.labels = [phrases.label("created", made, "made here, but no loss depends on it")]
    finding.helps = [
        Help("use it in the forward pass, if it is meant to learn"),
        Help("otherwise remove it, or freeze it with `.requires_grad_(False)`", effect="what is learnt stays the same"),
    ]
    return _as_starved(finding, leaves)


def _replacements(starved: list[Leaf], unused: dict[Leaf, Unused]) -> tuple[list[Leaf], set[Leaf]]:
    """Starved parameters that the model no longer uses, and the untrained ones that took their place."""
    shapes = {leaf.shape for leaf in unused}
    replaced = [leaf for leaf in starved if unused and (not leaf.in_module or leaf.shape in shapes)]
    ranks = {len(leaf.shape) for leaf in replaced}
    copies = {leaf for leaf in unused if len(leaf.shape) in ranks and not leaf.optimizers}
    return (replaced, copies) if copies else ([], set())


def _replaced(leaves: list[Leaf], copies: set[Leaf]) -> Finding:
    optimizer = _real_optimizer(leaves[0])
    cause = (optimizer.site.frame if optimizer.site else _made_at(leaves[0])) or Frame("<unknown>", 0)
    message = f"the optimizer holds parameters that the loss does not use, and not {phrases.listing(copies)}"
    finding = _as_starved(Finding("starved-parameter", "warning", message, cause), leaves)
    site = next((leaf.site for leaf in sorted(copies, key=phrases.leaf_name) if leaf.site and leaf.site.stack), None)
    if site is not None:
        finding.labels.append(
            phrases.label("created", site, "the ones in use are made here; they get gradients, but no update")
        )
    finding.variable = phrases.common_name(copies)
    finding.evidence["replaced_by"] = phrases.leaf_names(copies)
    finding.helps = [
        Help("make the optimizer last, from the parameters that the model really uses", effect="those will then learn")
    ]
    return finding


def _trainer_of(leaf: Leaf, trained: set[Leaf]) -> Optimizer | None:
    """The optimizer that would be expected to hold a leaf."""
    if leaf.optimizers:
        return _real_optimizer(leaf)
    ranked = sorted(
        (other for other in trained if other.optimizers),
        key=lambda other: (other.network != leaf.network, other.name or ""),
    )
    return _real_optimizer(ranked[0]) if ranked else None


def _real_optimizer(leaf: Leaf) -> Optimizer:
    """Frameworks wrap the one that the user made."""
    return next((optimizer for optimizer in reversed(leaf.optimizers) if optimizer.site), leaf.optimizers[-1])


def _left_out_at(leaf: Leaf, trained: set[Leaf]) -> tuple[str, object]:
    """Why no update reaches a leaf, and what its fellows in that have in common."""
    optimizer = _trainer_of(leaf, trained)
    if leaf.optimizers:
        return "never-stepped", optimizer
    name = leaf.name or ""
    owners = {other.network for other in trained if other.network and other.network != leaf.network}
    if any(name.startswith((f"{owner}.", f"{owner}[")) for owner in owners) or (leaf.is_parameter and not leaf.name):
        return "unregistered", name.rsplit("[", 1)[0] if "[" in name and leaf.network else _made_at(leaf)
    if optimizer is None or optimizer.site is None or (leaf.site is not None and "module" in leaf.site.via):
        return "late", _made_at(leaf)
    return "left-out", optimizer


def _untrained(leaves: list[Leaf], record: Unused, trained: set[Leaf]) -> Finding:
    first, backward = leaves[0], record.outcome.backward
    reason, _ = _left_out_at(first, trained)
    optimizer = _trainer_of(first, trained)
    made = _creation(first)
    by_hand = next((leaf.last_write.site for leaf in trained if leaf.last_write), None)
    holder = optimizer.site if optimizer else by_hand
    blamed = (holder or made if reason in ("never-stepped", "left-out") else made or holder) or backward.site
    them = "it" if len(leaves) == 1 else "them"
    message = f"{phrases.listing(leaves)} {_get(leaves)} gradients, but nothing ever updates {them}"
    finding = Finding(
        "untrained-parameter", "warning", message, blamed.frame, phrases.common_name(leaves), record.steps
    )
    finding.labels = [phrases.label("created", made, "made here")] if made else []
    finding.labels += _optimizer_label(
        optimizer, f"holds {them}, but its `step()` is never called" if first.optimizers else f"does not hold {them}"
    )
    finding.labels.append(phrases.event_label("backward", backward, "computes those gradients"))
    name = finding.variable
    advice = {
        "never-stepped": f"call `{phrases.optimizer_name(optimizer)}.step()` after the backward pass",
        "unregistered": "register it with its module: `nn.ModuleList` or `nn.ModuleDict` for layers in a plain"
        " container, "
        "and `.to(...)` inside `nn.Parameter(...)`, not after it",
        "late": "make it before the optimizer, and give it to the optimizer"
        if optimizer
        else "include it in the update",
        "left-out": f"give the optimizer `{name}{'.parameters()' * (len(leaves) > 1)}` too"
        if finding.variable
        else "give them to the optimizer too",
    }[reason]
    finding.helps = wording.train_or_freeze(advice)
    finding.evidence = {
        "parameters": phrases.leaf_names(leaves),
        "reason": reason,
        "optimizer": optimizer and optimizer.name,
    }
    return finding


def _remade(site: Site, steps: int, record: Unused) -> Finding:
    message = "this makes new parameters in every forward pass, so they are never trained"
    finding = Finding("untrained-parameter", "warning", message, site.frame, count=steps, evidence={"reason": "remade"})
    finding.labels = [phrases.label("created", site, f"made anew in each of {steps} inspected steps")]
    finding.labels.append(
        phrases.event_label("backward", record.outcome.backward, "computes gradients that no update uses")
    )
    finding.helps = [Help("make the layer once, in `__init__`", effect="the optimizer will then find it and train it")]
    return finding
