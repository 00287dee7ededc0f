"""Finds the tensors in what a forward returned, with the path that the user would write to reach each."""

from __future__ import annotations

import dataclasses
import json
import types
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import SUPPORTED_NODES

DEEPEST = 8
MOST_OBJECTS = 2000
MOST_OUTPUTS = 256
NEVER_HOLD_OUTPUTS = (str, bytes, int, float, type(None), type, types.ModuleType, types.FunctionType, torch.nn.Module)


class Place(NamedTuple):
    """See trace::OutputEntry."""

    path: str
    hidden_in: str
    sealed_in: str


class Found(NamedTuple):
    place: Place
    tensor: torch.Tensor


def subscript(key: object) -> str:
    """Other keys could hold the user's data, which stays out of the trace."""
    if type(key) is str:
        return f"[{json.dumps(key[:80], ensure_ascii=False)}]"
    return f"[{key}]" if type(key) is int else f"[<{type(key).__name__}>]"


def attributes(value: object) -> Iterable[tuple[str, Any]]:
    """Reads stored attributes only: a property is the user's code, and must not run."""
    for owner in type(value).__mro__:
        for name, member in vars(owner).items():
            stored = name == "__dict__" and isinstance(member, types.GetSetDescriptorType)
            if stored:
                yield from ((f".{key}", item) for key, item in member.__get__(value).items())
            elif "__slots__" in vars(owner) and isinstance(member, types.MemberDescriptorType):
                try:
                    yield f".{name}", member.__get__(value)
                except AttributeError:
                    continue


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(type(value), "_fields")


def parts_of(value: Any) -> Iterable[tuple[str, Any]]:
    if is_named_tuple(value):
        return zip((f".{name}" for name in value._fields), value)
    if isinstance(value, (tuple, list, deque)):
        return ((f"[{index}]", item) for index, item in enumerate(value))
    if isinstance(value, dict):
        return ((subscript(key), item) for key, item in dict.items(value))
    return attributes(value)


def place_within(place: Place, container: object, static_graph: bool) -> Place:
    """find_unused_parameters searches the output in one way, and it and static_graph then flatten it in another."""
    kind = type(container)
    flattened = kind in SUPPORTED_NODES or is_named_tuple(container)
    searched = (
        flattened if static_graph else isinstance(container, (tuple, list, dict)) or dataclasses.is_dataclass(kind)
    )
    return Place(
        place.path,
        place.hidden_in or ("" if searched else kind.__qualname__),
        place.sealed_in or ("" if flattened else kind.__qualname__),
    )


def find_outputs(output: object, static_graph: bool) -> list[Found]:
    """Those that require a gradient. Breadth first, so that a long list of numbers cannot use up the budget."""
    found: list[Found] = []
    queue: list[tuple[Place, int, Any]] = [(Place("output", "", ""), 0, output)]
    for place, depth, value in queue:
        if isinstance(value, torch.Tensor):
            if value.requires_grad and len(found) < MOST_OUTPUTS:
                found.append(Found(place, value))
        elif depth < DEEPEST:
            path, hidden_in, sealed_in = place_within(place, value, static_graph)
            for step, part in islice(parts_of(value), min(MOST_OUTPUTS, MOST_OBJECTS - len(queue))):
                if not isinstance(part, NEVER_HOLD_OUTPUTS):
                    queue.append((Place(path + step, hidden_in, sealed_in), depth + 1, part))
    return found
