"""PyTorch's tensors and autograd graph, as `Autograd` in _whyhang_graph.py asks for them."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from _whyhang_graph import Edge, Node
from _whyhang_outputs import is_named_tuple
from torch.utils._pytree import SUPPORTED_NODES

TENSOR: type = torch.Tensor
MODULE: type = torch.nn.Module
CALLS_OF_A_MODULE = ("forward", "__call__", "_wrapped_call_impl", "_call_impl")


def identity_of(tensor: torch.Tensor) -> int:
    identity: int = tensor._cdata
    return identity


def takes_gradient(leaf: torch.Tensor) -> bool:
    return bool(leaf.requires_grad and leaf.is_leaf)


def looks_into(kind: type, static_graph: bool) -> tuple[bool, bool]:
    """find_unused_parameters searches the output in one way, and it and static_graph then flatten it in another."""
    flattened = kind in SUPPORTED_NODES or is_named_tuple(kind)
    searched = flattened if static_graph else issubclass(kind, (tuple, list, dict)) or dataclasses.is_dataclass(kind)
    return searched, flattened


def key_of_output(tensor: torch.Tensor, node: Node) -> tuple[int, int]:
    return (tensor._cdata, -1) if node is None else (node._sequence_nr(), tensor.output_nr)


def edge_key(node: Node, slot: int) -> tuple[int, int]:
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


def children_of(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def edges_below(node: Node, slot: int) -> Sequence[Edge]:
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    if type(node).__name__ != "_DDPSinkBackward":
        return edges
    # DDP passes all outputs through one node, but a gradient only flows from each output to its own input.
    inputs = [position for position, needed in enumerate(node.needs_input_grad[1:]) if needed]
    return [edge for position, edge in zip(inputs, edges) if position == slot]
