"""Walks the autograd graph. Backward frees a graph's saved tensors and keeps its edges, so this works after it too."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

Tensor = Any
Node = Any
Edge = tuple[Node, int]


class Autograd(Protocol):
    """What differs between the frameworks. Each has a module with these."""

    TENSOR: type
    MODULE: type

    def identity_of(self, tensor: Tensor) -> int: ...

    def takes_gradient(self, leaf: Tensor) -> bool: ...

    def stored_parameters(self, root: Any) -> list[Tensor]: ...

    def looks_into(self, kind: type, static_graph: bool) -> tuple[bool, bool]:
        """Whether the wrapper finds tensors in such a container, and whether it notices one that the loss omits."""

    def key_of_output(self, tensor: Tensor, node: Node) -> tuple[int, int]: ...

    def edge_key(self, node: Node, slot: int) -> tuple[int, int]:
        """Names an output of a node without keeping the node, and the activations behind it, alive."""

    def parameters_of(self, node: Node, index_of: Mapping[int, int]) -> list[int]: ...

    def children_of(self, node: Node) -> list[Node]: ...

    def edges_below(self, node: Node, slot: int) -> Sequence[Edge]:
        """Those to which a gradient flows from that output of the node."""


def parameters_behind(autograd: Autograd, outputs: Sequence[Tensor], index_of: Mapping[int, int]) -> list[set[int]]:
    """For each output, the parameters that it depends on.

    One pass serves all outputs: in topological order, each node hands its children a bit for every output above it.
    """
    behind = [{index_of[own]} if own in index_of else set() for own in map(autograd.identity_of, outputs)]
    above: dict[Node, int] = defaultdict(int)
    for position, output in enumerate(outputs):
        if output.grad_fn is not None:
            above[output.grad_fn] |= 1 << position

    children: dict[Node, list[Node]] = {}
    parents: Counter[Node] = Counter()
    stack = list(above)
    while stack:
        node = stack.pop()
        if node not in children:
            children[node] = autograd.children_of(node)
            parents.update(children[node])
            stack += children[node]

    stack = [node for node in above if not parents[node]]
    while stack:
        node = stack.pop()
        if parameters := autograd.parameters_of(node, index_of):
            for position, found in enumerate(behind):
                if above[node] >> position & 1:
                    found.update(parameters)
        for child in children[node]:
            above[child] |= above[node]
            parents[child] -= 1
            if not parents[child]:
                stack.append(child)
    return behind


def reached_from(
    autograd: Autograd, roots: Iterable[Edge], index_of: Mapping[int, int]
) -> tuple[dict[tuple[int, int], Edge], set[int]]:
    """The edges through which a gradient flows from the roots, by key, and the parameters that it reaches."""
    visited: set[Edge] = set()
    parameters: set[int] = set()
    stack = list(roots)
    while stack:
        edge = stack.pop()
        if edge not in visited:
            visited.add(edge)
            parameters.update(autograd.parameters_of(edge[0], index_of))
            stack += autograd.edges_below(*edge)
    return {autograd.edge_key(*edge): edge for edge in visited}, parameters
