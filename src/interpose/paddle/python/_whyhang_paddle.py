"""What libwhyhang.so calls, from within Paddle's C++. The arguments are in the locals of Paddle's own frames."""

from __future__ import annotations

import weakref
from typing import Any

import _whyhang_paddle_autograd
from _whyhang_frames import locals_of
from _whyhang_graph import Edge
from _whyhang_guard import entry_point
from _whyhang_source import Source, find_paddle_source
from _whyhang_tracker import Answer, Tracker

DATA_PARALLEL = "paddle/distributed/parallel.py"

# The weak reference drops the tracker, and its hold on the parameters, along with the wrapper.
trackers: dict[int, tuple[Tracker, weakref.ref[Any]]] = {}


@entry_point
def describe_group() -> tuple[str, list[int]] | None:
    """The name and the members, unless it is the default group."""
    found = locals_of("paddle/distributed/collective.py", "gid", "ranks")
    return None if found is None else (str(found["gid"]), list(map(int, found["ranks"])))


@entry_point
def adopt_model(key: int) -> tuple[str, str, int, bool, list[str], list[int], list[int], int] | None:
    """See ModelField in replica.h."""
    found = locals_of(DATA_PARALLEL, "self", "trainable_parameters", due_in="init_reducer")
    if found is None:
        return None
    wrapper, parameters = found["self"], found["trainable_parameters"]
    reference = weakref.ref(wrapper, lambda _, forget=trackers.pop: forget(key, None))  # type: ignore[misc]
    trackers[key] = Tracker(_whyhang_paddle_autograd, parameters), reference
    names = {id(parameter): name for name, parameter in wrapper._layers.named_parameters()}
    return (
        type(wrapper._layers).__name__,
        f"{wrapper.group.id} {wrapper.group.ranks}",
        wrapper.group.nranks,
        bool(wrapper.find_unused_parameters),
        [names.get(id(parameter), "") for parameter in parameters],
        [],
        [],
        sum(parameter.size for parameter in parameters),
    )


@entry_point
def describe_source() -> Source | None:
    found = locals_of(DATA_PARALLEL, "self", "trainable_parameters")
    return None if found is None else find_paddle_source(found["self"]._layers)


@entry_point
def after_forward(key: int, joins_earlier_forwards: int) -> Answer | None:
    found = locals_of(DATA_PARALLEL, "self", "outputs")
    if found is None or key not in trackers:
        return None
    return trackers[key][0].after_forward(found["outputs"], bool(joins_earlier_forwards), False)


def loss_edges() -> list[Edge]:
    if found := locals_of("paddle/autograd/backward_mode.py", "tensors"):
        losses = found["tensors"]
    elif found := locals_of("dygraph/tensor_patch_methods.py", "self", "retain_graph"):
        losses = [found["self"]]
    else:
        losses = []
    return [(loss.grad_fn, 0) for loss in losses if loss.grad_fn is not None]


@entry_point
def after_backward(key: int, finished: int) -> Answer | None:
    if key not in trackers:
        return None
    tracker, reference = trackers[key]
    wrapper = reference()
    return tracker.after_backward(loss_edges(), bool(finished), None if wrapper is None else wrapper._layers)
