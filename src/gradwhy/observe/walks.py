"""Copy an autograd graph into facts, without recursion."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import torch

from gradwhy.hooks import clock, torch_api
from gradwhy.hooks.saved import SavedTensors, length_of
from gradwhy.hooks.torch_api import STAMP_KEY, AutogradNode
from gradwhy.observe.derivatives import DERIVED_KEY, Derived
from gradwhy.operations import WEIGHT_KEEPING_NODES
from gradwhy.record.leaves import Leaves
from gradwhy.record.stamps import Stamp
from gradwhy.trace.facts import Node, Overwritten
from gradwhy.trace.leaves import Leaf, Pass

MARK_KEY = "gradwhy"
_VIEW_HOPS = 3
SHALLOW = 1000  # nodes that any thread's stack can free recursively


class Mark:
    """Left in the metadata of the nodes that a pass went through; it dies with the last of them."""

    __slots__ = ("__weakref__", "backward")

    def __init__(self, backward: Pass) -> None:
        self.backward = backward


class TooLarge(Exception):
    pass


def node_of(value: object) -> AutogradNode:
    """The node behind a root or an input of a backward call: a tensor or a `GradientEdge`."""
    return value.grad_fn if isinstance(value, torch.Tensor) else getattr(value, "node", None)


def sequence_of(live: AutogradNode, line: clock.Timeline | None = None) -> int:
    """Of a single node. One without a stamp or a mark counts as made on this timeline, or else in this thread."""
    number, metadata = torch_api.number_of(live), live.metadata
    stamp, derived = metadata.get(STAMP_KEY), metadata.get(DERIVED_KEY)
    if type(stamp) is Stamp:
        return number + stamp.interval.offset
    return (derived and derived.sequence_of(number)) or (line or clock.here.line).sequence_of(number)


class Walk:
    """Live nodes beside their facts. It must not outlive the call that made it."""

    def __init__(self, leaves: Leaves, limit: int | None = None) -> None:
        self._leaves, self._limit = leaves, limit
        self.facts: dict[AutogradNode, Node] = {}
        self.tensors: dict[Leaf, torch.Tensor] = {}
        self._gathered: dict[Leaf, torch.Tensor] = {}  # what stands in the graph for a sharded weight
        self._with_length: list[AutogradNode] = []
        self._line = clock.here.line
        self._derived: dict[Node | None, Derived] = {}
        self.spans_threads = False  # another thread has made some of the nodes in a forward pass

    def add(self, root: AutogradNode) -> Node:
        facts = self.facts
        if root in facts:
            return facts[root]
        facts[root] = self._describe(root, None)
        pending = [root]
        while pending:
            live = pending.pop()
            user = facts[live]
            inputs = user.inputs
            edges = live.next_functions
            if len(facts) > SHALLOW:
                torch_api.free_without_recursion(live, edges)
            for child, _ in edges:
                fact = facts.get(child)
                if fact is None and child is not None:
                    fact = facts[child] = self._describe(child, user)
                    if fact.leaf is None:
                        pending.append(child)
                inputs.append(fact)
            if self._limit and len(facts) > self._limit:
                raise TooLarge
        return facts[root]

    def add_root(self, root: object) -> Node | None:
        live = node_of(root)
        if live is not None:
            return self.add(live)
        if isinstance(root, torch.Tensor) and root.requires_grad:
            return self.facts.setdefault(id(root), self._leaf(root))
        return None

    def _leaf(self, tensor: torch.Tensor) -> Node:
        tracked = self._leaves.track(tensor)
        leaf, kept = tracked.fact, tracked.tensor()
        self.tensors[leaf] = tensor if kept is None else kept
        if leaf.is_gathered:
            self._gathered[leaf] = tensor
        return Node("AccumulateGrad", -1, leaf=leaf)

    def _describe(self, live: AutogradNode, user: Node | None) -> Node:
        kind, is_leaf, saved, opaque, has_length = torch_api.type_of(live)
        if is_leaf:
            return self._leaf(live.variable)
        number = torch_api.number_of(live)
        node = Node(kind, number, saves=bool(saved) or opaque, number=number)
        if has_length:
            self._with_length.append(live)
        metadata = live.metadata
        stamp = metadata.get(STAMP_KEY)
        if type(stamp) is Stamp:
            interval = stamp.interval
            node.site, node.call, node.tick, node.step = stamp.site, stamp.call, interval.tick, interval.step
            node.sequence += interval.offset
            if interval.thread != self._line.thread:
                self.spans_threads = True
            if interval.kinds is not None:
                interval.kinds[number - interval.start] = kind
        elif self._line.offset:
            node.sequence = self._date(node, metadata.get(DERIVED_KEY), user)
        mark = metadata.get(MARK_KEY)
        if mark is not None:
            node.entered_by = mark.backward
        return node

    def _date(self, node: Node, derived: Derived | None, user: Node | None) -> int:
        """A node without a stamp is this thread's, unless it lies among those that the engine's thread has made."""
        if derived is None and user is not None and node.number < user.number:
            derived = self._derived.get(user)
        if derived is not None and (sequence := derived.sequence_of(node.number)) is not None:
            self._derived[node] = derived
            return sequence
        sequence = self._line.sequence_of(node.number)
        if user in self._derived and user is not None and sequence > user.sequence:  # a second device's thread made it
            self._derived[node], sequence = self._derived[user], user.sequence
        return sequence

    def needed(self, inputs: Iterable[object]) -> list[Node]:
        """The nodes that a pass runs: all, or with `inputs` only those on the way to them."""
        nodes = list(self.facts.values())
        wanted = list(inputs)
        if wanted:
            leaves = {tracked.fact for t in wanted if isinstance(t, torch.Tensor) and (tracked := self._leaves.find(t))}
            reached = {node for node in nodes if node.leaf in leaves}
            pending = [*reached, *(self.facts[live] for value in wanted if (live := node_of(value)) in self.facts)]
            users: dict[Node | None, list[Node]] = {}
            for node in nodes:
                for child in node.inputs:
                    users.setdefault(child, []).append(node)
            while pending:
                fresh = [user for user in users.get(pending.pop(), ()) if user not in reached]
                reached.update(fresh)
                pending += fresh
            nodes = [node for node in nodes if node in reached]
        return sorted(nodes, key=lambda node: -node.sequence)

    def read_lengths(self, saved: SavedTensors) -> None:
        for live in self._with_length:
            self.facts[live].length = length_of(live, saved)

    def read_shapes(self, most: int) -> None:
        for live, node in sorted(self.facts.items(), key=lambda pair: -pair[1].sequence)[:most]:
            node.shape = torch_api.result_shape_of(live)

    def examine(self, nodes: Iterable[Node], saved: SavedTensors) -> None:
        """Note, after a failure, which nodes are freed, and which saved tensors were overwritten."""
        wanted = set(nodes)
        for live, node in self.facts.items():
            if node.saves and node in wanted:
                for item in saved.of(live):
                    node.freed |= item.freed
                    if item.overwritten:
                        storage = torch_api.storage_of(item.tensors[0]) if item.tensors else None
                        found = replace(item.overwritten, is_result=item.name.startswith("result"), storage=storage)
                        node.overwritten += (self.identify(found, node),)

    def identify(self, overwritten: Overwritten, node: Node | None = None) -> Overwritten:
        return replace(overwritten, leaf=self._leaf_behind(overwritten, node))

    def _leaf_behind(self, overwritten: Overwritten, node: Node | None) -> Leaf | None:
        """The parameter of which an overwritten tensor is a view, if any."""
        near = [] if node is None or overwritten.is_result else _adjacent_leaves(node)
        candidates = [(leaf, self.tensors[leaf]) for leaf in near]
        if overwritten.storage or not any(torch_api.version_of(t) == overwritten.version for _, t in candidates):
            candidates = list(self._leaves.living())
        for leaf, tensor in candidates:
            if overwritten.storage:
                if torch_api.address_of(tensor) in overwritten.storage:
                    return leaf
            elif not tensor.is_inference() and torch_api.version_of(tensor) == overwritten.version:
                if sorted(leaf.shape) == sorted(overwritten.shape) or (leaf in near and overwritten.version > 1):
                    return leaf
        return None

    def find_silent_overwrites(self, nodes: Iterable[Node], saved: SavedTensors) -> None:
        """Note the saved weights that an update changed behind the back of autograd's version check."""
        changed = {leaf: leaf.silent_update.tick for leaf in self.tensors if leaf.silent_update}
        latest = max(changed.values(), default=0)
        old = {node for node in nodes if node.saves and 0 <= node.tick < latest and _needs_its_weight(node)}
        for live, node in self.facts.items() if old else ():
            for leaf in _adjacent_leaves(node) if node in old else ():
                values = (tensor for item in saved.of(live) if not item.overwritten for tensor in item.tensors)
                if node.tick < changed.get(leaf, 0) and self._has_new_values(leaf, node, values):
                    node.overwritten += (Overwritten(leaf.shape, 0, 0, leaf=leaf, silently=True),)

    def _has_new_values(self, leaf: Leaf, saver: Node, saved: Iterable[torch.Tensor]) -> bool:
        """Whether an updated weight is among these. One that FSDP2 has kept since the forward pass has its old ones."""
        if (gathered := self._gathered.get(leaf)) is not None:
            is_gathered_anew = saver.entered_by is not None or not torch_api.storage_of(gathered)
            return is_gathered_anew and any(torch_api.share_storage(tensor, gathered) for tensor in saved)
        storage = torch_api.storage_of(self.tensors[leaf])
        return storage is not None and any(torch_api.address_of(tensor) in storage for tensor in saved)

    def mark(self, nodes: Iterable[Node], own: Mark, other: Mark) -> None:
        """Put `own` on the nodes of the pass's own step, and `other` on older ones."""
        wanted, step = set(nodes), own.backward.step
        for live, node in self.facts.items():
            if node.leaf is None and node in wanted:
                live.metadata[MARK_KEY] = own if node.step == step or node.site is None else other


def _needs_its_weight(node: Node) -> bool:
    """Whether a node computes any gradient from the weight that it saved."""
    return not any(part in node.kind for part in WEIGHT_KEEPING_NODES) or node.inputs[0] is not None


def _adjacent_leaves(node: Node) -> list[Leaf]:
    found = []
    for child in node.inputs:
        for _ in range(_VIEW_HOPS):
            if child is not None and child.leaf is None and len(child.inputs) == 1 and not child.saves:
                child = child.inputs[0]
        if child is not None and child.leaf is not None:
            found.append(child.leaf)
    return found
