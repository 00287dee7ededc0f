"""The models that FSDP, DeepSpeed and Megatron-Core wrap. Each function reads that framework's internals."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from _whyhang_modules import name_unit, plain

FSDP, FSDP2, DEEPSPEED, MEGATRON, PYTHON_REDUCER = range(1, 6)  # trace::Wrapper
DETAILS = {
    kind: f"the steps and parameters of {name}"
    for kind, name in enumerate(("FSDP", "FSDP2", "DeepSpeed", "Megatron-Core", "python_reducer"), FSDP)
}


class Unit(NamedTuple):
    address: int
    name: str
    parameters: list[int]  # the addresses of FSDP's own objects


class Description(NamedTuple):
    class_name: str
    names: list[str]
    units: list[Unit]
    needs_all_gradients: bool


# A key is an index into `roots`, plus one. It is found by an object that all parts of a model share.
roots: list[tuple[int, weakref.ref[Any]]] = []
keys: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def key_of_root(kind: int, root: Any) -> int:
    shared = root._comm_ctx if kind == FSDP2 else root._exec_order_data if kind == FSDP else root
    if shared not in keys:
        roots.append((kind, weakref.ref(root)))
        keys[shared] = len(roots)
    return keys[shared]


def root_of(key: int) -> tuple[int, Any]:
    kind, reference = roots[key - 1]
    return kind, reference()


def groups_of(root: Any) -> Iterator[Any]:
    for state in root._state_ctx.all_states:
        yield from filter(
            None, getattr(state, "_fsdp_param_groups", None) or [getattr(state, "_fsdp_param_group", None)]
        )


def shared_parameters(root: Any) -> list[tuple[str, Any]]:
    """Without those of experts, which only some ranks have."""
    named = root.module.named_parameters()
    return [(name, each) for name, each in named if each.requires_grad and getattr(each, "allreduce", True)]


def describe(key: int) -> Description:
    kind, root = root_of(key)
    if kind == FSDP2:
        groups = list(groups_of(root))
        names = [plain(each._param_fqn or "") for group in groups for each in group.fsdp_params]
        units = [Unit(id(group), name_unit(group), list(map(id, group.fsdp_params))) for group in groups]
        return Description(type(root._modules[0]).__name__.removeprefix("FSDP"), names, units, True)
    class_name = type(getattr(root, "module", root)).__name__
    if kind == FSDP:  # it reduces zeros for a parameter that has no gradient
        return Description(class_name, [], [], False)
    needs_all = kind == PYTHON_REDUCER or (
        root.zero_optimization_stage() > 0 if kind == DEEPSPEED else root.ddp_config.overlap_grad_reduce
    )
    return Description(class_name, [plain(name) for name, _ in shared_parameters(root)], [], bool(needs_all))


def leaves(key: int) -> list[int]:
    kind, root = root_of(key)
    if kind != FSDP2:
        return [] if kind == FSDP else [parameter._cdata for _, parameter in shared_parameters(root)]
    gathered = (getattr(each, "_unsharded_param", None) for group in groups_of(root) for each in group.fsdp_params)
    return [0 if parameter is None else parameter._cdata for parameter in gathered]


def reduces(key: int) -> bool:
    """Whether the backward that is beginning will reduce the gradients."""
    kind, root = root_of(key)
    if root is None:
        return True
    if kind == FSDP2:
        return all(group.reduce_grads and group.all_reduce_grads for group in groups_of(root))
    if kind == FSDP:
        return bool(root._sync_gradients)
    if kind == PYTHON_REDUCER:
        return bool(root.require_backward_grad_sync)
    if kind == MEGATRON:
        return all(group.is_last_microbatch for group in root.bucket_groups)
    return bool(root.zero_optimization_stage() > 1 or root.is_gradient_accumulation_boundary())
