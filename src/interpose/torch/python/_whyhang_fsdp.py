"""Names the objects on which FSDP's functions run, by their addresses. A layout that is not known gives no names."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

ROOT = "the root module"


def modules_of_fully_shard() -> Iterator[tuple[int, str]]:
    states = getattr(sys.modules.get("torch.distributed._composable_state"), "_module_state_mapping", {})
    for held in list(states.values()):
        state = held() if isinstance(held, weakref.ref) else held
        for group in getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]:
            name = getattr(group, "_module_fqn", None)
            if name is not None:
                yield id(group), name.replace("_orig_mod.", "") or ROOT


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
