"""Wraps the few Python functions of pipelines and of other frameworks that no C++ function stands for.

A wrapper only tells libwhyhang.so what is about to happen. It passes everything on, and raises nothing of its own.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from _whyhang_guard import reads
from _whyhang_wrappers import DEEPSPEED, DETAILS, MEGATRON

BEGINS_STEP, RUNS, TRANSFERS, BEGINS_FORWARD = range(4)  # Event in adapter.cpp
FORWARD, BACKWARD = 1, 2  # trace::Pass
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
    tell(RUNS, 0, 0, 0)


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
    """Without interleaving, each kind of work goes through the microbatches in their order."""

    stage = 0
    counts: Counter[str] | None = None

    @classmethod
    def next_of(cls, kind: str) -> int:
        assert cls.counts is not None
        cls.counts[kind] += 1
        return cls.counts[kind] - 1


@reads(MEGATRON_PIPELINES)
def begin_megatron_step(_: object, keywords: Arguments) -> None:
    communicator = keywords.get("p2p_communicator")
    state = sys.modules["megatron.core.parallel_state"]
    MegatronStep.stage = communicator.pp_group.rank() if communicator else state.get_pipeline_model_parallel_rank()
    MegatronStep.counts = Counter()
    tell(BEGINS_STEP, keywords["num_microbatches"])


def end_megatron_step(*_: object) -> None:
    MegatronStep.counts = None


def enter_megatron_chunk(direction: int, *_: object) -> None:
    if MegatronStep.counts is not None:
        tell(RUNS, MegatronStep.stage, MegatronStep.next_of(str(direction)), direction)


@reads(MEGATRON_PIPELINES)
def expect_megatron_transfers(_: object, keywords: Arguments) -> None:
    kinds = {"send_next": FORWARD, "recv_prev": FORWARD, "send_prev": BACKWARD, "recv_next": BACKWARD}
    for kind, direction in kinds.items():
        if MegatronStep.counts is not None and (tensor := keywords[f"tensor_{kind}"]) is not None:
            tell(TRANSFERS, MegatronStep.stage, MegatronStep.next_of(kind), direction, tensor.data_ptr())


@reads(MEGATRON_PIPELINES)
def patch_megatron_schedules(schedules: Any) -> None:
    wrap(schedules, "forward_backward_pipelining_without_interleaving", begin_megatron_step, end_megatron_step)
    for direction, name in ((FORWARD, "forward_step"), (BACKWARD, "backward_step")):
        wrap(schedules, name, functools.partial(enter_megatron_chunk, direction), leave_chunk)
    for name in ("_batched_p2p_ops", "_p2p_ops"):
        wrap(sys.modules["megatron.core.pipeline_parallel.p2p_communication"], name, expect_megatron_transfers)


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
