"""Hand-built events for a program's text. Nothing runs, and torch is not involved."""

import ast
import pickle
import textwrap
from dataclasses import replace
from itertools import count

from gradwhy.engine.collector import Collector
from gradwhy.engine.dispatch import Dispatch, needs_of
from gradwhy.engine.settings import Settings
from gradwhy.model.evidence import Revision
from gradwhy.queries import graphs
from gradwhy.repair.search import candidates
from gradwhy.rules import registry
from gradwhy.source import edits
from gradwhy.source.workspace import Workspace
from gradwhy.trace.calls import Call, Trace, Value
from gradwhy.trace.events import Crash, End, Graph, History
from gradwhy.trace.facts import Holder, Node
from gradwhy.trace.leaves import Leaf, Optimizer, Pass, Update
from gradwhy.trace.places import Frame, Site
from gradwhy.trace.recording import Piles

PATH = "/project/train.py"


class Script:
    """Stands in for the recorder: it makes events, shows them to the real rules, and is what they read."""

    def __init__(self, text, select=None):
        self.source = Workspace({PATH: textwrap.dedent(text).lstrip("\n")})
        self.file = self.source.file(PATH)
        settings = Settings(select and frozenset(select))
        rules = [registry.create(name) for name in registry.NAMES]
        self.dispatch = Dispatch(rules, settings, self.source, self, needs_of(rules, settings))
        self.announced, self.searches, self.trace = [], 0, None
        self.collector = Collector(settings, self.announced.append)
        self.step, self.events, self._optimizers = 1, [], []
        self.writes, self.holders, self.alive = [], [], []
        self._sites, self._last_run, self._sequence, self._graph = {}, {}, count(), None

    def site(self, code):
        """The site of the first expression, or else statement, with this text."""
        if code not in self._sites:
            nodes = sorted(self.file.parents, key=lambda node: not isinstance(node, ast.expr))
            node = next(node for node in nodes if hasattr(node, "lineno") and ast.unparse(node) == code)
            self._sites[code] = Site((self.file.frame_of(node),))
        return self._sites[code]

    def parameter(self, name, made_by=None, **fields):
        site = made_by and self.site(made_by)
        return Leaf((2, 2), True, site, name, name.partition(".")[0], in_module=True, **fields)

    def optimizer(self, name, made_by, *leaves):
        self._optimizers.append(Optimizer("SGD", self.site(made_by), list(leaves), name))
        for leaf in leaves:
            leaf.optimizers.append(self._optimizers[-1])
        return self._optimizers[-1]

    def node(self, code, *inputs, kind="MmBackward0", saves=True):
        inputs = [Node("AccumulateGrad", -1, leaf=part) if isinstance(part, Leaf) else part for part in inputs]
        site, tick = self.site(code), len(self.events)
        self._last_run[site] = tick
        return Node(kind, next(self._sequence), inputs, site=site, tick=tick, step=self.step, saves=saves)

    def value(self, code, name, *inputs):
        """The result of a traced call. The last one is the loss."""
        inputs = [
            Value(None, part.shape, "float32", False, part, True) if isinstance(part, Leaf) else part for part in inputs
        ]
        call = Call(name, self.site(code), tuple(inputs), len(self.events), next(self._sequence))
        has_graph = name != "detach" and any(part.is_attached for part in inputs)
        loss = Value(call, (), "float32", has_graph, None, has_graph)
        self.trace = Trace((loss,), (), 0)
        return loss

    def hold(self, variable, node, container=None):
        """Let a global variable, or an entry of one, hold a node."""
        expression, structure = (f"{variable}[0]", "list") if container else (variable, "tensor")
        others = [holder for holder in self.holders if container or holder.variable != variable]
        scope = Frame(PATH, 0)
        self.holders = [
            *others,
            Holder(expression, variable, variable, "local", scope, None, container, structure, node, 0),
        ]
        return node

    def _begin(self, code, root, retains):
        tick, number = len(self.events) + 1, sum(isinstance(event, Pass) for event in self.events) + 1
        sequence = root.sequence if root else -1
        self.events.append(
            Pass(tick, self.step, number, self.site(code), 0, sequence, sequence, retains, False, True, False, None)
        )
        nodes = tuple(sorted(graphs.below([root] if root else []), key=lambda node: -node.sequence))
        leaves = frozenset(node.leaf for node in nodes if node.leaf)
        reentered = frozenset(node.entered_by for node in nodes if node.entered_by and node.saves)
        return Graph(self.events[-1], (root,) if root else (), nodes, leaves, reentered, trace=self.trace)

    def backward(self, code, root, retains=False):
        graph = self._graph = self._begin(code, root, retains)
        self.show(graph)
        for node in graph.nodes:
            node.entered_by, node.freed = None if node.leaf else graph.backward, node.saves and not retains
        return graph.backward

    def update(self, code, optimizer, fed=None):
        leaves = frozenset(optimizer.leaves if fed is None else fed)
        self.events.append(Update(len(self.events) + 1, self.step, self.site(code), 0, 0, optimizer, leaves))
        optimizer.updates, optimizer.last_update = optimizer.updates + 1, self.events[-1]
        for leaf in optimizer.leaves:
            leaf.got_gradient |= leaf in leaves
            leaf.idle_updates += not leaf.got_gradient
        self.show(self.events[-1])

    def steps(self, number):
        for _ in range(number):
            yield self.step
            self.step += 1

    def crash(self, kind, code, root=None, message="", **fields):
        graph = replace(self._begin(code, root, False), holders=tuple(self.holders))
        crash = Crash(kind, message, self.site(code), self.step, self.history(), graph, **fields)
        for cause in self.dispatch.diagnose(crash):
            self.collector.add(cause, self.source)

    def end(self, completed=True):
        self.show(End(completed, True))

    def show(self, event):
        for item in self.dispatch.observe(event):
            if isinstance(item, Revision):
                self.collector.revise(item, self.dispatch.diagnosis)
            else:
                self.collector.add(item, self.source)

    def history(self):
        self.searches += 1
        inspected = frozenset(event for event in self.events if isinstance(event, Pass))
        return History(tuple(self.events), inspected, tuple(self.writes), dict(self._last_run))

    def with_holders(self):
        self.searches += 1
        return replace(self._graph, holders=tuple(self.holders))

    def optimizers(self):
        return self._optimizers

    def live_passes(self, own_step=False):
        return self.alive

    def piles(self):
        return Piles({}, [])

    def saved_bytes(self, nodes):
        return 0

    def find_names(self, leaves):
        assert all(leaf.name for leaf in leaves)

    def last_calls(self):
        return Trace((), (), 0)

    stalls = coarse_weights = empty_reads = retained_graphs = staticmethod(list)

    @property
    def findings(self):
        return [diagnosis.finding for diagnosis in self.collector.diagnoses]

    @property
    def blamed(self):
        """The rule and the text of the line, for each finding."""
        return [(finding.rule, self.file.line(finding.cause.line).strip()) for finding in self.findings]

    def repaired(self):
        """The lines that each candidate adds, from evidence that has crossed a process boundary without its finding."""
        (diagnosis,) = pickle.loads(pickle.dumps(self.collector.diagnoses))
        bare = replace(diagnosis.finding, message="", variable=None, labels=[], notes=[], helps=[], evidence={})
        bugs = []
        offered = candidates(diagnosis._replace(finding=bare), Workspace(self.source.texts()), bugs.append)
        assert bugs == []
        texts = (edits.apply(self.file.text, c.edits) for c in offered if c.edits and not c.pytorch_advises)
        return [[line.strip() for line in text.split("\n") if line not in self.file.lines] for text in texts if text]
