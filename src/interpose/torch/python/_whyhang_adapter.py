"""What libwhyhang.so calls, from within PyTorch's C++. The arguments are in the locals of PyTorch's own frames."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

import _whyhang_autograd
import _whyhang_guard
import _whyhang_opcodes
import _whyhang_patches
import _whyhang_wrappers as wrappers
import torch
from _whyhang_frames import locals_of
from _whyhang_graph import Edge
from _whyhang_guard import entry_point, reads
from _whyhang_modules import modules_of_fully_shard, modules_of_wrapper, running_modules
from _whyhang_outputs import WHOLE_OUTPUT, pass_on_if_foreign
from _whyhang_source import Source, find_source
from _whyhang_tracker import Answer, Tracker
from _whyhang_worlds import Store, describe_store, tcp_store
from torch import Tensor

_whyhang_guard.shield[0] = torch._C.DisableTorchFunction
has_torch_function = torch._C._has_torch_function_unary
set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame

# The weak reference drops the tracker, and its hold on the parameters, along with the wrapper.
trackers: dict[int, tuple[Tracker, weakref.ref[Any]]] = {}

# Given by the library.
second_argument_in: Callable[[CodeType | None], object]
# The code whose second argument is a forward's output, once it has been found.
ending_forward: CodeType | None = None


describe_opcodes = entry_point(_whyhang_opcodes.describe_opcodes)


@entry_point
def describe_rendezvous() -> tuple[int, int, Store] | None:
    """The rank, the world size and the store."""
    if found := locals_of("distributed/rendezvous.py", "rank", "world_size", "hostname", "port"):
        return int(found["rank"]), int(found["world_size"]), tcp_store(found["hostname"], found["port"])
    return None


@entry_point
def describe_group() -> tuple[str, str, list[int], bool, Store, bool] | None:
    """See GroupField in groups.cpp. A group that has its whole world has no ranks, and a fake one only pretends."""
    for ranks in ("global_ranks_in_group", "global_ranks_in_my_group"):
        if found := locals_of("distributed/distributed_c10d.py", "group_name", ranks):
            return (
                str(found["group_name"]),
                found.get("group_desc") or "",
                list(map(int, found[ranks])),
                str(found.get("backend")) == "fake",
                describe_store(found.get("store")),
                "backend_class" in found,
            )
    # split_group works the global ranks out only once the group is made.
    if found := locals_of("distributed/distributed_c10d.py", "group_name", "my_group", "parent_group_to_global_ranks"):
        members = [int(found["parent_group_to_global_ranks"][rank]) for rank in found["my_group"]]
        is_fake = str(found.get("pg_backend")) == "fake"
        return str(found["group_name"]), found.get("group_desc") or "", members, is_fake, describe_store(None), False
    return None


def modules_around(name: str) -> set[str]:
    return {name[:position] for position, character in enumerate(name) if character == "."}


def names_in(wrapper: Any) -> dict[int, str]:
    return {id(parameter): name.replace("_orig_mod.", "") for name, parameter in wrapper.module.named_parameters()}


def key_of_group(group: Any) -> str:
    world = torch.distributed.distributed_c10d._world
    return f"{world.pg_names.get(group)} {list(world.pg_group_ranks.get(group, ()))}"


@entry_point
def describe_parameters() -> tuple[str, int, list[str], list[str]] | None:
    """The group, its size, and the names and shapes of what DDP is about to compare across it."""
    found = locals_of("nn/parallel/distributed.py", "self", "parameters")
    if found is None:
        return None
    wrapper, parameters = found["self"], found["parameters"]
    names = names_in(wrapper)
    return (
        key_of_group(wrapper.process_group),
        wrapper.process_group.size(),
        [names.get(id(parameter), "") for parameter in parameters],
        [f"{str(parameter.dtype).removeprefix('torch.')}{list(parameter.shape)}" for parameter in parameters],
    )


@entry_point
def adopt_model(key: int) -> tuple[str, str, int, bool, list[str], list[int], list[int], int] | None:
    """See ModelField in replica.h."""
    found = locals_of("nn/parallel/distributed.py", "self", "parameters", due_in="_ddp_init_helper")
    if found is None:
        return None
    wrapper, parameters = found["self"], found["parameters"]
    watch = weakref.ref(wrapper, lambda _, forget=trackers.pop: forget(key, None))  # type: ignore[misc]
    trackers[key] = Tracker(_whyhang_autograd, parameters), watch
    names = names_in(wrapper)
    trained = {id(parameter) for parameter in parameters}
    mixed = {module for other in names.keys() - trained for module in modules_around(names[other])}
    return (
        type(getattr(wrapper.module, "_orig_mod", wrapper.module)).__name__,
        key_of_group(wrapper.process_group),
        wrapper.process_group.size(),
        bool(wrapper.find_unused_parameters),
        [names.get(id(parameter), "") for parameter in parameters],
        [parameter._cdata for parameter in parameters],
        [len(mixed & modules_around(names.get(id(parameter), ""))) for parameter in parameters],
        sum(parameter.numel() for parameter in parameters),
    )


@entry_point
def describe_source() -> Source | None:
    def self_in(*files: str) -> Any:
        return next((found["self"] for file in files if (found := locals_of(file, "self"))), None)

    found = locals_of("nn/parallel/distributed.py", "self", "parameters")
    if found is None:
        return None
    return find_source(
        getattr(found["self"].module, "_orig_mod", found["self"].module),
        self_in("/transformers/trainer.py"),
        self_in("/lightning/pytorch/strategies/ddp.py", "/pytorch_lightning/strategies/ddp.py"),
        self_in("/accelerate/accelerator.py"),
    )


@entry_point
def count_updates(key: int) -> int | None:
    """A number that grows when an optimizer changes the model's parameters in place."""
    if key not in trackers:
        return None
    parameters = trackers[key][0].parameters
    return int(min(parameters[0]._version, parameters[-1]._version))


@entry_point
def is_in_fused_step(key: int) -> bool:
    """Whether a fused optimizer is about to apply the model's gradients, which leaves no sign on the parameters."""
    found = locals_of("optim/optimizer.py", "self", "profile_name")
    if found is None or key not in trackers:
        return False
    own = trackers[key][0].index_of
    return any(
        parameter._cdata in own and parameter.grad is not None
        for group in found["self"].param_groups
        if group.get("fused")
        for parameter in group["params"]
    )


@reads("the names of modules")
def name_modules() -> list[tuple[int, str]]:
    found = locals_of("fsdp/_runtime_utils.py", "state")
    return [*running_modules(), *modules_of_fully_shard(), *(modules_of_wrapper(found["state"]) if found else ())]


def connect(listener: Callable[..., None], reporter: Callable[[str], None], reader: Callable[[object], object]) -> None:
    global second_argument_in
    second_argument_in = reader
    _whyhang_patches.listeners.append(listener)
    _whyhang_guard.reporters.append(reporter)


patch_frameworks = entry_point(_whyhang_patches.patch_what_is_imported)


def key_of_entering(kind: int) -> int | None:
    if kind == wrappers.PYTHON_REDUCER:
        wrapper = (locals_of("nn/parallel/distributed.py", "self") or {}).get("self")
        return wrappers.key_of_root(kind, wrapper) if getattr(wrapper, "_use_python_reducer", False) else None
    if not torch.is_grad_enabled():
        return None
    if kind == wrappers.FSDP2:
        root = (locals_of("/_fsdp_state.py", "self", due_in="_root_pre_forward") or {})["self"]
    elif kind == wrappers.FSDP:
        root = (locals_of("fsdp/_runtime_utils.py", "state", due_in="_root_pre_forward") or {})["state"]
    else:
        root = _whyhang_patches.entering[0]
    # A unit may run on its own, as the head does for a loss that is computed in chunks.
    return None if getattr(root, "_is_root", True) is False else wrappers.key_of_root(kind, root)


def key_in_backward(kind: int) -> int | None:
    if kind == wrappers.FSDP2:
        return wrappers.keys.get((locals_of("/_fsdp_param_group.py", "self") or {})["self"].comm_ctx)
    return wrappers.keys.get((locals_of("fsdp/_runtime_utils.py", "state") or {})["state"]._exec_order_data)


def for_each_kind(function: Callable[[int], object], kind_of: Callable[[int], int]) -> Callable[[int], object]:
    guarded = {kind: reads(detail)(function) for kind, detail in wrappers.DETAILS.items()}
    return lambda number: guarded[kind_of(number)](number)


def kind_of_key(key: int) -> int:
    return wrappers.roots[key - 1][0]


find_entering_wrapper = for_each_kind(key_of_entering, int)
find_wrapper_in_backward = for_each_kind(key_in_backward, int)
describe_wrapper = for_each_kind(wrappers.describe, kind_of_key)
list_leaves = for_each_kind(wrappers.leaves, kind_of_key)
skips_reduction = for_each_kind(lambda key: not wrappers.reduces(key), kind_of_key)


def after_forward(key: int, joins_earlier_forwards: int) -> object:
    """Most forwards return a plain tensor, like the one before. That is noted here, for a third of the cost.

    It needs no guard, since it only repeats what has worked under one, and no mode of the job's is there to see it.
    """
    output: Any = second_argument_in(ending_forward)
    if type(output) is Tensor and not joins_earlier_forwards and not has_torch_function(output) and key in trackers:
        tracker = trackers[key][0]
        try:
            node = output.grad_fn
        except RuntimeError as error:
            pass_on_if_foreign(error)
            node = None
        kind = type(node).__name__
        if node is not None and kind in tracker.kinds_of_whole_output:
            tracker.forwards = [[(WHOLE_OUTPUT, (node._sequence_nr(), output.output_nr), weakref.ref(output), kind)]]
            tracker.in_loss.clear()
            return None
    return search_output(key, joins_earlier_forwards != 0, output)


@entry_point
def search_output(key: int, joins_earlier_forwards: bool, output: object) -> Answer | None:
    global ending_forward
    if output is None:
        found = locals_of("nn/parallel/distributed.py", "output", due_in="_post_forward")
        if found is None:
            return None
        output = found["output"]
        caller = sys._getframe(2).f_back  # beyond the guard and after_forward
        if caller is not None and has_output_as_second_argument(caller.f_code):
            ending_forward = caller.f_code
    if key not in trackers:
        return None
    tracker, wrapper = trackers[key]
    return tracker.after_forward(output, joins_earlier_forwards, getattr(wrapper(), "static_graph", False))


def has_output_as_second_argument(code: CodeType) -> bool:
    has_output = code.co_varnames[: code.co_argcount][1:2] == ("output",) and "output" not in code.co_cellvars
    return has_output and code.co_name == "_post_forward" and code.co_filename.endswith("nn/parallel/distributed.py")


def loss_edges() -> list[Edge]:
    found = locals_of("autograd/__init__.py", "tensors", due_in="backward") or {}
    roots = found.get("tensors", ())
    edges = [(root.grad_fn, root.output_nr) if isinstance(root, Tensor) else root[:2] for root in roots]
    return [(node, slot) for node, slot in edges if node is not None]


@entry_point
def after_backward(key: int, finished: int) -> Answer | None:
    if key not in trackers:
        return None
    tracker, reference = trackers[key]
    wrapper = reference()
    return tracker.after_backward(loss_edges(), bool(finished), None if wrapper is None else wrapper.module)
