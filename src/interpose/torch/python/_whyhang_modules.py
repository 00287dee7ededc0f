"""Names modules, and the objects on which FSDP's functions run, by their addresses."""

from __future__ import annotations

import re
import sys
import traceback
import weakref
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import torch

ROOT = "the root module"

# By the outermost module. The names of those that it gains later are not known.
names_within: weakref.WeakKeyDictionary[Any, dict[int, str]] = weakref.WeakKeyDictionary()


def plain(name: str) -> str:
    """Without the parts that wrappers add."""
    return re.sub(r"^(module\.)+|_orig_mod\.|_(checkpoint|fsdp)_wrapped_module\.", "", name)


def name_unit(group: Any) -> str:
    return plain(group._module_fqn or "") or ROOT


def running_modules() -> Iterator[tuple[int, str]]:
    """Those whose forward this thread is in, but for the outermost."""
    call = torch.nn.Module._call_impl.__code__
    running = [frame.f_locals["self"] for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is call]
    if not running or type(running[-1]).__hash__ is not object.__hash__:  # type: ignore[comparison-overlap]
        return
    outermost = running.pop()
    if outermost not in names_within:
        names_within[outermost] = {id(module): name for name, module in outermost.named_modules()}
    for module in running:
        if name := names_within[outermost].get(id(module)):
            yield id(module), plain(name + ".").removesuffix(".")


def modules_of_fully_shard() -> Iterator[tuple[int, str]]:
    states = getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})
    for held in list(states.values()):
        state = held() if isinstance(held, weakref.ref) else held
        for group in getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]:
            if getattr(group, "_module_fqn", None) is not None:
                yield id(group), name_unit(group)


def modules_of_wrapper(state: Any) -> Iterator[tuple[int, str]]:
    """For FullyShardedDataParallel, whose functions run on a handle or on its state."""
    order = getattr(state, "_exec_order_data", None)
    for member in getattr(state, "_all_fsdp_states", None) or [state]:
        handle = getattr(member, "_handle", None)
        parameters = getattr(order, "param_to_fqn", {}).get(getattr(handle, "flat_param", None))
        if parameters:
            parts = zip(*(parameter.split(".")[:-1] for parameter in parameters))
            name = ".".join(part[0] for part in takewhile(lambda part: len(set(part)) == 1, parts)) or ROOT
            yield from ((id(handle), name), (id(member), name))
