"""A model of `torch.utils.data`. Batches have no graph, unless the dataset holds tensors that have one."""

from __future__ import annotations

import ast

from gradwhy.symbolic.harmless import harmless
from gradwhy.symbolic.machine import Machine
from gradwhy.symbolic.values import (
    Entries,
    Invocation,
    Items,
    Method,
    Object,
    Series,
    Tensor,
    Value,
    ops_in,
    parts,
    plain,
)


class Loaders:
    def __init__(self, machine: Machine) -> None:
        self._machine, self._state = machine, machine.state

    def function(self, name: str, call: Invocation) -> Value:
        first = call.given(0, "dataset")
        if name == "DataLoader":
            return self._loader(first, call)
        if not ops_in(*call.values):
            data = harmless()
            data.length = first.length if name == "TensorDataset" and type(first) is Tensor else None
            return data
        if name == "TensorDataset" and not call.is_open:
            columns = Items("tuple", tuple(call.arguments))
            return Series(None, lambda *_: self._rows(columns, call.node), columns)
        return first if name == "Subset" else self._state.derived(call.node, *call.values)

    def _rows(self, value: Value, node: ast.AST) -> Value:
        """Some rows of each tensor, in a new one."""
        if type(value) is Items and value.exact:
            return Items("tuple", tuple(self._rows(part, node) for part in value.items))
        if type(value) is Entries and value.exact:
            return Entries({key: self._rows(part, node) for key, part in value.items()})
        if type(value) is Tensor and value.certain:
            return self._machine.tensors.compute("clone", node, [value])
        return self._state.derived(node, value)

    def _loader(self, dataset: Value, call: Invocation) -> Series:
        machine, node = self._machine, call.node
        size, collate = plain(call.given(1, "batch_size", 1)), call.options.get("collate_fn")
        graphs = [op for op in ops_in(dataset, collate) if not op.is_data]
        is_live = any(op.sure for op in graphs)
        has_networks = any(type(part) is Object and part.is_module for part in parts(dataset))
        item = machine.own_attribute(dataset, "__getitem__", node) if is_live and not has_networks else None

        def batch(index: int, count: Value) -> Value:
            if is_live and collate is None and type(dataset) is Series:
                return dataset.member(index, count)
            if type(item) is Method and collate is None:
                return self._rows(machine.call(item, Invocation(node, [Tensor()])), node)
            if is_live:
                return self._state.derived(node, dataset, collate)
            rows = self._state.data(node) if graphs else Tensor()
            rows.axes = 2 * (type(size) is int and size > 1 and collate is None)
            return rows

        if type(own := machine.own_attribute(dataset, "__iter__", node)) is Method:
            machine.doubt.forget(own.function, tensors=False)  # it runs between the steps
        loader = Series(_batches(dataset, size), batch, dataset if is_live else None)
        loader.over_data, loader.is_shuffled = True, plain(call.given(2, "shuffle")) is True
        return loader


def _batches(dataset: Value, size: Value) -> int | None:
    """1 where a batch is, or may well be, the whole dataset."""
    if type(size) is Tensor and size.size_at:
        return 1
    length = dataset.length if type(dataset) is Tensor else None
    return 1 if length is not None and type(size) is int and size >= length else None
