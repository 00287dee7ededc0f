"""with_torchtitan.py SCENARIO: torchtitan's trainer and debug model on four emulated ranks. The last is at fault.

Its attention is a kernel that only a GPU has, so a plain one stands in for it.
"""

import json
import os
import sys
import threading
from pathlib import Path

import tokenizers
import torch
import torch.distributed as dist
from digests import print_digest
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common.attention import attention
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

WORDS = [f"w{number}" for number in range(50)]
WITH_TENSORS = {"tensor_parallel_degree": 2}
WITH_STAGES = {"pipeline_parallel_degree": 2, "num_pp_microbatches": 2}


def attend(query, key, value, *_, scale=None, **__):
    scores = torch.einsum("qhd,khd->hqk", query, key) * (scale or query.shape[-1] ** -0.5)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value)


def write_assets():
    """Where the debug model's recipe looks for them."""
    for name in ("tokenizer", "c4_test"):
        Path("tests/assets", name).mkdir(parents=True, exist_ok=True)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save("tests/assets/tokenizer/tokenizer.json")
    Path("tests/assets/tokenizer/tokenizer_config.json").write_text(
        json.dumps({"bos_token": "<s>", "eos_token": "</s>"})
    )
    lines = (json.dumps({"text": " ".join(WORDS[start % 40 :][:9])}) for start in range(1000))
    Path("tests/assets/c4_test/data.json").write_text("\n".join(lines))


def build(**degrees):
    config = llama3_debugmodel(16, parallelism=ParallelismConfig(**degrees))
    config.training.steps = 3
    config.training.disable_cuda_graphs = True
    config.training.mixed_precision_param = "float32"
    config.debug.seed = 0
    config.debug.enable_structured_logging = False
    return config.build()


def before_a_layer(trainer, fault):
    """In the third step of the last rank."""

    def hook(*_):
        if is_last and trainer.engine.num_completed_steps == 2:
            fault()

    next(iter(trainer.engine.model_parts[-1].layers.values())).feed_forward.register_forward_pre_hook(hook)
    trainer.train()


def healthy(degrees):
    trainer = build(**degrees)
    trainer.train()
    print_digest("weights", trainer.engine.model_parts[-1])
    trainer.close()


def healthy_with_tensors():
    healthy(WITH_TENSORS)


def healthy_with_stages():
    healthy(WITH_STAGES)


def stops_early():
    trainer = build(**WITH_TENSORS)
    trainer.config.training.steps -= is_last
    trainer.train()
    dist.barrier()


def skips_a_norm():
    trainer = build(**WITH_TENSORS)
    before_a_layer(trainer, lambda: setattr(trainer.engine.model_parts[0].layers["1"].ffn_norm, "forward", lambda x: x))


def is_stuck_in_a_stage():
    before_a_layer(build(**WITH_STAGES), lambda: threading.Event().wait())


rank = int(os.environ["RANK"])
is_last = rank == 3
Path(f"rank-{rank}").mkdir(exist_ok=True)
os.chdir(f"rank-{rank}")
os.environ["HF_HOME"] = str(Path.cwd())
write_assets()
attention.varlen_attn = attend
globals()[sys.argv[1]]()
dist.destroy_process_group()
