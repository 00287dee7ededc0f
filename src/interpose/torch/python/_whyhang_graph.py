"""Walks the autograd graph. Backward frees a graph's saved tensors and keeps its edges, so this works after it too."""

from __future__ import annotations

import functools
import types
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

Node = Any
Edge = tuple[Node, int]
CALLS_OF_A_MODULE = ("forward", "__call__", "_wrapped_call_impl", "_call_impl")


def edge_key(node: Node, slot: int) -> tuple[int, int]:
    """Names an output of a node without keeping the node, and the activations behind it, alive."""
    if type(node).__name__ == "AccumulateGrad":
        return node.variable._cdata, -1
    return node._sequence_nr(), slot


def stored_parameters(root: Any) -> list[torch.Tensor]:
    """Like Module.parameters(), which the job may have overridden."""
    modules, seen = [root], {id(root), id(None)}
    for module in modules:
        for _, child in module._modules.items():
            if id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    return [tensor for module in modules for _, tensor in module._parameters.items() if tensor is not None]


def parameters_of(node: Node, index_of: Mapping[int, int]) -> list[int]:
    kind = type(node).__name__
    tensors: Iterable[torch.Tensor] = ()
    if kind == "AccumulateGrad":
        tensors = (node.variable,)
    elif kind == "CheckpointFunctionBackward":  # a re-entrant checkpoint builds its part of the graph only in backward
        function = getattr(node, "run_function", None)
        while isinstance(function, functools.partial):
            function = function.func
        if type(function) is types.MethodType and getattr(function, "__name__", "") in CALLS_OF_A_MODULE:
            function = function.__self__
        if issubclass(type(function), torch.nn.Module):
            tensors = stored_parameters(function)
    return [index_of[tensor._cdata] for tensor in tensors if tensor._cdata in index_of]


def parameters_behind(outputs: Sequence[torch.Tensor], index_of: Mapping[int, int]) -> list[set[int]]:
    """For each output, the parameters that it depends on.

    One pass serves all outputs: in topological order, each node hands its children a bit for every output above it.
    """
    behind = [{index_of[output._cdata]} if output._cdata in index_of else set() for output in outputs]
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
            children[node] = [child for child, _ in node.next_functions if child is not None]
            parents.update(children[node])
            stack += children[node]

    stack = [node for node in above if not parents[node]]
    while stack:
        node = stack.pop()
        if parameters := parameters_of(node, index_of):
            for position, found in enumerate(behind):
                if above[node] >> position & 1:
                    found.update(parameters)
        for child in children[node]:
            above[child] |= above[node]
            parents[child] -= 1
            if not parents[child]:
                stack.append(child)
    return behind


def edges_below(node: Node, slot: int) -> Sequence[Edge]:
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    if type(node).__name__ != "_DDPSinkBackward":
        return edges
    # DDP passes all outputs through one node, but a gradient only flows from each output to its own input.
    inputs = [position for position, needed in enumerate(node.needs_input_grad[1:]) if needed]
    return [edge for position, edge in zip(inputs, edges) if position == slot]


def reached_from(roots: Iterable[Edge], index_of: Mapping[int, int]) -> tuple[dict[tuple[int, int], Edge], set[int]]:
    """The edges through which a gradient flows from the roots, by key, and the parameters that it reaches."""
    visited: set[Edge] = set()
    parameters: set[int] = set()
    stack = list(roots)
    while stack:
        edge = stack.pop()
        if edge not in visited:
            visited.add(edge)
            parameters.update(parameters_of(edge[0], index_of))
            stack += edges_below(*edge)
    return {edge_key(*edge): edge for edge in visited}, parameters
