"""Paddle's tensors and autograd graph, as `Autograd` in _whyhang_graph.py asks for them.

A parameter is known by the node that accumulates its gradient. Paddle does not tell which output of a node an edge has.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import paddle
from _whyhang_graph import Edge, Node, Tensor

TENSOR: type = paddle.Tensor
MODULE: type = paddle.nn.Layer


def identity_of(tensor: Tensor) -> int:
    node = tensor.grad_fn
    return id(tensor) if node is None else int(node.node_ptr())


def takes_gradient(leaf: Tensor) -> bool:
    return not leaf.stop_gradient


def stored_parameters(root: Any) -> list[Tensor]:
    return list(paddle.nn.Layer.parameters(root))


def looks_into(kind: type, static_graph: bool) -> tuple[bool, bool]:
    """It finds tensors in these, and in none does it notice one that the loss leaves out."""
    return issubclass(kind, (tuple, list, dict)), False


def key_of_output(tensor: Tensor, node: Node) -> tuple[int, int]:
    return (id(tensor), 0) if node is None else edge_key(node, 0)


def edge_key(node: Node, slot: int) -> tuple[int, int]:
    """A later node may get the address of one that has been freed, but seldom its name too."""
    return node.node_ptr(), hash(node.name())


def parameters_of(node: Node, index_of: Mapping[int, int]) -> list[int]:
    index = index_of.get(node.node_ptr())
    return [] if index is None else [index]


def children_of(node: Node) -> list[Node]:
    return [child for child in node.next_functions if child is not None]


def edges_below(node: Node, slot: int) -> Sequence[Edge]:
    return [(child, 0) for child in children_of(node)]
