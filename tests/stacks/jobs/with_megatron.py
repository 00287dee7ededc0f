"""with_megatron.py SCENARIO: Megatron-Core's GPT of two layers on four ranks of the emulator. The last is at fault."""

import os
import sys
import threading

import torch
import torch.distributed as dist
from digests import print_digest

torch.jit.script = getattr(torch.jit, "script", lambda function: function)  # the newest PyTorch lacks it

from megatron.core import parallel_state, tensor_parallel  # noqa: E402
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig, finalize_model_grads  # noqa: E402
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec  # noqa: E402
from megatron.core.pipeline_parallel import get_forward_backward_func  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402

LENGTH = 8


def build(tensors, stages, chunks=None):
    parallel_state.initialize_model_parallel(tensors, stages, chunks)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    torch.manual_seed(0)
    config = TransformerConfig(
        num_layers=2 * (chunks or 1),
        virtual_pipeline_model_parallel_size=chunks,
        hidden_size=16,
        num_attention_heads=4,
        hidden_dropout=0,
        attention_dropout=0,
        use_cpu_initialization=True,
        tensor_model_parallel_size=tensors,
        pipeline_model_parallel_size=stages,
        pipeline_dtype=torch.float32,
        finalize_model_grads_func=finalize_model_grads,
    )
    models = []
    for chunk in range(chunks or 1):
        stage = chunk * stages + parallel_state.get_pipeline_model_parallel_rank()
        ends = {"pre_process": stage == 0, "post_process": stage + 1 == stages * (chunks or 1)}
        model = GPTModel(config, get_gpt_layer_local_spec(), 64, LENGTH, vp_stage=chunks and chunk, **ends)
        models.append(
            DistributedDataParallel(config, DistributedDataParallelConfig(overlap_grad_reduce=True), model.cuda())
        )
    config.no_sync_func = [model.no_sync for model in models] if chunks else models[0].no_sync
    return torch.nn.ModuleList(models)


def forward(batches, model):
    tokens = next(batches)
    positions = torch.arange(LENGTH, device="cuda").expand_as(tokens)
    mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device="cuda").triu(1)
    return model(tokens, positions, mask, labels=tokens), lambda losses: (losses.mean(), {})


def train(model, microbatches=4, prepare=lambda: None):
    """The arguments take effect at step 2 of the last rank."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        is_due = is_last and step == 2
        if is_due:
            prepare()
        for chunk in model:
            chunk.zero_grad_buffer()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[iter(torch.full((9, 2, LENGTH), step, device="cuda")) for _ in model],
            model=list(model),
            num_microbatches=microbatches if is_due else 4,
            seq_length=LENGTH,
            micro_batch_size=2,
            forward_only=False,
        )
        for parameter in model.parameters():
            parameter.grad = parameter.main_grad.clone()
        optimizer.step()
        optimizer.zero_grad()
    print_digest("weights", model)


def healthy_with_tensors():
    train(build(tensors=2, stages=2))


def healthy_with_replicas():
    train(build(tensors=1, stages=2))


def runs_more_microbatches():
    train(build(tensors=1, stages=2), microbatches=6)


def skips_a_norm():
    model = build(tensors=2, stages=1)
    train(
        model, prepare=lambda: setattr(model[-1].module.decoder.final_layernorm, "forward", lambda hidden: hidden + 0)
    )


def is_stuck_in_a_stage():
    model = build(tensors=2, stages=2, chunks=2)
    calls = iter([lambda: None, lambda: threading.Event().wait()])
    train(model, prepare=lambda: model[-1].module.decoder.register_forward_pre_hook(lambda *_: next(calls)()))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
is_last = dist.get_rank() == 3
globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
