"""Follow loops, comprehensions and the generators that they draw from."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from gradwhy.source.syntax import last_name
from gradwhy.symbolic.branches import Branches
from gradwhy.symbolic.conditions import Grounds
from gradwhy.symbolic.containers import blank, holds_a_network
from gradwhy.symbolic.exits import Abandoned, Leave
from gradwhy.symbolic.graph import Loop, Round
from gradwhy.symbolic.harmless import only_reads
from gradwhy.symbolic.layers import PART, children_of
from gradwhy.symbolic.numbers import calculate, some_index
from gradwhy.symbolic.options import Options
from gradwhy.symbolic.python_builtins import repeating
from gradwhy.symbolic.state import Writes
from gradwhy.symbolic.values import (
    Absent,
    Entries,
    Generator,
    Invocation,
    Items,
    Namespace,
    Object,
    Series,
    Tensor,
    Value,
    Varying,
    is_live,
    ops_in,
    plain,
)

Body = Callable[[Value], object]
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_MOST_LISTED = 8


class Loops(Branches):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.handlers |= dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), self._comprehension)
        self.handlers |= {ast.Yield: self._yield, ast.YieldFrom: self._yield_from}

    def series(self, source: Value, node: ast.AST) -> Series:
        if type(source) is Series:
            return source
        if type(source) is Generator:
            return self._ahead_of_time(source, node)
        if type(source) is Object:
            source = self._contents(source, node)
            return self.series(source, node)
        if type(source) is Entries:
            source = self.containers.view(source, "keys")
        elif type(source) is Items and source.is_lazy:
            self.doubt.postpone(source)
        if type(source) is Items and (source.exact or (source.is_sampled and source.items and not source.lost)):
            return repeating(source)
        known = source.items if type(source) is Items else ()
        rest = source if type(source) is not Items else self.containers.rest_of(source, node)

        def member(at: int, _: Value) -> Value:
            if at < len(known):
                return known[at]
            if type(rest) is Tensor and rest.certain:
                return self.tensors.piece_of(node, rest)
            return self.containers.any_member(rest, node, True)

        return Series(source.length if type(source) is Tensor else None, member, source, len(known) + 1 if known else 0)

    def _contents(self, owner: Object, node: ast.AST) -> Value:
        own = self.own_attribute(owner, "__iter__", node)
        if not isinstance(own, Absent):
            members = self.call(own, Invocation(node, []))
            if type(members) is not Object:
                return members
        elif owner.kind == PART:
            return self.call_method(owner, "children", Invocation(node, []))
        elif owner.kind.endswith("Dict"):
            return self.torch.modules.as_mapping(owner)
        elif owner.kind in ("Sequential", "ModuleList", "ParameterList"):
            return children_of(owner)
        return self.unfollowed(owner, Invocation(node, [])) if ops_in(owner) else Tensor()

    def listed(self, source: Value, node: ast.AST) -> Items:
        if type(source) is Items:
            return source
        if type(source) is Generator:
            box = self.containers.new_list()
            self.iterate(source, node, partial(self.containers.append, box))
            return box
        series = self.series(source, node)
        is_whole = series.total is not None and series.total <= max(series.listed, _MOST_LISTED)
        count = series.total or 0 if is_whole else max(series.listed, 2 * series.is_endless)
        box = self.containers.new_list(series.member(at, at if is_whole else some_index()) for at in range(count))
        if not is_whole:
            box.exact, box.is_sampled, box.length = False, True, series.total
            if type(source) is Tensor and not source.certain:
                self.doubt.scramble(box)
        return box

    def iterate(self, source: Value, node: ast.AST, body: Body, test: ast.expr | None = None) -> bool:
        """Follow the rounds of a loop. The result tells whether it was left by `break`."""
        if type(source) is Object and not source.kind:
            source = self._contents(source, node)
        if type(source) is Generator:
            return self._drive(source, node, body)
        state, pacing, series = self.state, self.pacing, self.series(source, node)
        if series.total == 0:
            return False
        pace, outer, mark = pacing.begin(node, series.total, series.listed), state.rounds, len(self.side_exits)
        pace.loop.over_data, pace.loop.is_shuffled = series.over_data, series.is_shuffled
        stride, is_complete, has_broken = 1, True, False
        try:
            while stride:
                made = pacing.enter(pace, stride)
                state.rounds = (*outer, made)
                state.spend(1)
                if test is not None and not self._goes_on(test, made):
                    break
                member = series.member(made.index, Varying(made.index, {made: 1}))
                if made.index == 0 and series.listed:
                    pace.loop.per_network = holds_a_network(member)
                if has_broken := self._round(body, member, node, mark):
                    break
                if series.is_uniform and pace.loop.trains:
                    pace.listed = 0
                stride = pacing.stride(pace)
                if not series.is_endless and made.index + stride >= series.listed:
                    stride = 0
                is_complete = bool(stride)
        finally:
            state.rounds = outer
            pacing.end(pace, is_complete)
        self.rejoin(mark, (ast.Break, ast.Continue), node)
        return has_broken

    def _round(self, body: Body, member: Value, node: ast.AST, mark: int) -> bool:
        state = self.state
        before = state.guards, state.repeats
        try:
            body(member)
        except Leave as leave:
            if leave.kind is not ast.Continue and leave.kind is not ast.Break:
                raise
            if leave.kind is ast.Break:
                return True
        finally:
            state.guards, state.repeats = before
        if len(self.side_exits) > mark:
            self.rejoin(mark, (ast.Continue,), node)
        return False

    def _goes_on(self, test: ast.expr, made: Round) -> bool:
        grounds = Grounds()
        if self.test(test, grounds) is False:
            return False
        if any(type(value) is Tensor and value.is_murky for value, _ in grounds.unknowns):
            made.is_untypical = True
        self.pacing.running[-1].end_at_flip(grounds.counters, enters_that_round=False)
        return True

    def run_for(self, loop: ast.For) -> None:
        source = self.evaluate(loop.iter)

        def body(member: Value) -> None:
            # What lasts from round to round is a generator's own variable, not the loop's.
            named = [(op, op.kept) for op in ops_in(member) if op.kept] if type(source) is Generator else ()
            self.assign(loop.target, member)
            for op, kept in named:
                op.kept = kept
            self.execute(loop.body)

        self.iterate(source, loop, body)
        if loop.orelse:
            self.skip(loop.orelse, self.state.scope)

    def run_while(self, loop: ast.While) -> None:
        self.iterate(Series(None, lambda *_: None), loop, lambda _: self.execute(loop.body), loop.test)
        if loop.orelse:
            self.skip(loop.orelse, self.state.scope)

    def _comprehension(self, node: _Comprehension) -> Value:
        state, containers = self.state, self.containers
        outer, box = state.scope, containers.new_list()
        doubtful: list[Value] = []
        first = self.evaluate(node.generators[0].iter)
        if type(first) is Items and len(first.items) > 2 and self._only_measures(node, first):
            first = self.containers.new_list(first.items[:1])
            box.exact, box.is_sampled = False, True
        state.scope = Namespace(outer.path, {}, outer, state.tick())
        try:
            self._gather(node, 0, first, box, doubtful)
        finally:
            state.scope = outer
        if type(first) is Series and len(node.generators) == 1 and not node.generators[0].ifs:
            box.length = first.total
        if doubtful:
            rest = Items("list", ())
            self.doubt.scramble(rest, *doubtful)
            box = containers.joined(box, rest)
        if not isinstance(node, ast.DictComp):
            box.is_lazy = type(node) is ast.GeneratorExp
            return box
        entries = containers.new_mapping()
        containers.update(entries, box)
        return entries

    def _gather(
        self, node: _Comprehension, depth: int, source: Value, box: Items | None, doubtful: list[Value]
    ) -> None:
        """One `for` of a comprehension. What may or may not pass its tests is `doubtful`."""
        loop = node.generators[depth]

        def body(member: Value) -> None:
            self.assign(loop.target, member)
            truths = [self._passes(test) for test in loop.ifs]
            if False in truths:
                return
            sure = None if None in truths else box
            if depth + 1 < len(node.generators):
                self._gather(node, depth + 1, self.evaluate(node.generators[depth + 1].iter), sure, doubtful)
                return
            if isinstance(node, ast.DictComp):
                value: Value = Items("tuple", (self.evaluate(node.key), self.evaluate(node.value)))
            else:
                value = self.evaluate(node.elt)
            if sure is None:
                doubtful.append(value)
            else:
                self.containers.append(sure, value)

        self.iterate(source, loop.iter, body)

    def _only_measures(self, node: _Comprehension, source: Items) -> bool:
        """Whether it takes a number from each weight, as a count of parameters does. One then stands for all."""
        element = getattr(node, "elt", None)
        if not isinstance(element, ast.Call) or not _gives_a_number(element):
            return False
        text = "\n".join(self.lines[self.state.path][node.lineno - 1 : node.end_lineno])
        are_weights = all(type(member) is Tensor and member.leaf for member in source.items)
        return are_weights and only_reads(text, self.defined, self.state.scope)

    def _passes(self, test: ast.expr) -> bool | None:
        grounds = Grounds()
        known = self.test(test, grounds)
        self.consult(grounds, test, known is not False)
        return known

    def _yield(self, node: ast.Yield) -> Value:
        self._receiver()(self.evaluate(node.value) if node.value else None)
        return None

    def _yield_from(self, node: ast.YieldFrom) -> Value:
        self.iterate(self.evaluate(node.value), node, self._receiver())
        return Tensor()

    def _receiver(self) -> Callable[[Value], None]:
        return self.state.scope.on_yield or (lambda _: None)

    def resume(self, generator: Generator, receive: Callable[[Value], None]) -> None:
        """Run a generator's body. At each `yield`, its consumer goes on where it stands."""
        state, held = self.state, list[tuple[Leave, Writes]]()
        consumer = state.scope, state.scopes, state.caller, state.in_a_model
        outer_mode, has_a_mode = (state.grad, state.grad_switch, state.inference), generator.function.mode is not None

        def on_yield(value: Value) -> None:
            own, mark = (state.scope, state.scopes, state.caller, state.in_a_model), len(self.side_exits)
            state.scope, state.scopes, state.caller, state.in_a_model = consumer
            state.path = state.scope.path
            mode = state.grad, state.grad_switch, state.inference
            if has_a_mode:  # a decorator holds only while the generator runs, unlike a `with` inside it
                state.grad, state.grad_switch, state.inference = outer_mode
            try:
                receive(value)
            except Leave as leave:
                raise Abandoned(leave, generator) from None
            finally:
                if has_a_mode:
                    state.grad, state.grad_switch, state.inference = mode
                held.extend(self.side_exits[mark:])
                del self.side_exits[mark:]
                state.scope, state.scopes, state.caller, state.in_a_model = own
                state.path = state.scope.path

        try:
            self.enter(generator.function, generator.call, on_yield)
        except Abandoned as abandoned:
            if abandoned.owner is not generator:
                raise
            raise abandoned.leave from None
        finally:
            self.side_exits += held

    def _drive(self, generator: Generator, node: ast.AST, body: Body) -> bool:
        state, mark = self.state, len(self.side_exits)
        outer, born, counter = (
            state.rounds,
            state.tick(),
            {"": plain(generator.start) if type(generator.start) is int else 0},
        )
        unrolled = Loop(state.at(node), None)

        def receive(value: Value) -> None:
            inner = state.rounds
            if not isinstance(generator.start, Absent):
                number = counter[""] if type(generator.start) is int else some_index()
                value = Items("tuple", (number, value))
            if inner == outer:
                state.rounds = (*outer, Round(unrolled, 0, state.tick()))
            try:
                if self._round(body, value, node, len(self.side_exits)):
                    raise Leave(ast.Break)
            finally:
                state.rounds = inner
            old = self.number(counter[""])
            new = calculate(ast.Add, old, 1) if type(old) in (int, Varying) else old
            state.put(counter, "", self.pacing.counted(counter, "", born, old, new))

        try:
            self.resume(generator, receive)
        except Leave as leave:
            if leave.kind is not ast.Break:
                raise
        self.rejoin(mark, (ast.Break, ast.Continue), node)
        return False

    def _ahead_of_time(self, generator: Generator, node: ast.AST) -> Series:
        """The values of a generator that no loop runs. That is right only if it has no graphs and no effects."""
        state, writes, boxes = self.state, Writes(), list[Items]()
        trainings = state.trainings
        state.recording(lambda: boxes.append(self.listed(generator, node)), False, writes)
        samples = boxes[0].items
        has_effects = state.trainings > trainings or any(is_live(one) for _, *pair in writes.values() for one in pair)
        if has_effects or is_live(boxes[0]) or not samples:
            return self.series(self.unfollowed(generator, Invocation(node, [boxes[0]])), node)
        return Series(None, lambda *_: blank(samples[-1]))


def _gives_a_number(call: ast.Call) -> bool:
    return call.func.id == "float" if type(call.func) is ast.Name else last_name(call) in ("numel", "item", "nelement")
