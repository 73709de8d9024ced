"""Give tensors the names that the user knows them by."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection
from itertools import islice, pairwise
from types import FrameType
from typing import Any, Literal

import torch

from gradwhy.hooks import torch_api
from gradwhy.observe import heap
from gradwhy.observe.heap import Link
from gradwhy.observe.walks import TooLarge, Walk
from gradwhy.record.leaves import Leaves
from gradwhy.trace.facts import Holder, Node

_ITEMS_SEARCHED = 5000
_HOLDERS_A_VARIABLE = 64  # beyond those in the graph at fault
_ITEMS_NAMED = 100


def find_holders(
    frame: FrameType | None,
    walk: Walk,
    storages: list[range],
    namespace: dict[str, Any] | None = None,
    wanted: Callable[[torch.Tensor], bool] | None = None,
    most: int = _HOLDERS_A_VARIABLE,
) -> list[Holder]:
    """The names of the `wanted` tensors, or else of all that have a graph or lie in `storages`.

    Their graphs are added to the walk.
    """
    holders = []
    taken: Counter[str] = Counter()
    in_graph = set(walk.facts)
    for link in heap.search(frame, _ITEMS_SEARCHED, namespace):
        if not issubclass(type(link.value), torch.Tensor) or torch.nn.parameter.is_lazy(link.value):
            continue
        live, address = torch_api.quiet_grad_fn(link.value), torch_api.address_of(link.value)
        if not (wanted(link.value) if wanted else live is not None or any(address in one for one in storages)):
            continue
        links = _from_users_object(link.chain())
        if not links:
            continue
        variable = heap.spell(_up_to_variable(links))
        taken[variable] += live not in in_graph
        if live in in_graph or taken[variable] <= most:
            try:
                holders.append(_holder(links, walk.add(live) if live is not None else None, address))
            except TooLarge:
                break
    return holders


def find_in_libraries(walk: Walk, nodes: Collection[Node]) -> list[Holder]:
    """The stores of libraries that hold one of these nodes, as `parametrize.cached()` has one."""
    found = []
    for module, tensor in heap.in_library_stores():
        if (node := walk.facts.get(torch_api.quiet_grad_fn(tensor))) in nodes:
            found.append(Holder("", "", "", "closure", None, None, "dict", "dict", node, 0, library=module))
    return found


def _from_users_object(links: list[Link]) -> list[Link]:
    """The links as the user would write them: from `self`, their own object, if they start inside a framework."""
    if links[0].scope is not None and not _is_private(links):
        return links
    for at in reversed(range(len(links) - 1)):
        if heap.is_users_class(type(links[at].value)):
            return [links[at]._replace(kind="local", key="self"), *links[at + 1 :]]
    return []


def _up_to_variable(links: list[Link]) -> list[Link]:
    """The links up to the last name before the items: what a statement would assign to, or append to."""
    named = [at for at, link in enumerate(links) if link.kind in ("local", "closure", "attribute")]
    # A long list of records is the store itself; a short list of the user's objects only leads to one.
    for at in named:
        value = links[at].value
        if at < named[-1] and links[at + 1].kind == "item" and not isinstance(links[at + 1].value, torch.nn.Module):
            if type(value) is deque or (type(value) is list and len(value) > 16):
                return links[: at + 1]
    return links[: named[-1] + 1]


def _holder(links: list[Link], node: Node | None, address: int) -> Holder:
    leading = _up_to_variable(links)
    last = leading[-1]
    boxes = [
        type(before.value)
        for before, link in zip(links[len(leading) - 1 :], links[len(leading) :], strict=False)
        if link.kind == "item"
    ]
    container = None
    if boxes:
        bounded = any(type(link.value) is deque and link.value.maxlen is not None for link in links)
        container = "bounded" if bounded else "dict" if issubclass(boxes[0], dict) else "list"
    below = len(links) - len(leading)
    flat = next((cls.__name__ for cls in (tuple, list, dict) if issubclass(type(last.value), cls)), "object")
    kind: Literal["local", "attribute", "closure"] = last.kind  # type: ignore[assignment]
    owner = leading[-2].value if kind == "attribute" else None
    if issubclass(type(owner), type(torch)):  # a global of one of the user's modules
        kind, owner = "closure", None
    return Holder(
        heap.spell(links).replace("[Ellipsis]", "[...]"),
        heap.spell(leading),
        last.key,
        kind,
        last.scope if kind == "local" else None,
        None if owner is None else type(owner).__name__,
        container,
        "tensor" if below == 0 else flat if below == 1 else "nested",
        node,
        address,
        _layout([link.value for link in links[len(leading) - 1 : -1]]),
        links[0].scope,
    )


def _layout(boxes: list[Any]) -> tuple[str, ...]:
    kinds: dict[type, str] = {tuple: "tuple", list: "list", dict: "dict"}
    named = ("named" if issubclass(type(box), tuple) else "object" for box in boxes)
    layout = tuple(kinds.get(type(box), other) for box, other in zip(boxes, named, strict=True))
    parts = () if not boxes or layout[-1] == "object" else boxes[-1].values() if layout[-1] == "dict" else boxes[-1]
    return layout + ("mixed",) * any(not issubclass(type(part), torch.Tensor) for part in islice(parts, 64))


def name_leaves(
    frame: FrameType | None, leaves: Leaves, namespace: dict[str, Any] | None = None, for_map: bool = False
) -> None:
    """Name every parameter by its path from the outermost module around it, as in `lookup.weight`.

    A map also takes up the parameters that were made before recording began, and prefers the outermost variables.
    """
    modules: dict[int, Link] = {}
    optimizers = {id(tracked.optimizer()): tracked.fact for tracked in leaves.optimizers()}
    best: dict[object, tuple[bool, str]] = {}
    looped = heap.loop_variables(frame)
    for position, link in enumerate(heap.search(frame, _ITEMS_NAMED, namespace, for_map)):
        cls = type(link.value)
        if issubclass(cls, torch.nn.Module):
            modules[position] = link
            for parameter in list(torch_api.parameters_of(link.value).values()) if for_map else ():
                if parameter is not None and parameter.grad_fn is None:
                    leaves.track(parameter)
        elif id(link.value) in optimizers and can_be_typed(link.chain()):
            optimizers[id(link.value)].name = heap.spell(link.chain())
        elif issubclass(cls, torch.Tensor) and (tracked := leaves.find(link.value)) and not tracked.fact.in_module:
            name = heap.spell(_from_users_object(link.chain()) or link.chain())
            # A loop's variable that is left over says nothing.
            quality = (link.scope and link.scope.function, link.key) in looped, name
            if tracked.fact not in best or quality[0] < best[tracked.fact][0]:
                best[tracked.fact] = quality
                tracked.fact.name, tracked.fact.position = name, (position,)
            if link.parent is not None and issubclass(type(link.parent.value), torch.nn.Module):
                tracked.fact.name, tracked.fact.in_module = name, True
                tracked.fact.is_buffer = link.key in torch_api.buffers_of(link.parent.value)
        elif issubclass(cls, torch.Tensor) and link.parent and issubclass(type(link.parent.value), torch.nn.Module):
            _name_source(link, leaves)
    nested = {id(child) for link in modules.values() for child in torch_api.children_of(link.value).values()}
    for position, link in reversed(modules.items()):
        if id(link.value) not in nested:
            links = link.chain()
            name_module(
                link.value, heap.spell(links) if can_be_typed(links) else type(link.value).__name__, leaves, position
            )


def can_be_typed(links: list[Link]) -> bool:
    """Whether a name starts at a variable of the user's, and goes through no private attribute of a library."""
    return links[0].scope is not None and all(link.key is not Ellipsis for link in links) and not _is_private(links)


def _is_private(links: list[Link]) -> bool:
    owners = (owner for owner, link in pairwise(links) if link.kind == "attribute" and link.key.startswith("_"))
    return not all(heap.is_users_object(owner.value) for owner in owners)


def _name_source(link: Link, leaves: Leaves) -> None:
    """`nn.Parameter(...).to(device)` leaves the parameter no name but that of its copy."""
    node = torch_api.quiet_grad_fn(link.value)
    source = getattr(node.next_functions[0][0], "variable", None) if node and len(node.next_functions) == 1 else None
    tracked = None if source is None else leaves.find(source)
    if tracked and tracked.fact.name is None:
        tracked.fact.name = heap.spell(link.chain())


def name_module(root: torch.nn.Module, network: str, leaves: Leaves, position: int = 0) -> None:
    pending: list[tuple[torch.nn.Module, str, tuple[int, ...]]] = [(root, network, (position,))]
    seen = {id(root)}
    for module, path, place in pending:
        for at, (name, parameter) in enumerate(list(torch_api.parameters_of(module).items())):
            if parameter is not None and (tracked := leaves.find(parameter)):
                leaf = tracked.fact
                leaf.name, leaf.network, leaf.in_module = _join(path, name), network, True
                leaf.position = (*place, 0, at)
                leaf.in_eval_mode = vars(module).get("training") is False
        for at, (name, child) in enumerate(list(torch_api.children_of(module).items()), 1):
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                pending.append((child, _join(path, name), (*place, at)))


def _join(path: str, name: str) -> str:
    return f"{path}[{name}]" if name.isdigit() else f"{path}.{name}"
