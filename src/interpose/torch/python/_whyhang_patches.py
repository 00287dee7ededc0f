"""Wraps the few Python functions of pipelines and of other frameworks that no C++ function stands for.

A wrapper only tells libwhyhang.so what is about to happen. It passes everything on, and raises nothing of its own.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from _whyhang_guard import reads
from _whyhang_wrappers import DEEPSPEED, DETAILS, MEGATRON

BEGINS_STEP, RUNS, TRANSFERS, BEGINS_FORWARD, STARTS_SAVE = range(5)  # Event in adapter.cpp
FORWARD, BACKWARD = 1, 2  # trace::Pass
NOWHERE = 0, 0, 0
PIPELINES = "the stages and microbatches of pipelines"
MEGATRON_PIPELINES = "the stages and microbatches of Megatron-Core"

Observer = Callable[..., object]
Arguments = dict[str, Any]

# Given by the library. It takes an event and up to four numbers.
listeners: list[Callable[..., None]] = []
entering: list[Any] = [None]
patched: set[str] = set()


def tell(*numbers: int) -> None:
    listeners[0](*numbers)


def wrap(owner: Any, name: str, before: Observer | None = None, after: Observer | None = None) -> None:
    """`before` gets the arguments. `after` also gets the result, which is None if the function raised."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def observed(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*arguments, **keywords)
        if before is not None:
            before(arguments, keywords)
        result = None
        try:
            result = function(*arguments, **keywords)
        finally:
            if after is not None:
                after(arguments, keywords, result)
        return result

    setattr(owner, name, observed)


def microbatch_in(arguments: tuple[Any, ...], keywords: Arguments) -> int:
    name = "fwd_chunk_id" if "fwd_chunk_id" in keywords else "bwd_chunk_id"
    return int(arguments[1] if len(arguments) > 1 else keywords[name])


@reads(PIPELINES)
def begin_schedule(arguments: tuple[Any, ...], _: Arguments) -> None:
    tell(BEGINS_STEP, arguments[0]._n_microbatches)


@reads(PIPELINES)
def enter_chunk(direction: int, arguments: tuple[Any, ...], keywords: Arguments) -> None:
    tell(RUNS, arguments[0].stage_index, microbatch_in(arguments, keywords), direction)


def leave_chunk(*_: object) -> None:
    tell(RUNS, *NOWHERE)


@reads(PIPELINES)
def expect_transfers(direction: int, arguments: tuple[Any, ...], keywords: Arguments, operations: Any) -> None:
    for operation in operations or ():
        place = arguments[0].stage_index, microbatch_in(arguments, keywords), direction
        tell(TRANSFERS, *place, operation.tensor.data_ptr())


@reads(PIPELINES)
def patch_pipelining(schedules: Any) -> None:
    stage = schedules._PipelineStageBase
    wrap(schedules._PipelineSchedule, "_check_inputs", begin_schedule)
    for direction, short, name in ((FORWARD, "fwd", "forward"), (BACKWARD, "bwd", "backward")):
        wrap(stage, f"{name}_one_chunk", functools.partial(enter_chunk, direction), leave_chunk)
        for side in ("send", "recv"):
            wrap(stage, f"get_{short}_{side}_ops", after=functools.partial(expect_transfers, direction))


class MegatronStep:
    """Each kind of work goes through the schedule's table of microbatches and model chunks in its order."""

    current: MegatronStep | None = None

    def __init__(self, group: Any, table: list[tuple[int, int]]) -> None:
        rank, size = group.rank(), group.size()
        chunks = 1 + max(chunk for _, chunk in table)
        forwards = [(chunk * size + rank, microbatch, FORWARD) for microbatch, chunk in table]
        backwards = [((chunks - 1 - chunk) * size + rank, microbatch, BACKWARD) for microbatch, chunk in table]
        last = chunks * size - 1
        self.places = {
            "forward_step": iter(forwards),
            "backward_step": iter(backwards),
            "tensor_recv_prev": (place for place in forwards if place[0] != 0),
            "tensor_send_next": (place for place in forwards if place[0] != last),
            "tensor_recv_next": (place for place in backwards if place[0] != last),
            "tensor_send_prev": (place for place in backwards if place[0] != 0),
        }


@reads(MEGATRON_PIPELINES)
def begin_megatron_step(schedules: Any, _: object, keywords: Arguments) -> None:
    communicator, model, count = keywords.get("p2p_communicator"), keywords["model"], keywords["num_microbatches"]
    group = communicator.pp_group if communicator else schedules.parallel_state.get_pipeline_model_parallel_group()
    table = [(microbatch, 0) for microbatch in range(count)]
    if isinstance(model, list) and len(model) > 1:
        in_a_row = schedules.get_model_config(model[0]).microbatch_group_size_per_vp_stage
        table = schedules.get_schedule_table(count, len(model), in_a_row)
    MegatronStep.current = MegatronStep(group, table)
    tell(BEGINS_STEP, count)


def end_megatron_step(*_: object) -> None:
    MegatronStep.current = None


def enter_megatron_chunk(name: str, *_: object) -> None:
    if MegatronStep.current is not None:
        tell(RUNS, *next(MegatronStep.current.places[name], NOWHERE))


@reads(MEGATRON_PIPELINES)
def expect_megatron_transfers(_: object, keywords: Arguments) -> None:
    for name, places in MegatronStep.current.places.items() if MegatronStep.current else ():
        if (tensor := keywords.get(name)) is not None:
            tell(TRANSFERS, *next(places, NOWHERE), tensor.data_ptr())


@reads(MEGATRON_PIPELINES)
def patch_megatron_schedules(schedules: Any) -> None:
    begin = functools.partial(begin_megatron_step, schedules)
    for kind in ("with", "without"):
        wrap(schedules, f"forward_backward_pipelining_{kind}_interleaving", begin, end_megatron_step)
    for name in ("forward_step", "backward_step"):
        wrap(schedules, name, functools.partial(enter_megatron_chunk, name), leave_chunk)
    for name in ("_batched_p2p_ops", "_p2p_ops"):
        wrap(sys.modules["megatron.core.pipeline_parallel.p2p_communication"], name, expect_megatron_transfers)


@reads("the lines of checkpoints that are saved in the background")
def patch_background_saves(module: Any) -> None:
    wrap(module._ThreadBasedAsyncCheckpointExecutor, "execute_save", lambda *_: tell(STARTS_SAVE))


def enter_wrapper(kind: int, arguments: tuple[Any, ...], _: Arguments) -> None:
    entering[0] = arguments[0]
    tell(BEGINS_FORWARD, kind)
    entering[0] = None


@reads(DETAILS[DEEPSPEED])
def patch_deepspeed(engine: Any) -> None:
    wrap(engine.DeepSpeedEngine, "forward", functools.partial(enter_wrapper, DEEPSPEED))


@reads(DETAILS[MEGATRON])
def patch_megatron_wrapper(module: Any) -> None:
    wrap(module.DistributedDataParallel, "forward", functools.partial(enter_wrapper, MEGATRON))


PATCHES = {
    "torch.distributed.pipelining.schedules": patch_pipelining,
    "torch.distributed.checkpoint._async_thread_executor": patch_background_saves,
    "deepspeed.runtime.engine": patch_deepspeed,
    "megatron.core.pipeline_parallel.schedules": patch_megatron_schedules,
    "megatron.core.distributed.distributed_data_parallel": patch_megatron_wrapper,
}


def patch_what_is_imported() -> None:
    for name, patch in PATCHES.items():
        module = sys.modules.get(name)
        if module is not None and name not in patched and not getattr(module.__spec__, "_initializing", False):
            patched.add(name)
            patch(module)
