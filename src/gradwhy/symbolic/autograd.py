"""Backward passes through symbolic graphs. One that would raise ends the path."""

from __future__ import annotations

from typing import NoReturn

from gradwhy.model.proofs import (
    GradientsOff,
    LossUnreduced,
    PassReached,
    Proof,
    SavedOverwritten,
)
from gradwhy.symbolic.gradients import GradientBook
from gradwhy.symbolic.graph import (
    Action,
    Cutting,
    LeafOp,
    Op,
    PassAction,
    above,
    ancestry,
    leaves_of,
    place_of,
    possible_ancestry,
)
from gradwhy.symbolic.naming import Names
from gradwhy.symbolic.tensors import Tensors, is_computed
from gradwhy.symbolic.values import Invocation, Items, Series, Tensor, Value, ops_in, plain, tensors_in

_EXCUSES = {"allow_unused", "materialize_grads"}


class Autograd:
    def __init__(self, tensors: Tensors, gradients: GradientBook) -> None:
        self._state, self._tensors, self._gradients = tensors.state, tensors, gradients
        self.reaches: list[PassReached] = []
        self.start_afresh()

    def start_afresh(self) -> None:
        self.retaining: list[tuple[PassAction, list[int]]] = []  # with how often each operation had been touched

    def backward(self, call: Invocation, inputs_at: int = 4) -> Value:
        self._run(
            call, True, call.given(inputs_at, "inputs"), call.given(1, "gradient", call.options.get("grad_tensors")), 2
        )

        return None

    def grad(self, call: Invocation) -> Value:
        state, inputs = self._state, call.given(1, "inputs")
        self._run(call, False, inputs, call.given(2, "grad_outputs"), 3)
        outputs = call.given(0, "outputs")

        def gradient(*_: object) -> Tensor:
            if plain(call.given(4, "create_graph", False)) is False:
                return self._tensors.cut("grad", call.node, outputs)
            result = state.unknown(call.node, outputs)
            assert result.op is not None
            result.op.name, result.certain = "grad", True
            return result

        if any(plain(call.options.get(name)) not in (None, False) for name in _EXCUSES):
            return Series(None, lambda *_: state.derived(call.node, outputs, inputs))
        if type(inputs) is Tensor and inputs.certain:
            return Items("tuple", (gradient(),))
        if type(inputs) is Items and inputs.exact:
            return Items("tuple", tuple(gradient() for _ in inputs.items))
        return Series(None, gradient, outputs)

    def _run(self, call: Invocation, accumulates: bool, inputs: Value, weights: Value, options_at: int) -> None:
        state, roots = self._state, call.given(0, "tensors" if accumulates else "outputs")
        retain = plain(call.given(options_at, "retain_graph", call.options.get("retain_variables")))  # its old name
        create = plain(call.given(options_at + 1, "create_graph", False))
        now = PassAction("pass", state.at(call.node), state.tick(), state.rounds, state.guards, state.repeats)
        now.retains, now.accumulates = (create if retain is None else retain) is not False, accumulates
        now.scopes, now.optimizer = (*state.scopes, state.scope), self._gradients.cleared_by
        now.creates_graph = create is not False
        state.trainings += 1
        state.knots.append(now)
        for made in state.rounds:
            made.loop.trains = True
        starts = ops_in(roots)
        self._gradients.roots += starts
        possible = possible_ancestry(starts)
        state.spend(len(possible) // 16)
        for op in possible:
            op.touched += 1
        root = roots if type(roots) is Tensor else next(iter(tensors_in(roots)), None)
        self._note_reach(now, root, possible)
        is_sure = (
            root is not None and root.op is not None and starts == (root.op,) and not any(op.maybe for op in possible)
        )
        if accumulates and not is_sure:
            known = set(ancestry(root.op)) if root is not None and root.op is not None else ()
            self._gradients.may_feed([leaf for leaf in leaves_of(possible) if leaf not in known], call.node)
        if root is None or root.op is None:
            if root is not None and root.cuts and root is roots:
                self._fail_without_a_graph(now, root.cuts)
            is_all_frozen = state.last_freeze and not any(leaf.tensor.op for leaf in state.leaves)
            if root is roots and root is not None and root.certain and state.last_freeze and is_all_frozen:
                state.fail(GradientsOff(now.at, state.last_freeze, True))
            return
        if root.axes and weights is None and root is roots and root.op.sure:
            state.fail(_unreduced(now, root.op, inputs))
        if not accumulates and root is roots and root.op.sure and not call.is_open:
            excused = any(plain(call.options.get(name, False)) for name in _EXCUSES)
            self._check_inputs(now, root.op, inputs, set(possible), excused or len(call.arguments) > 5)
        if not root.op.sure and root.op.name == "grad":
            return  # it may be a constant, so that no node runs
        _make_sure(root.op)
        now.root, now.ops = (
            root.op,
            _on_the_way(
                possible if is_sure else ancestry(root.op),
                inputs,
                not accumulates and not call.options.keys() & _EXCUSES,
            ),
        )
        now.leaves = [op for op in now.ops if type(op) is LeafOp and op.tensor.op is op]
        now.is_whole = inputs is None and not [op for op in possible if (op.maybe or not op.sure) and not op.is_data]
        for tensor in tensors_in(inputs) if inputs is not None and accumulates else ():
            tensor.retains_gradient = True
        self._go_through(now, inputs is None, retain is True)
        self._gradients.deliver(now)
        if retain is True and create is False and (inputs is None or not accumulates):
            now.whole_graph = ancestry(root.op)
            self.retaining.append((now, [op.touched for op in now.whole_graph]))

    def _go_through(self, now: PassAction, is_full: bool, surely_retains: bool) -> None:
        state = self._state
        needed = [op for op in now.ops if (op.entered_by or op.spoiled_by) and op.saves and op.sure]
        needed = needed if is_full else [op for op in needed if not (op.is_composite and op.spoiled_by)]
        if needed:
            self._check_needed(now, needed, surely_retains)
        for op in now.ops:
            if type(op) is not LeafOp and (op.entered_by is None or op.entered_by.retains):
                if state.trail is None:
                    op.entered_by = now
                else:
                    state.set(op, "entered_by", now)

    def _check_needed(self, now: PassAction, needed: list[Op], surely_retains: bool) -> None:
        state = self._state
        entered = {op: op.entered_by for op in now.ops if op.entered_by and now.follows(op.entered_by)}
        spoiled = {op: op.spoiled_by for op in needed if op.spoiled_by and now.follows(op.spoiled_by)}
        now.freed = {op for op in needed if op in entered and not entered[op].retains}
        now.spoiled = {op: cause for op, cause in spoiled.items() if cause.kind == "update"}
        if now.freed or now.spoiled:
            is_noticed = not all(update.is_silent for update in now.spoiled.values())
            now.entered, now.failure = entered, "freed" if now.freed else "overwritten" if is_noticed else "silent"
            state.fail(now)
        for saver, write in spoiled.items():
            state.fail(_overwritten(now, saver, write))
        is_again = any(op.entered_by and op.entered_by.at == now.at for op in needed)
        if is_again and now.rounds and now.repeats and surely_retains and not state.catching:
            now.rounds[-1].wants_another = now.rounds[-1].index < 2  # a chain's first value may be of another line
            now.entered = entered

    def _fail_without_a_graph(self, now: PassAction, cuts: tuple[Cutting, ...]) -> NoReturn:
        state = self._state
        if state.grad is False and state.grad_switch and any(cut.at == state.grad_switch for cut in cuts):
            state.fail(GradientsOff(now.at, state.grad_switch))
        now.cuts, now.failure = cuts, "no-graph"
        state.fail(now)

    def _check_inputs(self, now: PassAction, root: Op, inputs: Value, reached: set[Op], may_be_unused: bool) -> None:
        """Each input of `grad()` must require a gradient, and the output must depend on it."""
        given = [inputs] if type(inputs) is Tensor else list(inputs.items) if type(inputs) is Items else []
        tensors = [(at, one) for at, one in enumerate(given) if type(one) is Tensor and one.certain]
        idle = [(at, one) for at, one in tensors if one.op is None and not one.may_be_same]
        is_complete = not may_be_unused and not any(op.is_unread for op in reached)
        apart = [
            (at, one)
            for at, one in tensors
            if is_complete and one.op and one.op.sure and one.op not in reached and not one.op.escaped
            if (one.leaf and not one.leaf.is_sampled) or (is_computed(one) and not one.may_be_same)
        ]
        if idle or apart:
            now.root, now.ops, now.failure = root, ancestry(root), "unreached"
            now.unreached, now.input_count = idle or apart, len(given)
            self._state.fail(now)

    def _note_reach(self, now: PassAction, root: Tensor | None, possible: list[Op]) -> None:
        loop = next((made.loop.at for made in now.rounds if not made.loop.per_network), None)
        doubtful = [op for op in possible if op.escaped or op.is_unread]
        lost = [leaf.lost_to or leaf for leaf in leaves_of(doubtful) if leaf.escaped and leaf.tensor.op is not leaf]
        gap = lost[0] if lost else max((op for op in doubtful if op.is_unread), key=lambda op: op.time, default=None)
        is_known = root is not None and (bool(root.cuts) if root.op is None else root.op.sure and not root.op.is_root)
        is_known = is_known or (root is not None and root.op is not None and any(leaves_of(ancestry(root.op))))
        self.reaches.append(PassReached(now.at, loop, is_known, place_of(gap), bool(lost), type(gap) is LeafOp))


def _make_sure(root: Op) -> None:
    """A loss that a pass accepts has a graph, and so has the only tensor that can have given it one."""
    op = root
    root.is_root = True
    while not op.sure:
        op.sure = True
        sources = [source for source in op.inputs if not source.is_data]
        if len(sources) != 1 or op.maybe:
            return
        op = sources[0]


def _on_the_way(ops: list[Op], inputs: Value, must_be_used: bool) -> list[Op]:
    if inputs is None:
        return ops
    wanted = {tensor.op for tensor in tensors_in(inputs) if tensor.op}
    reached = above(ops, wanted)
    if must_be_used and not all(op.sure for op in wanted):  # whatever they are, the way to them begins at the loss
        first = ops[:1]
        for op in first:
            first += op.inputs if len(op.inputs) == 1 and not op.saves and not op.maybe else ()
        reached |= {op for op in first if not isinstance(op, LeafOp)}
    return [
        op for op in ops if op in reached and (op not in wanted or isinstance(op, LeafOp) or reached & set(op.inputs))
    ]


def _overwritten(now: PassAction, saver: Op, write: Action) -> Proof:
    target = write.target
    leaf = target and target.leaf
    weight = Names(now.scopes).of(leaf) if leaf and leaf.is_parameter else None
    is_result = target is not None and target.op is not None and saver in (target.op, *target.op.inputs)
    layers = (saver.layer, write.layer) if write.layer else None
    return SavedOverwritten(write.at, saver.at, now.at, is_result, weight, layers)


def _unreduced(now: PassAction, root: Op, inputs: Value) -> Proof:
    of_inputs = inputs is not None and not any(one.leaf and one.leaf.is_parameter for one in tensors_in(inputs))
    term, is_a_term = root, False
    while term.adds and len(term.inputs) == 2:
        reduced = [source for source in term.inputs if _is_reduced(source)]
        if len(reduced) != 1:
            break
        term, is_a_term = next(source for source in term.inputs if source is not reduced[0]), True
    return LossUnreduced(now.at, term.at, is_a_term, of_inputs)


def _is_reduced(op: Op) -> bool:
    while op.name in ("mul", "div", "neg") and len(op.inputs) == 1:
        op = op.inputs[0]
    return op.is_reduced
