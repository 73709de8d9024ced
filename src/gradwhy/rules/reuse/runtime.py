"""Tell the story of a crossing: carried-state, accumulated-loss, stale-precompute, shared-graph, growing-graph."""

from __future__ import annotations

import ast
from dataclasses import replace

from gradwhy.model.facts import Graph, History, Leaf, Node, Update
from gradwhy.model.findings import Finding, Help, Label
from gradwhy.model.places import Frame
from gradwhy.rules import phrases, shapes
from gradwhy.rules.phrases import event_label, in_step, line, quoted
from gradwhy.rules.reuse import rerun, wording
from gradwhy.rules.reuse.tracing import Crossing
from gradwhy.source.files import load, own_expressions
from gradwhy.source.stores import Store
from gradwhy.source.syntax import brief, last_name, running_loops


def changes(update: Update, leaves: set[Leaf]) -> bool:
    return not leaves.isdisjoint(update.leaves or (update.optimizer.leaves if update.optimizer else ()))


class Story:
    """The labels, notes and help for one crossing."""

    def __init__(self, crossing: Crossing, graph: Graph, history: History) -> None:
        self.crossing, self.graph, self.now = crossing, graph, graph.backward
        self.earlier = crossing.spoiled.earlier
        self.cause = crossing.blamed(self.now.site.frame)
        self.leaves = shapes.leaves_below(crossing.others)
        self.updates = history.updates(after=crossing.old.tick)
        self.update = crossing.spoiled.update or next((u for u in self.updates if changes(u, self.leaves)), None)
        self.last_update = self.updates[-1] if self.updates else None
        self.name = quoted(crossing.variable)
        step = crossing.old.step
        # A line that follows the backward call belongs to the step of that call, not of the next one.
        self.made_step = self.earlier.step if self.earlier and crossing.old.tick >= self.earlier.tick else step

    def finding(self) -> Finding:
        tell = {
            "carried-state": self._carried,
            "accumulated-loss": self._accumulated,
            "stale-precompute": self._stale,
            "shared-graph": self._shared,
        }[self.crossing.rule]
        finding = Finding(self.crossing.rule, "error", "", self.cause, self.crossing.variable)
        tell(finding)
        finding.labels += self._passes()
        finding.notes += phrases.recall_note([self.crossing.old, self.crossing.user])
        if self.crossing.old.site is None:
            finding.notes.append("the line that computed the old tensor was not recorded")
        holder = self.crossing.holder
        finding.evidence |= {
            "structure": holder.structure if holder else None,
            "parameters": phrases.leaf_names(self.leaves),
        }
        if holder:
            finding.evidence |= {"holder": holder.expression, "name": holder.variable, "layout": list(holder.layout)}
        rerun.retell(finding)
        return finding

    def _origin(self, made: str, stored: str) -> list[Label]:
        crossing, site = self.crossing, self.crossing.old.site
        store = crossing.store
        statements = [load(frame.file).statement_at(frame) for frame in crossing.made]
        step = self.made_step
        if site is None:
            return [Label("stored", self.cause, stored, step)] if store else []
        if crossing.source is not None and crossing.source in crossing.made:
            return [phrases.label("made", site, made, step, crossing.source)]
        if crossing.source is not None:
            start = phrases.label("source", site, "its graph begins here", step, crossing.source)
            return [start, phrases.label("made", site, made, step, replace(crossing, source=None).blamed(self.cause))]
        if (
            store is None
            or store.statement is statements[-1]
            or (crossing.rule == "stale-precompute" and store.statement in statements)
        ):
            return [phrases.label("made", site, made, step, self.cause)]
        return [phrases.label("made", site, made, step), Label("stored", self.cause, stored, step)]

    def _use(self, text: str) -> list[Label]:
        user = self.crossing.user
        if user is None or user.site is None or not user.site.stack:
            # An operation that no recorded step ran: the source still shows where the variable is read.
            made = self.crossing.made
            read = self._mention(made) if user and made else None
            return [Label("used", read, text, self.now.step, made)] if read and read != made[-1] else []
        return [phrases.label("used", user.site, text, self.now.step, self._mention(user.site.stack))]

    def _mention(self, stack: tuple[Frame, ...]) -> Frame:
        """Where the variable itself is read on the way to the operation that used it."""
        names = {last_name(self.crossing.store.variable)} if self.crossing.store else set()
        names |= {self.crossing.holder.name} if self.crossing.holder else set()
        for frame in reversed(stack):
            file = load(frame.file)
            statement = file.statement_at(frame)
            for node in own_expressions(statement) if statement else ():
                if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                    if last_name(node) in names:
                        return file.frame_of(node)
        return stack[-1]

    def _passes(self) -> list[Label]:
        earlier, now = self.earlier, self.now
        labels = []
        same_step = earlier is not None and (earlier.step == now.step or self.crossing.rule == "shared-graph")
        if earlier is not None:
            certain = self.crossing.spoiled.certain
            when = "" if same_step else in_step(earlier.step) if certain else " in an earlier step"
            verb = "went through" if earlier.retains else "freed"
            if same_step and earlier.site.frame == now.site.frame:
                when = " in an earlier call"
            first = event_label("entered" if earlier.retains else "freed", earlier, f"{verb} that graph{when}")
            labels += [
                first if certain else replace(first, step=None),
                *phrases.callers("freed", earlier.site, now.site),
            ]
        again = "needed it again" if earlier else "needed that graph"
        labels += [
            event_label("needed", now, again + in_step(now.step)),
            *phrases.callers("needed", now.site, (earlier or now).site),
        ]
        if self.update is not None:
            labels.append(event_label("update", self.update, "changed weights that the old graph used"))
        return labels

    def _retain_note(self, otherwise: str) -> str:
        update = self.update and f"the update on {line(self.update.site.frame, self.cause)}"
        if self.earlier and self.earlier.retains:
            kept = f"retain_graph=True on {line(self.earlier.site.frame, self.cause)} only hides the fault"
            return (
                f"{kept}: it keeps the old graph, but {update} changes its weights"
                if update
                else f"{kept}: {otherwise}"
            )
        if update:
            return f"retain_graph=True will not help: {update} has since changed weights that the old graph used"
        return f"retain_graph=True is not the repair: {otherwise}"

    def _after_the_pass(self) -> str:
        event = self.last_update if self.last_update and self.made_step != self.now.step else self.earlier or self.now
        return f"after {line(event.site.frame, self.cause)}"

    def _carried(self, finding: Finding) -> None:
        crossing, now, step = self.crossing, self.now, self.made_step
        holder, store = crossing.holder, crossing.store
        exact = (
            quoted(holder.expression) if holder and holder.container and holder.node in crossing.others else self.name
        )
        if step is None or step == now.step:
            finding.message = f"{exact} brings the graph of an earlier backward pass into this one"
        else:
            finding.message = f"{exact} brings the graph of step {step} into step {now.step}"
        finding.labels = self._origin(f"made here{in_step(step)}", "kept here, with its graph")
        finding.labels += self._use(f"used again{in_step(now.step)}")
        finding.notes = [self._retain_note("every backward pass would go through all the earlier ones again")]
        if store is not None and store.fills:
            finding.helps = [wording.detach_stored(exact, self._detached_store(store))]
        elif store is not None and (holder is None or holder.kind == "closure") and self._is_out_of_reach(store):
            structure = holder.structure if holder else "tensor"
            use = wording.detached(crossing.variable or "", structure)
            finding.helps = [Help(f"use `{use}` where the value of the step before is read", effect=wording.TRUNCATED)]
        elif crossing.variable:
            structure = holder.structure if holder else "nested"
            finding.helps = wording.detach_state(self._reachable_name(), structure, self._after_the_pass())
        else:
            finding.helps = [Help("call `.detach()` on it before the next step uses it", effect=wording.TRUNCATED)]

    def _is_out_of_reach(self, store: Store) -> bool:
        return all(frame.function != store.frame.function for frame in self.now.site.stack)

    def _reachable_name(self) -> str:
        """The name by which the training loop knows the variable: `net.hidden`, not `self.hidden`."""
        holder = self.crossing.holder
        return holder.variable if holder and holder.kind != "closure" else self.crossing.variable or ""

    def _detached_store(self, store: Store) -> str:
        """The storing statement with `.detach()` on the tensor, where it is plain which part that is."""
        holder = self.crossing.holder
        statement = ast.parse(ast.unparse(store.statement)).body[0]
        value = statement.value.args[-1] if isinstance(statement, ast.Expr) else statement.value  # type: ignore[attr-defined]
        if isinstance(value, ast.Tuple) and holder:
            parts = [part for at, part in enumerate(value.elts) if holder.expression.endswith(f"[{at}]")]
            value = parts[0] if parts else value
        elif holder is None or holder.structure == "nested":
            return ""
        if not isinstance(value, ast.Name):
            return ""
        value.id += ".detach()"
        return brief(statement, 100)

    def _accumulated(self, finding: Finding) -> None:
        store = self.crossing.store
        finding.message = wording.accumulated_message(quoted(self.crossing.variable, "the loss"))
        site = self.crossing.old.site
        finding.labels = [Label("stored", self.cause, "each new term joins the earlier ones here", self.made_step)]
        if site and site.frame.line != self.cause.line:
            finding.labels.append(
                phrases.label("made", site, f"an earlier term, made{in_step(self.made_step)}", self.made_step)
            )
        elif site:
            finding.labels[0] = replace(finding.labels[0], stack=site.stack)
        finding.notes = [self._retain_note("the earlier terms would give their gradients a second time")]
        is_list = store is not None and store.appends
        finding.helps = wording.reset_total(self._reachable_name() or "total", is_list, self._after_the_pass())

    def _stale(self, finding: Finding) -> None:
        crossing = self.crossing
        finding.message = wording.stale_message(self.name)
        finding.labels = self._origin("computed here, once", "kept here, with its graph")
        finding.labels += self._use(
            "used again here" if self.made_step == self.now.step else f"used again{in_step(self.now.step)}"
        )
        finding.notes = [
            self._retain_note("it would keep the old values, and go through their graph in every step for nothing")
        ]
        trained = [leaf for leaf in self.leaves if leaf.optimizers or leaf.last_write]
        parameters = [leaf for leaf in self.leaves if leaf.is_parameter]
        finding.evidence["source_is_trained"] = bool(trained)
        store = crossing.store
        simple = store is not None and not store.fills and isinstance(store.value, ast.Call | ast.BinOp)
        code = ""
        if store is not None and simple and crossing.holder and crossing.holder.structure == "tensor":
            value = brief(store.value, 200) if isinstance(store.value, ast.Call) else f"({brief(store.value, 200)})"
            code = f"{ast.unparse(store.target)} = {value}.detach()"
        if trained:
            finding.notes.append(f"it depends on {phrases.listing(trained)}, which the program trains")
            finding.helps = [wording.recompute(self.name)]
        elif parameters:
            finding.notes.append(f"it depends on {phrases.listing(parameters)}, which no optimizer holds")
            finding.helps = [
                wording.freeze(self.name, code),
                Help("if those parameters should learn, give them to the optimizer and compute it inside the loop"),
            ]
        else:
            finding.notes.append(
                "it is the result of an operation on a tensor that requires a gradient, and so not a leaf"
            )
            finding.helps = [
                Help(
                    f"make {self.name} itself the leaf",
                    code and f"{code}.requires_grad_()",
                    "its values stay the same, and gradients will end in it",
                )
            ]

    def _shared(self, finding: Finding) -> None:
        earlier = self.earlier
        assert earlier is not None
        shared, user = self._shared_edge()
        holder = next((holder for holder in self.graph.holders if holder.node is shared), None)
        self.cause = finding.cause = earlier.site.frame
        finding.variable = holder.expression if holder else None
        self.leaves = shapes.leaves_below([shared])
        between = [update for update in self.updates if update.tick > earlier.tick]
        self.update = next((update for update in between if changes(update, self.leaves)), None)
        name = quoted(finding.variable, "one forward pass")
        finding.message = wording.shared_message(name)
        if shared.site:
            frame = (
                phrases.outside_models(shared.site.stack, phrases.divergence(shared.site.stack, self.now.site.stack))
                if shared.site.stack
                else None
            )
            finding.labels.append(phrases.label("made", shared.site, "both passes need this", shared.step, frame))
        if user and user.site:
            finding.labels.append(phrases.label("used", user.site, "it enters the second loss here", self.now.step))
        where = line(self.cause, self.cause)
        call = phrases.text_at(self.cause) or ""
        code = call and f"{call[:-1]}{'' if call.endswith('()') else ', '}retain_graph=True)"
        code = (
            code
            if last_name(ast.parse(call or "0", mode="eval").body) in ("backward", "grad")
            and "retain_graph" not in call
            else ""
        )
        looped = earlier.site is self.now.site and bool(running_loops(earlier.site.stack))
        retain = Help(
            f"keep the graph on {where}" + (", in all but the last round of the loop" if looped else ""),
            "" if looped else code,
            "both losses will then send their gradients through it",
        )
        finding.evidence |= {"retain_graph_is_right": self.update is None, "updates_between": len(between)}
        if not between and self._repeats_the_loss():
            finding.message = (
                f"{quoted(finding.variable, 'the loss')} is backpropagated twice, and this call is the first"
            )
            finding.labels = [label for label in finding.labels if label.role != "used"]
            finding.notes = ["retain_graph=True is not the repair: every gradient would count twice"]
            finding.helps = [Help("remove this call, and leave the backward pass to the later one")]
            finding.evidence |= {"retain_graph_is_right": False, "same_loss": True}
        elif self.update is not None:
            finding.notes = [self._retain_note("")]
            finding.helps = [
                Help(
                    "if only one loss should train what computed it, use"
                    f" `{finding.variable or 'tensor'}.detach()` in the other"
                ),
                Help(
                    "if both should, run the forward pass again after the update, or update after both backward passes"
                ),
            ]
        elif between:
            finding.notes = [
                "retain_graph=True would run, but may be needless: the update on"
                f" {line(between[0].site.frame, self.cause)}"
                " changes nothing that computed it, so the first loss does not seem to train that part"
            ]
            detach = Help(
                f"use `{finding.variable or 'tensor'}.detach()` in the first loss",
                effect="only the second loss will then train what computed it",
            )
            finding.helps = [detach, retain]
        else:
            finding.notes = [f"retain_graph=True is right on {where}: no weights change between the two passes"]
            finding.helps = [retain]
            if earlier.accumulates and self.now.accumulates:
                finding.helps.append(
                    Help("or add the losses and call `backward()` once, for the same gradients in less time")
                )

    def _repeats_the_loss(self) -> bool:
        """As when both the program and its framework call `backward()`; the framework may scale the loss first."""
        assert self.earlier is not None
        roots, first = self.graph.roots, self.earlier.root_sequence
        scalings = [node for node in self.graph.nodes if node.sequence > first]
        only_scaled = all(node in shapes.terms(self.graph) and not shapes.adds_up(node) for node in scalings[:4])
        same = len(scalings) < 4 and only_scaled and any(node.sequence == first for node in self.graph.nodes)
        both_train = (
            self.earlier.accumulates and self.now.accumulates and self.earlier.cleared_by in (None, self.now.cleared_by)
        )
        return same and both_train and len(roots) == 1 and self.graph.scalar and self.earlier.site is not self.now.site

    def _shared_edge(self) -> tuple[Node, Node | None]:
        """The newest tensor that both passes go through, for preference one with a name."""
        edges = [
            (child, node)
            for node in self.graph.nodes
            if node.entered_by is not self.earlier
            for child in node.inputs
            if child is not None and child.entered_by is self.earlier
        ]
        named = {holder.node for holder in self.graph.holders}
        return max(
            edges,
            key=lambda edge: (edge[0] in named, edge[0].sequence),
            default=(self.crossing.old, self.crossing.user),
        )


def findings_of(crossings: list[Crossing], graph: Graph, history: History) -> list[Finding]:
    """One finding a cause: the parts of one state, and crossings that a named one explains, are merged."""
    kept: dict[object, Crossing] = {}
    named = {crossing.rule for crossing in crossings if crossing.store or crossing.holder}
    for crossing in crossings:
        if crossing.rule in named and not (crossing.store or crossing.holder) and crossing.rule != "stale-precompute":
            continue
        owner = (crossing.variable or "").rpartition(".")[0]
        if crossing.rule == "shared-graph":
            key: object = crossing.spoiled.earlier and crossing.spoiled.earlier.site
        elif crossing.rule == "carried-state" and owner and owner != "self":
            key = owner
        else:
            key = crossing.blamed(graph.backward.site.frame)[:2]
        kept.setdefault((crossing.rule, key), crossing)
    return [Story(crossing, graph, history).finding() for crossing in kept.values()]
