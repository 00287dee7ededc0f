"""Finds the tensors in what a forward returned, with the path that the user would write to reach each."""

from __future__ import annotations

import traceback
import types
import weakref
from collections import deque
from collections.abc import Iterable
from itertools import islice
from json.encoder import encode_basestring
from typing import Any

from _whyhang_graph import Autograd, Tensor

DEEPEST = 8
MOST_OBJECTS = 2000
MOST_OUTPUTS = 256
SEQUENCES: tuple[Any, ...] = (tuple, list, deque)
NEVER_HOLD_OUTPUTS = (str, bytes, int, float, type(None), type, types.ModuleType, types.FunctionType)

# These are made at every step, and a named tuple is slow to make.
Place = tuple[str, str, str]  # path, hidden_in and sealed_in: see trace::OutputEntry
Output = tuple[Place, tuple[int, int], "weakref.ref[Tensor]", str]  # with the key of its edge, and its kind of node
WHOLE_OUTPUT: Place = ("output", "", "")


def is_hidden(place: Place) -> bool:
    return bool(place[1])


def subscript(key: object) -> str:
    """Other keys could hold the user's data, which stays out of the trace."""
    if type(key) is str:
        return f"[{encode_basestring(key[:80])}]"
    return f"[{key}]" if type(key) is int else f"[<{type(key).__name__}>]"


def attributes(value: object) -> Iterable[tuple[str, Any]]:
    """Reads stored attributes only: a property is the user's code, and must not run."""
    for owner in type(value).__mro__:
        members = vars(owner)
        for name, member in members.items() if "__slots__" in members else ():
            if isinstance(member, types.MemberDescriptorType):
                try:
                    yield f".{name}", member.__get__(value)
                except AttributeError:
                    continue
        if isinstance(stored := members.get("__dict__"), types.GetSetDescriptorType):
            for key, item in stored.__get__(value).items():
                yield f".{key}", item


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def parts_of(value: Any) -> Iterable[tuple[str, Any]]:
    """Goes by type() and the base's iterator, since isinstance() and iter() would run a proxy's or subclass's code."""
    kind: Any = type(value)
    if is_named_tuple(kind):
        return zip((f".{name}" for name in kind._fields), tuple.__iter__(value))
    for base in SEQUENCES:
        if issubclass(kind, base):
            return ((f"[{index}]", item) for index, item in enumerate(base.__iter__(value)))
    if issubclass(kind, dict):
        return ((subscript(key), item) for key, item in dict.items(value))
    return attributes(value)


def pass_on_if_foreign(error: Exception) -> None:
    """Code of the job's own only runs here as a signal handler, and what that raises is meant for the job."""
    if any(not frame.f_code.co_filename.startswith("<_whyhang") for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error


def as_output(autograd: Autograd, place: Place, tensor: Tensor) -> list[Output]:
    """Nothing if it cannot take a gradient."""
    try:
        node = tensor.grad_fn
    except RuntimeError as error:  # one of several views of a tensor that was since changed in place
        pass_on_if_foreign(error)
        return []
    if node is None and not autograd.takes_gradient(tensor):
        return []
    return [(place, autograd.key_of_output(tensor, node), weakref.ref(tensor), type(node).__name__)]


def find_outputs(autograd: Autograd, output: object, static_graph: bool) -> list[Output]:
    """Those that require a gradient. Breadth first, so that a long list of numbers cannot use up the budget."""
    if type(output) is autograd.TENSOR:
        return as_output(autograd, WHOLE_OUTPUT, output)
    found: list[Output] = []
    queue: list[tuple[Place, int, Any]] = [(WHOLE_OUTPUT, 0, output)]
    opened: set[int] = set()
    for place, depth, value in queue:
        kind = type(value)
        path, hidden_in, sealed_in = place
        if issubclass(kind, autograd.TENSOR):
            if len(found) < MOST_OUTPUTS:
                found += as_output(autograd, place, value)
        elif depth < DEEPEST and not (hidden_in and id(value) in opened):
            opened.add(id(value))
            searched, flattened = autograd.looks_into(kind, static_graph)
            hidden_in = hidden_in or ("" if searched else kind.__qualname__)
            sealed_in = sealed_in or ("" if flattened else kind.__qualname__)
            try:
                for step, part in islice(parts_of(value), min(MOST_OUTPUTS, MOST_OBJECTS - len(queue))):
                    if type(part) is autograd.TENSOR or not issubclass(
                        type(part), (NEVER_HOLD_OUTPUTS, autograd.MODULE)
                    ):
                        queue.append(((path + step, hidden_in, sealed_in), depth + 1, part))
            except RuntimeError as error:  # another thread changed an object that the output refers to
                pass_on_if_foreign(error)
    return found
